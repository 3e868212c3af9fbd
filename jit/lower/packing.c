// Products that have the same right operand, b, as the steps of a recurrent layer do, share one packed copy
// of it.
//
// Two operands with the same buffer and strides hold the same matrix: a temporary that two nodes read is
// never overwritten, and inputs are written only after all products.
#include "jit/kernels/routines.h"
#include "jit/lower/lower.h"

enum { MOST_PACKED_BYTES = 4 << 20 }; // a larger copy would not stay in cache, and so gains nothing

typedef struct Sharing {
    MemRef matrix;
    Vec(Statement *) products;
    struct Sharing *next; // in the same buffer
} Sharing;

static bool same_matrix(const MemRef *a, const MemRef *b) {
    return dims_same(&a->sizes, &b->sizes) && access_same(&a->sizes, &a->access, &b->access);
}

static void note_product(Arena *arena, Sharing **by_buffer, Statement *product) {
    const MemRef *b = &product->inputs.items[1];
    Sharing **link = &by_buffer[b->access.buffer->id];
    while (*link && !same_matrix(&(*link)->matrix, b)) link = &(*link)->next;
    if (!*link) *link = NEW(arena, Sharing, *b);
    PUSH(arena, (*link)->products, product);
}

static void add_packing(Lowerer *l, const Sharing *sharing) {
    Plan *plan = lowerer_plan(l);
    Dims sizes = packed_sizes(&sharing->matrix, plan->target), strides = strides_contiguous(&sizes);
    sj_dtype dtype = dtype_arithmetic(sharing->matrix.access.buffer->dtype);
    int64_t bytes = dims_product(plan->graph->symbols, &sizes)->hint.integer * (int64_t)sj_dtype_size(dtype);
    bool is_reused = sharing->products.count > 1 ||
                     (plan->is_repeated && sharing->matrix.access.buffer->kind == BUFFER_INPUT);
    if (!is_reused || bytes == 0 || bytes > MOST_PACKED_BYTES) return;
    MemRef packed = temporary_memref(l, dtype, &sizes, &strides);
    Statement packing = {STATEMENT_ROUTINE, sharing->products.items[0]->node, sizes,
                         .routine = &packing_routine};
    PUSH(plan->arena, packing.inputs, sharing->matrix);
    PUSH(plan->arena, packing.outputs, packed);
    add_statement(l, packing);
    FOR_EACH (product, sharing->products) (*product)->inputs.items[1] = packed;
}

// Inputs are packed at the start of the step, where the packing interrupts no chain. Temporaries are packed
// before their first product. A size that a node produces would not be known at the start.
void share_packings(Lowerer *l) {
    Plan *plan = lowerer_plan(l);
    SCRATCH_ARENA(scratch);
    int buffers = plan->buffers.count, count = plan->statements.count;
    Sharing **by_buffer = NEW_ARRAY(scratch, Sharing *, buffers);
    Statement **statements = arena_copy(scratch, plan->statements.items, count * sizeof *statements);
    for (int i = 0; i < count; i++)
        if (statements[i]->routine == &product_routine && !mentions_produced_size(statements[i]->node) &&
            product_packs_b(statements[i], plan->target))
            note_product(scratch, by_buffer, statements[i]);

    plan->statements.count = 0;
    for (int id = 0; id < buffers; id++) {
        if (plan->buffers.items[id]->kind != BUFFER_INPUT) continue;
        for (const Sharing *sharing = by_buffer[id]; sharing; sharing = sharing->next)
            add_packing(l, sharing);
        by_buffer[id] = NULL;
    }
    for (int i = 0; i < count; i++) {
        Statement *statement = statements[i];
        int id =
            statement->routine == &product_routine ? statement->inputs.items[1].access.buffer->id : buffers;
        for (const Sharing *sharing = id < buffers ? by_buffer[id] : NULL; sharing; sharing = sharing->next)
            if (sharing->products.items[0] == statement) add_packing(l, sharing);
        PUSH(plan->arena, plan->statements, statement);
    }
}
