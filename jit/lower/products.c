// The lowering of matrix products, contractions and attention.
#include "jit/kernels/routines.h"
#include "jit/lower/lower.h"
#include "lib/ops/compose.h"

// A kernel's sums are split until it has CONTRACTION_BLOCKS or ATTENTION_UNITS units of parallel work.
// Attention aims for fewer, because its partial results are large for its work. The SHORTEST limits are the
// fewest terms in a piece of a contraction, and the fewest patches under Winograd's method.
enum { CONTRACTION_BLOCKS = 32, SHORTEST_CONTRACTION = 512, SHORTEST_IN_PATCHES = 64, ATTENTION_UNITS = 8 };
enum { DEPTHWISE_PIECES = 16, FEWEST_PIXELS = 192, PIXELS_A_TAP = 8 };

// A product of depth 1 is pointwise, and so can be inlined. It adds 0, as a sum starts from 0, which turns -0
// into 0.
static const Expr *lower_outer_product(Lowerer *l, const Node *node) {
    const Expr *operands[2], *numbers[2];
    for (int i = 0; i < 2; i++) {
        operands[i] = lowered_over(l, node->args.items[i], &node->type->sizes);
        numbers[i] = expr_convert(arena_of(l), expr_number(integer(node, i)), node->type->dtype);
    }
    return APPLY(l, "aten.add.Tensor", APPLY(l, "aten.mul.Tensor", operands[0], operands[1]), numbers[0],
                 numbers[1]);
}

const Expr *lower_product(Lowerer *l, const Node *node) {
    sj_dtype dtype = dtype_of(node->args.items[0]);
    if (sym_is(operand_sizes(node)->at[node->type->sizes.rank - 1], 1) &&
        (dtype == SJ_F32 || dtype == SJ_F64))
        return lower_outer_product(l, node);
    MemRef operands[] = {lowered_in_memory(l, node->args.items[0]),
                         lowered_in_memory(l, node->args.items[1])};
    return add_routine(l, node, &product_routine, operands, 2);
}

const Expr *lower_masked_product(Lowerer *l, const Node *node) {
    const Value *args = node->args.items;
    MemRef result = result_memref(l, node->type);
    Statement statement = {STATEMENT_ROUTINE, node, result.sizes, .routine = &product_routine,
                           .listed = as_dim(args[3], 2) ? LISTED_DEPTH : LISTED_ROWS};
    for (int i = 0; i < 3; i++)
        PUSH(arena_of(l), statement.inputs, (i < 2 ? lowered_in_memory : lowered_as_list)(l, args[i]));
    PUSH(arena_of(l), statement.outputs, result);
    add_statement(l, statement);
    return expr_load(arena_of(l), result.access);
}

// Split-K: a batch of products, one for each piece of the depth. The last piece may be shorter than its
// memref says, so `total_depth` bounds it.
const Expr *lower_piecewise_product(Lowerer *l, const Node *node) {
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

const Expr *lower_grouped_product(Lowerer *l, const Node *node) {
    MemRef operands[3];
    for (int i = 0; i < 3; i++) operands[i] = lowered_in_memory(l, node->args.items[i]);
    for (int i = 0; i < 2 && node->type->sizes.rank == 3; i++)
        operands[i] = with_outer_dim(operands[i], node->type->sizes.at[0], integer(node, 0));
    return add_routine(l, node, &grouped_product_routine, operands, 3);
}

// The size of the operands' first dimension, if that is summed and static, as a batch's is in a weight's
// gradient.
static const Sym *summed_samples(const MemRef *operands, const MemRef *result) {
    const Sym *size = operands[0].sizes.at[0];
    bool is_summed = sym_is(result->sizes.at[0], 1) && sym_same(size, operands[1].sizes.at[0]);
    return is_summed && sym_is_constant(size) && size->hint.integer > 0 ? size : NULL;
}

static int64_t bytes_of(const MemRef *memref) {
    const Buffer *buffer = memref->access.buffer;
    return buffer->count->hint.integer * (int64_t)sj_dtype_size(buffer->dtype);
}

// The terms of as many samples as fit a block of a chain, if their partial result is small beside them; else
// 0.
static int64_t longest_piece(const MemRef *operands, const MemRef *result, int64_t terms) {
    const Sym *samples = summed_samples(operands, result);
    if (!samples) return 0;
    int64_t bytes = MAX(1, (bytes_of(&operands[0]) + bytes_of(&operands[1])) / samples->hint.integer);
    int64_t fitting = LONGEST_WAIT_BYTES / 2 / bytes;
    return fitting * bytes >= 4 * bytes_of(result) ? fitting * (terms / samples->hint.integer) : 0;
}

static int64_t contraction_pieces(Lowerer *l, bool uses_winograd, const MemRef *operands,
                                  const MemRef *result) {
    ContractionSize size = (uses_winograd ? winograd_extent : contraction_size)(
        &operands[0], &operands[1], result, lowerer_plan(l)->target);
    if (size.small_blocks >= 2 * CONTRACTION_BLOCKS || operands->sizes.rank == SJ_MAX_RANK) return 1;
    return piece_count(l, (LongSum){size.terms, uses_winograd ? SHORTEST_IN_PATCHES : SHORTEST_CONTRACTION,
                                    size.blocks, CONTRACTION_BLOCKS, summed_samples(operands, result),
                                    longest_piece(operands, result, size.terms)});
}

// Adds a leading dimension for the pieces of a split sum. If each piece is whole samples, it gets its own
// slice of the operand, so that a chain can produce the slices one at a time. Otherwise all pieces see the
// whole operand, and the routine divides the depth.
static MemRef in_pieces(const Node *node, MemRef operand, const Sym *samples, int64_t pieces) {
    if (!samples || samples->hint.integer % pieces)
        return with_outer_dim(operand, integer(node, 1), integer(node, 0));
    int64_t each = samples->hint.integer / pieces;
    operand.sizes.at[0] = integer(node, each);
    return with_outer_dim(operand, integer(node, pieces), sym_scale(operand.access.strides.at[0], each));
}

static void add_in_pieces(Lowerer *l, const Node *node, const Routine *routine, const MemRef *operands,
                          const MemRef *result, int64_t pieces) {
    if (pieces == 1) {
        add_routine(l, node, routine, operands, 2);
        return;
    }
    MemRef partials = partial_results(l, result, pieces);
    Statement statement = {STATEMENT_ROUTINE, node, partials.sizes, .routine = routine};
    for (int i = 0; i < 2; i++)
        PUSH(arena_of(l), statement.inputs,
             in_pieces(node, operands[i], summed_samples(operands, result), pieces));
    PUSH(arena_of(l), statement.outputs, partials);
    add_statement(l, statement);
    add_sum(l, node, result, &partials.sizes, expr_load(arena_of(l), partials.access));
}

// The targets of an export share the advice that they start from, so this makes a copy.
void choose_winograd(Arena *arena, const Graph *graph, const Target *target, Advice **advice) {
    Advice *own = NULL;
    FOR_NODES (node, graph) {
        if (!calls(value_node(node), "stepjit.contract.default") || node->type->dtype != SJ_F32) continue;
        MemRef image = geometry_of(type_of(node->args.items[0])),
               filter = geometry_of(type_of(node->args.items[1])), result = geometry_of(node->type);
        if (!winograd_pays(&image, &filter, &result, target)) continue;
        if (!own)
            own = *advice ? arena_copy(arena, *advice, graph->node_count * sizeof *own)
                          : NEW_ARRAY(arena, Advice, graph->node_count);
        own[node->id].uses_winograd = true;
    }
    if (own) *advice = own;
}

const Expr *lower_contract(Lowerer *l, const Node *node) {
    const Value *args = node->args.items;
    MemRef operands[] = {lowered_as_typed(l, args[0]), lowered_as_typed(l, args[1])},
           result = result_memref(l, node->type);
    if (contraction_vectorizes(&operands[0], &result)) {
        bool uses_winograd = advice_for(l, node).uses_winograd;
        add_in_pieces(l, node, uses_winograd ? &winograd_routine : &contraction_routine, operands, &result,
                      contraction_pieces(l, uses_winograd, operands, &result));
    } else {
        Dims sizes = operands[0].sizes;
        for (int d = 0; d < sizes.rank; d++)
            if (sym_is(sizes.at[d], 1)) sizes.at[d] = operands[1].sizes.at[d];
        add_sum(
            l, node, &result, &sizes,
            APPLY(l, "aten.mul.Tensor", lowered_over(l, args[0], &sizes), lowered_over(l, args[1], &sizes)));
    }
    return expr_load(arena_of(l), result.access);
}

static MemRef stored_with(Lowerer *l, const Node *node, Value tensor, Dims strides) {
    MemRef memref = temporary_memref(l, dtype_of(tensor), &type_of(tensor)->sizes, &strides);
    add_store(l, node, &memref, lowered(l, tensor));
    return memref;
}

// A contiguous image. If it is widened from bf16, the tile does that as it loads.
static MemRef lowered_image(Lowerer *l, const Node *node, Value image) {
    Dims sizes = sizes_of(image), strides = strides_contiguous(&sizes);
    if (!strides_same(&sizes, &strides, &type_of(image)->strides))
        return stored_with(l, node, image, strides);
    const Expr *expr = lowered(l, image), *narrow = expr->kind == EXPR_CONVERT ? expr->operands[0] : NULL;
    bool is_widened = narrow && expr->dtype == SJ_F32 && narrow->dtype == SJ_BF16 &&
                      expr_is_plain_load(narrow) && strides_same(&sizes, &strides, &narrow->access->strides);
    Access access = is_widened ? *narrow->access : lowered_as_typed(l, image).access;
    return (MemRef){{access.buffer, access.offset, strides}, sizes};
}

static MemRef lowered_filter(Lowerer *l, const Node *node, Value filter) {
    Dims padded = sizes_of(filter);
    const Sym **channels = &padded.at[padded.rank - 1];
    *channels = integer(node, depthwise_tap_pitch(node->type->dtype, (*channels)->hint.integer));
    return stored_with(l, node, filter, strides_contiguous(&padded));
}

const Expr *lower_depthwise(Lowerer *l, const Node *node) {
    MemRef operands[] = {lowered_image(l, node, node->args.items[0]),
                         lowered_filter(l, node, node->args.items[1])};
    return add_routine(l, node, &depthwise_routine, operands, 2);
}

// A partial result is small, so a piece is one sample unless that has few pixels.
const Expr *lower_depthwise_filter(Lowerer *l, const Node *node) {
    MemRef operands[] = {lowered_image(l, node, node->args.items[0]),
                         lowered_image(l, node, node->args.items[1])},
           result = result_memref(l, node->type);
    int64_t channels = result.sizes.at[result.sizes.rank - 1]->hint.integer,
            taps = numel_of(value_node((Node *)node))->hint.integer / channels,
            pixels = numel_of(node->args.items[1])->hint.integer / channels;
    const Sym *samples = summed_samples(operands, &result);
    int64_t wanted = MAX(DEPTHWISE_PIECES, samples ? samples->hint.integer : 0);
    add_in_pieces(
        l, node, &depthwise_routine, operands, &result,
        piece_count(l, (LongSum){pixels, MAX(FEWEST_PIXELS, PIXELS_A_TAP * taps), 1, wanted, samples}));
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

const Expr *lower_attend(Lowerer *l, const Node *node) {
    add_statement(l, attention_statement(l, node, &attention_routine));
    return NULL;
}

const Expr *lower_attend_backward(Lowerer *l, const Node *node) {
    Statement statement = attention_statement(l, node, &attention_backward_routine);
    const Sym *const *sizes = statement.sizes.at; // batch, heads, queries, features
    int64_t pieces =
        piece_count(l, (LongSum){sizes[2]->hint.integer, FEWEST_QUERIES,
                                 sizes[0]->hint.integer * sizes[1]->hint.integer, ATTENTION_UNITS});
    int shared = pieces == 1 ? 0 : 2; // the gradients of keys and values
    MemRef results[2], partials[2];
    for (int i = 0; i < shared; i++) {
        MemRef *output = &statement.outputs.items[1 + i];
        results[i] = *output;
        partials[i] = partial_results(l, output, pieces);
        output->access.buffer = partials[i].access.buffer;
        dims_push(&output->sizes, partials[i].sizes.at[0]);
        dims_push(&output->access.strides, partials[i].access.strides.at[0]);
    }
    add_statement(l, statement);
    for (int i = 0; i < shared; i++)
        add_sum(l, node, &results[i], &partials[i].sizes, expr_load(arena_of(l), partials[i].access));
    return NULL;
}
