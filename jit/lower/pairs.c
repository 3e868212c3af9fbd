// Lets convolutions of bf16 use the instruction that multiplies pairs.
//
// A convolution widens its operands, and contracts patches of the image with the other. This pass keeps both
// in bf16, with two neighbours along a summed dimension side by side in memory: channels going forward and
// back, and samples for the weight's gradient. To the kernel a pair is then one element.
#include "jit/kernels/routines.h"
#include "jit/lower/passes.h"
#include "lib/ops/compose.h"
#include "lib/passes/passes.h"
#include "lib/passes/retrace.h"

enum { MOST_MOVES = 32 };

// Whether all its elements are those of a bf16 tensor, or zeros.
static bool holds_bf16(Value value, int moves) {
    if (!is_tensor(value) || !value.node->op || moves == MOST_MOVES) return false;
    const Value *args = value.node->args.items;
    if (calls(value, "stepjit.convert.default")) return dtype_of(args[0]) == SJ_BF16;
    if (calls(value, "stepjit.full.default")) return value_is(args[0], 0);
    if (calls(value, "stepjit.overwrite.default") && !holds_bf16(args[1], moves + 1)) return false;
    return (value.node->op->traits & (OP_ALIASES | OP_COPY | OP_ADDRESSES) ||
            calls(value, "stepjit.gather.default")) &&
           holds_bf16(args[0], moves + 1);
}

static bool is_multiple(const Sym *a, const Sym *b) {
    return sym_exact_div(a, b) != NULL;
}

// Whether the root of the patches is a sequence of pairs of runs, one step of `dim` apart, and every other
// dimension moves either within a run or by whole pairs.
static bool pairs_along(const Type *patches, int dim) {
    const Type *root = patches->storage->root->type;
    const Sym *run = patches->strides.at[dim], *both = sym_scale(run, 2), *reach = sym_int(run->table, 0);
    if (run->hint.integer < 1 || !is_multiple(patches->sizes.at[dim], sym_int(run->table, 2)) ||
        !sym_is(type_offset_in_root(patches), 0) || !strides_are_dense(&root->sizes, &root->strides) ||
        !is_multiple(dims_product(run->table, &root->sizes), both))
        return false;
    for (int d = 0; d < patches->sizes.rank; d++)
        if (d != dim && !is_multiple(patches->strides.at[d], both))
            reach = sym_add(reach, sym_mul(sym_offset(patches->sizes.at[d], -1), patches->strides.at[d]));
    return sym_known(sym_lt(reach, run));
}

static double elements_of(Value x) {
    return (double)numel_of(x)->hint.integer;
}

// The summed dimension to take in pairs, or -1.
static int paired_dim(Node *node, const Target *target) {
    Value result = value_node(node);
    if (!calls(result, "stepjit.contract.default") || dtype_of(result) != SJ_F32) return -1;
    Value a = node->args.items[0], b = node->args.items[1];
    MemRef image = geometry_of(type_of(a)), filter = geometry_of(type_of(b)), sums = geometry_of(node->type);
    if (rank_of(a) == SJ_MAX_RANK || !holds_bf16(a, 0) || !holds_bf16(b, 0) ||
        !contraction_vectorizes(&image, &sums) || winograd_pays(&image, &filter, &sums, target))
        return -1;
    DimSet summed = as_dim_set(node->args.items[2], rank_of(a));
    double multiply_adds = elements_of(result);
    for (int d = 0; d < rank_of(a); d++)
        if (dim_in(summed, d)) multiply_adds *= (double)size_of(a, d)->hint.integer;
    for (int d = rank_of(a) - 1; d >= 0; d--) {
        if (!dim_in(summed, d) || !sym_same(size_of(a, d), size_of(b, d)) || !pairs_along(type_of(a), d))
            continue;
        Value root = value_node(type_of(a)->storage->root);
        double interleaved = elements_of(b) + (sym_is(type_of(a)->strides.at[d], 1) ? 0 : elements_of(root));
        // The instruction saves half of the multiply-adds, which must repay the copies.
        if (multiply_adds / 2 >= (double)target->long_side * interleaved) return d;
    }
    return -1;
}

// `x` in bf16, with half the size in `dim` and a last dimension for the two entries of a pair.
static Value in_pairs(Trace *t, Value x, int dim) {
    Dims sizes = sizes_of(x);
    sizes.at[dim] = sym_exact_div(sizes.at[dim], sym_int(t->symbols, 2));
    Value halves = Tuple(NONE, NONE);
    for (int i = 0; i < 2; i++)
        halves.items[i] =
            Unsqueeze(Call("stepjit.narrow.default", Cast(x, SJ_BF16), dim, i, sizes.at[dim], 2), -1);
    return Call("stepjit.concatenate", List(halves.items[0], halves.items[1]), rank_of(x));
}

static Value patches_in_pairs(Trace *t, Value root, const Type *patches, int dim) {
    const Sym *run = patches->strides.at[dim], *two = sym_int(t->symbols, 2), *both = sym_scale(run, 2);
    Value runs = Call("stepjit.window", root, List(sym_exact_div(numel_of(root), run), run), List(run, 1), 0);
    Value pairs = sym_is(run, 1) ? Cast(root, SJ_BF16) : in_pairs(t, runs, 0);
    Dims sizes = patches->sizes, strides = patches->strides;
    for (int d = 0; d < sizes.rank; d++)
        if (!is_multiple(strides.at[d], both)) strides.at[d] = sym_scale(strides.at[d], 2);
    sizes.at[dim] = sym_exact_div(sizes.at[dim], two);
    dims_push(&sizes, two);
    dims_push(&strides, sym_int(t->symbols, 1));
    return Call("stepjit.window", pairs, sizes, strides, 0);
}

Graph *pair_contractions(sj_context *context, Graph *graph, const Target *target, OpFilter *decomposes) {
    bool has_work = false;
    FOR_NODES (node, graph)
        has_work = has_work || (target->isa.has_bf16_dots && paired_dim(node, target) >= 0);
    if (!has_work) return graph;

    Retrace retrace = retrace_begin(context, graph);
    Trace *t = retrace.t;
    t->decomposes = decomposes;
    FOR_NODES (node, graph) {
        if (node->kind != NODE_CALL) continue;
        Value args = retrace_value(&retrace, node->args);
        int dim = paired_dim(node, target);
        if (dim < 0) {
            retrace_call(&retrace, node, args);
            continue;
        }
        trace_follow(t, node);
        const Type *patches = type_of(node->args.items[0]);
        Value a = patches_in_pairs(t, retrace.values[patches->storage->root->id], patches, dim);
        retrace.values[node->id] =
            Call("stepjit.contract_pairs", a, in_pairs(t, args.items[1], dim), args.items[2]);
    }
    trace_finish(t, retrace_value(&retrace, graph_result(graph)));
    eliminate_dead_code(t->graph);
    return t->graph;
}
