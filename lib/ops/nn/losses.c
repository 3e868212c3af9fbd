// Loss functions.
#include "lib/ops/nn/losses.h"

int64_t read_reduction(Trace *t, Value reduction) {
    int64_t kind = hint_of(reduction);
    REQUIRE(kind >= REDUCTION_NONE && kind <= REDUCTION_SUM, SJ_ERROR_ARGUMENT,
            "the reduction must be 0 (none), 1 (mean) or 2 (sum), not %s", Describe(reduction));
    return kind;
}

Value reduced_by(Trace *t, Value losses, Value reduction, Value count, sj_dtype dtype) {
    int64_t kind = read_reduction(t, reduction);
    if (kind != REDUCTION_NONE) losses = Call("aten.sum", losses);
    return Cast(kind == REDUCTION_MEAN ? Div(losses, count) : losses, dtype);
}

// `operands` are the input and the target.
static Value reduced(Trace *t, Value losses, Value reduction, const Value *operands) {
    return reduced_by(t, losses, reduction, Lift(numel_of(losses)), common_real_dtype(operands, 2));
}

// For a backward operator, whose `args` begin with the gradient and the input: `slopes` times that gradient.
static Value chained(Trace *t, Value slopes, Value reduction, const Value *args) {
    Value grad = widened(t, args[0]);
    if (read_reduction(t, reduction) == REDUCTION_MEAN) grad = Div(grad, numel_of(slopes));
    return contiguous(t, Cast(Mul(slopes, grad), dtype_of(args[1])));
}

static Value weighted(Trace *t, Value x, Value weight) {
    return is_none(weight) ? x : Mul(x, Expand(weight, sizes_of(x)));
}

static Value difference(Trace *t, const Value *operands) {
    sj_dtype dtype = common_real_dtype(operands, 2);
    return Sub(Widen(operands[0], dtype), Widen(operands[1], dtype));
}

#define PAIRS(more) "x[n,4], x[n,4], 1" more "; x[2,3]@10, x[2,3], 0" more "; x[5], x[5], 2" more
#define PAIRS_BACKWARD(more) "x[], x[n,4], x[n,4], 1" more "; x[2,3], x[2,3], x[2,3], 0" more

GRADIENT(mse_loss_gradient) {
    return Call("aten.mse_loss_backward", b->grad, b->args[arg], b->args[1 - arg], b->args[2]);
}

COMPOSITE(mse_loss, "aten::mse_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
          .gradient = mse_loss_gradient, .examples = PAIRS("") "; x[3,1], x[4]; ! x[2], x[2], 3") {
    Value error = difference(t, args);
    return reduced(t, Mul(error, error), args[2], args);
}

COMPOSITE(mse_loss_backward,
          "aten::mse_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction) -> Tensor",
          .examples = PAIRS_BACKWARD("")) {
    return chained(t, Mul(difference(t, args + 1), 2), args[3], args);
}

COMPOSITE(l1_loss, "aten::l1_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
          .traits = OP_REFUSES_BOOL, .examples = PAIRS("")) {
    if (read_reduction(t, args[2]) == REDUCTION_MEAN && !dtype_is_real(dtype_of(args[1])))
        require_real(t, args[0]);
    return reduced(t, Abs(difference(t, args)), args[2], args);
}

static Value huber_of(Trace *t, Value error, Value delta) {
    Value size = Abs(error);
    return Where(Lt(size, delta), Mul(Mul(error, error), 0.5), Mul(Sub(size, Mul(delta, 0.5)), delta));
}

COMPOSITE(huber_loss,
          "aten::huber_loss(Tensor self, Tensor target, int reduction=Mean, float delta=1.) -> Tensor",
          .examples = PAIRS(", 0.7") "; ! x[2], x[2], 1, 0.0") {
    Value delta = checked_number(t, args[3], Gt(args[3], 0), "'delta' must be positive");
    return reduced(t, huber_of(t, difference(t, args), delta), args[2], args);
}

COMPOSITE(huber_loss_backward,
          "aten::huber_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction, float "
          "delta) -> Tensor",
          .examples = PAIRS_BACKWARD(", 0.7")) {
    return chained(t, Clamp(difference(t, args + 1), Neg(args[4]), args[4]), args[3], args);
}

// A beta of 0 leaves no quadratic part, whose gradient must still be finite.
static Value nonzero(Trace *t, Value beta) {
    return Add(beta, Eq(beta, 0));
}

COMPOSITE(smooth_l1_loss,
          "aten::smooth_l1_loss(Tensor self, Tensor target, int reduction=Mean, float beta=1.) -> Tensor",
          .examples = PAIRS(", 0.7") "; x[3], x[3], 1, 0.0") {
    Value beta = checked_number(t, args[3], Ge(args[3], 0), "'beta' must be at least 0");
    Value error = difference(t, args), size = Abs(error);
    return reduced(
        t,
        Where(Lt(size, beta), Div(Mul(Mul(error, error), 0.5), nonzero(t, beta)), Sub(size, Mul(beta, 0.5))),
        args[2], args);
}

COMPOSITE(smooth_l1_loss_backward,
          "aten::smooth_l1_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction, "
          "float beta) -> Tensor",
          .examples = PAIRS_BACKWARD(", 0.7")) {
    Value error = difference(t, args + 1);
    return chained(t, Where(Ge(Abs(error), args[4]), Sign(error), Div(error, nonzero(t, args[4]))), args[3],
                   args);
}

COMPOSITE(soft_margin_loss,
          "aten::soft_margin_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
          .examples = "x[n,4], const x[n,4]{1,-1,-1}") {
    return reduced(t, Neg(Call("aten.log_sigmoid", Mul(widened(t, args[0]), args[1]))), args[2], args);
}

COMPOSITE(soft_margin_loss_backward,
          "aten::soft_margin_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction) -> "
          "Tensor",
          .examples = PAIRS_BACKWARD("")) {
    Value against = Neg(widened(t, args[2]));
    return chained(t, Mul(against, Sigmoid(Mul(against, args[1]))), args[3], args);
}

// Whichever operand of the hinge is larger gets the gradient, and at a tie `x` does.
static Value hinge(Trace *t, Value x) {
    return Where(Lt(x, 0), 0, x);
}

COMPOSITE(margin_ranking_loss,
          "aten::margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0., int "
          "reduction=Mean) -> Tensor",
          .traits = OP_REFUSES_BOOL, .examples = "x[n], x[n], const x[n]{1,-1}, 0.3") {
    return reduced(t, hinge(t, Sub(args[3], Mul(difference(t, args), args[2]))), args[4], args);
}

COMPOSITE(
    hinge_embedding_loss,
    "aten::hinge_embedding_loss(Tensor self, Tensor target, float margin=1., int reduction=Mean) -> Tensor",
    .examples = "x[n,3], const x[n,3]{1,-1}, 0.3") {
    Value x = widened(t, args[0]), apart = Where(Ne(args[1], 1), hinge(t, Sub(args[2], x)), 0);
    return reduced_by(t, Add(apart, Where(Ne(args[1], -1), x, 0)), args[3], Lift(numel_of(apart)),
                      dtype_of(args[0]));
}

COMPOSITE(
    kl_div,
    "aten::kl_div(Tensor self, Tensor target, int reduction=Mean, *, bool log_target=False) -> Tensor",
    .examples = "x[n,4], x[n,4](0.1..1); x[3], const x[3]{0,0.5}, 0; x[2,3], x[2,3], 2, log_target=True") {
    Value x = widened(t, args[0]), target = widened(t, args[1]);
    Value losses = value_is(args[3], true) ? Mul(Exp(target), Sub(target, x))
                                           : Sub(Call("aten.xlogy.Tensor", target, target), Mul(target, x));
    return reduced(t, losses, args[2], args);
}

static Value checked_probabilities(Trace *t, Value x, const char *message) {
    x = widened(t, x);
    return Call("stepjit.require", x, And(Ge(x, 0), Le(x, 1)), message);
}

GRADIENT(binary_cross_entropy_gradient) {
    const Value *args = b->args;
    if (arg == 0)
        return Call("aten.binary_cross_entropy_backward", b->grad, args[0], args[1], args[2], args[3]);
    Value x = widened(t, args[0]), operands = Tuple(b->grad, args[0]);
    Value slopes = arg == 1 ? weighted(t, Sub(Log1p(Neg(x)), Log(x)), args[2])
                            : Call("aten.binary_cross_entropy", args[0], args[1], NONE, REDUCTION_NONE);
    return chained(t, slopes, args[3], operands.items);
}

COMPOSITE(binary_cross_entropy,
          "aten::binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean) "
          "-> Tensor",
          .gradient = binary_cross_entropy_gradient,
          .examples = "x[n,4](0.1..0.9), x[n,4](0.1..0.9); x[2,3](0.1..0.9), x[2,3](0.1..0.9), const x[3], "
                      "0; const x[4]{0,0,1,1}, const x[4]{0,1}, None, 0; ! x[2]{0.5,1.5}, x[2]{1}") {
    const double lowest_logarithm = -100;
    require_sizes(t, args[1], sizes_of(args[0]), "the target");
    require_same_dtype(t, args[0], args[1]);
    Value x = checked_probabilities(t, args[0], "every input must be between 0 and 1");
    Value target = checked_probabilities(t, args[1], "every target must be between 0 and 1");
    Value losses = Sub(Mul(Sub(target, 1), Maximum(Log1p(Neg(x)), lowest_logarithm)),
                       Mul(target, Maximum(Log(x), lowest_logarithm)));
    return reduced(t, weighted(t, losses, args[2]), args[3], args);
}

COMPOSITE(binary_cross_entropy_backward,
          "aten::binary_cross_entropy_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? "
          "weight=None, int reduction=Mean) -> Tensor",
          .examples = "x[], x[n,4](0.1..0.9), x[n,4](0..1), const x[4]; x[4], const x[4]{0,0,1,1}, const "
                      "x[4]{0,1}, None, 0") {
    Value x = widened(t, args[1]),
          slopes = Div(difference(t, args + 1), Maximum(Mul(Sub(1, x), x), (double)1e-12F));
    return chained(t, weighted(t, slopes, args[3]), args[4], args);
}

COMPOSITE(binary_cross_entropy_with_logits,
          "aten::binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? "
          "pos_weight=None, int reduction=Mean) -> Tensor",
          .examples = "x[n,4], x[n,4](0..1); x[2,3], x[2,3](0..1), const x[2,1], const x[3](0..2), 0; "
                      "x[3]{0,200,-200}, x[3](0..1); ! x[2,1], x[2]") {
    require_sizes(t, args[1], sizes_of(args[0]), "the target");
    Value x = widened(t, args[0]), target = widened(t, args[1]), likelihood = Call("aten.log_sigmoid", x);
    if (!is_none(args[3])) likelihood = Mul(likelihood, Add(Mul(Sub(widened(t, args[3]), 1), target), 1));
    Value losses = weighted(t, Sub(Mul(Sub(1, target), x), likelihood), args[2]);
    return reduced_by(t, losses, args[4], Lift(numel_of(losses)), dtype_of(args[1]));
}

// Scores are [classes] or [batch, classes, any others...].
static int class_dim(Trace *t, Value scores, Value weight) {
    require_real(t, scores);
    REQUIRE(rank_of(scores) > 0, SJ_ERROR_SHAPE, "0-d scores have no classes");
    int dim = rank_of(scores) > 1;
    REQUIRE(is_none(weight) || (rank_of(weight) == 1 && sym_equal(size_of(weight, 0), size_of(scores, dim))),
            SJ_ERROR_SHAPE, "scores %s need one weight a class, but the weights are %s", Describe(scores),
            Describe(weight));
    return dim;
}

// Each sample's label and weight, with size 1 in `dim`. An ignored sample has label 0 and weight 0.
typedef struct Labels {
    int dim;
    Value classes, counted, weights;
} Labels;

static Labels read_labels(Trace *t, Value scores, Value target, Value weight, Value ignore_index) {
    int dim = class_dim(t, scores, weight);
    REQUIRE(type_of(target)->dtype == SJ_I64 || dtype_of(target) == SJ_U8, SJ_ERROR_DTYPE,
            "the labels must be i64 or u8, not %s", Describe(target));
    Dims sizes = sizes_of(scores), given = sizes_of(target);
    sizes.at[dim] = Int(1);
    if (dim || !given.rank) dims_insert(&given, MIN(dim, given.rank), Int(1));
    REQUIRE(dims_equal(&given, &sizes), SJ_ERROR_SHAPE,
            "scores %s need one label a sample, but the labels are %s", Describe(scores), Describe(target));

    Value column = Cast(View(target, sizes), SJ_I64);
    Labels labels = {dim, .counted = Ne(column, ignore_index)};
    labels.classes = checked_index(t, Where(labels.counted, column, 0), size_of(scores, dim), "label");
    labels.weights = Cast(labels.counted, dtype_arithmetic(dtype_of(scores)));
    if (is_none(weight)) return labels;
    Value chosen = Call("stepjit.gather", Expand(along(t, weight, dim, sizes.rank), sizes_of(scores)), dim,
                        labels.classes);
    labels.weights = Where(labels.counted, Cast(chosen, dtype_of(labels.weights)), 0);
    return labels;
}

static Value nll_loss_of(Trace *t, const Op *op, const Value *args) {
    Value scores = args[0], reduction = args[3];
    sj_dtype dtype = dtype_of(scores);
    Labels labels = read_labels(t, scores, args[1], args[2], args[4]);
    Value chosen = Call("stepjit.gather", scores, labels.dim, labels.classes);
    Value losses = drop_dims(t, Where(labels.counted, Mul(Neg(chosen), labels.weights), 0), 1U << labels.dim);
    bool is_weighed = !value_is(reduction, REDUCTION_NONE) || rank_of(scores) == 1;
    Value total_weight = is_weighed ? Call("aten.sum", labels.weights) : Lift(0);
    return Tuple(contiguous(t, reduced_by(t, losses, reduction, total_weight, dtype)),
                 Cast(total_weight, dtype));
}

static Value nll_loss_backward_of(Trace *t, const Op *op, const Value *args) {
    Value grad = args[0], scores = args[1];
    int64_t reduction = read_reduction(t, args[4]);
    Labels labels = read_labels(t, scores, args[2], args[3], args[5]);
    if (reduction == REDUCTION_MEAN) grad = Div(widened(t, grad), args[6]);
    if (reduction == REDUCTION_NONE) grad = Reshape(grad, sizes_of(labels.classes));
    Value of_sample = Where(labels.counted, Mul(Neg(grad), labels.weights), 0);
    Value is_label =
        Eq(positions(t, size_of(scores, labels.dim), labels.dim, rank_of(scores)), labels.classes);
    return contiguous(t, Cast(Where(is_label, of_sample, 0), dtype_of(scores)));
}

GRADIENT(nll_loss_gradient) {
    const Value *args = b->args;
    REQUIRE(arg == 0, SJ_ERROR_UNSUPPORTED, "the weights of classes have no gradient; detach them");
    return Call(rank_of(args[0]) > 2 ? "aten.nll_loss2d_backward" : "aten.nll_loss_backward",
                b->grad.items[0], args[0], args[1], args[2], args[3], args[4], Detach(b->result.items[1]));
}

#define LABELLED "Tensor self, Tensor target, Tensor? weight, int reduction, SymInt ignore_index"

OPERATOR(nll_loss_forward, "aten::nll_loss_forward(" LABELLED ") -> (Tensor output, Tensor total_weight)",
         .compose = nll_loss_of, .gradient = nll_loss_gradient,
         .examples = "x[n,4], i64[n](0..4), None, 1, -100; x[5,3], i64[5]{0,2,1}, const x[3](0..1), 0, 2; "
                     "x[4], i64[]{2}, const x[4](0.5..1), 1, -100; ! x[2,3], i64[2]{0,3}, None, 1, -100; ! "
                     "x[2,3], i64[3]{0}, None, 1, -100");
OPERATOR(nll_loss2d_forward, "aten::nll_loss2d_forward(" LABELLED ") -> (Tensor output, Tensor total_weight)",
         .compose = nll_loss_of, .gradient = nll_loss_gradient,
         .examples = "x[n,4,2,3], i64[n,2,3](0..4), const x[4](0.5..1), 1, 2; x[2,3,2,2]@0231, "
                     "i64[2,2,2](0..3), None, 0, -100");
OPERATOR(nll_loss_backward,
         "aten::nll_loss_backward(Tensor grad_output, " LABELLED ", Tensor total_weight) -> Tensor",
         .compose = nll_loss_backward_of,
         .examples = "x[], x[n,4], i64[n](0..4), None, 1, -100, const x[](1..3); x[5], x[5,3], "
                     "i64[5]{0,2,1}, const x[3](0..1), 0, 2, const x[]");
OPERATOR(nll_loss2d_backward,
         "aten::nll_loss2d_backward(Tensor grad_output, " LABELLED ", Tensor total_weight) -> Tensor",
         .compose = nll_loss_backward_of,
         .examples = "x[], x[n,4,2,3], i64[n,2,3](0..4), const x[4](0.5..1), 1, 2, const x[](1..3)");

static Value nll_loss_value(Trace *t, const Op *op, const Value *args) {
    return Call(rank_of(args[0]) > 2 ? "aten.nll_loss2d_forward" : "aten.nll_loss_forward", args[0], args[1],
                args[2], args[3], args[4])
        .items[0];
}

#define LABELLED_WITH_DEFAULTS \
    "Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean, SymInt ignore_index=-100"

OPERATOR(nll_loss, "aten::nll_loss(" LABELLED_WITH_DEFAULTS ") -> Tensor", .traits = OP_INLINE,
         .compose = nll_loss_value, .examples = "x[n,4], i64[n](0..4)");
OPERATOR(nll_loss_nd, "aten::nll_loss_nd(" LABELLED_WITH_DEFAULTS ") -> Tensor", .traits = OP_INLINE,
         .compose = nll_loss_value, .examples = "x[2,4,n], i64[2,n](0..4)");

// Minus the sum over the classes of weight * terms.
static Value expected_surprise(Trace *t, Value terms, Value weight, int dim) {
    if (!is_none(weight)) terms = Mul(terms, along(t, weight, dim, rank_of(terms)));
    return Neg(Sum(terms, 1U << dim));
}

COMPOSITE(
    cross_entropy, "aten::cross_entropy_loss(" LABELLED_WITH_DEFAULTS ", float label_smoothing=0.) -> Tensor",
    .traits = OP_INLINE,
    .examples = "x[n,4], i64[n](0..4); x[2,4,n], i64[2,n](0..4), const x[4](0.5..1), 1, 2, 0.1; x[3,4], "
                "i64[3]{0,-100,3}, None, 0, label_smoothing=0.2; x[4], i64[]{1}, label_smoothing=0.2; "
                "x[n,4,2], x[n,4,2](0..1), const x[4](0.5..1), label_smoothing=0.1; x[2,3], x[2,3](0..1), "
                "None, 0; ! x[2,3], i64[2]{0}, label_smoothing=1.5; ! x[2,3], x[2]") {
    Value target = args[1], weight = args[2], reduction = args[3],
          smoothing = checked_probability(t, args[5]);
    int dim = class_dim(t, args[0], weight);
    const Sym *classes = size_of(args[0], dim);
    Value scores = Call("aten._log_softmax", args[0], dim, false), share = Div(smoothing, classes);
    sj_dtype dtype = dtype_of(scores);
    if (dtype_is_real(dtype_of(target))) {
        require_sizes(t, target, sizes_of(scores), "a target of probabilities");
        REQUIRE(hint_of(args[4]) < 0, SJ_ERROR_ARGUMENT, "a target of probabilities has no index to ignore");
        Value chances = widened(t, target);
        if (!value_is(smoothing, 0)) chances = Add(Mul(chances, Sub(1, smoothing)), share);
        Value losses = drop_dims(t, expected_surprise(t, Mul(scores, chances), weight, dim), 1U << dim);
        return reduced(t, losses, reduction, args);
    }
    Value loss = Call("aten.nll_loss_nd", scores, target, weight, reduction, args[4]);
    if (value_is(smoothing, 0)) return loss;
    Labels labels = read_labels(t, scores, target, weight, args[4]);
    Value spread = drop_dims(
        t, Where(labels.counted, expected_surprise(t, widened(t, scores), weight, dim), 0), 1U << dim);
    spread = reduced_by(t, spread, reduction, Call("aten.sum", labels.weights), dtype_of(spread));
    return Cast(Add(Mul(widened(t, loss), Sub(1, smoothing)), Mul(spread, share)), dtype);
}
