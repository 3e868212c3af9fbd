// Draws a graph for Graphviz: a box a node, with its name, its call and its type.
#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/spelling.h"
#include "lib/text/text.h"
#include "lib/trace/table.h"

enum { WIDEST_LABEL = 56 }; // bytes a line

static const char *spell_operand(void *spelling, Value operand) {
    if (operand.kind == VALUE_SYM) return sym_text(spelling_sym(spelling, operand.sym));
    if (operand.kind == VALUE_SUBGRAPH) return spelling_subgraph(spelling, operand.subgraph);
    return ((const Spelling *)spelling)->variables[operand.node->id];
}

// One line of an HTML-like label, cut short if it is long. Graphviz expands backslashes even there.
static void add_row(Text *text, const char *font, const char *contents) {
    if (!contents || !*contents) return;
    text_add(text, "<tr><td><font %s>", font);
    const char *c = contents = as_visible(text->arena, contents);
    for (; *c && (c - contents < WIDEST_LABEL || (*c & 0xc0) == 0x80); c++)
        text_add(text, strchr("<>&\"", *c) ? "&#%d;" : *c == '\\' ? "\\%c" : "%c", *c);
    text_add(text, "%s</font></td></tr>", *c ? "&#8230;" : "");
}

static const char *colour_of(const Node *node) {
    if (!node->op)
        return node->kind == NODE_PLACEHOLDER ? "#d6e8fa"
               : node->kind == NODE_GET_ATTR  ? "#e6dcf5"
                                              : "#d5efd5";
    unsigned traits = node->op->traits;
    if (traits & OP_LEAF) return "#fff3c4";
    if (traits & (OP_MUTATES | OP_EFFECT)) return "#fbdcd2";
    return traits & OP_ALIASES || is_item(node) ? "#ffffff" : "#ececec";
}

static void add_box(Text *text, Spelling *spelling, const Node *node) {
    Text arguments = {spelling->arena};
    if (node->op)
        spell_arguments(&arguments, written_arguments(spelling->arena, node), spell_operand, spelling);
    if (node->kind == NODE_OUTPUT) spell_value(&arguments, node->args.items[0], spell_operand, spelling);
    const char *function = node->op ? function_name(spelling->arena, node->op) : "";

    text_add(text,
             "    n%d [fillcolor=\"%s\", label=<<table border=\"0\" cellpadding=\"0\" cellspacing=\"1\">",
             node->id, colour_of(node));
    add_row(text, "face=\"Helvetica-Bold\" point-size=\"12\"", spelling->variables[node->id]);
    add_row(text, "color=\"black\"", without_prefix(function, "torch.ops."));
    add_row(text, "color=\"#555555\"", text_string(&arguments));
    add_row(text, "color=\"#1a4f9c\"", spelling_annotation(spelling, node));
    text_add(text, "</table>>];\n");
}

typedef struct Edges {
    Text *text;
    Spelling *spelling;
    const Node *user;
    const Node **drawn_to; // by node id: its latest user, so that each edge is drawn once
    Table walked;          // Sym -> its latest user
} Edges;

static void add_edge(Edges *edges, const Node *from, const char *style) {
    if (edges->drawn_to[from->id] == edges->user) return;
    edges->drawn_to[from->id] = edges->user;
    text_add(edges->text, "    n%d -> n%d%s;\n", from->id, edges->user->id, style);
}

static void add_symbol_edges(Edges *edges, const Sym *sym) {
    if (map_get(&edges->walked, sym) == edges->user) return;
    map_set(edges->spelling->arena, &edges->walked, sym, edges->user);
    for (int i = 0; i < sym->count; i++) add_symbol_edges(edges, sym->operands[i]);
    if (sym->kind != SYM_SYMBOL) return;
    const Graph *graph = edges->spelling->graph;
    Origin origin = sym->table->symbols.items[sym->symbol].origin;
    const Node *source = origin.facet == ORIGIN_NODE ? graph->first : graph->inputs.items[origin.input].node;
    while (origin.facet == ORIGIN_NODE &&
           !(produced_size(source) && spelling_sym(edges->spelling, produced_size(source)) == sym))
        source = source->next;
    add_edge(edges, source, " [style=dashed]");
}

static void add_edges(Edges *edges, Value value, bool is_written) {
    if (value.kind == VALUE_NODE)
        add_edge(edges, value.node, is_written ? " [color=\"#c0392b\", penwidth=2]" : "");
    if (value.kind == VALUE_SYM) add_symbol_edges(edges, spelling_sym(edges->spelling, value.sym));
    for (int i = 0; i < value.count; i++) add_edges(edges, value.items[i], is_written);
}

void graph_print_dot(Text *text, const Graph *graph) {
    SCRATCH_ARENA(scratch);
    Spelling *spelling = spelling_create(scratch, graph);
    Edges edges = {text, spelling, .drawn_to = NEW_ARRAY(scratch, const Node *, graph->node_count)};
    text_add(text,
             "digraph \"%s\" {\n    ranksep=0.3;\n    edge [color=\"#777777\", arrowsize=0.7];\n"
             "    node [shape=box, style=\"rounded,filled\", color=\"#777777\", fontname=Helvetica, "
             "fontsize=10];\n",
             graph->name ? as_identifier(scratch, graph->name) : "GraphModule");
    FOR_NODES (node, graph) {
        add_box(text, spelling, node);
        edges.user = node;
        for (int i = 0; i < node->args.count; i++)
            add_edges(&edges, node->args.items[i], node->op && node->op->parameters[i].is_mutated);
    }
    text_add(text, "}\n");
}
