// The sums over paths of stepjit.ctc_paths. A thread takes a sample, and neighbouring states share a vector.
#include <math.h>

#include "jit/kernels/elements.h"
#include "jit/kernels/math.h"
#include "jit/kernels/routines.h"

enum { SAMPLE, TIME, STATE };
enum { LONGEST_MOVE = 2 }; // in states

typedef struct Paths {
    Emitter *e;
    const MemRef *scores, *skips, *sums; // the states of `sums` are contiguous
    sj_dtype dtype;
    Ref sample, time;
} Paths;

static Ref stride_of(const Paths *p, const MemRef *memref, int dim) {
    return emit_sym(p->e, memref->access.strides.at[dim]);
}

// `time` is NULL for the skips, which have no such dimension.
static Ref address(const Paths *p, const MemRef *memref, Ref time, Ref state) {
    Element element = memory_element(memref->access.buffer->dtype);
    Ref pointer =
        ssa_at(emit_base(p->e, &memref->access), ssa_mul(p->sample, stride_of(p, memref, SAMPLE)), element);
    if (time) pointer = ssa_at(pointer, ssa_mul(time, stride_of(p, memref, TIME)), element);
    return ssa_at(pointer, ssa_mul(state, stride_of(p, memref, memref->sizes.rank - 1)), element);
}

static Ref read_scores(const Paths *p, Ref state, Lanes lanes) {
    return read_lanes(address(p, p->scores, p->time, state), p->dtype, lanes, stride_of(p, p->scores, STATE),
                      NULL);
}

static void store_sums(const Paths *p, Ref state, Lanes lanes, Ref sums) {
    ssa_store(ssa_splat(sums, lanes.count), address(p, p->sums, p->time, state), lanes_mask(lanes));
}

// Only a single lane may have a state below LONGEST_MOVE.
static void advance(void *context, Ref state, Lanes lanes) {
    const Paths *p = context;
    SsaType type = {memory_element(p->dtype), lanes.count};
    Ref ways[LONGEST_MOVE + 1];
    for (int back = 0; back <= LONGEST_MOVE; back++) {
        Ref from = address(p, p->sums, ssa_sub(p->time, 1), ssa_max(ssa_sub(state, back), 0));
        ways[back] = ssa_select(ssa_lt(state, back), -HUGE_VAL, ssa_load(type, from, lanes_mask(lanes)));
    }
    Ref skips =
        read_lanes(address(p, p->skips, NULL, state), SJ_BOOL, lanes, stride_of(p, p->skips, 1), NULL);
    ways[2] = ssa_select(skips, ways[2], -HUGE_VAL);
    Ref peak = ssa_max(ways[0], ssa_max(ways[1], ways[2]));
    peak = ssa_select(ssa_eq(peak, -HUGE_VAL), 0, peak);
    Ref total = math_exp(ssa_sub(ways[0], peak));
    for (int back = 1; back <= LONGEST_MOVE; back++)
        total = ssa_add(total, math_exp(ssa_sub(ways[back], peak)));
    store_sums(p, state, lanes, ssa_add(ssa_add(peak, math_log(total)), read_scores(p, state, lanes)));
}

static int lanes_for(const Target *target, sj_dtype dtype) {
    return MAX(1, target->isa.vector_bytes / (int)sj_dtype_size(dtype));
}

static void generate_paths(Emitter *e) {
    const Statement *statement = e->kernel->statements.items[0];
    Paths p = {e, statement->inputs.items, statement->inputs.items + 1, statement->outputs.items,
               statement->node->type->dtype};
    Ref zero = ssa_index(e->f, 0), frames = emit_sym(e, p.sums->sizes.at[TIME]),
        states = emit_sym(e, p.sums->sizes.at[STATE]), first_states = ssa_min(states, LONGEST_MOVE);
    SSA_FOR (sample, e->begin, e->end, 1) {
        p.sample = sample;
        p.time = zero;
        SSA_FOR (state, zero, ssa_select(ssa_gt(frames, 0), states, 0), 1) {
            Ref score = read_scores(&p, state, (Lanes){1});
            store_sums(&p, state, (Lanes){1}, ssa_select(ssa_lt(state, 2), score, ssa_add(score, -HUGE_VAL)));
        }
        SSA_FOR (time, ssa_index(e->f, 1), frames, 1) {
            p.time = time;
            SSA_FOR (state, zero, first_states, 1) advance(&p, state, (Lanes){1});
            emit_sweep((Sweep){first_states, states, lanes_for(e->target, p.dtype), .can_mask = true},
                       advance, &p);
        }
    }
}

static void plan_paths(Arena *arena, Kernel *kernel, const Target *target) {
    enum { CYCLES_A_VECTOR = 100 }; // three exponentials and a logarithm, by their costs in pointwise.c
    const Type *type = kernel->statements.items[0]->node->type;
    const Sym *const *sizes = type->sizes.at;
    int64_t vectors = LONGEST_MOVE + ceil_div(sizes[STATE]->hint.integer, lanes_for(target, type->dtype));
    kernel->extent = sizes[SAMPLE];
    kernel->granule = 1;
    kernel->cost.work = (double)sizes[SAMPLE]->hint.integer * (double)sizes[TIME]->hint.integer *
                        (double)vectors * CYCLES_A_VECTOR;
}

const Routine ctc_routine = {"ctc", .plan = plan_paths, .generate = generate_paths};
