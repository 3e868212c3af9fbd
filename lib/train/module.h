// A model, as layers, optimizers and checkpoints see it.
//
// The tree is only in the names: a model keeps flat lists of its modules and tensors, under their full paths.
// All that decides the shape of a traced step, and may change, is read through a cell and guarded.
#pragma once

#include <stepjit/train.h>

#include "lib/ops/compose.h"
#include "lib/trace/handles.h"
#include "lib/train/settings.h"

// One tensor, however many names it has.
typedef struct Weight {
    sj_tensor *tensor;
    sj_role role;
    int names;
    sj_tensor *total, *has_total; // once its gradients have been accumulated: their sum, and a bool
} Weight;

typedef struct Entry {
    const char *path;
    sj_role role;
    Weight *weight;
} Entry;

typedef Vec(Entry) Entries;

typedef struct Model {
    Arena arena;
    sj_context *context;
    Vec(sj_module *) modules;
    Entries entries;
    Table modules_by_prefix, entries_by_path; // of positions in those two lists
    Table weight_of;                          // tensor -> Weight
    Vec(sj_optimizer *) optimizers;
    Cell *revision;        // rises when `entries` change
    Cell *totals_revision; // rises when a weight gets a total
} Model;

enum { MAX_LAYER_INPUTS = 4 };

typedef struct LayerKind {
    const char *name;
    Value (*forward)(Trace *t, const sj_module *layer, Value x, const Value *inputs);
    const Setting *settings;
    const char *inputs[MAX_LAYER_INPUTS]; // the names of the optional ones, after the first
} LayerKind;

struct sj_module {
    Model *model;
    const char *prefix; // "" or "blocks.3."
    Cell *training;
    const LayerKind *kind; // NULL if it only holds others
    Settings settings;
    int64_t features; // of a norm or of attention, or the hidden ones of a recurrent layer
    int64_t parts;    // a convolution's dimensions, a group norm's groups, attention's heads, a cell's gates
    int64_t padding_row; // of an embedding, or -1
};

// Opens a public function that changes what steps read. Inside a traced function, it fails the trace.
#define BETWEEN_CALLS(result)            \
    TRY((trace_note_failure(), result)); \
    require_no_trace()
void require_no_trace(void);

// A cell that the arena owns.
Cell *arena_cell(Arena *arena, const char *name, NumberType type, Number value);
// The cell's value, on which the trace now depends.
Number guard_cell(Trace *t, Cell *cell);
// Reads a cell for a public getter. Inside a trace the value is guarded, since it may be baked into the
// graph.
Number read_for_user(Cell *cell);
// A contiguous tensor that the arena owns.
sj_tensor *arena_tensor(Arena *arena, sj_dtype dtype, int rank, const int64_t *sizes, double fill);

sj_module *module_add(sj_module *parent, const char *name);
void module_register(sj_module *module, const char *name, sj_role role, sj_tensor *tensor);
// The rest of `path`, if it lies below the module; else NULL.
const char *module_relative(const sj_module *module, const char *path);
Entry *module_find(const sj_module *module, const char *name); // may give NULL
// The parameters below a module, each under the first of its names.
Entries module_parameters(Arena *arena, const sj_module *module);

// A captured tensor, under a name that graphs can print.
Value capture_as(Trace *t, sj_tensor *tensor, const char *path, const char *suffix);
// None if the module has no such tensor.
Value module_capture(Trace *t, const sj_module *module, const char *name);

// gradients.c

void weight_make_total(Model *model, Weight *weight);
// The gradient, which may be written in place, or None. Of a weight with a total, it is the total, which
// takes in this call's gradient.
Value gradient_of(Trace *t, Model *model, const Entry *entry);
// A 0-d bool, of a weight with a total.
Value has_total(Trace *t, const Entry *entry);
void clear_total(Trace *t, const Entry *entry);
