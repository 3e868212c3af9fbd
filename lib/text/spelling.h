// How a graph's nodes, types and calls are spelt, for the text form and for pictures alike.
#pragma once

#include "lib/graph/subgraph.h"

typedef struct Spelling {
    Arena *arena;
    const Graph *graph;
    const char **variables;  // by node id
    const char **attributes; // by input index: the path below `self`
    Table taken;             // names
    // Resolving an expression writes to its table, so that is done in a copy and the graph is only read.
    SymTable *symbols;
    Table copies; // the graph's Sym -> the copy's
    Subgraphs subgraphs;
    Table subgraph_names;
} Spelling;

// Names every node: as it is named if that is free and valid in Python, or else after its operator.
Spelling *spelling_create(Arena *arena, const Graph *graph);
// `stem`, or the first of stem_1, stem_2, ... that is free.
const char *spelling_new_name(Spelling *spelling, const char *stem);

// The name of an inner graph, below `self`.
const char *spelling_subgraph(const Spelling *spelling, const Subgraph *subgraph);

// One of the graph's expressions in the copy, resolved.
const Sym *spelling_sym(Spelling *spelling, const Sym *sym);
// NULL if nothing is known of its value.
const char *spelling_annotation(Spelling *spelling, const Node *node);

// The operators of these namespaces are functions in Python, and not in torch.ops.
typedef struct PythonModule {
    const char *space, *module; // each with its dot
} PythonModule;

enum { PYTHON_MODULE_COUNT = 9 };
extern const PythonModule python_modules[PYTHON_MODULE_COUNT];

// As Python names it: "torch.ops.aten.add.Tensor", "operator.add".
const char *function_name(Arena *arena, const Op *op);
// The arguments as a call writes them: a tuple without the defaults, with keys where Python needs keywords.
Value written_arguments(Arena *arena, const Node *call);

void spell_string(Text *text, const char *string);
// Gives the text of a node, a symbolic number or an inner graph.
typedef const char *OperandSpeller(void *user, Value operand);
void spell_value(Text *text, Value value, OperandSpeller *speller, void *user);
// "a, b, key = c"
void spell_arguments(Text *text, Value arguments, OperandSpeller *speller, void *user);
// Extends `owner`, such as "self", by a dotted path: self.a, getattr(self.a, "0").
const char *spell_attribute(Arena *arena, const char *owner, const char *path);

// The random state that operators use without naming it. Reading the text captures it anew, so it is left
// out.
bool is_implicit_input(const Graph *graph, const Node *node);
