// The losses of torch.nn.functional.
#include <math.h>

#include "lib/ops/python/functional.h"

#define PAIR "Tensor input, Tensor target, "
#define LEGACY "bool? size_average=None, bool? reduce=None, "
#define MEAN "str reduction=\"mean\""
#define CLASSES \
    PAIR "Tensor? weight=None, bool? size_average=None, SymInt ignore_index=-100, bool? reduce=None, " MEAN

FORWARDS(binary_cross_entropy, PAIR "Tensor? weight=None, " LEGACY MEAN, "binary_cross_entropy");
FORWARDS(binary_cross_entropy_with_logits,
         PAIR "Tensor? weight=None, " LEGACY MEAN ", Tensor? pos_weight=None",
         "binary_cross_entropy_with_logits");
FORWARDS(cosine_embedding_loss, "Tensor input1, Tensor input2, Tensor target, float margin=0, " LEGACY MEAN,
         "cosine_embedding_loss");
FORWARDS(cross_entropy, CLASSES ", float label_smoothing=0.0", "cross_entropy_loss");
FORWARDS(ctc_loss,
         "Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, int blank=0, " MEAN
         ", bool zero_infinity=False",
         "ctc_loss.Tensor");
FORWARDS(hinge_embedding_loss, PAIR "float margin=1.0, " LEGACY MEAN, "hinge_embedding_loss");
FORWARDS(margin_ranking_loss, "Tensor input1, Tensor input2, Tensor target, float margin=0, " LEGACY MEAN,
         "margin_ranking_loss");
FORWARDS(multi_margin_loss, PAIR "int p=1, float margin=1.0, Tensor? weight=None, " LEGACY MEAN,
         "multi_margin_loss");
FORWARDS(multilabel_margin_loss, PAIR LEGACY MEAN, "multilabel_margin_loss");
FORWARDS(nll_loss, CLASSES, "nll_loss_nd");
FORWARDS(poisson_nll_loss,
         PAIR "bool log_input=True, bool full=False, bool? size_average=None, float eps=1e-08, bool? "
              "reduce=None, " MEAN,
         "poisson_nll_loss");
FORWARDS(smooth_l1_loss, PAIR LEGACY MEAN ", float beta=1.0", "smooth_l1_loss");
FORWARDS(soft_margin_loss, PAIR LEGACY MEAN, "soft_margin_loss");
FORWARDS(triplet_margin_loss,
         "Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2, float eps=1e-06, "
         "bool swap=False, " LEGACY MEAN,
         "triplet_margin_loss");

static Value reduce_losses(Trace *t, Value losses, Value reduction) {
    return value_is(reduction, 0) ? losses : Call(value_is(reduction, 1) ? "aten.mean" : "aten.sum", losses);
}

// With weights, huber_loss averages over the elements, and the other two over the weights.
static Value weighted_loss(Trace *t, const Op *op, const Value *args) {
    Value weight = argument_named(op, args, "weight"), delta = argument_named(op, args, "delta");
    if (is_none(weight)) return forward_by_name(t, op, args);
    Value losses =
        Mul(is_none(delta) ? Call(op->base, args[0], args[1], 0) : Call(op->base, args[0], args[1], 0, delta),
            weight);
    Value reduction = reduction_of(t, op, args);
    if (is_none(delta) && value_is(reduction, 1))
        return Div(Call("aten.sum", losses), Call("aten.sum", weight));
    return reduce_losses(t, losses, reduction);
}

#define WEIGHTED(name, parameters)                                                                           \
    OPERATOR(functional_##name, "functional::" #name "(" PAIR parameters ", Tensor? weight=None) -> Tensor", \
             .traits = OP_INLINE, .compose = weighted_loss, .base = "aten." #name)

WEIGHTED(huber_loss, MEAN ", float delta=1.0");
WEIGHTED(l1_loss, LEGACY MEAN);
WEIGHTED(mse_loss, LEGACY MEAN);

FUNCTIONAL(kl_div, PAIR LEGACY MEAN ", bool log_target=False") {
    if (!same_string(args[4].text, "batchmean"))
        return Call("aten.kl_div", args[0], args[1], reduction_of(t, op, args), args[5]);
    Value total = Call("aten.kl_div", args[0], args[1], 2, args[5]);
    return rank_of(args[0]) ? Div(total, size_of(args[0], 0)) : total;
}

FUNCTIONAL(multilabel_soft_margin_loss, PAIR "Tensor? weight=None, " LEGACY MEAN) {
    Value losses = Call("aten.binary_cross_entropy_with_logits", args[0], Cast(args[1], dtype_of(args[0])),
                        NONE, NONE, 0);
    if (!is_none(args[2])) losses = Mul(losses, args[2]);
    return reduce_losses(t, Call("aten.mean.dim", losses, -1), reduction_of(t, op, args));
}

// The variance is clamped outside autograd.
FUNCTIONAL(gaussian_nll_loss, PAIR "Tensor var, bool full=False, float eps=1e-06, " MEAN) {
    Value variance = is_tensor(args[2]) ? args[2] : Full(sizes_of(args[0]), args[2], dtype_of(args[0]));
    if (rank_of(variance) < rank_of(args[0])) variance = Unsqueeze(variance, -1);
    variance = Call("stepjit.require", variance, Not(Lt(variance, 0)), "the variance has a negative element");
    variance = Where(Lt(variance, args[4]), Add(Sub(variance, Detach(variance)), args[4]), variance);
    Value error = Sub(args[0], args[1]),
          losses = Mul(Add(Log(variance), Div(Mul(error, error), variance)), 0.5);
    return reduce_losses(t, hint_of(args[3]) ? Add(losses, 0.5 * log(2 * M_PI)) : losses,
                         reduction_of(t, op, args));
}
