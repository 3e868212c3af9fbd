// Fast Fourier transforms, with one in each lane, so that a butterfly needs no shuffle.
//
// A thread gathers a vector's worth of transforms in its scratch, where an entry is a vector of real parts
// and one of imaginary parts. The passes decimate in frequency, in place, which leaves the sums in the order
// of their reversed digits.
#include <math.h>
#include <stdlib.h>

#include "jit/kernels/elements.h"
#include "jit/kernels/routines.h"
#include "lib/ops/op.h"

enum { LARGEST_RADIX = 8, MOST_LANES = 16 };

typedef struct Transform {
    const MemRef *roots, *parts, *result; // `parts` are the real one, and the imaginary one if there is any
    int part_count;
    int64_t period, length;
    int across,
        apart; // of [outer, terms, inner]: the dimension whose transforms share a vector, and the other
    int lanes;
    sj_dtype dtype;
    // While generating
    Emitter *e;
    Ref entries, order, block; // in scratch; `order` has the entry of each sum
    Ref first, other, valid;   // the positions of the transforms in hand, and how many they are
} Transform;

static Transform describe_transform(const Kernel *kernel, const Target *target) {
    const Statement *statement = kernel->statements.items[0];
    Transform x = {statement->inputs.items, statement->inputs.items + 1, statement->outputs.items,
                   statement->inputs.count - 1, statement->node->args.items[2].number.integer};
    x.length = llabs(x.period);
    x.across = sym_is(x.parts->sizes.at[2], 1) ? 0 : 2;
    x.apart = 2 - x.across;
    x.dtype = x.result->access.buffer->dtype;
    x.lanes = MAX(1, MIN(MOST_LANES, target->isa.vector_bytes / (int)sj_dtype_size(x.dtype)));
    const Sym *count = x.parts->sizes.at[x.across];
    while (sym_is_constant(count) && x.lanes > 1 && count->hint.integer <= x.lanes / 2) x.lanes /= 2;
    return x;
}

static Ref number(const Transform *x, int64_t value) {
    return ssa_index(x->e->f, value);
}

static SsaType vector_of(const Transform *x) {
    return (SsaType){memory_element(x->dtype), x->lanes};
}

static Ref vector_at(const Transform *x, Ref vectors, Ref index) {
    return ssa_at(vectors, ssa_mul(index, x->lanes), memory_element(x->dtype));
}

static Ref part_at(const Transform *x, Ref entry, Ref part) {
    return vector_at(x, x->entries, ssa_add(ssa_mul(entry, 2), part));
}

// Butterflies

typedef struct Complex {
    Ref re, im;
} Complex;

static Complex root_at(const Transform *x, Ref step) {
    SsaType type = scalar_of(memory_element(x->dtype));
    Ref cosine = ssa_at(emit_base(x->e, &x->roots->access), step, type.element);
    return (Complex){ssa_read(type, cosine, NULL),
                     ssa_read(type, ssa_at(cosine, x->length, type.element), NULL)};
}

static Complex times(Complex a, Complex b) {
    return (Complex){ssa_fma(a.re, b.re, ssa_mul(a.im, ssa_neg(b.im))),
                     ssa_fma(a.re, b.im, ssa_mul(a.im, b.re))};
}

// `a`, turned by `step` of `steps` parts of a circle.
static Complex turned(const Transform *x, Complex a, int step, int steps) {
    if (step == 0) return a;
    if (4 * step != steps) return times(a, root_at(x, number(x, x->length / steps * step)));
    return x->period > 0 ? (Complex){ssa_neg(a.im), a.re} : (Complex){a.im, ssa_neg(a.re)};
}

static Complex plus(Complex a, Complex b) {
    return (Complex){ssa_add(a.re, b.re), ssa_add(a.im, b.im)};
}

static Complex minus(Complex a, Complex b) {
    return (Complex){ssa_sub(a.re, b.re), ssa_sub(a.im, b.im)};
}

static Complex scaled_plus(Complex a, Ref factor, Complex b) {
    return (Complex){ssa_fma(a.re, factor, b.re), ssa_fma(a.im, factor, b.im)};
}

// Terms j and radix - j share their cosines, and so do sums k and radix - k.
static void odd_butterfly(const Transform *x, const Complex *terms, int radix, Complex *sums) {
    Ref zero = ssa_real(x->e->f, vector_of(x), 0);
    sums[0] = terms[0];
    for (int k = 1; k <= radix / 2; k++) {
        Complex even = terms[0], odd = {zero, zero};
        for (int j = 1; j <= radix / 2; j++) {
            Complex root = root_at(x, number(x, x->length / radix * (j * k % radix)));
            even = scaled_plus(plus(terms[j], terms[radix - j]), root.re, even);
            odd = scaled_plus(minus(terms[j], terms[radix - j]), root.im, odd);
        }
        odd = (Complex){ssa_neg(odd.im), odd.re};
        sums[0] = plus(sums[0], plus(terms[k], terms[radix - k]));
        sums[k] = plus(even, odd);
        sums[radix - k] = minus(even, odd);
    }
}

// A whole transform, in registers.
static void butterfly(const Transform *x, const Complex *terms, int radix, Complex *sums) {
    if (radix % 2) {
        odd_butterfly(x, terms, radix, sums);
        return;
    }
    int half = radix / 2;
    Complex dealt[2][LARGEST_RADIX / 2] = {0}, halves[2][LARGEST_RADIX / 2];
    for (int j = 0; j < radix; j++) dealt[j % 2][j / 2] = terms[j];
    for (int i = 0; i < 2; i++) butterfly(x, dealt[i], half, halves[i]);
    for (int k = 0; k < half; k++) {
        Complex odd = turned(x, halves[1][k], k, radix);
        sums[k] = plus(halves[0][k], odd);
        sums[k + half] = minus(halves[0][k], odd);
    }
}

// For the pass over blocks of this length. A butterfly of 8 needs more than 16 registers.
static int radix_for(const Transform *x, int64_t length) {
    int radix = x->e->target->isa.vector_registers > 2 * LARGEST_RADIX ? LARGEST_RADIX : LARGEST_FFT_FACTOR;
    while (length % radix) radix--;
    return radix;
}

static void emit_pass(const Transform *x, int64_t length, int radix) {
    int64_t gap = length / radix;
    Complex terms[LARGEST_RADIX] = {0}, sums[LARGEST_RADIX];
    Ref re = number(x, 0), im = number(x, 1);
    SSA_FOR (block, number(x, 0), x->length, length)
        SSA_FOR (j, number(x, 0), gap, 1) {
            Ref first = part_at(x, ssa_add(block, j), re), places[LARGEST_RADIX][2];
            for (int q = 0; q < radix; q++) {
                places[q][0] = vector_at(x, first, number(x, 2 * gap * q));
                places[q][1] = vector_at(x, places[q][0], im);
                terms[q] = (Complex){ssa_load(vector_of(x), places[q][0], NULL),
                                     ssa_load(vector_of(x), places[q][1], NULL)};
            }
            butterfly(x, terms, radix, sums);
            for (int q = 0; q < radix; q++) {
                if (q && gap > 1) sums[q] = times(sums[q], root_at(x, ssa_mul(j, x->length / length * q)));
                ssa_store(sums[q].re, places[q][0], NULL);
                ssa_store(sums[q].im, places[q][1], NULL);
            }
        }
}

static void list_order(const Transform *x) {
    ssa_store(number(x, 0), x->order, NULL);
    for (int64_t length = x->length, known = 1; length > 1;) {
        int radix = radix_for(x, length);
        length /= radix;
        SSA_FOR (k, number(x, known), known * radix, 1) {
            Ref earlier = ssa_load(scalar_of(I64), ssa_at(x->order, ssa_sub(k, known), I64), NULL);
            ssa_store(ssa_add(earlier, length), ssa_at(x->order, k, I64), NULL);
        }
        known *= radix;
    }
}

// Between tensors and scratch

static void transpose(Ref *vectors, int n) {
    Ref next[MOST_LANES];
    uint8_t zips[2][MOST_LANES];
    for (int i = 0; i < 2 * n; i++) zips[i / n][i % n] = (uint8_t)(i / 2 + i % 2 * n);
    for (int round = 1; round < n; round *= 2) {
        for (int v = 0; v < n; v++)
            next[v] = ssa_shuffle(vectors[v / 2], vectors[v / 2 + n / 2], zips[v % 2], n);
        for (int v = 0; v < n; v++) vectors[v] = next[v];
    }
}

// A function of `from`, `source`, `to` and `pitch` that transposes a square of vectors. Those of the result
// are `pitch` elements apart. If `run` is 0, so are the operand's by `source`. Otherwise `source` lists
// entries, and the operand has `run` vectors of each.
static const Function *transposer(const Transform *x, int run) {
    Module *module = x->e->f->module;
    const char *name = format(module->arena, "transpose_%s_%d_%d", sj_dtype_name(x->dtype), x->lanes, run);
    const Function *known = function_named(module, name);
    if (known) return known;
    Function *f = function_begin(module, name, VOID);
    f->is_hot = true;
    SsaType type = vector_of(x);
    Ref from = ssa_parameter(f, PTR), source = ssa_parameter(f, run ? PTR : I64);
    Ref to = ssa_parameter(f, PTR), pitch = ssa_parameter(f, I64), vectors[MOST_LANES];
    for (int v = 0; v < x->lanes; v++) {
        Ref place = ssa_at(from, run ? ssa_index(f, (int64_t)(v % run) * x->lanes) : ssa_mul(source, v),
                           type.element);
        if (run)
            place =
                vector_at(x, place, ssa_mul(ssa_read(scalar_of(I64), ssa_at(source, v / run, I64), NULL), 2));
        vectors[v] = ssa_load(type, place, NULL);
    }
    transpose(vectors, x->lanes);
    for (int v = 0; v < x->lanes; v++)
        ssa_store(vectors[v], ssa_at(to, ssa_mul(pitch, v), type.element), NULL);
    return function_finish(f);
}

// One part of the terms or of the sums.
typedef struct Part {
    const Transform *x;
    Ref index, start, step, lane_step;
    bool is_both; // the two parts alternate, in the order of the entries, and go as one
} Part;

// `strides` are those of [outer, terms, inner].
static Part locate(const Transform *x, Ref index, Ref start, const Sym *const *strides) {
    Element element = memory_element(x->dtype);
    Ref lane_step = emit_sym(x->e, strides[x->across]);
    start = ssa_at(start, ssa_mul(x->other, emit_sym(x->e, strides[x->apart])), element);
    return (Part){x, index, ssa_at(start, ssa_mul(x->first, lane_step), element), emit_sym(x->e, strides[1]),
                  lane_step};
}

static Ref element_at(const Part *p, Ref lane, Ref term) {
    Element element = memory_element(p->x->dtype);
    return ssa_at(ssa_at(p->start, ssa_mul(term, p->step), element), ssa_mul(lane, p->lane_step), element);
}

static bool transposes(const Transform *x) {
    return x->across == 0 && x->lanes > 1;
}

// Whether a square can go straight between the tensor and the entries. Any other passes through `block`.
static Ref is_whole_square(const Part *p, Lanes lanes) {
    if (lanes.valid || lanes.count != p->x->lanes) return ssa_real(p->x->e->f, scalar_of(I1), 0);
    return ssa_and(ssa_eq(p->step, 1), ssa_eq(p->x->valid, lanes.count));
}

static void load_square(void *context, Ref term, Lanes lanes) {
    const Part *p = context;
    const Transform *x = p->x;
    int spacing = p->is_both ? 1 : 2;
    Ref to = vector_at(x, x->entries, ssa_add(ssa_mul(term, spacing), p->index)),
        pitch = number(x, (int64_t)spacing * x->lanes), is_whole = is_whole_square(p, lanes);
    SSA_IF (is_whole) ssa_call(transposer(x, 0), element_at(p, number(x, 0), term), p->lane_step, to, pitch);
    SSA_IF (ssa_not(is_whole)) {
        SSA_FOR (lane, number(x, 0), x->lanes, 1) {
            Ref row = read_lanes(element_at(p, ssa_min(lane, ssa_sub(x->valid, 1)), term), x->dtype, lanes,
                                 p->step, NULL);
            ssa_store(ssa_splat(row, x->lanes), vector_at(x, x->block, lane), NULL);
        }
        ssa_call(transposer(x, 0), x->block, number(x, x->lanes), to, pitch);
    }
}

static void sweep_squares(Part *p, Ref count, SweepBody *body) {
    emit_sweep((Sweep){number(p->x, 0), count, p->x->lanes, .can_mask = true}, body, p);
}

static Lanes lanes_in_hand(const Transform *x) {
    return (Lanes){x->lanes, x->lanes > 1 ? x->valid : NULL};
}

static void load_part(Part p, Ref terms) {
    const Transform *x = p.x;
    if (transposes(x)) {
        sweep_squares(&p, terms, load_square);
        return;
    }
    SSA_FOR (term, number(x, 0), terms, 1) {
        Ref vector =
            read_lanes(element_at(&p, number(x, 0), term), x->dtype, lanes_in_hand(x), p.lane_step, NULL);
        ssa_store(ssa_splat(vector, x->lanes), part_at(x, term, p.index), NULL);
    }
}

static bool is_interleaved(const Transform *x) {
    const Access *re = &x->parts[0].access, *im = &x->parts[x->part_count - 1].access;
    return re->buffer == im->buffer && sym_is(sym_sub(im->offset, re->offset), 1) &&
           dims_same(&re->strides, &im->strides) && sym_is(re->strides.at[1], 2);
}

static void load_terms(const Transform *x) {
    Ref terms = emit_sym(x->e, x->parts->sizes.at[1]);
    bool is_one_run = transposes(x) && is_interleaved(x); // which has the order of the entries
    for (int index = 0; index < (is_one_run ? 1 : x->part_count); index++) {
        const Access *access = &x->parts[index].access;
        Part p = locate(x, number(x, index), emit_base(x->e, access), access->strides.at);
        if (is_one_run) p.step = number(x, 1), p.is_both = true;
        load_part(p, ssa_mul(terms, 1 + is_one_run));
    }
    for (int index = 0; index < 2; index++)
        SSA_FOR (term, index < x->part_count ? terms : number(x, 0), x->length, 1)
            ssa_store(ssa_real(x->e->f, vector_of(x), 0), part_at(x, term, number(x, index)), NULL);
}

static Ref order_at(const Part *p, Ref sum) {
    return ssa_at(p->x->order, ssa_lshr(sum, p->is_both), I64);
}

static Ref load_sum(const Part *p, Ref sum) {
    Ref entry = ssa_load(scalar_of(I64), order_at(p, sum), NULL);
    return ssa_load(vector_of(p->x), part_at(p->x, entry, p->is_both ? ssa_and(sum, 1) : p->index), NULL);
}

static void store_square(void *context, Ref sum, Lanes lanes) {
    const Part *p = context;
    const Transform *x = p->x;
    Ref is_whole = is_whole_square(p, lanes);
    SSA_IF (is_whole)
        ssa_call(transposer(x, 1 + p->is_both), vector_at(x, x->entries, p->index), order_at(p, sum),
                 element_at(p, number(x, 0), sum), p->lane_step);
    SSA_IF (ssa_not(is_whole)) {
        SSA_FOR (i, number(x, 0), lanes.valid ? lanes.valid : number(x, lanes.count), 1)
            ssa_store(load_sum(p, ssa_add(sum, i)), vector_at(x, x->block, i), NULL);
        ssa_call(transposer(x, 0), x->block, number(x, x->lanes), x->block, number(x, x->lanes));
        SSA_FOR (lane, number(x, 0), x->valid, 1) {
            Ref row =
                ssa_load((SsaType){vector_of(x).element, lanes.count}, vector_at(x, x->block, lane), NULL);
            write_lanes(row, element_at(p, lane, sum), x->dtype, lanes, p->step);
        }
    }
}

static void store_sums(const Transform *x) {
    const Access *access = &x->result->access;
    Ref count = emit_sym(x->e, x->result->sizes.at[2]), part_step = emit_sym(x->e, access->strides.at[0]);
    bool is_one_run = transposes(x) && sym_is(access->strides.at[0], 1) && sym_is(access->strides.at[2], 2);
    SSA_FOR (index, number(x, 0), is_one_run ? 1 : 2, 1) {
        Ref start = ssa_at(emit_base(x->e, access), ssa_mul(index, part_step), memory_element(x->dtype));
        Part p = locate(x, index, start, access->strides.at + 1);
        if (is_one_run) p.step = number(x, 1), p.is_both = true;
        if (transposes(x))
            sweep_squares(&p, ssa_mul(count, 1 + is_one_run), store_square);
        else
            SSA_FOR (sum, number(x, 0), count, 1)
                write_lanes(load_sum(&p, sum), element_at(&p, number(x, 0), sum), x->dtype, lanes_in_hand(x),
                            p.lane_step);
    }
}

static void generate_fourier(Emitter *e) {
    Transform x = describe_transform(e->kernel, e->target);
    int64_t vector_bytes = x.lanes * (int64_t)sj_dtype_size(x.dtype);
    e->f->is_hot = e->kernel->cost.work > WORK_WORTH_OPTIMIZING / 4.0;
    x.e = e;
    x.entries = emit_scratch(e, 2 * (x.length + x.lanes) * vector_bytes); // a last square may jut out
    x.order = emit_scratch(e, x.length * element_bytes(I64));
    x.block = emit_scratch(e, x.lanes * vector_bytes);
    list_order(&x);
    Ref count = emit_sym(e, x.parts->sizes.at[x.across]), groups = ssa_max(ssa_ceil_div(count, x.lanes), 1);
    SSA_FOR (unit, e->begin, e->end, 1) {
        x.other = ssa_div(unit, groups);
        x.first = ssa_mul(ssa_rem(unit, groups), x.lanes);
        x.valid = ssa_min(ssa_sub(count, x.first), x.lanes);
        load_terms(&x);
        for (int64_t length = x.length; length > 1; length /= radix_for(&x, length))
            emit_pass(&x, length, radix_for(&x, length));
        store_sums(&x);
    }
}

static void plan_fourier(Arena *arena, Kernel *kernel, const Target *target) {
    enum { CYCLES_TO_MOVE = 20, CYCLES_A_HALVING = 2 }; // an entry; measured on a Zen 5
    Transform x = describe_transform(kernel, target);
    const Dims *sizes = &x.parts->sizes;
    double length = (double)x.length;
    kernel->extent = sym_mul(sizes->at[x.apart], sym_ceil_div(sizes->at[x.across], x.lanes));
    kernel->granule = 1;
    kernel->cost.work =
        (double)kernel->extent->hint.integer * length * (CYCLES_TO_MOVE + CYCLES_A_HALVING * log2(length));
    kernel->cost.per_call = 2 * length;
}

const Routine fourier_routine = {"fft", .plan = plan_fourier, .generate = generate_fourier,
                                 .can_interleave = true};
