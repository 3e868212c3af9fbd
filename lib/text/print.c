// Prints a graph as FX does.
//
// FX has a node for each step of arithmetic on sizes, where we have an expression in an argument. So the body
// is first collected as lines, with those steps before their first use, and then written out with each
// variable's release after its last use.
#include <inttypes.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/spelling.h"
#include "lib/text/syntax.h"
#include "lib/text/text.h"
#include "lib/trace/table.h"

typedef Vec(const char *) Variables;

typedef struct Line {
    const char *comment, *variable, *annotation, *code; // a return has no variable
    Variables uses;
} Line;

typedef struct Printer {
    Arena *arena;
    const Graph *graph;
    Spelling *spelling;
    Vec(Line) lines;
    Table computed; // Sym -> its variable
    // Of the line that is being made
    const char *comment;
    Variables uses;
} Printer;

static void add_line(Printer *printer, const char *variable, const char *annotation, const char *code) {
    PUSH(printer->arena, printer->lines, {printer->comment, variable, annotation, code, printer->uses});
    printer->uses = (Variables){0};
}

static const char *use(Printer *printer, const char *variable) {
    PUSH(printer->arena, printer->uses, variable);
    return variable;
}

static const char *input_variable(const Printer *printer, int input) {
    return printer->spelling->variables[printer->graph->inputs.items[input].node->id];
}

// Symbolic numbers

static const struct {
    const char *stem, *pattern;
} steps[] =
    {
        [SYM_ADD] = {"add", "%s + %s"},
        [SYM_MUL] = {"mul", "%s * %s"},
        [SYM_FLOOR_DIV] = {"floordiv", "%s // %s"},
        [SYM_MOD] = {"mod", "%s %% %s"},
        [SYM_MIN] = {"sym_min", "torch.sym_min(%s, %s)"},
        [SYM_MAX] = {"sym_max", "torch.sym_max(%s, %s)"},
        [SYM_DIV] = {"truediv", "%s / %s"},
        [SYM_TO_REAL] = {"sym_float", "torch.sym_float(%s)"},
        [SYM_TO_INT] = {"sym_int", "torch.sym_int(%s)"},
        [SYM_EQ] = {"eq", "%s == %s"},
        [SYM_LT] = {"lt", "%s < %s"},
        [SYM_IDENTICAL] = {"identical", "identical(%s, %s)"},
        [SYM_NOT] = {"sym_not", "torch.sym_not(%s)"},
        [SYM_AND] = {"and_", "%s & %s"},
},
  facets[] = {
      [ORIGIN_SIZE] = {"sym_size_int", "torch.ops.aten.sym_size.int(%s, %d)"},
      [ORIGIN_STRIDE] = {"sym_stride_int", "torch.ops.aten.sym_stride.int(%s, %d)"},
      [ORIGIN_OFFSET] = {"sym_storage_offset", "torch.ops.aten.sym_storage_offset.default(%s)"},
};

static const char *add_step(Printer *printer, const Sym *sym, const char *stem, const char *code) {
    const char *variable = spelling_new_name(printer->spelling, stem);
    add_line(printer, variable, format(printer->arena, "Sym(%s)", sym_text(sym)), code);
    map_set(printer->arena, &printer->computed, sym, variable);
    return variable;
}

// Gives a variable or a literal.
static const char *compute(Printer *printer, const Sym *sym) {
    const char *known = map_get(&printer->computed, sym);
    if (known || sym->kind == SYM_CONSTANT) return known ? known : sym_text(sym);
    if (sym->kind == SYM_SYMBOL) {
        Origin origin = sym->table->symbols.items[sym->symbol].origin;
        const char *input = input_variable(printer, origin.input);
        if (origin.facet == ORIGIN_VALUE) return input;
        return add_step(
            printer, sym, facets[origin.facet].stem,
            format(printer->arena, facets[origin.facet].pattern, use(printer, input), origin.dim));
    }
    const Sym *partial = sym->operands[0];
    const char *left = compute(printer, partial);
    for (int i = sym->count > 1; i < sym->count; i++) {
        const char *right = compute(printer, sym->operands[i]);
        partial =
            i + 1 == sym->count ? sym : (sym->kind == SYM_ADD ? sym_add : sym_mul)(partial, sym->operands[i]);
        use(printer, left);
        left = add_step(printer, partial, steps[sym->kind].stem,
                        format(printer->arena, steps[sym->kind].pattern, left, use(printer, right)));
    }
    return left;
}

// Nodes

static const char *spell_operand(void *user, Value operand) {
    Printer *printer = user;
    if (operand.kind == VALUE_SUBGRAPH)
        return format(printer->arena, "self.%s", spelling_subgraph(printer->spelling, operand.subgraph));
    if (operand.kind == VALUE_NODE) return use(printer, printer->spelling->variables[operand.node->id]);
    Variables uses = printer->uses;
    printer->uses = (Variables){0};
    const char *variable = compute(printer, spelling_sym(printer->spelling, operand.sym));
    printer->uses = uses;
    return use(printer, variable);
}

static const char *value_code(Printer *printer, Value value) {
    Text text = {printer->arena};
    spell_value(&text, value, spell_operand, printer);
    return text_string(&text);
}

static const char *call_code(Printer *printer, const Node *node) {
    Arena *arena = printer->arena;
    const char *function = function_name(arena, node->op);
    const Infix *infix = node->op->traits & OP_UNKNOWN ? NULL : infix_of_function(function);
    if (!is_item(node) && (!infix || is_name_character(*infix->symbol))) {
        Text arguments = {arena};
        spell_arguments(&arguments, written_arguments(arena, node), spell_operand, printer);
        return format(arena, "%s(%s)", function, text_string(&arguments));
    }
    const char *left = value_code(printer, node->args.items[0]);
    if (infix && infix->operands == 1)
        return is_literal_number(node->args.items[0]) ? format(arena, "%s(%s)", function, left)
                                                      : format(arena, "%s%s", infix->symbol, left);
    const char *right = value_code(printer, node->args.items[1]);
    if (!infix) return format(arena, "%s[%s]", left, right);
    return format(arena, *left == '-' && same_string(infix->symbol, "**") ? "(%s) %s %s" : "%s %s %s", left,
                  infix->symbol, right);
}

static const char *site_text(Arena *arena, sj_site site) {
    return format(arena, "%s:%d", as_visible(arena, site.file), site.line);
}

static void collect_lines(Printer *printer) {
    Arena *arena = printer->arena;
    FOR_NODES (node, printer->graph) {
        if (node->kind == NODE_PLACEHOLDER || is_implicit_input(printer->graph, node)) continue;
        if (node->kind == NODE_OUTPUT) {
            add_line(printer, NULL, NULL, value_code(printer, node->args.items[0]));
            break;
        }
        if (node->comment)
            printer->comment = node->comment;
        else if (node->type && node->site.file)
            printer->comment = format(arena, "# File: %s", site_text(arena, node->site));
        const char *code = node->kind == NODE_CALL
                               ? call_code(printer, node)
                               : spell_attribute(arena, "self", printer->spelling->attributes[node->input]);
        add_line(printer, printer->spelling->variables[node->id],
                 spelling_annotation(printer->spelling, node), code);
        if (produced_size(node))
            map_set(arena, &printer->computed, spelling_sym(printer->spelling, produced_size(node)),
                    printer->spelling->variables[node->id]);
    }
}

static void print_variable(Text *text, const char *variable, const char *annotation) {
    text_add(text, annotation ? "%s: \"%s\"" : "%s", variable, annotation);
}

static void print_body(Text *text, Printer *printer) {
    Arena *arena = printer->arena;
    Table last_use = {0}; // variable -> its last place among the uses, or its line if it has none
    FOR_EACH (input, printer->graph->inputs)
        map_set(arena, &last_use, input_variable(printer, input->node->input), input);
    FOR_EACH (line, printer->lines) {
        if (line->variable) map_set(arena, &last_use, line->variable, line);
        FOR_EACH (used, line->uses)
            if (map_get(&last_use, *used)) map_set(arena, &last_use, *used, used);
    }
    FOR_EACH (line, printer->lines) {
        bool is_first = line == printer->lines.items;
        if (line->comment && (is_first || !same_string(line->comment, line[-1].comment)))
            text_add(text, "%s        %s\n", is_first ? "" : "\n", line->comment);
        if (!line->variable) {
            text_add(text, "        return %s\n", line->code);
            break;
        }
        text_add(text, "        ");
        print_variable(text, line->variable, line->annotation);
        text_add(text, " = %s", line->code);
        int released = 0;
        FOR_EACH (used, line->uses)
            if (map_get(&last_use, *used) == used) text_add(text, "%s%s = ", released++ ? "" : ";  ", *used);
        if (map_get(&last_use, line->variable) == line)
            text_add(text, "%s%s = ", released++ ? "" : ";  ", line->variable);
        text_add(text, "%s\n", released ? "None" : "");
    }
}

// The heading: what FX's form has no place for

static void print_conditions(Text *text, Printer *printer) {
    const SymTable *symbols = printer->graph->symbols;
    Text guards = {printer->arena};
    Table seen = {0};
    FOR_EACH (guard, symbols->guards) {
        const Sym *condition = spelling_sym(printer->spelling, guard->condition);
        if (sym_is(condition, 1) || map_get(&seen, condition))
            continue; // an equality shows in the annotations
        map_set(printer->arena, &seen, condition, guard);
        text_add(&guards, "# guard: %s", sym_text(condition));
        if (guard->site.file) text_add(&guards, "  # %s", site_text(printer->arena, guard->site));
        text_add(&guards, "\n");
    }
    FOR_EACH (symbol, symbols->symbols) {
        const Sym *sym = symbol->sym;
        if (symbol->bound) continue;
        if (symbol->origin.facet == ORIGIN_OFFSET) {
            if (symbol->replacement || map_get(&printer->spelling->copies, sym))
                text_add(text, "# offset: %s, %s\n", input_variable(printer, symbol->origin.input),
                         sym_text(spelling_sym(printer->spelling, sym)));
        } else if (!symbol->replacement && sym->type == NUMBER_INT && sym->range.low != INT64_MIN) {
            text_add(text, "# range: %" PRId64 " <= %s", sym->range.low, symbol->name);
            text_add(text, sym->range.high == INT64_MAX ? "\n" : " <= %" PRId64 "\n", sym->range.high);
        }
    }
    text_add(text, "%s", text_string(&guards));
}

static void print_aliasing(Text *text, Printer *printer) {
    const Graph *graph = printer->graph;
    FOR_EACH (input, graph->inputs) {
        const char *variable = input_variable(printer, input->node->input);
        if (input->twin)
            text_add(text, "# same: %s, %s\n", variable, input_variable(printer, input->twin->input));
        if (input->is_random_state && !is_implicit_input(graph, input->node))
            text_add(text, "# random state: %s\n", variable);
    }
    if (!graph->relies_on_overlaps) return;
    text_add(text, "# overlaps: [");
    int count = 0;
    FOR_EACH (input, graph->inputs)
        if (input->group)
            text_add(text, "%s(%s, %d, %" PRId64 ")", count++ ? ", " : "",
                     input_variable(printer, input->node->input), input->group, input->address);
    text_add(text, "]\n");
}

static void print_heading(Text *text, Printer *printer) {
    const Graph *graph = printer->graph;
    text_add(text, "# stepjit graph, format %d\n", TEXT_FORMAT_VERSION);
    bool is_flat = true;
    FOR_EACH (argument, graph->signature) is_flat &= argument->kind == VALUE_NODE;
    if (!is_flat) text_add(text, "# arguments: %s\n", value_code(printer, graph->signature));
    if (graph->conditions)
        text_add(text, "%s", graph->conditions);
    else
        print_conditions(text, printer);
    print_aliasing(text, printer);

    Table wrapped = {0};
    FOR_NODES (node, graph) {
        if (!node->op || !(node->op->traits & OP_UNKNOWN) || strpbrk(node->op->name, ".(")) continue;
        const char *name = node->op->name;
        if (table_find(&wrapped, hash_string(name), (TableMatch *)same_string, name)) continue;
        table_add(printer->arena, &wrapped, hash_string(name), name);
        text_add(text, "torch.fx._symbolic_trace.wrap(\"%s\")\n", name);
    }
}

static void print_definition(Text *text, Printer *printer, const char *name) {
    const Graph *graph = printer->graph;
    text_add(text, "class %s(torch.nn.Module):\n    def forward(self", name ? name : "GraphModule");
    FOR_EACH (input, graph->inputs) {
        const Node *node = input->node;
        if (node->kind != NODE_PLACEHOLDER) continue;
        text_add(text, ", ");
        print_variable(text, input_variable(printer, node->input),
                       spelling_annotation(printer->spelling, node));
        if (node->args.count) text_add(text, " = %s", value_code(printer, node->args.items[0]));
    }
    text_add(text, "):\n");
}

// An inner graph has no heading.
static void print_class(Text *text, const Graph *graph, const char *name, bool is_inner) {
    SCRATCH_ARENA(scratch);
    Printer printer = {scratch, graph, spelling_create(scratch, graph)};
    Text definition = {scratch};
    print_definition(&definition, &printer, name); // first, so that symbols are ordered as the inputs are
    collect_lines(&printer);
    if (!is_inner) print_heading(text, &printer);
    text_add(text, "%s", text_string(&definition));
    print_body(text, &printer);
    FOR_EACH (subgraph, printer.spelling->subgraphs) {
        Text inner = {scratch};
        print_class(&inner, (*subgraph)->owner->graph, spelling_subgraph(printer.spelling, *subgraph), true);
        text_add(text, "\n");
        for (const char *line = inner.characters; *line; line = strchr(line, '\n') + 1)
            text_add(text, "%s%.*s\n", *line == '\n' ? "" : "    ", (int)strcspn(line, "\n"), line);
    }
}

void graph_print(Text *text, const Graph *graph) {
    print_class(text, graph, graph->name, false);
}
