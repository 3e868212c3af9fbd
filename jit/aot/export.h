// An export: one traced step, the JIT's modules for it, and the pieces of its header.
//
// The object holds only `prepare` and `run` for each CPU, constant data, and one more entry, `measure`, which
// extends the frame (see frame.h) with all else that follows from the sizes: guards, lengths and shapes. The
// header has tables that name those slots, and the C code of templates/ that walks them.
#pragma once

#include <stepjit/export.h>

#include "jit/aot/spelling.h"
#include "jit/pipeline.h"
#include "lib/tensor/safetensors.h"
#include "lib/train/settings.h"

// The rows of a C array.
typedef struct Rows {
    Text text;
    int count;
} Rows;

// Where a symbol comes from.
typedef struct Provenance {
    bool is_named; // by the user; all symbols of one name have one field
    int64_t multiple_of;
    const Setting *hyperparameter; // whose range a call checks, or NULL
    bool is_field;                 // of the arguments, and then the symbol has the field's name
} Provenance;

typedef struct Export {
    Arena *arena;
    sj_context *context;
    sj_export_options options;
    const char *name, *file_name; // the latter without its extension
    const Graph *graph;           // of primitives
    Vec(Compilation) codes;       // the highest level first
    Vec(sj_tensor *) given; // by input: the example of a placeholder, or what an attribute captured; or NULL
    Vec(Provenance) provenances; // by symbol

    // frame.c
    Module measuring;
    Function *measure;
    Ref frame;
    int slot_count, own_address_slot;
    Table slots; // Ref -> its slot

    // state.c
    bool *is_state; // by input
    bool writes_state;
    Safetensors state; // in the order of its file
    int state_slot;
    Bytes literals;

    // The header
    Text fields, assumptions, members, leaves; // of the interface
    Text tables, bind, defaults, copies;
    Rows guards, buffers, temporaries;
} Export;

// What is the same for every CPU.
static inline const FrameLayout *export_layout(const Export *x) {
    return x->codes.items[0].layout;
}

// Whether it has a while_loop, which its caller may interrupt.
static inline bool export_can_stop(const Export *x) {
    FOR_EACH (kernel, x->codes.items[0].plan.kernels)
        if (is_conditional_loop((*kernel)->statements.items[0])) return true;
    return false;
}

// trace.c

// Fills in `provenances`, and the placeholders' part of `given`. A number is a hyperparameter if it is in an
// optimizer's cell or, as the Python package passes it, an argument named "optimizer/NAME".
Graph *export_trace(Export *x, sj_function *function, const sj_data *args, int count);

// frame.c

// Whether `measure` computes the symbol, as the trace has found it to follow from others.
bool symbol_is_derived(const Export *x, const Symbol *symbol);
void frame_begin(Export *x);
int frame_new_slot(Export *x);
// The slot in which `measure` leaves a value.
int frame_slot(Export *x, const Sym *sym);
int frame_bytes_slot(Export *x, const Type *type);
// An expression for the sjx_value of a type, which starts `offset` elements from the address in `base`.
const char *frame_view(Export *x, const Type *type, int base, const Sym *offset);
const char *frame_number_view(Export *x, Value static_number);
// Adds the guards, which need the symbols' names, and finishes `measure`.
void frame_finish(Export *x);
// `text` as a part of a check's message.
const char *message_part(Arena *arena, const char *text);

// workspace.c

#define UNBOUNDED INT64_MAX

// The bytes that a call may need on any of the CPUs, at any sizes within their ranges.
typedef struct WorkspaceBound {
    int64_t shared; // UNBOUNDED if a size has no maximum
    int64_t per_thread;
} WorkspaceBound;

// Fills in `graph` and `codes`, with plans that keep to the limit on the workspace. The targets share one
// graph of primitives, which is optimized for that of `traced`.
void export_compile(Export *x, const Compilation *traced, const Targets *targets);
WorkspaceBound export_workspace_bound(const Export *x);

// state.c

// Whether the options make state of the tensor, which may be NULL.
bool state_is_named(const Export *x, const sj_tensor *tensor);
void state_describe(Export *x);

// arguments.c

// Whether one of the results is all of this new tensor in row-major order, so that it needs no workspace.
bool is_written_directly(Value results, const Type *output);
void arguments_describe(Export *x);

// leaves.c

// Defines the C function that makes a segment's host call, and gives its name.
const char *leaf_describe(Export *x, const Segment *segment, const char *suffix);

// header.c

PRINTF_LIKE(2) void add_row(Rows *rows, const char *pattern, ...);
// Defines a private array unless it is empty. Gives the expression for it.
const char *define_array(Export *x, const char *type, const char *name, const Rows *rows);
void tables_describe(Export *x);
// Sets `prefix` to what the object's symbols start with.
const char *header_text(Export *x, size_t heading_bytes, size_t file_bytes, const char **prefix);

// library.c

// Links the object, with the header's functions, into a shared library, which may hold its file's name.
Bytes link_library(const Export *x, Bytes object, const char *header, const char *file_name);
