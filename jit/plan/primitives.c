// The lowering of each primitive that is not pointwise.
#include "jit/kernels/routines.h"
#include "jit/plan/lower.h"
#include "lib/ops/compose.h"

static Arena *arena_of(Lowerer *l) {
    return lowerer_plan(l)->arena;
}

static const Sym *integer(const Node *node, int64_t value) {
    return sym_int(node->type->offset->table, value);
}

static Dims node_dims(const Node *node, Value list) {
    Dims dims = {0};
    FOR_EACH (item, list) dims_push(&dims, node_sym(node, *item));
    return dims;
}

static int dim_argument(const Node *node) {
    return as_dim(node->args.items[1], node->type->sizes.rank);
}

static const Dims *operand_sizes(const Node *node) {
    return &type_of(node->args.items[0])->sizes;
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

// A window means something only to an access that is laid out like its operand.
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

#define APPLY(l, name, ...) expr_apply(arena_of(l), op_named(name), (const Expr *[]){__VA_ARGS__})

static const Expr *lower_require(Lowerer *l, const Node *node) {
    const Dims *sizes = &node->type->sizes;
    const Expr *value = lowered_over(l, node->args.items[0], sizes),
               *holds = lowered_over(l, node->args.items[1], sizes);
    add_statement(l, (Statement){STATEMENT_CHECK, node, *sizes,
                                 .value = expr_convert(arena_of(l), value, SJ_I64), .condition = holds});
    return APPLY(l, "aten.where.self", holds, value,
                 expr_convert(arena_of(l), expr_number(integer(node, 1)), value->dtype));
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

// In f64, a sum of any length is as good as a pairwise one, and its two halves hide the latency of adding.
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

// Takes the place along `dim` from the node's index, clamped, in place of a loop.
static Access redirected(Lowerer *l, const Node *node, MemRef memref, const Dims *sizes) {
    int dim = dim_argument(node);
    const Sym *last = sym_offset(memref.sizes.at[dim], -1), *stride = memref.access.strides.at[dim];
    const Expr *index = lowered_over(l, node->args.items[2], sizes);
    index = APPLY(l, "aten.maximum", APPLY(l, "aten.minimum", index, expr_number(last)),
                  expr_number(integer(node, 0)));
    memref.access.indirect = APPLY(l, "aten.mul.Tensor", index, expr_number(stride));
    memref.access.reach = sym_mul(last, stride);
    memref.access.strides.at[dim] = integer(node, 0);
    return memref.access;
}

static const Expr *lower_gather(Lowerer *l, const Node *node) {
    return expr_load(arena_of(l),
                     redirected(l, node, lowered_in_memory(l, node->args.items[0]), &node->type->sizes));
}

static const Expr *lower_scatter(Lowerer *l, const Node *node) {
    MemRef result = result_memref_from(l, node, node->args.items[0]);
    Value source = node->args.items[3];
    const Dims *sizes = &type_of(source)->sizes;
    Access target = redirected(l, node, result, sizes);
    const Expr *value = expr_convert(arena_of(l), lowered(l, source), comparable(node->type->dtype));
    add_statement(l, (Statement){STATEMENT_SCATTER, node, *sizes, target, value,
                                 .combine = scatter_combiner(node->args.items[4].text),
                                 .row_pitch = result.access.strides.at[dim_argument(node)]});
    return expr_load(arena_of(l), result.access);
}

static const Expr *lower_overwrite(Lowerer *l, const Node *node) {
    Value contents = node->args.items[1];
    const Type *type = node->type;
    bool hides_all =
        sym_same(numel_of(contents), strides_span(type->offset->table, &type->sizes, &type->strides));
    MemRef result = hides_all ? result_memref(l, type) : result_memref_from(l, node, node->args.items[0]);
    MemRef window = {
        {result.access.buffer, node_sym(node, node->args.items[3]), node_dims(node, node->args.items[2])},
        sizes_of(contents)};
    add_store(l, node, &window, lowered(l, contents));
    return expr_load(arena_of(l), result.access);
}

static const Expr *lower_concatenate(Lowerer *l, const Node *node) {
    int dim = dim_argument(node);
    MemRef result = result_memref(l, node->type), piece = result;
    FOR_EACH (item, node->args.items[0]) {
        piece.sizes = sizes_of(*item);
        add_statement(l, (Statement){STATEMENT_STORE, node, piece.sizes, piece.access, lowered(l, *item),
                                     .is_concat_part = true});
        piece.access.offset =
            sym_add(piece.access.offset, sym_mul(piece.sizes.at[dim], piece.access.strides.at[dim]));
    }
    return expr_load(arena_of(l), result.access);
}

// With a depth of 1 it is pointwise, and so can be inlined. A sum starts from 0, which makes -0 into 0.
static const Expr *lower_outer_product(Lowerer *l, const Node *node) {
    const Expr *operands[2], *numbers[2];
    for (int i = 0; i < 2; i++) {
        operands[i] = lowered_over(l, node->args.items[i], &node->type->sizes);
        numbers[i] = expr_convert(arena_of(l), expr_number(integer(node, i)), node->type->dtype);
    }
    return APPLY(l, "aten.add.Tensor", APPLY(l, "aten.mul.Tensor", operands[0], operands[1]), numbers[0],
                 numbers[1]);
}

static const Expr *lower_product(Lowerer *l, const Node *node) {
    sj_dtype dtype = dtype_of(node->args.items[0]);
    if (sym_is(operand_sizes(node)->at[node->type->sizes.rank - 1], 1) &&
        (dtype == SJ_F32 || dtype == SJ_F64))
        return lower_outer_product(l, node);
    MemRef operands[] = {lowered_in_memory(l, node->args.items[0]),
                         lowered_in_memory(l, node->args.items[1])};
    return add_routine(l, node, &product_routine, operands, 2);
}

// Sums `terms`, which range over `sizes`, into the dimensions that `result` has.
static void add_sum(Lowerer *l, const Node *node, const MemRef *result, const Dims *sizes,
                    const Expr *terms) {
    bool is_real = dtype_is_real(result->access.buffer->dtype);
    SymTable *table = result->access.offset->table;
    Statement statement = {STATEMENT_REDUCE,
                           node,
                           *sizes,
                           result->access,
                           expr_convert(arena_of(l), terms, is_real ? SJ_F64 : SJ_I64),
                           .combine = op_named("aten.add.Tensor"),
                           .identity = is_real ? sym_real(table, 0) : sym_int(table, 0)};
    statement.target.strides = strides_broadcast(table, &result->sizes, &result->access.strides, sizes->rank);
    if (sym_is(dims_product(table, sizes), 0))
        add_store(l, node, result, expr_number(statement.identity));
    else
        add_reduction(l, statement);
}

static MemRef with_outer_dim(MemRef memref, const Sym *size, const Sym *stride) {
    dims_insert(&memref.sizes, 0, size);
    dims_insert(&memref.access.strides, 0, stride);
    return memref;
}

// A batch of products, whose operands may reach past their buffers in the last one.
static const Expr *lower_piecewise_product(Lowerer *l, const Node *node) {
    MemRef result = result_memref(l, node->type);
    const Sym *length = node_sym(node, node->args.items[2]);
    Statement statement = {STATEMENT_ROUTINE, node, result.sizes, .routine = &product_routine,
                           .total_depth = operand_sizes(node)->at[1]};
    for (int i = 0; i < 2; i++) {
        MemRef operand = lowered_in_memory(l, node->args.items[i]);
        operand.sizes.at[1 - i] = length;
        PUSH(arena_of(l), statement.inputs,
             with_outer_dim(operand, result.sizes.at[0], sym_mul(length, operand.access.strides.at[1 - i])));
    }
    PUSH(arena_of(l), statement.outputs, result);
    add_statement(l, statement);
    return expr_load(arena_of(l), result.access);
}

static MemRef in_pieces(const Node *node, MemRef operand, Pieces pieces) {
    if (!pieces.samples) return with_outer_dim(operand, integer(node, 1), integer(node, 0));
    operand.sizes.at[0] = integer(node, pieces.samples);
    return with_outer_dim(operand, integer(node, pieces.count),
                          sym_scale(operand.access.strides.at[0], pieces.samples));
}

static const Expr *lower_contract(Lowerer *l, const Node *node) {
    const Value *args = node->args.items;
    MemRef operands[] = {lowered_as_typed(l, args[0]), lowered_as_typed(l, args[1])},
           result = result_memref(l, node->type);
    Pieces pieces = contraction_pieces(&operands[0], &operands[1], &result, lowerer_plan(l)->target);
    Dims sizes = operands[0].sizes;
    for (int d = 0; d < sizes.rank; d++)
        if (sym_is(sizes.at[d], 1)) sizes.at[d] = operands[1].sizes.at[d];
    if (pieces.count == 0) {
        add_sum(
            l, node, &result, &sizes,
            APPLY(l, "aten.mul.Tensor", lowered_over(l, args[0], &sizes), lowered_over(l, args[1], &sizes)));
    } else if (pieces.count == 1 || sizes.rank == SJ_MAX_RANK) {
        add_routine(l, node, &contraction_routine, operands, 2);
    } else {
        MemRef partials = with_outer_dim(result, integer(node, pieces.count), result.access.buffer->count);
        partials = temporary_memref(l, node->type->dtype, &partials.sizes, &partials.access.strides);
        Statement statement = {STATEMENT_ROUTINE, node, partials.sizes, .routine = &contraction_routine};
        for (int i = 0; i < 2; i++) PUSH(arena_of(l), statement.inputs, in_pieces(node, operands[i], pieces));
        PUSH(arena_of(l), statement.outputs, partials);
        add_statement(l, statement);
        add_sum(l, node, &result, &partials.sizes, expr_load(arena_of(l), partials.access));
    }
    return expr_load(arena_of(l), result.access);
}

// The node's arguments are tensors, then a mask or None, then is_causal.
static Statement attention_statement(Lowerer *l, const Node *node, const Routine *routine) {
    const Value *args = node->args.items, mask = args[node->args.count - 2];
    Statement statement = {STATEMENT_ROUTINE, node, sizes_of(args[0]), .routine = routine};
    for (int i = 0; i < node->args.count - 2; i++)
        PUSH(arena_of(l), statement.inputs, lowered_in_memory(l, args[i]));
    for (int i = 0; i < node->type->count; i++)
        PUSH(arena_of(l), statement.outputs, result_memref(l, node->type->items[i]));
    if (is_none(mask)) return statement;
    MemRef memref = lowered_in_memory(l, mask);
    memref.access.strides =
        strides_broadcast(memref.access.offset->table, &memref.sizes, &memref.access.strides, 4);
    memref.sizes = statement.sizes;
    memref.sizes.at[3] = size_of(args[1], 2);
    PUSH(arena_of(l), statement.inputs, memref);
    return statement;
}

static const Expr *lower_attend(Lowerer *l, const Node *node) {
    add_statement(l, attention_statement(l, node, &attention_routine));
    return NULL;
}

static const Expr *lower_attend_backward(Lowerer *l, const Node *node) {
    Statement statement = attention_statement(l, node, &attention_backward_routine);
    const Sym *pieces = sym_int(statement.sizes.at[0]->table, attention_pieces(&statement.sizes));
    int shared = sym_is(pieces, 1) ? 0 : 2; // the gradients of keys and values
    MemRef results[2], partials[2];
    for (int i = 0; i < shared; i++) {
        MemRef *output = &statement.outputs.items[1 + i];
        const Sym *pitch = output->access.buffer->count;
        results[i] = *output;
        MemRef stacked = with_outer_dim(*output, pieces, pitch);
        partials[i] =
            temporary_memref(l, output->access.buffer->dtype, &stacked.sizes, &stacked.access.strides);
        output->access.buffer = partials[i].access.buffer;
        dims_push(&output->sizes, pieces);
        dims_push(&output->access.strides, pitch);
    }
    add_statement(l, statement);
    for (int i = 0; i < shared; i++)
        add_sum(l, node, &results[i], &partials[i].sizes, expr_load(arena_of(l), partials[i].access));
    return NULL;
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

static const Lowering lowerings[] = {
    {"aten.alias.default", .view = view_as_is},
    {"aten.detach.default", .view = view_as_is},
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

    {"stepjit.sum.default", lower_sum},
    {"stepjit.max.default", lower_max},
    {"stepjit.min.default", lower_min},

    {"stepjit.gather.default", lower_gather},
    {"stepjit.scatter.default", lower_scatter},
    {"stepjit.overwrite.default", lower_overwrite},
    {"stepjit.concatenate.default", lower_concatenate},
    {"stepjit.scan.default", lower_scan},
    {"stepjit.argsort.default", lower_argsort},
    {"stepjit.product.default", lower_product},
    {"stepjit.wide_product.default", lower_product},
    {"stepjit.piecewise_product.default", lower_piecewise_product},
    {"stepjit.contract.default", lower_contract},
    {"stepjit.attend.default", lower_attend},
    {"stepjit.attend_backward.default", lower_attend_backward},
};

const Lowering *lowering_of(const Op *op) {
    for (int i = 0; i < COUNT_OF(lowerings); i++)
        if (same_string(lowerings[i].name, op->name)) return &lowerings[i];
    return NULL;
}
