// What the files of the reader share. The text is parsed a statement at a time, and never executed.
#pragma once

#include "lib/graph/graph.h"
#include "lib/text/outline.h"
#include "lib/text/syntax.h"

// What a node's value is as far as the text tells, which is enough to choose among overloads.
typedef enum Sort { SORT_TENSOR, SORT_NUMBER, SORT_TENSORS, SORT_NUMBERS, SORT_OTHER } Sort;

// Anything that has a name in the text.
typedef struct Entry {
    const char *name;
    Value value;
    bool is_bound;
    const char *annotation_at; // of a variable: where its latest annotation stands in the source
} Entry;

typedef struct Reader {
    sj_context *context;
    Graph *graph;
    Arena *scratch;
    Source *source;
    size_t size; // of the source
    const Outline *outline;
    Parser parser;

    Table variables, attributes, symbols; // of entries
    Table inputs;                         // the same, under the variable that an input had first
    Vec(Sort) sorts;                      // by node id
    Vec(const char *) annotations_at;     // by input index; NULL where there is none
    const char *comment;                  // for the next node
} Reader;

// Finds the entry, or else adds an unbound one.
Entry *reader_entry(Reader *reader, Table *table, const char *name);
Node *reader_add_node(Reader *reader, NodeKind kind, Sort sort, const char *at);
Node *reader_add_input(Reader *reader, NodeKind kind, const char *name, const char *at);
// The inner graph that is `self.NAME`, or None.
Value reader_subgraph(Reader *reader, const char *name);

// values.c: adds the nodes that an expression needs. What it gives belongs to the graph's arena.
Value reader_evaluate(Reader *reader, const Expression *expression);

// calls.c: a call of the function that Python knows by that name, on positional and keyed arguments.
Value reader_call(Reader *reader, const char *at, const char *function, const Value *args, int count);

// annotations.c, once the body is read

// Gives the inputs the types that their annotations declare.
void reader_declare_inputs(Reader *reader);
const Sym *reader_new_symbol(Reader *reader, const char *name, NumberType type, Origin origin);
// Arithmetic on numbers and symbols. Without an `origin` to give them, new symbols are an error.
const Sym *reader_sym(Reader *reader, const Expression *expression, const Origin *origin);

// heading.c: reads one comment line above the function, which may be none of ours. `at` follows the '#'.
void reader_heading_line(Reader *reader, Text *conditions, const char *at);
