// What the scheduler builds chains with.
#pragma once

#include "jit/plan/plan.h"

// Gives the kernel a chain of its own.
void chain_create(Arena *arena, Kernel *kernel);
// Moves the kernels of `chain` to the end of `into`.
void chain_absorb(Arena *arena, Chain *into, Chain *chain);
// Chooses the chain's block size and claim size, and sets each kernel's `alignment`.
void chain_finish(Chain *chain, const Core *core);

typedef struct MergedChain {
    Chain *chain;
    const Sym *factor; // how many of its rows make one row of the merged chain
} MergedChain;

// A proposal to merge a kernel's own chain with those that it depends on. If their rows cannot be aligned,
// the merged chain has a single row, and so runs on one thread.
typedef struct Merger {
    Vec(MergedChain) parts; // the kernel's own chain comes first
    Chain merged;           // without its kernels
} Merger;

Merger merger_begin(Arena *arena, Kernel *kernel, const Kernels *earlier);
// Whether the merged chain is faster than its parts with a barrier between them.
bool merger_pays(const Merger *merger, int cores);
void merger_commit(Arena *arena, const Merger *merger);
