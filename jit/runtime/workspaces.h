// What running calls write to, and the pool in which all the functions of a context share it.
//
// A call borrows a workspace for as long as it runs, so the pool has as many as there have been calls at one
// time, however many functions there are. Borrowing takes no lock. No workspace stays larger than some caller
// still needs.
#pragma once

#include "jit/frame.h"
#include "lib/tensor/tensor.h"

// It serves one call after another, of any executables, so a steady-state call allocates at most its results.
// A zeroed Workspace is empty.
typedef struct Workspace {
    Slot *frame;
    Memory **outputs; // the latest call's, used again once the results in them have been released
    int slot_count, output_count;
    Memory *temporaries;
    size_t bytes_used; // of `temporaries`, by the latest call
} Workspace;

// For memory that compiled code is about to fill. With small pages its first use faults on each of them, and
// strided walks over it miss the TLB at every step.
void advise_huge_pages(char *bytes, size_t size);

void workspace_free(Workspace *workspace);
// Makes room for a frame and for outputs, and lets go of any further outputs of an earlier call.
void workspace_fit(Workspace *workspace, int slot_count, int output_count);
// Gives the old temporaries back to the system before it allocates the new.
void workspace_grow(Workspace *workspace, size_t bytes);
// Releases `*memory`, which may be NULL, before it allocates the new.
void replace_memory(Memory **memory, size_t bytes);

typedef struct WorkspacePool WorkspacePool;

// A source of calls that run one at a time, and the memory that they need. A zeroed Borrower has made no
// call.
typedef struct Borrower {
    WorkspacePool *pool;
    struct Borrower *previous, *next;
    size_t bytes;     // the most bytes of temporaries that its recent calls needed
    int modest_calls; // in a row, that needed only a small part of `bytes`
    struct PooledWorkspace *borrowed;
} Borrower;

// Lends `workspace` to the end of the block.
#define BORROWING(workspace, context, borrower)                 \
    Workspace *workspace = workspace_borrow(context, borrower); \
    DEFER(workspace_return, borrower)
Workspace *workspace_borrow(sj_context *context, Borrower *borrower);
void workspace_return(Borrower *borrower);
// Gives back to the system what no other borrower needs, and zeroes this one.
void borrower_leave(Borrower *borrower);

// The bytes of temporaries in the workspaces that are not lent.
size_t idle_workspace_bytes(sj_context *context);
