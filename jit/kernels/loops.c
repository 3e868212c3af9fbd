// Kernels that are a plain loop nest: pointwise stores, reductions, scatters and checks.
//
// The independent (free) loops are outside and the reduced (ordered) ones inside. The loop that is innermost
// in memory is vectorized. If that one is free, each lane reduces a column of its own; if it is ordered, the
// lanes are folded at the end. A scatter has no accumulators, so its loops stay in the order of memory.
#include "jit/kernels/elements.h"
#include "jit/kernels/pointwise.h"
#include "jit/kernels/routines.h"

// Hardware does not prefetch for sparse stores, so the loop does, this many elements ahead. Passing them
// takes about as long as a cache miss.
enum { LOOK_AHEAD = 2048 };
enum { ROWS_AHEAD = 48 }; // likewise for the rows that a scatter picks out

typedef struct Nest {
    Position at;
    Order loops; // as they are nested
    int free_count;
    Sweep sweep;
    Mutable **accumulators[2]; // by statement: for vectors, and for a tail of single elements
    bool has_single_elements;
    Ref run_begin, run_end; // of the tiled loop
} Nest;

typedef struct Level {
    Nest *nest;
    int depth;
    Ref below;
} Level;

static void emit_level(Nest *nest, int depth);

static Mutable **new_accumulators(const Emitter *e, int lanes) {
    const Kernel *kernel = e->kernel;
    Mutable **accumulators = NEW_ARRAY(e->f->arena, Mutable *, kernel->statements.count);
    for (int i = 0; i < kernel->statements.count; i++) {
        const Statement *statement = kernel->statements.items[i];
        if (statement->kind != STATEMENT_REDUCE) continue;
        SsaType type = {register_element(statement->value->dtype), lanes};
        accumulators[i] = ssa_mutable(ssa_constant(e->f, type, statement->identity->hint));
    }
    return accumulators;
}

static void store_totals(Nest *nest, bool across_lanes) {
    const Kernel *kernel = nest->at.e->kernel;
    for (int i = 0; i < kernel->statements.count; i++) {
        const Statement *statement = kernel->statements.items[i];
        if (statement->kind != STATEMENT_REDUCE) continue;
        sj_dtype dtype = statement->value->dtype;
        Ref total = ssa_get(nest->accumulators[0][i]);
        if (across_lanes) total = fold_lanes(total, statement->combine, dtype);
        if (nest->has_single_elements)
            total = combine_lanes(statement->combine, total, ssa_get(nest->accumulators[1][i]), dtype);
        emit_write(&nest->at, &statement->target,
                   convert(total, dtype, dtype_arithmetic(statement->target.buffer->dtype)));
    }
}

static void sweep_body(void *context, Ref index, Lanes lanes) {
    const Level *level = context;
    Position *at = &level->nest->at;
    at->lanes = lanes;
    if (lanes.count > 1 && !lanes.valid && !at->e->kernel->ordered && stores_sparsely(at->e->kernel)) {
        at->index[at->vector_loop] = ssa_min(ssa_add(index, LOOK_AHEAD), ssa_sub(level->below, lanes.count));
        emit_look_ahead(at);
    }
    at->index[at->vector_loop] = index;
    emit_level(level->nest, level->depth + 1);
}

static void emit_run(Nest *nest) {
    Position *at = &nest->at;
    int loop = __builtin_ctz(at->e->kernel->tiled);
    SSA_FOR (index, nest->run_begin, nest->run_end, 1) {
        at->index[loop] = index;
        emit_statements(at, NULL);
    }
    at->index[loop] = NULL;
}

static void emit_loop(Nest *nest, int depth) {
    Position *at = &nest->at;
    Emitter *e = at->e;
    if (depth == nest->loops.rank && e->kernel->tiled) {
        emit_run(nest);
        return;
    }
    if (depth == nest->loops.rank) {
        bool is_single = nest->accumulators[1] && at->lanes.count == 1;
        nest->has_single_elements |= is_single;
        emit_statements(at, nest->accumulators[is_single]);
        return;
    }
    int loop = nest->loops.at[depth];
    bool is_split = loop == kernel_split_loop(e->kernel);
    Sweep sweep = nest->sweep;
    sweep.from = is_split ? e->begin : ssa_index(e->f, 0);
    sweep.below = is_split ? e->end : emit_sym(e, e->kernel->sizes.at[loop]);
    if (loop == at->vector_loop) {
        sweep.is_exact &=
            !is_split || chain_is_whole(e->kernel->chain) || e->kernel->alignment % sweep.lanes == 0;
        emit_sweep(sweep, sweep_body, &(Level){nest, depth, sweep.below});
        at->lanes = (Lanes){1};
    } else if (dim_in(e->kernel->tiled, loop)) {
        SSA_FOR (first, sweep.from, sweep.below, TRANSPOSED_RUN) {
            nest->run_begin = first, nest->run_end = ssa_min(ssa_add(first, TRANSPOSED_RUN), sweep.below);
            emit_level(nest, depth + 1);
        }
    } else {
        SSA_FOR (index, sweep.from, sweep.below, 1) {
            at->index[loop] = index;
            emit_level(nest, depth + 1);
        }
    }
    at->index[loop] = NULL;
}

static void emit_level(Nest *nest, int depth) {
    if (depth != nest->free_count) {
        emit_loop(nest, depth);
        return;
    }
    const Emitter *e = nest->at.e;
    bool across_lanes = nest->at.vector_loop >= 0 && dim_in(e->kernel->ordered, nest->at.vector_loop);
    nest->accumulators[0] = new_accumulators(e, across_lanes ? nest->sweep.lanes : nest->at.lanes.count);
    nest->accumulators[1] = across_lanes ? new_accumulators(e, 1) : NULL;
    emit_loop(nest, depth);
    store_totals(nest, across_lanes);
}

// Moves to a row of a scatter, and tells whether it falls in the thread's part of the target.
static Ref is_own_row(Position *at, Ref row) {
    Emitter *e = at->e;
    const Statement *scatter = e->kernel->statements.items[0];
    Ref pitch = emit_sym(e, scatter->row_pitch);
    at->index[0] = row, at->index[1] = ssa_index(e->f, 0);
    Ref place = ssa_sub(emit_expr(at, scatter->target.indirect), ssa_mul(e->begin, pitch));
    return ssa_below(place, ssa_mul(ssa_sub(e->end, e->begin), pitch));
}

// The branch is mispredicted, so without prefetching the misses of these rows would not overlap.
static void emit_own_rows(Nest *nest) {
    Position *at = &nest->at;
    Ref zero = ssa_index(at->e->f, 0), rows = emit_sym(at->e, at->e->kernel->sizes.at[0]);
    SSA_FOR (row, zero, rows, 1) {
        Ref ahead = ssa_min(ssa_add(row, ROWS_AHEAD), ssa_sub(rows, 1));
        Ref wanted = ssa_select(is_own_row(at, ahead), ahead, zero);
        at->index[0] = wanted;
        emit_prefetch_row(at, at->e->kernel->statements.items[0]->value);
        SSA_IF (is_own_row(at, row)) emit_loop(nest, 1);
    }
}

static void emit_collapsed(Nest *nest) {
    Emitter *e = nest->at.e;
    Ref inner = ssa_max(emit_sym(e, e->kernel->sizes.at[1]), 1);
    SSA_FOR (index, e->begin, e->end, 1) {
        nest->at.index[0] = ssa_div(index, inner);
        nest->at.index[1] = ssa_rem(index, inner);
        emit_level(nest, 2);
    }
}

void generate_loops(Emitter *e) {
    const Kernel *kernel = e->kernel;
    e->f->is_hot = kernel->cost.work > WORK_WORTH_OPTIMIZING;
    int rank = kernel->sizes.rank;
    Nest nest = {{e, .vector_loop = rank - 1, .lanes = {1}}};
    for (int d = 0; d < rank; d++)
        if (!dim_in(kernel->ordered, d)) nest.loops.at[nest.loops.rank++] = d;
    nest.free_count = nest.loops.rank;
    for (int d = 0; d < rank; d++)
        if (dim_in(kernel->ordered, d)) nest.loops.at[nest.loops.rank++] = d;
    if (kernel->statements.items[0]->kind == STATEMENT_SCATTER)
        nest.loops = order_identity(rank), nest.free_count = -1;
    if (rank) nest.sweep = sweep_for(e, rank - 1);
    if (kernel->collapses)
        emit_collapsed(&nest);
    else if (kernel_splits_target(kernel))
        emit_own_rows(&nest);
    else
        emit_level(&nest, 0);
}
