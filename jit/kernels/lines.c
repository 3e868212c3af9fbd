// Scans and sorts. They work along one dimension, and each line along it is handled by one thread.
#include "jit/kernels/elements.h"
#include "jit/kernels/pointwise.h"
#include "jit/kernels/routines.h"
#include "lib/ops/compose.h"

typedef struct Lines {
    const MemRef *input, *output;
    const Value *args;
    int along;    // the dimension that is scanned or sorted
    int across;   // one whose lines share a vector, or -1
    DimSet outer; // all others, whose positions are the kernel's extent
} Lines;

static Lines describe_lines(const Kernel *kernel) {
    const Statement *statement = kernel->statements.items[0];
    Lines lines = {statement->inputs.items, statement->outputs.items, statement->node->args.items};
    int rank = lines.input->sizes.rank;
    lines.along = as_dim(lines.args[1], rank);
    lines.across = statement->routine == &scan_routine && lines.along != rank - 1 ? rank - 1 : -1;
    for (int d = 0; d < rank; d++)
        if (d != lines.along && d != lines.across) lines.outer |= 1U << d;
    return lines;
}

static void plan_lines(Kernel *kernel, double cycles_an_element) {
    Lines lines = describe_lines(kernel);
    const Dims *sizes = &lines.input->sizes;
    SymTable *table = sizes->at[0]->table;
    kernel->extent = sym_int(table, 1);
    for (int d = 0; d < sizes->rank; d++)
        if (dim_in(lines.outer, d)) kernel->extent = sym_mul(kernel->extent, sizes->at[d]);
    kernel->granule = 1;
    kernel->cost.work = (double)dims_product(table, sizes)->hint.integer * cycles_an_element;
}

static Ref stride_in(Emitter *e, const MemRef *memref, int dim) {
    return dim < 0 ? ssa_index(e->f, 0) : emit_sym(e, memref->access.strides.at[dim]);
}

static Ref advance(Emitter *e, const MemRef *memref, Ref pointer, int dim, Ref count) {
    return ssa_at(pointer, ssa_mul(count, stride_in(e, memref, dim)),
                  memory_element(memref->access.buffer->dtype));
}

static Ref start_of_line(Emitter *e, const Lines *lines, const MemRef *memref, Ref line) {
    Ref pointer = emit_base(e, &memref->access);
    for (int d = memref->sizes.rank - 1; d >= 0; d--) {
        if (!dim_in(lines->outer, d)) continue;
        Ref size = ssa_max(emit_sym(e, memref->sizes.at[d]), 1);
        pointer = advance(e, memref, pointer, d, lines->outer & all_dims(d) ? ssa_rem(line, size) : line);
        line = ssa_div(line, size);
    }
    return pointer;
}

typedef struct Scan {
    Emitter *e;
    Lines lines;
    Ref line;
} Scan;

static void scan_lanes(void *context, Ref column, Lanes lanes) {
    const Scan *scan = context;
    Emitter *e = scan->e;
    const Lines *lines = &scan->lines;
    const MemRef *input = lines->input, *output = lines->output;
    sj_dtype dtype = input->access.buffer->dtype,
             computed = dtype == SJ_BOOL ? SJ_U8 : dtype_arithmetic(dtype);
    Ref from = advance(e, input, start_of_line(e, lines, input, scan->line), lines->across, column);
    Ref to = advance(e, output, start_of_line(e, lines, output, scan->line), lines->across, column);
    Ref length = emit_sym(e, input->sizes.at[lines->along]);
    Mutable *total = ssa_mutable(ssa_real(e->f, (SsaType){register_element(computed), lanes.count}, 0));
    // The first element goes through a loop of its own, since there may be none.
    for (int is_first = 1; is_first >= 0; is_first--) {
        SSA_FOR (i, ssa_index(e->f, !is_first), is_first ? ssa_min(length, 1) : length, 1) {
            Ref place = value_is(lines->args[3], true) ? ssa_sub(ssa_sub(length, 1), i) : i;
            Ref x = read_lanes(advance(e, input, from, lines->along, place), dtype, lanes,
                               stride_in(e, input, lines->across), NULL);
            if (!is_first) {
                x = combine_lanes(scatter_combiner(lines->args[2].text), ssa_get(total),
                                  convert(x, dtype, computed), computed);
                x = convert(x, computed, dtype);
            }
            write_lanes(x, advance(e, output, to, lines->along, place), dtype, lanes,
                        stride_in(e, output, lines->across));
            ssa_set(total, convert(x, dtype, computed));
        }
    }
}

static void generate_scan(Emitter *e) {
    Scan scan = {e, describe_lines(e->kernel)};
    Ref zero = ssa_index(e->f, 0);
    SSA_FOR (line, e->begin, e->end, 1) {
        scan.line = line;
        if (scan.lines.across < 0)
            scan_lanes(&scan, zero, (Lanes){1});
        else
            emit_sweep((Sweep){zero, emit_sym(e, scan.lines.input->sizes.at[scan.lines.across]),
                               e->target->isa.vector_bytes / 8},
                       scan_lanes, &scan);
    }
}

static void plan_scan(Arena *arena, Kernel *kernel, const Target *target) {
    plan_lines(kernel, 3);
}

const Routine scan_routine = {"scan", .plan = plan_scan, .generate = generate_scan};

// An i64 that orders as the element does, with both zeros equal and NaN last.
static Ref sorting_key(Ref x, sj_dtype dtype) {
    if (!dtype_is_real(dtype)) return convert(x, dtype, SJ_I64);
    Ref magnitude = ssa_bitcast(ssa_abs(ssa_convert(x, F64)), I64);
    return ssa_select(ssa_ne(x, x), INT64_MAX, ssa_select(ssa_lt(x, 0), ssa_neg(magnitude), magnitude));
}

// An entry is a key and then its position.
static Ref entry_at(Ref entries, Ref index, int field) {
    return ssa_at(entries, ssa_add(ssa_mul(index, 2), field), I64);
}

static Ref load_field(Ref entries, Ref index, int field) {
    return ssa_load(scalar_of(I64), entry_at(entries, index, field), NULL);
}

// Merges each pair of neighbouring runs of `width`, with no branch on the keys. A tie goes to the left.
static void merge_runs(Ref from, Ref to, Ref length, Ref width) {
    SSA_FOR (start, ssa_index(function_of(from), 0), length, ssa_mul(width, 2)) {
        Ref middle = ssa_min(ssa_add(start, width), length), end = ssa_min(ssa_add(middle, width), length);
        Mutable *left = ssa_mutable(start), *right = ssa_mutable(middle);
        SSA_FOR (k, start, end, 1) {
            Ref i = ssa_get(left), j = ssa_get(right), last = ssa_sub(end, 1);
            Ref is_smaller =
                ssa_lt(load_field(from, ssa_min(j, last), 0), load_field(from, ssa_min(i, last), 0));
            Ref takes_right = ssa_and(ssa_lt(j, end), ssa_or(ssa_ge(i, middle), is_smaller));
            Ref entry = ssa_load((SsaType){I64, 2}, entry_at(from, ssa_select(takes_right, j, i), 0), NULL);
            ssa_store(entry, entry_at(to, k, 0), NULL);
            Ref step = ssa_widen(takes_right, I64);
            ssa_set(left, ssa_sub(ssa_add(i, 1), step));
            ssa_set(right, ssa_add(j, step));
        }
    }
}

static Ref key_at(Emitter *e, const Lines *lines, Ref start, Ref position) {
    sj_dtype dtype = lines->input->access.buffer->dtype;
    Ref x = read_lanes(advance(e, lines->input, start, lines->along, position), dtype, (Lanes){1},
                       ssa_index(e->f, 0), NULL);
    return value_is(lines->args[2], true) ? ssa_not(sorting_key(x, dtype)) : sorting_key(x, dtype);
}

// A bottom-up merge sort that alternates between the two halves of `room`. Returns the half that holds the
// result.
static Ref merge_sort(Emitter *e, const Lines *lines, Ref start, Ref length, Ref room) {
    Ref zero = ssa_index(e->f, 0), last = ssa_convert(ssa_max(ssa_sub(length, 1), 0), F64);
    // One pass for each bit of the last position. Converted to a real, that has the count in its exponent.
    Ref passes = ssa_max(ssa_sub(ssa_lshr(ssa_bitcast(last, I64), 52), 1022), 0);
    SSA_FOR (i, zero, length, 1) {
        ssa_store(key_at(e, lines, start, i), entry_at(room, i, 0), NULL);
        ssa_store(i, entry_at(room, i, 1), NULL);
    }
    SSA_FOR (pass, zero, passes, 1) {
        Ref source = ssa_mul(ssa_and(pass, 1), length);
        merge_runs(entry_at(room, source, 0), entry_at(room, ssa_sub(length, source), 0), length,
                   ssa_shl(1, pass));
    }
    return entry_at(room, ssa_mul(ssa_and(passes, 1), length), 0);
}

// Top-k by insertion: keeps the `count` least entries so far, sorted, in `room`, and returns that. Most
// elements need just one comparison, with the last entry.
static Ref select_first(Emitter *e, const Lines *lines, Ref start, Ref length, Ref count, Ref room) {
    Ref zero = ssa_index(e->f, 0);
    SSA_FOR (i, zero, length, 1) {
        Ref key = key_at(e, lines, start, i);
        SSA_IF (ssa_or(ssa_lt(i, count), ssa_lt(key, load_field(room, ssa_sub(count, 1), 0)))) {
            Mutable *held[] = {ssa_mutable(key), ssa_mutable(i)};
            SSA_FOR (j, zero, ssa_min(ssa_add(i, 1), count), 1) {
                Ref gives_way = ssa_or(ssa_eq(j, i), ssa_lt(key, load_field(room, j, 0)));
                for (int field = 0; field < COUNT_OF(held); field++) {
                    Ref old = load_field(room, j, field);
                    ssa_store(ssa_select(gives_way, ssa_get(held[field]), old), entry_at(room, j, field),
                              NULL);
                    ssa_set(held[field], ssa_select(gives_way, old, ssa_get(held[field])));
                }
            }
        }
    }
    return room;
}

static bool selects(const Lines *lines) {
    enum { MOST_TO_SELECT = 32 }; // as selecting may take this many steps for each element
    Value count = lines->args[3];
    return is_literal_number(count) && count.number.integer > 0 && count.number.integer <= MOST_TO_SELECT;
}

static void generate_sort(Emitter *e) {
    Lines lines = describe_lines(e->kernel);
    const MemRef *output = lines.output;
    Ref length = emit_sym(e, lines.input->sizes.at[lines.along]),
        count = emit_sym(e, output->sizes.at[lines.along]);
    SSA_FOR (line, e->begin, e->end, 1) {
        Ref from = start_of_line(e, &lines, lines.input, line), to = start_of_line(e, &lines, output, line);
        Ref room = ssa_at(emit_base(e, &output[1].access), ssa_mul(ssa_mul(line, length), SORT_ROOM), I64);
        Ref sorted = selects(&lines) ? select_first(e, &lines, from, length, count, room)
                                     : merge_sort(e, &lines, from, length, room);
        SSA_FOR (i, ssa_index(e->f, 0), count, 1)
            ssa_store(load_field(sorted, i, 1), advance(e, output, to, lines.along, i), NULL);
    }
}

static void plan_sort(Arena *arena, Kernel *kernel, const Target *target) {
    Lines lines = describe_lines(kernel);
    plan_lines(kernel, selects(&lines) ? 6 : 80);
}

const Routine sort_routine = {"sort", .plan = plan_sort, .generate = generate_sort};
