// The lowering of each primitive that is not pointwise.
#include <math.h>
#include <stdlib.h>

#include "jit/kernels/routines.h"
#include "jit/lower/lower.h"
#include "lib/ops/compose.h"

static int dim_argument(const Node *node) {
    return as_dim(node->args.items[1], node->type->sizes.rank);
}

// Views

static bool view_as_is(Access *access, const void *node) {
    return true;
}

static bool view_permute(Access *access, const void *how) {
    const Node *node = how;
    Order order = as_order(node->args.items[1], node->type->sizes.rank);
    return restride_permute(access, &order);
}

static bool view_expand(Access *access, const void *how) {
    const Node *node = how;
    access->strides = strides_broadcast(access->offset->table, operand_sizes(node), &access->strides,
                                        node->type->sizes.rank);
    return true;
}

static bool view_reshape(Access *access, const void *how) {
    const Node *node = how;
    return restride_reshape(access, &(Reshaping){operand_sizes(node), &node->type->sizes});
}

static const Sym *narrow_shift(const Node *node, const Dims *operand_strides) {
    return sym_mul(node_sym(node, node->args.items[2]), operand_strides->at[dim_argument(node)]);
}

static bool view_narrow(Access *access, const void *how) {
    const Node *node = how;
    const Sym **stride = &access->strides.at[dim_argument(node)];
    *stride = sym_mul(*stride, node_sym(node, node->args.items[4]));
    return true;
}

static const Sym *window_shift(const Node *node, const Dims *operand_strides) {
    return node_sym(node, node->args.items[3]);
}

// A window's strides refer to its operand's layout, so they apply only to an access that has that layout.
static bool view_window(Access *access, const void *how) {
    const Node *node = how;
    const Type *operand = type_of(node->args.items[0]);
    bool fits = strides_same(&operand->sizes, &operand->strides, &access->strides);
    access->strides = node->type->strides;
    return fits;
}

// Elementwise

static const Expr *lower_copy(Lowerer *l, const Node *node) {
    return lowered(l, node->args.items[0]);
}

static const Expr *lower_convert(Lowerer *l, const Node *node) {
    return expr_convert(arena_of(l), lowered_over(l, node->args.items[0], &node->type->sizes),
                        node->type->dtype);
}

static const Expr *lower_iota(Lowerer *l, const Node *node) {
    return expr_load(arena_of(l), (Access){NULL, integer(node, 0), node->type->strides});
}

static const Expr *lower_item(Lowerer *l, const Node *node) {
    return node->type->storage ? expr_load(arena_of(l), result_memref(l, node->type).access) : NULL;
}

static const Expr *lower_require(Lowerer *l, const Node *node) {
    const Dims *sizes = &node->type->sizes;
    const Expr *value = lowered_over(l, node->args.items[0], sizes),
               *holds = lowered_over(l, node->args.items[1], sizes);
    add_statement(l, (Statement){STATEMENT_CHECK, node, *sizes,
                                 .value = expr_convert(arena_of(l), value, SJ_I64), .condition = holds});
    return APPLY(l, "aten.where.self", holds, value,
                 expr_convert(arena_of(l), expr_number(integer(node, 1)), value->dtype));
}

// A routine needs an output, though nothing reads this one's.
static const Expr *lower_size(Lowerer *l, const Node *node) {
    Statement statement = {STATEMENT_ROUTINE, node, .routine = &size_routine};
    PUSH(arena_of(l), statement.inputs, lowered_in_memory(l, node->args.items[0]));
    PUSH(arena_of(l), statement.outputs, temporary_memref(l, SJ_I64, &(Dims){0}, &(Dims){0}));
    add_statement(l, statement);
    return NULL;
}

// Reductions

static const Expr *lower_reduction(Lowerer *l, const Node *node, const char *combine, sj_dtype accumulator,
                                   Number identity) {
    const Dims *sizes = operand_sizes(node);
    const Expr *value = expr_convert(arena_of(l), lowered(l, node->args.items[0]), accumulator);
    MemRef result = result_memref_like(l, node->type, value);
    Statement statement = {STATEMENT_REDUCE, node,  *sizes,
                           result.access,    value, .combine = op_named(combine)};
    statement.identity = sym_constant(result.access.offset->table,
                                      dtype_is_real(accumulator) ? NUMBER_REAL : NUMBER_INT, identity);
    statement.target.strides =
        strides_broadcast(result.access.offset->table, &result.sizes, &result.access.strides, sizes->rank);
    if (sym_is(numel_of(node->args.items[0]), 0))
        add_store(l, node, &result, expr_number(statement.identity));
    else
        add_reduction(l, statement);
    return expr_load(arena_of(l), result.access);
}

// Reals accumulate in f64, which is as accurate as pairwise summation at any length. The wider accumulator
// also fills two registers, whose independent additions hide each other's latency.
static const Expr *lower_sum(Lowerer *l, const Node *node) {
    return lower_reduction(l, node, "aten.add.Tensor", dtype_is_real(node->type->dtype) ? SJ_F64 : SJ_I64,
                           (Number){0});
}

static sj_dtype comparable(sj_dtype dtype) {
    return dtype == SJ_BOOL ? SJ_U8 : dtype_arithmetic(dtype);
}

static const Expr *lower_max(Lowerer *l, const Node *node) {
    return lower_reduction(l, node, "aten.maximum", comparable(node->type->dtype),
                           dtype_lowest(node->type->dtype));
}

static const Expr *lower_min(Lowerer *l, const Node *node) {
    return lower_reduction(l, node, "aten.minimum", comparable(node->type->dtype),
                           dtype_highest(node->type->dtype));
}

// Moving data

// The index along `dim` comes from a tensor, clamped to the valid range, and not from a loop.
typedef struct Redirection {
    Lowerer *l;
    int dim;
    const Sym *last;
    const Expr *index;
} Redirection;

static Redirection redirection_of(Lowerer *l, const Node *node, const Dims *sizes) {
    int dim = dim_argument(node);
    const Sym *last = sym_offset(operand_sizes(node)->at[dim], -1);
    const Expr *index =
        APPLY(l, "aten.minimum", lowered_over(l, node->args.items[2], sizes), expr_number(last));
    return (Redirection){l, dim, last, APPLY(l, "aten.maximum", index, expr_number(integer(node, 0)))};
}

static Access redirected(const Redirection *r, Access access) {
    const Sym *stride = access.strides.at[r->dim];
    const Expr *offset = APPLY(r->l, "aten.mul.Tensor", r->index, expr_number(stride));
    const Sym *reach = sym_mul(r->last, stride);
    access.reach = access.indirect ? sym_add(access.reach, reach) : reach;
    access.indirect = access.indirect ? APPLY(r->l, "aten.add.Tensor", access.indirect, offset,
                                              expr_number(sym_int(stride->table, 1)))
                                      : offset;
    access.strides.at[r->dim] = sym_int(stride->table, 0);
    return access;
}

// The expression at the gathered positions; NULL if it has a position along that dimension.
static const Expr *gathered(const Redirection *r, const Expr *expr) {
    if (expr->access) {
        Access access = *expr->access;
        bool moves = !sym_is(access.strides.at[r->dim], 0);
        if (access.indirect) access.indirect = gathered(r, access.indirect);
        if ((expr->access->indirect && !access.indirect) || (moves && !access.buffer)) return NULL;
        return expr_load(arena_of(r->l), moves ? redirected(r, access) : access);
    }
    Expr *copy = arena_copy(arena_of(r->l), expr, sizeof *expr);
    for (int i = 0; i < expr->count; i++) {
        copy->operands[i] = gathered(r, expr->operands[i]);
        if (!copy->operands[i]) return NULL;
    }
    return copy;
}

// A gather of a gather is one load. A few elements of a pointwise value are computed by themselves, and
// stored, so that the tensors that they come from need not live on.
static const Expr *lower_gather(Lowerer *l, const Node *node) {
    enum { FEW = 8 };
    Value source = node->args.items[0];
    Redirection r = redirection_of(l, node, &node->type->sizes);
    bool takes_few =
        FEW * numel_of(value_node((Node *)node))->hint.integer <= numel_of(source)->hint.integer &&
        type_of(source)->storage->root->kind == NODE_CALL;
    const Expr *whole = lowered(l, source), *picked = takes_few || whole->access ? gathered(&r, whole) : NULL;
    if (!picked) return expr_load(arena_of(l), redirected(&r, lowered_in_memory(l, source).access));
    if (!takes_few) return picked;
    MemRef result = result_memref(l, node->type);
    add_store(l, node, &result, picked);
    return expr_load(arena_of(l), result.access);
}

static const Expr *lower_scatter(Lowerer *l, const Node *node) {
    MemRef result = result_memref_from(l, node, node->args.items[0]);
    Value source = node->args.items[3];
    const Dims *sizes = &type_of(source)->sizes;
    Redirection r = redirection_of(l, node, sizes);
    Access target = redirected(&r, result.access);
    const Expr *value = expr_convert(arena_of(l), lowered(l, source), comparable(node->type->dtype));
    add_statement(l, (Statement){STATEMENT_SCATTER, node, *sizes, target, value,
                                 .combine = scatter_combiner(node->args.items[4].text),
                                 .row_pitch = result.access.strides.at[dim_argument(node)]});
    return expr_load(arena_of(l), result.access);
}

// The term comes first in the sum, so that the store joins the kernel that computes it.
static const Expr *lower_accumulate(Lowerer *l, const Node *node) {
    MemRef total = result_memref_from(l, node, node->args.items[0]);
    const Expr *earlier = expr_load(arena_of(l), total.access),
               *one = expr_convert(arena_of(l), expr_number(integer(node, 1)), node->type->dtype);
    add_store(l, node, &total, APPLY(l, "aten.add.Tensor", lowered(l, node->args.items[1]), earlier, one));
    return earlier;
}

static const Expr *lower_after(Lowerer *l, const Node *node) {
    MemRef result = result_memref(l, node->type);
    Statement store = {STATEMENT_STORE, node, result.sizes, result.access, lowered(l, node->args.items[0])};
    FOR_EACH (earlier, node->args.items[1]) PUSH(arena_of(l), store.inputs, lowered_in_memory(l, *earlier));
    add_statement(l, store);
    return expr_load(arena_of(l), result.access);
}

static const Expr *lower_scan(Lowerer *l, const Node *node) {
    MemRef operand = lowered_in_memory(l, node->args.items[0]);
    return add_routine(l, node, &scan_routine, &operand, 1);
}

static const Expr *lower_argsort(Lowerer *l, const Node *node) {
    Statement statement = {STATEMENT_ROUTINE, node, node->type->sizes, .routine = &sort_routine};
    Dims room = {1, {sym_scale(numel_of(node->args.items[0]), SORT_ROOM)}}, unit = strides_contiguous(&room);
    PUSH(arena_of(l), statement.inputs, lowered_in_memory(l, node->args.items[0]));
    PUSH(arena_of(l), statement.outputs, result_memref(l, node->type));
    PUSH(arena_of(l), statement.outputs, temporary_memref(l, SJ_I64, &room, &unit));
    add_statement(l, statement);
    return expr_load(arena_of(l), statement.outputs.items[0].access);
}

static MemRef roots_of_unity(Lowerer *l, const Node *node, int64_t period) {
    Dims sizes = {1, {integer(node, llabs(period))}}, both = {1, {sym_scale(sizes.at[0], 2)}},
         unit = {1, {integer(node, 1)}};
    const Expr *steps =
        expr_convert(arena_of(l), expr_load(arena_of(l), (Access){NULL, integer(node, 0), unit}), SJ_F64);
    const Expr *angles = APPLY(l, "aten.mul.Tensor", steps,
                               expr_number(sym_real(unit.at[0]->table, 2 * M_PI / (double)period)));
    MemRef roots = temporary_memref(l, node->type->dtype, &both, &unit), half = {roots.access, sizes};
    add_store(l, node, &half, expr_convert(arena_of(l), APPLY(l, "aten.cos", angles), node->type->dtype));
    half.access.offset = sym_add(half.access.offset, sizes.at[0]);
    add_store(l, node, &half, expr_convert(arena_of(l), APPLY(l, "aten.sin", angles), node->type->dtype));
    return roots;
}

static const Expr *lower_dft(Lowerer *l, const Node *node) {
    const Value *args = node->args.items;
    MemRef inputs[3] = {roots_of_unity(l, node, args[2].number.integer)};
    int count = is_none(args[1]) ? 1 : 2;
    for (int i = 0; i < count; i++) inputs[1 + i] = lowered_in_memory(l, args[i]);
    return add_routine(l, node, &fourier_routine, inputs, 1 + count);
}

static const Expr *lower_ctc_paths(Lowerer *l, const Node *node) {
    MemRef scores = lowered_in_memory(l, node->args.items[0]);
    MemRef inputs[] = {scores, lowered_in_memory(l, node->args.items[1])};
    return add_routine(l, node, &ctc_routine, inputs, COUNT_OF(inputs));
}

static const Lowering lowerings[] = {
    {"aten.alias.default", .view = view_as_is},
    {"aten.detach.default", .view = view_as_is},
    {"aten.view_as_real.default", .view = view_as_is},
    {"aten.view_as_complex.default", .view = view_as_is},
    {"aten.permute.default", .view = view_permute},
    {"aten.expand.default", .view = view_expand},
    {"aten.view.default", .view = view_reshape},
    {"stepjit.narrow.default", .view = view_narrow, .shift = narrow_shift},
    {"stepjit.window.default", .view = view_window, .shift = window_shift},

    {"aten.copy_.default"}, // only as a write-back, which plan_lower does last
    {"aten._local_scalar_dense.default", lower_convert},
    {"operator.getitem.default", lower_item},
    {"stepjit.copy.default", lower_copy},
    {"stepjit.convert.default", lower_convert},
    {"stepjit.full.default", lower_convert},
    {"stepjit.iota.default", lower_iota},
    {"stepjit.require.default", lower_require},
    {"stepjit.clamped_size.default", lower_size},

    {"stepjit.sum.default", lower_sum},
    {"stepjit.max.default", lower_max},
    {"stepjit.min.default", lower_min},

    {"stepjit.gather.default", lower_gather},
    {"stepjit.scatter.default", lower_scatter},
    {"stepjit.overwrite.default", lower_overwrite},
    {"stepjit.concatenate.default", lower_concatenate},
    {"stepjit.accumulate.default", lower_accumulate},
    {"stepjit.after.default", lower_after, .waits = true},
    {"stepjit.turns.default", lower_loop},
    {"stepjit.serial_turns.default", lower_loop},
    {"stepjit.turns_while.default", lower_loop},
    {"stepjit.scan.default", lower_scan},
    {"stepjit.argsort.default", lower_argsort},
    {"stepjit.dft.default", lower_dft},
    {"stepjit.ctc_paths.default", lower_ctc_paths},
    {"stepjit.product.default", lower_product},
    {"stepjit.wide_product.default", lower_product},
    {"stepjit.masked_product.default", lower_masked_product},
    {"stepjit.piecewise_product.default", lower_piecewise_product},
    {"stepjit.grouped_product.default", lower_grouped_product},
    {"stepjit.contract.default", lower_contract},
    {"stepjit.contract_pairs.default", lower_contract},
    {"stepjit.depthwise.default", lower_depthwise},
    {"stepjit.depthwise_transposed.default", lower_depthwise},
    {"stepjit.depthwise_filter.default", lower_depthwise_filter},
    {"stepjit.attend.default", lower_attend},
    {"stepjit.attend_with_dropout.default", lower_attend},
    {"stepjit.attend_with_dropout_backward.default", lower_attend_backward},
    {"stepjit.attend_backward.default", lower_attend_backward},

    {"stepjit.substitute.default", lower_substitute},
    {"stepjit.cholesky.default", lower_cholesky},
    {"stepjit.lu.default", lower_lu},
    {"stepjit.householder.default", lower_householder},
    {"stepjit.pivot_order.default", lower_pivot_order},
};

const Lowering *lowering_of(const Op *op) {
    for (int i = 0; i < COUNT_OF(lowerings); i++)
        if (same_string(lowerings[i].name, op->name)) return &lowerings[i];
    return NULL;
}
