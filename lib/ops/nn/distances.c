// Distances between vectors, and the losses that are made of margins.
#include <math.h>

#include "lib/ops/nn/losses.h"

#define Norm(x, p, dim, keepdim) Call("aten.linalg_vector_norm", x, p, dim, keepdim)
#define Hinge(x) Call("aten.clamp_min", x, 0)

// The norm is raised to `eps` outside autograd.
static Value unit_vectors(Trace *t, Value x, Value dim, Value eps) {
    Value norm = Norm(x, 2, dim, (bool)true);
    return Div(x, Where(Lt(norm, eps), Add(Sub(norm, Detach(norm)), eps), norm));
}

COMPOSITE(cosine_similarity,
          "aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
          .traits = OP_INLINE, .examples = "x[n,3], x[n,3]; x[2,1], x[3], -1") {
    Dims sizes = broadcast_sizes(t, args, 2);
    sj_dtype dtype = common_dtype(args, 2);
    Value a = unit_vectors(t, Expand(Cast(args[0], dtype), sizes), args[2], args[3]);
    return Call("aten.sum.dim_IntList",
                Mul(a, unit_vectors(t, Expand(Cast(args[1], dtype), sizes), args[2], args[3])), args[2]);
}

COMPOSITE(
    pairwise_distance,
    "aten::pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False) -> Tensor",
    .traits = OP_INLINE, .examples = "x[n,3], x[3]") {
    return Norm(Add(Sub(args[0], args[1]), args[3]), args[2], -1, args[4]);
}

static Value reduced_as_they_are(Trace *t, Value losses, Value reduction) {
    return reduced_by(t, losses, reduction, Lift(numel_of(losses)), dtype_of(losses));
}

COMPOSITE(cosine_embedding_loss,
          "aten::cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int "
          "reduction=Mean) -> Tensor",
          .traits = OP_INLINE, .examples = "x[n,3], x[n,3], i64[n]{1,-1}, -0.5") {
    Value squares = Lift(1), product = Call("aten.sum.dim_IntList", Mul(args[0], args[1]), -1);
    for (int i = 0; i < 2; i++) {
        require_rank(t, args[i], rank_of(args[2]) + 1, "each input");
        squares = Mul(squares, Add(Call("aten.sum.dim_IntList", Mul(args[i], args[i]), -1), 1e-12));
    }
    Value cosine = Div(product, Sqrt(squares));
    return reduced_as_they_are(
        t, Where(Eq(args[2], 1), Sub(1, cosine), Where(Eq(args[2], -1), Hinge(Sub(cosine, args[3])), 0)),
        args[4]);
}

COMPOSITE(
    triplet_margin_loss,
    "aten::triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2, "
    "float eps=1e-06, bool swap=False, int reduction=Mean) -> Tensor",
    .traits = OP_INLINE, .examples = "x[n,3], x[n,3], x[n,3], 1.0, 2.0, 1e-06, True") {
    Value near = Call("aten.pairwise_distance", args[0], args[1], args[4], args[5]);
    Value far = Call("aten.pairwise_distance", args[0], args[2], args[4], args[5]);
    if (hint_of(args[6]))
        far = Minimum(far, Call("aten.pairwise_distance", args[1], args[2], args[4], args[5]));
    return reduced_as_they_are(t, Hinge(Sub(Add(args[3], near), far)), args[7]);
}

// With `full`, Stirling's approximation of log(target!) is added where the target is above 1.
COMPOSITE(
    poisson_nll_loss,
    "aten::poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, int "
    "reduction) -> Tensor",
    .traits = OP_INLINE,
    .examples =
        "x[n,3](0.5..2), x[n,3](0.5..4), True, True, 1e-08, 1; x[3](0.5..2), x[3], False, False, 0.1, 0") {
    Value x = args[0], target = args[1];
    Value losses = hint_of(args[2]) ? Sub(Exp(x), Mul(target, x)) : Sub(x, Mul(target, Log(Add(x, args[4]))));
    Value stirling = Add(Sub(Mul(target, Log(target)), target), Mul(Log(Mul(target, 2 * M_PI)), 0.5));
    return reduced_as_they_are(t, hint_of(args[3]) ? Add(losses, Where(Le(target, 1), 0, stirling)) : losses,
                               args[5]);
}

// Margins between the scores of classes. The scores are [classes] or [batch, classes].

static Value as_rows(Trace *t, Value scores) {
    REQUIRE(rank_of(scores) <= 2, SJ_ERROR_SHAPE, "expected scores of at most 2 dimensions, not %s",
            Describe(scores));
    Value rows = Call("aten.atleast_2d", scores);
    REQUIRE(sym_decide(size_of(rows, 1)), SJ_ERROR_SHAPE, "%s has no classes", Describe(scores));
    return rows;
}

static Value reduced_rows(Trace *t, Value losses, Value reduction, Value scores, int rank) {
    losses = Reshape(losses, rank ? List(size_of(losses, 0)) : Lift((Dims){0}));
    return reduced_by(t, losses, reduction, Lift(numel_of(losses)), dtype_of(scores));
}

// `slopes` is [batch, classes], and `grad` is that of the reduced loss.
static Value scores_gradient(Trace *t, Value slopes, Value grad, Value reduction, Value scores) {
    grad = Reshape(widened(t, grad), List(numel_of(grad), 1));
    if (read_reduction(t, reduction) == REDUCTION_MEAN) grad = Div(grad, size_of(slopes, 0));
    return contiguous(t, Cast(Reshape(Mul(slopes, grad), sizes_of(scores)), dtype_of(scores)));
}

// For each class, by how much it comes within the margin of the right one.
typedef struct Shortfalls {
    Value amounts, is_right, scale;
} Shortfalls;

// `args` are the scores, the target, p, the margin and the weights.
static Shortfalls shortfalls_of(Trace *t, const Value *args) {
    REQUIRE(value_is(args[2], 1) || value_is(args[2], 2), SJ_ERROR_ARGUMENT, "p must be 1 or 2, not %s",
            Describe(args[2]));
    Value scores = as_rows(t, widened(t, args[0]));
    const Sym *classes = size_of(scores, 1);
    REQUIRE(type_of(args[1])->dtype == SJ_I64 && rank_of(args[1]) <= 1 &&
                sym_equal(numel_of(args[1]), size_of(scores, 0)),
            SJ_ERROR_SHAPE, "%s is no target for %s", Describe(args[1]), Describe(args[0]));
    require_sizes(t, args[4], (Dims){1, {classes}}, "the weight");
    Value right = Reshape(checked_index(t, args[1], classes, "target"), List(size_of(scores, 0), 1));
    Value is_right = Eq(positions(t, classes, 1, 2), right);
    Value amounts = Add(Sub(args[3], Call("aten.gather", scores, 1, right)), scores);
    Value weight = is_none(args[4]) ? Lift(1.0) : Call("aten.index.Tensor", widened(t, args[4]), List(right));
    return (Shortfalls){Where(And(Gt(amounts, 0), Not(is_right)), amounts, 0), is_right,
                        Div(weight, classes)};
}

COMPOSITE(
    multi_margin_loss,
    "aten::multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? weight=None, "
    "int reduction=Mean) -> Tensor",
    .examples =
        "x[n,4], i64[n](0..4), 2, 0.5, const x[4]; x[3], i64[](0..3), 1, 1, None, 0; ! x[1,3], i64[1]{3}") {
    Shortfalls s = shortfalls_of(t, args);
    Value losses = Sum(Mul(value_is(args[2], 2) ? Mul(s.amounts, s.amounts) : s.amounts, s.scale), 1 << 1);
    return reduced_rows(t, losses, args[5], args[0], rank_of(args[1]));
}

COMPOSITE(multi_margin_loss_backward,
          "aten::multi_margin_loss_backward(Tensor grad_output, Tensor self, Tensor target, Scalar p, Scalar "
          "margin, "
          "Tensor? weight=None, int reduction=Mean) -> Tensor",
          .examples = "const x[], const x[n,4], i64[n](0..4), 2, 0.5, const x[4]; const x[2], const x[2,3], "
                      "i64[2](0..3), 1, 1, None, 0") {
    Shortfalls s = shortfalls_of(t, args + 1);
    Value slopes = Mul(value_is(args[3], 2) ? Mul(s.amounts, 2) : Sign(s.amounts), s.scale);
    return scores_gradient(t, Where(s.is_right, Neg(Sum(slopes, 1 << 1)), slopes), args[0], args[6], args[1]);
}

// A row of the target lists the right classes, up to its first -1.
typedef struct Labels {
    Value lists;    // [batch, place, class]: whether that place lists that class
    Value is_right; // [batch, class]
    Value amounts;  // [batch, place, class]: by how much a wrong class comes within 1 of the listed one
} Labels;

static Labels labels_of(Trace *t, Value input, Value target) {
    Value scores = as_rows(t, widened(t, input));
    const Sym *classes = size_of(scores, 1);
    REQUIRE(type_of(target)->dtype == SJ_I64, SJ_ERROR_DTYPE, "the target must be i64, not %s",
            Describe(target));
    target = Call("aten.atleast_2d", target);
    require_sizes(t, target, sizes_of(scores), "the target");
    target = Call("stepjit.require", target, And(Ge(target, -1), Lt(target, classes)),
                  "the target {} is out of range for {} classes", classes);
    Value is_listed = Unsqueeze(Eq(Call("aten.cumsum", Lt(target, 0), 1), 0), 2);
    Labels labels = {And(is_listed, Eq(Unsqueeze(target, 2), positions(t, classes, 2, 3)))};
    labels.is_right = Call("aten.any.dim", labels.lists, 1);
    Value listed = Call("aten.gather", scores, 1, Clamp(target, 0, Sub(classes, 1)));
    Value amounts = Add(Sub(1, Unsqueeze(listed, 2)), Unsqueeze(scores, 1));
    labels.amounts =
        Where(And(And(is_listed, Not(Unsqueeze(labels.is_right, 1))), Gt(amounts, 0)), amounts, 0);
    return labels;
}

#define LABELS "i64[n,4]{2,0,-1,1,3,3,1,0}"

COMPOSITE(multilabel_margin_loss_forward,
          "aten::multilabel_margin_loss_forward(Tensor self, Tensor target, int reduction) -> (Tensor "
          "output, Tensor is_target)",
          .examples = "x[n,4], " LABELS ", 1; x[3], i64[3]{1,-1,0}, 0; ! x[2], i64[2]{2}, 0") {
    Labels labels = labels_of(t, args[0], args[1]);
    Value losses = Div(Sum(labels.amounts, 1 << 1 | 1 << 2), size_of(labels.amounts, 2));
    return Tuple(reduced_rows(t, losses, args[2], args[0], rank_of(args[0]) == 2),
                 Cast(Reshape(labels.is_right, sizes_of(args[1])), dtype_of(args[0])));
}

COMPOSITE(multilabel_margin_loss,
          "aten::multilabel_margin_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
          .traits = OP_INLINE, .examples = "x[n,4], " LABELS) {
    return Call("aten.multilabel_margin_loss_forward", args[0], args[1], args[2]).items[0];
}

COMPOSITE(multilabel_margin_loss_backward,
          "aten::multilabel_margin_loss_backward(Tensor grad_output, Tensor self, Tensor target, int "
          "reduction, Tensor is_target) -> Tensor",
          .examples = "const x[], const x[2,3], i64[2,3]{2,-1,0,0,1,-1}, 1, const x[2,3]{0,0,1,1,1,0}") {
    Labels labels = labels_of(t, args[1], args[2]);
    Value pushes = Div(Sign(labels.amounts), size_of(labels.amounts, 2));
    Value slopes = Sum(Sub(pushes, Where(labels.lists, Sum(pushes, 1 << 2), 0)), 1 << 1);
    return scores_gradient(t, drop_dims(t, slopes, 1 << 1), args[0], args[3], args[1]);
}
