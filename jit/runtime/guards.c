// Gathers the guards of a compiled graph, and puts them into words.
#include "jit/runtime/guards.h"

#include <math.h>
#include <string.h>

#include "lib/base/strings.h"

const char *origin_name(Arena *arena, const char *input, Origin origin) {
    if (origin.facet == ORIGIN_VALUE) return arena_string(arena, input);
    if (origin.facet == ORIGIN_OFFSET) return format(arena, "%s.storage_offset()", input);
    return format(arena, "%s.%s(%d)", input, origin.facet == ORIGIN_SIZE ? "size" : "stride", origin.dim);
}

static const Sym **compact(Arena *arena, Dims dims) {
    return arena_copy(arena, dims.at, dims.rank * sizeof *dims.at);
}

static Expected expectation_of(Extractor *x, const Input *input) {
    const Type *type = input->node->type;
    Expected expected = {extract_string(x, input->node->name), SJ_KIND_HANDLE,
                         .twin = input->twin ? input->twin->input : -1};
    if (input->cell) ARENA_OWN(x->arena, cell_release, cell_retain(input->cell));
    if (input->tensor) {
        tensor_require_data(input->tensor);
        ARENA_OWN(x->arena, sj_tensor_release, sj_tensor_retain(input->tensor));
        expected.captured = sj_data_tensor(input->tensor);
    }
    if (type->kind == TYPE_SYM) {
        expected.kind = data_number(type->sym->type, type->sym->hint).kind;
        expected.number = extract_sym(x, type->sym);
    }
    if (type->kind != TYPE_TENSOR) return expected;
    expected.kind = SJ_KIND_TENSOR;
    expected.dtype = type->dtype;
    expected.rank = type->sizes.rank;
    expected.element_shift = __builtin_ctzll(sj_dtype_size(type->dtype));
    expected.requires_grad = input->requires_grad;
    if (input->node->kind != NODE_PLACEHOLDER) return expected;
    expected.sizes = compact(x->arena, extract_dims(x, &type->sizes));
    expected.strides = compact(x->arena, extract_dims(x, &type->strides));
    return expected;
}

static const Sym *without_cast(const Sym *sym) {
    return sym->kind == SYM_TO_INT ? sym->operands[0] : sym;
}

static Condition as_test_of_bits(const Sym *sym) {
    if (sym->kind == SYM_SYMBOL) return (Condition){-1, 1, sym->symbol};
    if (sym->kind == SYM_NOT) {
        Condition test = as_test_of_bits(sym->operands[0]);
        test.is_negated = !test.is_negated;
        return test;
    }
    if (sym->kind != SYM_EQ && sym->kind != SYM_IDENTICAL) return (Condition){0};
    bool is_reversed = sym->operands[0]->kind == SYM_CONSTANT;
    const Sym *symbol = without_cast(sym->operands[is_reversed]), *constant = sym->operands[!is_reversed];
    if (symbol->kind != SYM_SYMBOL || constant->kind != SYM_CONSTANT) return (Condition){0};
    bool is_by_value = sym->kind == SYM_EQ && constant->type == NUMBER_REAL;
    if (is_by_value && isnan(constant->hint.real)) return (Condition){0};
    int64_t mask = is_by_value && constant->hint.real == 0 ? INT64_MAX : -1; // a zero of either sign
    return (Condition){mask, constant->hint.integer & mask, symbol->symbol};
}

static void add_condition(Extractor *x, Guards *guards, const Sym *sym, sj_site site) {
    Text text = {x->scratch};
    sym_print(&text, sym);
    Condition condition = as_test_of_bits(sym);
    condition.sym = extract_sym(x, sym);
    condition.text = arena_string(x->arena, text_string(&text));
    condition.site = extract_site(x, site);
    PUSH(x->arena, guards->conditions, condition);
}

// Whether the symbol has a generated name, as sym_symbol and facet_symbol make them: s0, zf1, offset2.
static bool is_made_up(const Symbol *symbol) {
    size_t letters = strspn(symbol->name, "szf");
    return symbol->origin.facet == ORIGIN_OFFSET || (letters && is_digit(symbol->name[letters]));
}

static void add_symbol(Extractor *x, Guards *guards, Symbol *symbol, const Cell *cell) {
    const Sym *sym = symbol->sym;
    const char *name = origin_name(x->arena, guards->inputs[symbol->origin.input].name, symbol->origin);
    if (is_made_up(symbol)) symbol->name = name;
    PUSH(x->arena, guards->symbols, {symbol->origin, cell ? &cell->value : NULL, sym->hint, name});
    RangeGuards range =
        sym_range_guards(x->scratch, sym, symbol->origin.facet == ORIGIN_VALUE ? ANY_INTEGER : ANY_SIZE);
    FOR_EACH (bound, range) add_condition(x, guards, *bound, (sj_site){0});
}

static void describe_argument(Text *text, const Guards *guards, const Input *input, bool is_written) {
    const Type *type = input->node->type;
    text_add(text, "  %s: ", input->node->name);
    type_print(text, type);
    Dims contiguous = type->sizes.rank ? strides_contiguous(&type->sizes) : type->strides;
    if (!strides_same(&type->sizes, &type->strides, &contiguous))
        text_add(text, " with strides %s", dims_text(text->arena, &type->strides));
    if (input->requires_grad) text_add(text, ", requires a gradient");
    if (is_written) text_add(text, ", is written");
    if (input->tensor) text_add(text, ", is the tensor that was captured");
    if (input->twin) text_add(text, ", is %s", input->twin->name);
    if (input->group && input->group - 1 != input->node->input)
        text_add(text, ", overlaps %s", guards->inputs[input->group - 1].name);
    text_add(text, "\n");
}

static const char *describe_guards(Arena *arena, const Guards *guards, const FrameLayout *layout) {
    Text text = {arena};
    int captured = 0, trained = 0;
    for (int i = 0; i < guards->input_count; i++) {
        const Input *input = &layout->graph->inputs.items[i];
        const Sym *number = input->node->type->sym;
        if (i < guards->argument_count) {
            describe_argument(&text, guards, input, layout->is_written[i]);
        } else if (input->tensor) {
            captured++;
            trained += input->requires_grad;
        } else if (number->kind == SYM_CONSTANT) {
            text_add(&text, "  %s == %s\n", input->node->name, sym_text(number));
        }
    }
    if (captured)
        text_add(&text, "  captured tensors: %d, of which %d require a gradient\n", captured, trained);
    FOR_EACH (condition, guards->conditions) {
        text_add(&text, "  %s", condition->text);
        if (condition->site.file) text_add(&text, " (%s:%d)", condition->site.file, condition->site.line);
        text_add(&text, "\n");
    }
    return text_string(&text);
}

static Value index_of_input(Value leaf, void *unused) {
    return leaf.kind == VALUE_NODE ? value_int(leaf.node->input) : leaf;
}

Guards *guards_create(Extractor *x, const FrameLayout *layout) {
    const Graph *graph = layout->graph;
    Guards *guards =
        NEW(x->arena, Guards, extract_value(x, value_map(x->scratch, graph->signature, index_of_input, NULL)),
            NEW_ARRAY(x->arena, Expected, graph->inputs.count));
    FOR_EACH (input, graph->inputs) {
        guards->inputs[guards->input_count++] = expectation_of(x, input);
        guards->inputs[input->node->input].is_written = layout->is_written[input->node->input];
        if (input->node->kind == NODE_PLACEHOLDER)
            guards->argument_count++;
        else if (input->tensor)
            PUSH(x->arena, guards->captured_tensors, &guards->inputs[input->node->input]);
        else if (input->cell && input->node->type->sym->kind != SYM_SYMBOL)
            PUSH(x->arena, guards->baked_cells, {&input->cell->value, input->node->input});
    }
    static const Number not_yet_produced = {0};
    FOR_EACH (symbol, graph->symbols->symbols) {
        if (symbol->bound)
            PUSH(x->arena, guards->symbols, {symbol->origin, &not_yet_produced, not_yet_produced, "a size"});
        else
            add_symbol(x, guards, symbol, graph->inputs.items[symbol->origin.input].cell);
    }
    FOR_EACH (guard, graph->symbols->guards) add_condition(x, guards, guard->condition, guard->site);
    alias_guards_create(x->arena, guards, layout);
    guards->text = arena_string(x->arena, describe_guards(x->scratch, guards, layout));
    return guards;
}
