// Loss functions.
#include "lib/ops/define.h"

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

// Each row's label and weight, as columns. An ignored row has label 0 and weight 0.
typedef struct Labels {
    Value classes, counted, weights;
} Labels;

static Labels read_labels(Trace *t, Value scores, Value target, Value weight, Value ignore_index) {
    int rank = rank_of(scores);
    require_real(t, scores);
    REQUIRE(rank == 1 || rank == 2, SJ_ERROR_SHAPE, "the scores must have rank 1 or 2, but are %s",
            Describe(scores));
    REQUIRE(dtype_of(target) == SJ_I64 || dtype_of(target) == SJ_U8, SJ_ERROR_DTYPE,
            "the labels must be i64 or u8, not %s", Describe(target));
    const Sym *rows = rank == 2 ? size_of(scores, 0) : sym_int(t->symbols, 1),
              *classes = size_of(scores, rank - 1);
    REQUIRE(rank_of(target) <= 1 && rank_of(target) >= rank - 1 && sym_equal(numel_of(target), rows),
            SJ_ERROR_SHAPE, "scores %s need one label a row, but the labels are %s", Describe(scores),
            Describe(target));

    Value column = Cast(Reshape(target, rank == 2 ? List(rows, 1) : List(1)), SJ_I64);
    Labels labels = {.counted = Ne(column, ignore_index)};
    labels.classes = checked_index(t, Where(labels.counted, column, 0), classes, "label");
    labels.weights = Cast(labels.counted, dtype_arithmetic(dtype_of(scores)));
    if (is_none(weight)) return labels;
    REQUIRE(rank_of(weight) == 1 && sym_equal(size_of(weight, 0), classes), SJ_ERROR_SHAPE,
            "scores %s need one weight a class, but the weights are %s", Describe(scores), Describe(weight));
    Value chosen = Call("stepjit.gather", Expand(weight, sizes_of(scores)), -1, labels.classes);
    labels.weights = Where(labels.counted, Cast(chosen, dtype_of(labels.weights)), 0);
    return labels;
}

GRADIENT(nll_loss_gradient) {
    const Value *args = b->args;
    if (arg != 0) return NONE;
    return Call("aten.nll_loss_backward", b->grad.items[0], args[0], args[1], args[2], args[3], args[4],
                Detach(b->result.items[1]));
}

COMPOSITE(nll_loss_forward,
          "aten::nll_loss_forward(Tensor self, Tensor target, Tensor? weight, int reduction, SymInt "
          "ignore_index) -> "
          "(Tensor output, Tensor total_weight)",
          .gradient = nll_loss_gradient) {
    Value scores = args[0], reduction = args[3];
    sj_dtype dtype = dtype_of(scores);
    Labels labels = read_labels(t, scores, args[1], args[2], args[4]);
    Value chosen = Call("stepjit.gather", scores, -1, labels.classes);
    Value losses = Where(labels.counted, Mul(Neg(chosen), labels.weights), 0);
    if (value_is(reduction, REDUCTION_NONE) && rank_of(scores) == 2)
        return Tuple(Cast(drop_dims(t, losses, 1U << 1), dtype), Cast(0, dtype));
    Value total = Call("aten.sum", losses), total_weight = Call("aten.sum", labels.weights);
    if (value_is(reduction, REDUCTION_MEAN)) total = Div(total, total_weight);
    return Tuple(Cast(total, dtype), Cast(total_weight, dtype));
}

COMPOSITE(
    nll_loss_backward,
    "aten::nll_loss_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction, "
    "SymInt ignore_index, Tensor total_weight) -> Tensor") {
    Value grad = args[0], scores = args[1], reduction = args[4];
    int rank = rank_of(scores);
    Labels labels = read_labels(t, scores, args[2], args[3], args[5]);
    if (value_is(reduction, REDUCTION_MEAN)) grad = Div(grad, args[6]);
    if (value_is(reduction, REDUCTION_NONE) && rank == 2) grad = Unsqueeze(grad, 1);
    Value of_row = Where(labels.counted, Mul(Neg(grad), labels.weights), 0);
    Value is_label = Eq(positions(t, size_of(scores, rank - 1), rank - 1, rank), labels.classes);
    return Cast(Where(is_label, of_row, 0), dtype_of(scores));
}

COMPOSITE(cross_entropy,
          "aten::cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean, "
          "SymInt ignore_index=-100, float label_smoothing=0.0) -> Tensor",
          .traits = OP_INLINE) {
    REQUIRE(value_is(args[5], 0), SJ_ERROR_UNSUPPORTED, "label smoothing is not supported");
    Value scores = Call("aten._log_softmax", args[0], -1, false);
    return Call("aten.nll_loss_forward", scores, args[1], args[2], args[3], args[4]).items[0];
}
