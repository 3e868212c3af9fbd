// The tracer: every operator, whoever applies it, goes through trace_call into a graph.
//
// A composite is recorded as one node. Its type, and in a real trace its data, come from running its
// composition hidden: those nodes are in no list. Passes are traces too, fed with the nodes of another graph.
#pragma once

#include <stepjit/graph.h>

#include "lib/trace/table.h"

// Whether to record an operator's composition in its place.
typedef bool OpFilter(const Op *op);

// Whether a size, stride, offset or number among the inputs becomes a symbol, or is baked in.
typedef bool DynamicFilter(void *user, Origin origin);

// One of those, or the value of a cell.
typedef struct Facet {
    const char *input; // its name
    Origin origin;
    NumberType type;
    Number value;
    int rank; // of a tensor
    bool is_cell;
} Facet;

// For finer control than a filter's: gives the expression that stands for a facet.
typedef const Sym *FacetMaker(void *user, SymTable *table, const Facet *facet);

typedef struct OpenRange {
    const Storage *handle;
    const char *name, *path;
} OpenRange;

// Whether operators cast their operands as they do under torch.autocast, and to which dtype.
typedef struct Autocast {
    bool is_on;
    sj_dtype dtype;
} Autocast;

struct sj_trace {
    sj_context *context;
    Arena *arena;
    SymTable *symbols;
    Graph *graph;

    // Set before anything is recorded
    bool is_real;     // evaluates what it records
    bool is_untyped;  // infers nothing
    bool is_exported; // its code will run without the library, so loops are unrolled
    OpFilter *decomposes;
    Table decompositions;      // the user's, by operator
    DynamicFilter *is_dynamic; // NULL bakes in everything
    FacetMaker *make_facet;    // prevails over `is_dynamic`; may be NULL
    void *dynamic_user;
    Node *before; // where nodes go; NULL for the end
    // Of a real trace: is shown the result of each primitive, and may change its data. It may be NULL.
    void (*after_evaluation)(void *user, const Type *result);
    void *evaluation_user;

    sj_site site; // of the user's operator that is being recorded
    const char *subject;
    int hidden, auxiliary;  // depths of nesting in which nodes are marked so
    int inferring;          // depth of nesting in which nothing is evaluated
    int inner_depth;        // depth of nesting of branches and loops
    int first_writable;     // the id of the first storage that the innermost of those has made
    bool is_paused;         // by the user, which counts as a depth of `hidden`
    Table captured;         // tensor or cell -> Node
    Table mask_counts;      // Node of bools -> the Value that counts its true elements
    Vec(Storage *) holding; // those with real memory
    struct Extent *extents; // where the inputs lie in memory
    const Node *first_fake; // among the inputs that have elements; may be NULL
    Vec(OpenRange) open_ranges;
    const char *replayed_range; // of the node that is being replayed, which prevails

    Autocast autocast;
    unsigned traits_met; // of all the primitives that were applied, hidden ones too; OP_RANDOM after a draw

    bool grad_enabled;
    Vec(struct Record *) tape;
    Vec(Node *) leaves; // that require a gradient

    // For the public API
    uint64_t id;
    const sj_value *arguments; // of the traced function that is running
    int argument_count;
    sj_status status; // and message, of the first failure
    char message[ERROR_MESSAGE_CAPACITY];
};

// Records into `graph`. The graph's arena owns the trace and its real data.
Trace *trace_create(sj_context *context, Graph *graph);
// What a caller can be given of `result`: conjugate views and complex literals become tensors of their own.
Value trace_as_result(Trace *t, Value result);
// Adds the output node, and removes the nodes that autograd made and nothing uses.
void trace_finish(Trace *t, Value result);
// Whether autograd made the node, and it may be dropped if nothing uses it.
bool is_dispensable_auxiliary(const Node *node);
// Frees the real data, and clears what autograd has left in the graph.
void trace_forget(Trace *t);
// Pauses or resumes, and returns the previous setting.
bool trace_set_recording(Trace *t, bool enabled);
void trace_set_place(Trace *t, sj_site site, const char *subject);
// Makes new nodes take the source place, profiler range and gradient mode of `node`.
void trace_follow(Trace *t, const Node *node);

// `args` is a tuple that op_bind gave, and now belongs to the node. Nests come back as nests of getitem
// nodes.
Value trace_call(Trace *t, const Op *op, Value args);
// Binds, then calls.
Value trace_apply(Trace *t, const Op *op, const Value *args, int count);

// What the call would give, as hidden nodes without data.
Value trace_infer(Trace *t, const Op *op, Value args);
// The value of a typed node, as operators take it. For a nest, that takes new getitem nodes.
Value trace_unpack(Trace *t, Node *node);
// Gives data to a primitive's tensor that was recorded while nothing was evaluated, if the trace now
// evaluates.
void trace_catch_up(Trace *t, Node *node);
const Type *type_of_result(Trace *t, Value result);

// A node at the present place. Inputs and the output are never hidden.
Node *trace_add_node(Trace *t, NodeKind kind, const Type *type);
// Gives real memory to a storage, and takes over the reference.
void trace_hold(Trace *t, Storage *storage, Memory *memory);

// The profiler's ranges around what is recorded now; may be NULL.
const char *trace_range(const Trace *t);
const char *range_within(Arena *arena, const char *outer, const char *name);

// inputs.c

// A new symbol for the facet. `name` may be NULL.
const Sym *facet_symbol(SymTable *table, const Facet *facet, const char *name);
// Makes placeholders for a call's arguments, before anything else. Gives a tuple that mirrors them.
Value trace_arguments(Trace *t, const sj_data *args, int count);
// The same for arguments of which nothing is known.
Value trace_untyped_arguments(Trace *t, int count);
// One attribute, however often it is captured. `name` may be NULL.
Value trace_capture(Trace *t, sj_tensor *tensor, const char *name);
Value trace_read_cell(Trace *t, Cell *cell);
// A copy of another graph's input. The two graphs share their symbols.
Node *trace_copy_input(Trace *t, const Input *input);
// What operators see of an input's node: a number is its symbol.
Value input_value(Node *node);

// The generator's state is two integers: the seed, and the number of draws so far.
enum { RANDOM_STATE_SIZE = 2 };
// Makes the trace draw from this input, in place of the context's state.
void trace_use_random_state(Trace *t, Value input);
const Input *trace_random_state(const Trace *t); // NULL until it has one

// overlaps.c

// Puts the input in a group with the earlier ones that its tensor overlaps.
void trace_note_extent(Trace *t, Input *input, const sj_tensor *tensor);

// autocast.c

bool autocast_applies(const Op *op);
// The bound arguments as the operator gets them under the trace's autocast.
Value autocast_arguments(Trace *t, const Op *op, Value args);

// decompositions.c

void trace_use_decompositions(Trace *t, const sj_decomposition *table, int count);
// Records the user's decomposition of a call, unless there is none or it declines.
bool trace_decompose(Trace *t, const Op *op, Value args, Value *result);

// results.c

// Where the root of a storage is during one call.
typedef struct Place {
    Memory *memory;
    void *data;
} Place;
typedef Place PlaceFinder(void *user, const Storage *storage);

// The finder for a trace that has real data.
PlaceFinder real_place;

sj_data hint_to_data(Value static_number);
sj_data stored_to_data(const Type *type, const Number *symbols, Place root);
// These turn a graph's result into a call's. The first may come before the call runs, and leaves out the
// numbers and handles that it computes; on failure, release `out`. The second cannot fail. `symbols` may be
// NULL for the hints.
void result_allocate(sj_data *out, Value result, const Number *symbols, PlaceFinder *find, void *user);
void result_read_numbers(sj_data *out, Value result, const Number *symbols, PlaceFinder *find, void *user);
// Brings what result_allocate gave up to date with the sizes that the call has produced. It cannot fail.
void result_resize(sj_data *out, Value result, const Number *symbols, PlaceFinder *find, void *user);
// The first two, from the real data of a trace.
void real_result_to_data(sj_data *out, Value result);
