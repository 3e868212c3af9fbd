// The struct of a step's arguments: its sizes, numbers, inputs and results, and how each enters the frame.
//
// A result that is a whole new tensor in row-major order is written straight to the caller's memory. Any
// other, such as a view or a number, is copied there after the step, so the graph stays just the JIT's.
#include <inttypes.h>
#include <string.h>

#include "jit/aot/export.h"
#include "lib/base/context.h"

typedef struct NamedField {
    const char *name, *field;
} NamedField;

typedef struct Describer {
    Export *x;
    Names scope;
    const char *heading; // of the fields that are being added, until the first of them is
    Vec(NamedField) named_sizes;
    int result_count;
    const char *const *result_names;
    bool *is_direct; // by output
} Describer;

static const char *add_field(Describer *d, const char *type, const char *name, const char *note) {
    Export *x = d->x;
    if (d->heading) text_add(&x->fields, "%s    // %s\n", x->fields.length ? "\n" : "", d->heading);
    d->heading = NULL;
    name = c_declare(x->arena, &d->scope, name);
    const char *declaration = format(x->arena, "%s%s;", type, name);
    note ? text_add(&x->fields, "    %-32s // %s\n", declaration, note)
         : text_add(&x->fields, "    %s\n", declaration);
    return name;
}

static bool is_fixed(const Sym *sym) {
    return sym_is_constant(sym) || (sym->type == NUMBER_BOOL && (sym_known(sym) || sym_known(sym_not(sym))));
}

static void add_symbol(Describer *d, Symbol *symbol) {
    Export *x = d->x;
    const Sym *sym = symbol->sym;
    Provenance *source = &x->provenances.items[sym->symbol];
    source->is_field = true;
    FOR_EACH (size, d->named_sizes) {
        if (!source->is_named || !same_string(size->name, symbol->name)) continue;
        symbol->name = size->field;
        return;
    }
    const char *name = symbol->name, *value = c_number(x->arena, sym->type, sym->hint);
    symbol->name = add_field(d, format(x->arena, "%s ", c_element_type(dtype_widest(sym->type))), name,
                             format(x->arena, "%s %s", is_fixed(sym) ? "must be" : "by default", value));
    text_add(&x->defaults, "    args.%s = %s;\n", symbol->name, value);
    if (!source->is_named) return;
    PUSH(x->arena, d->named_sizes, {name, symbol->name});
    if (is_fixed(sym))
        log_message(x->context, "warnings",
                    "%s: the size '%s' was declared, but the step holds only where it is %s", x->name, name,
                    value);
}

static void bind_symbol(Export *x, const Symbol *symbol) {
    const Sym *sym = symbol->sym;
    const char *value = x->provenances.items[sym->symbol].is_field
                            ? format(x->arena, "args->%s", symbol->name)
                            : c_number(x->arena, sym->type, sym->hint);
    text_add(&x->bind,
             sym->type == NUMBER_REAL ? "    sjx_set_real_(frame + %d, %s);\n" : "    frame[%d] = %s;\n",
             FIRST_SYMBOL_SLOT + sym->symbol, value);
}

// A hyperparameter that the trace has fixed, such as a switch, is of no use to the caller.
static void describe_symbols(Describer *d) {
    Export *x = d->x;
    SymTable *table = x->graph->symbols;
    INVARIANT(table->symbols.count == x->provenances.count);
    d->heading = "Sizes";
    FOR_EACH (symbol, table->symbols)
        if (symbol->origin.facet == ORIGIN_SIZE && !symbol_is_derived(x, symbol)) add_symbol(d, symbol);
    d->heading = "Numbers";
    FOR_EACH (symbol, table->symbols) {
        if (symbol->origin.facet == ORIGIN_VALUE &&
            !(x->graph->inputs.items[symbol->origin.input].cell && is_fixed(symbol->sym)))
            add_symbol(d, symbol);
    }
    FOR_EACH (symbol, table->symbols)
        if (!symbol_is_derived(x, symbol)) bind_symbol(x, symbol);
}

// A size that is a multiple of k is traced as k*(s//k), which is s wherever the guards hold.
static const char *plain_dims(const Export *x, const Dims *dims) {
    const char *text = dims_text(x->arena, dims);
    FOR_EACH (symbol, x->graph->symbols->symbols) {
        int64_t k = x->provenances.items[symbol->sym->symbol].multiple_of;
        const char *traced = format(x->arena, "%" PRId64 "*(%s//%" PRId64 ")", k, symbol->name, k);
        for (const char *at = text; (at = strstr(at, traced));) {
            int before = (int)(at++ - text);
            if (strchr("[ ", text[before - 1]))
                at = text =
                    format(x->arena, "%.*s%s%s", before, text, symbol->name, text + before + strlen(traced));
        }
    }
    return text;
}

static const char *geometry_note(const Export *x, const Type *type, bool with_strides) {
    const char *note = format(x->arena, "%s%s", sj_dtype_name(type->dtype), plain_dims(x, &type->sizes));
    return with_strides ? format(x->arena, "%s, strides %s", note, plain_dims(x, &type->strides)) : note;
}

static bool is_row_major(const Type *type) {
    Dims strides = strides_contiguous(&type->sizes);
    return strides_same(&type->sizes, &type->strides, &strides);
}

// A field that points to the caller's memory, for which `slot` gets the address.
static const char *add_buffer(Describer *d, const char *name, const Type *type, int slot, bool is_written,
                              const char *note) {
    Export *x = d->x;
    const char *element =
        type->kind == TYPE_HANDLE ? "void *" : format(x->arena, "%s ", c_element_type(type->dtype));
    name = add_field(d, format(x->arena, "%s%s*", is_written ? "" : "const ", element), name, note);
    text_add(&x->bind, "    sjx_set_pointer_(frame + %d, args->%s);\n", slot, name);
    add_row(&x->buffers, "{\"%s\", %d, %d, %zu, %s}", name, slot, frame_bytes_slot(x, type),
            sj_dtype_size(dtype_part(type->dtype)), is_written ? "true" : "false");
    return name;
}

// An exported step takes each tensor where the caller has it, so it can rely on no overlap among them.
static void require_separate(const Export *x, const Input *input) {
    const char *name = input->node->name;
    REQUIRE(!input->twin || x->is_state[input->node->input], SJ_ERROR_ARGUMENT,
            "the examples of '%s' and '%s' are one tensor; give each its own", input->twin->name, name);
    if (!input->group || !export_layout(x)->is_written[input->node->input]) return;
    FOR_EACH (other, x->graph->inputs)
        REQUIRE(other == input || other->group != input->group, SJ_ERROR_UNSUPPORTED,
                "the step writes to '%s', which shares memory with '%s'; an exported step needs them apart",
                name, other->node->name);
}

static void describe_inputs(Describer *d) {
    Export *x = d->x;
    const FrameLayout *layout = export_layout(x);
    d->heading = "Inputs";
    FOR_EACH (input, x->graph->inputs) {
        const Node *node = input->node;
        const Type *type = node->type;
        int slot = layout->first_input_slot + node->input;
        require_separate(x, input);
        if (type->kind == TYPE_HANDLE)
            text_add(&x->bind, "    sjx_set_pointer_(frame + %d, &args->%s);\n", slot,
                     add_field(d, "void *", node->name, "a handle"));
        if (type->kind != TYPE_TENSOR || x->is_state[node->input] || input->is_literal) continue;
        bool is_written = layout->is_written[node->input];
        add_buffer(d, node->name, type, slot, is_written,
                   format(x->arena, "%s%s", geometry_note(x, type, !is_row_major(type)),
                          is_written ? ", updated in place" : ""));
    }
}

// Of the address of a storage's root.
static int root_slot(const FrameLayout *layout, const Storage *storage) {
    if (storage->root->kind != NODE_CALL) return layout->first_input_slot + storage->root->input;
    int output = 0;
    while (layout->outputs.items[output]->storage != storage) output++;
    return layout->first_output_slot + output;
}

bool is_written_directly(Value results, const Type *output) {
    FOR_EACH (item, results)
        if (is_written_directly(*item, output)) return true;
    const Type *type = is_stored(results) ? type_of(results) : NULL;
    return type && type->storage == output->storage && type_covers_root(type) && is_row_major(type);
}

static void describe_result(Describer *d, Value result, const char *name) {
    Export *x = d->x;
    const FrameLayout *layout = export_layout(x);
    const Type *type = is_stored(result) ? type_of(result) : NULL;
    Type packed = type ? *type : (Type){TYPE_NUMBER, dtype_of(result)};
    packed.strides = strides_contiguous(&packed.sizes);
    const char *note = packed.kind == TYPE_HANDLE ? "a handle" : geometry_note(x, &packed, false);
    int root = type ? root_slot(layout, type->storage) : -1, output = root - layout->first_output_slot;
    if (output >= 0 && !d->is_direct[output] && is_written_directly(result, layout->outputs.items[output])) {
        d->is_direct[output] = true;
        add_buffer(d, name, &packed, root, true, note);
        return;
    }
    int slot = frame_new_slot(x);
    add_buffer(d, name, &packed, slot, true, note);
    text_add(&x->copies, "    sjx_deliver_(frame + %d, %s);\n", slot,
             type ? frame_view(x, type, root, type_offset_in_root(type)) : frame_number_view(x, result));
}

// A None has a number but no field, so that the numbers are those of PyTorch's flattening.
static void describe_results(Describer *d, Value result, const char *path) {
    Arena *arena = d->x->arena;
    for (int i = 0; is_nest(result) && i < result.count; i++) {
        const char *key = result.kind == VALUE_DICT ? result.items[i].key
                          : path                    ? format(arena, "%d", i)
                                                    : NULL;
        describe_results(d, result.items[i], path ? format(arena, "%s_%s", path, key) : key);
    }
    if (is_nest(result)) return;
    const char *name = path ? path : format(arena, "output%d", d->result_count);
    if (d->result_names && *d->result_names) name = *d->result_names++;
    d->result_count++;
    if (!is_none(result)) describe_result(d, result, name);
}

void arguments_describe(Export *x) {
    const FrameLayout *layout = export_layout(x);
    Describer d = {x, .result_names = x->options.results,
                   .is_direct = NEW_ARRAY(x->arena, bool, layout->outputs.count)};
    c_declare(x->arena, &d.scope, "threads");
    c_declare(x->arena, &d.scope, "user");
    if (export_can_stop(x)) c_declare(x->arena, &d.scope, "stop");
    describe_symbols(&d);
    describe_inputs(&d);
    d.heading = "Results";
    describe_results(&d, graph_result(x->graph), NULL);
    REQUIRE(!d.result_names || !*d.result_names, SJ_ERROR_ARGUMENT,
            "the step has %d results, so none can be named '%s'", d.result_count, *d.result_names);
    for (int i = 0; i < layout->outputs.count; i++) {
        if (d.is_direct[i]) continue;
        add_row(&x->temporaries, "{NULL, %d, %d, 1, true}", layout->first_output_slot + i,
                frame_bytes_slot(x, layout->outputs.items[i]));
    }
}
