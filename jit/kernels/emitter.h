// What every kernel generator works with.
//
// A kernel is `void kernel(Slot *frame, const int64_t *operands, int64_t begin, int64_t end, char *scratch)`,
// and is called only with begin < end. It reaches buffers and symbolic sizes through `operands`, a list of
// slots, so kernels that differ only in those are the same code.
#pragma once

#include "jit/frame.h"
#include "jit/ssa/builder.h"

// LLVM's fast instruction selection takes half the compile time, and costs a few instructions in each
// iteration of a loop. Only a kernel of at least this many cycles gets the full selection.
enum { WORK_WORTH_OPTIMIZING = 400000 };

typedef struct Derived {
    const Sym *sym;
    int slot;
} Derived;

// What the kernels of one plan share.
typedef struct Generator {
    const Plan *plan;
    Module *module;
    FrameLayout *layout;
    Vec(Derived) derived;  // the numbers that `prepare` computes
    Table derived_slots;   // Sym -> its slot
    const Statement *loop; // while its body is generated
} Generator;

int slot_of_sym(Generator *g, const Sym *sym);
void fill_derived_slot(Ref frame, Derived derived);
int slot_of_buffer(const Generator *g, const Buffer *buffer);

struct Emitter {
    Generator *generator;
    const Target *target;
    const Kernel *kernel;
    Function *f;
    Ref frame, operands, begin, end, scratch;
    Vec(int64_t) slots; // the operands
    int64_t scratch_bytes;
};

// Gives the kernel's function, and leaves its operands in `e`.
const Function *emit_kernel(Emitter *e, Generator *g, const Kernel *kernel);

Ref emit_sym(Emitter *e, const Sym *sym);
// The address of an access's element at position 0, without its indirect offset.
Ref emit_base(Emitter *e, const Access *access);
// The address of a slot.
Ref emit_slot(Emitter *e, int slot);
// Memory of the thread's own, aligned to a cache line.
Ref emit_scratch(Emitter *e, int64_t bytes);

// Computes an expression from the symbols in a frame.
Ref compute_sym(Ref frame, const Sym *sym);

// Fills the module from a finished plan.
FrameLayout *generate_step(Module *module, const Plan *plan);
