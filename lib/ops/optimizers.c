// The update rules of torch.optim, and their operators.
//
// A rule calls the operators of PyTorch's loop over single tensors, in its order, so it overflows where that
// does, and rounds half precision where that does. Whatever depends only on hyperparameters and the step
// count is worked out in f64 numbers first.
#include "lib/ops/optimizers.h"

#include <float.h>

#define Hyper(name) hyperparameter(t, u, name)
// a + factor * b
#define AddScaled(a, factor, b) Call("aten.add.Tensor", a, b, Keyword("alpha", factor))
// a + factor * b * c, and a + factor * b / c, in which the factor is applied first
#define AddProduct(a, factor, b, c) Call("aten.addcmul", a, b, c, Keyword("value", factor))
#define AddQuotient(a, factor, b, c) Call("aten.addcdiv", a, b, c, Keyword("value", factor))
#define Power(base, exponent) Exp(Mul(exponent, Log(base)))

static Value step_of(const Update *u) {
    REQUIRE(!is_none(u->step), SJ_ERROR_ARGUMENT, "'state_steps' is empty");
    return u->step;
}

static Value bias_correction(Trace *t, const Update *u, const char *beta) {
    return Sub(1, Power(Hyper(beta), step_of(u)));
}

// These move a state, which is a running average, towards `x` and towards its square.
static Value average(Trace *t, Update *u, int state, const char *decay, Value x) {
    return u->states[state] = Call("aten.lerp.Scalar", state_of(u, state), x, Sub(1, Hyper(decay)));
}

static Value average_square(Trace *t, Update *u, int state, const char *decay, Value x) {
    return u->states[state] = AddProduct(Mul(state_of(u, state), Hyper(decay)), Sub(1, Hyper(decay)), x, x);
}

// The reciprocal is quicker, but in half precision its last bit could decide a rounding.
static Value divided(Trace *t, Value x, Value number) {
    return dtype_arithmetic(dtype_of(x)) == dtype_of(x) ? Mul(x, Div(1, number)) : Div(x, number);
}

static void decay_weights(Trace *t, Update *u) {
    Value decay = Hyper("weight_decay");
    if (!is_on(t, decay)) return;
    if (is_on(t, Hyper("decoupled_weight_decay")) || u->decouples_decay)
        u->parameter = Mul(u->parameter, Sub(1, Mul(Hyper("lr"), decay)));
    else // a decay that turns out to be 0 must not make a NaN of an infinite parameter
        u->grad = Where(Eq(decay, 0), u->grad, AddScaled(u->grad, decay, u->parameter));
}

// Whether a direction of 0 stays 0, and then leaves the parameter as it is.
static Value can_rest(Trace *t, const Update *u, Value rate) {
    return And(Eq(Hyper("weight_decay"), 0), Le(Abs(rate), (double)FLT_MAX));
}

static void descend(Trace *t, Update *u, Value rate, Value direction) {
    u->parameter = AddScaled(u->parameter, Neg(rate), direction);
}

static void descend_by_quotient(Trace *t, Update *u, Value rate, Value numerator, Value denominator) {
    u->parameter = AddQuotient(u->parameter, Neg(rate), numerator, denominator);
}

static void sgd(Trace *t, Update *u) {
    decay_weights(t, u);
    Value direction = u->grad, momentum = Hyper("momentum");
    if (is_on(t, momentum)) {
        Value buffer = AddScaled(Mul(state_of(u, 0), momentum), Sub(1, Hyper("dampening")), u->grad);
        if (is_on(t, Hyper("is_first_step"))) buffer = u->grad;
        if (!is_none(u->earlier_steps)) buffer = Where(Eq(u->earlier_steps, 0), u->grad, buffer);
        u->states[0] = buffer;
        direction = is_on(t, Hyper("nesterov")) ? AddScaled(u->grad, momentum, buffer) : buffer;
    } else {
        u->rests = can_rest(t, u, Hyper("lr"));
    }
    descend(t, u, Hyper("lr"), direction);
}

static void adam(Trace *t, Update *u) {
    decay_weights(t, u);
    Value mean = average(t, u, 0, "beta1", u->grad), squares = average_square(t, u, 1, "beta2", u->grad);
    if (is_on(t, Hyper("amsgrad"))) squares = u->states[2] = Maximum(state_of(u, 2), squares);
    Value deviation = divided(t, Sqrt(squares), Sqrt(bias_correction(t, u, "beta2")));
    descend_by_quotient(t, u, Div(Hyper("lr"), bias_correction(t, u, "beta1")), mean,
                        Add(deviation, Hyper("eps")));
}

static void adamw(Trace *t, Update *u) {
    u->decouples_decay = true;
    adam(t, u);
}

static void adagrad(Trace *t, Update *u) {
    decay_weights(t, u);
    Value sum = u->states[0] = AddProduct(state_of(u, 0), 1, u->grad, u->grad);
    Value rate = Div(Hyper("lr"), Add(1, Mul(Sub(step_of(u), 1), Hyper("lr_decay"))));
    descend_by_quotient(t, u, rate, u->grad, Add(Sqrt(sum), Hyper("eps")));
    double smallest_normal = dtype_of(sum) == SJ_F16 ? 0x1p-14 : FLT_MIN;
    u->rests = And(can_rest(t, u, rate), Ge(Hyper("eps"), smallest_normal));
}

static void rmsprop(Trace *t, Update *u) {
    decay_weights(t, u);
    Value variance = average_square(t, u, 0, "alpha", u->grad);
    if (is_on(t, Hyper("centered"))) {
        Value mean = average(t, u, 1, "alpha", u->grad);
        variance = AddProduct(variance, -1, mean, mean);
    }
    Value deviation = Add(Sqrt(variance), Hyper("eps"));
    if (is_on(t, Hyper("momentum"))) {
        u->states[2] = AddQuotient(Mul(state_of(u, 2), Hyper("momentum")), 1, u->grad, deviation);
        descend(t, u, Hyper("lr"), u->states[2]);
    } else {
        descend_by_quotient(t, u, Hyper("lr"), u->grad, deviation);
    }
}

static void adadelta(Trace *t, Update *u) {
    decay_weights(t, u);
    Value deviation = Sqrt(Add(average_square(t, u, 0, "rho", u->grad), Hyper("eps")));
    Value delta = Mul(Div(Sqrt(Add(state_of(u, 1), Hyper("eps"))), deviation), u->grad);
    average_square(t, u, 1, "rho", delta);
    descend(t, u, Hyper("lr"), delta);
}

static void adamax(Trace *t, Update *u) {
    decay_weights(t, u);
    Value mean = average(t, u, 0, "beta1", u->grad);
    Value peak = u->states[1] = Maximum(Mul(state_of(u, 1), Hyper("beta2")), Add(Abs(u->grad), Hyper("eps")));
    descend_by_quotient(t, u, Div(Hyper("lr"), bias_correction(t, u, "beta1")), mean, peak);
}

static Value nadam_momentum(Trace *t, const Update *u, Value step) {
    return Mul(Hyper("beta1"), Sub(1, Mul(0.5, Power(0.96, Mul(step, Hyper("momentum_decay"))))));
}

static void nadam(Trace *t, Update *u) {
    decay_weights(t, u);
    Value mean = average(t, u, 0, "beta1", u->grad), squares = average_square(t, u, 1, "beta2", u->grad);
    Value mu = nadam_momentum(t, u, step_of(u)), next_mu = nadam_momentum(t, u, Add(u->step, 1));
    u->states[2] = Mul(state_of(u, 2), mu);
    Value product = as_number(t, u->states[2]);
    Value of_grad = Div(Sub(1, mu), Sub(1, product)), of_mean = Div(next_mu, Sub(1, Mul(product, next_mu)));
    Value deviation = Add(Sqrt(divided(t, squares, bias_correction(t, u, "beta2"))), Hyper("eps"));
    descend_by_quotient(t, u, Mul(Hyper("lr"), of_grad), u->grad, deviation);
    descend_by_quotient(t, u, Mul(Hyper("lr"), of_mean), mean, deviation);
}

// The first few steps, while the variance of the adaptive rate is not tractable, are plain momentum.
static void radam(Trace *t, Update *u) {
    decay_weights(t, u);
    Value mean = average(t, u, 0, "beta1", u->grad), squares = average_square(t, u, 1, "beta2", u->grad);
    Value correction = bias_correction(t, u, "beta2"), limit = Sub(Div(2, Sub(1, Hyper("beta2"))), 1);
    Value rho = Sub(limit, Div(Mul(Mul(2, u->step), Power(Hyper("beta2"), u->step)), correction));
    Value rectifier =
        Div(Mul(Mul(Sub(rho, 4), Sub(rho, 2)), limit), Mul(Mul(Sub(limit, 4), Sub(limit, 2)), rho));
    Value plain = Mul(divided(t, mean, bias_correction(t, u, "beta1")), Hyper("lr"));
    Value rate = Mul(Div(1, Add(Sqrt(squares), Hyper("eps"))), Sqrt(correction));
    u->parameter = Sub(u->parameter, Where(Gt(rho, 5), Mul(Mul(plain, rate), Sqrt(rectifier)), plain));
}

#define SCALING "Tensor? grad_scale=None, Tensor? found_inf=None"

// In examples: the parameters and their gradients, one state, and the step counts.
#define UPDATED "[const x[n,7], const x[2]], [const x[n,7], const x[2]], "
#define STATE "[const x[n,7](1..2), const x[2](1..2)], "
#define STEPS "[f32[]{3}, f32[]{1}], "

#define OPTIMIZER(rule, states, hyperparameters, example_states)                      \
    COMPOSITE(rule##_step,                                                            \
              "stepjit::" #rule "_(Tensor(a!)[] params, Tensor[] grads, " states      \
              ", Tensor(e!)[] state_steps, *, float lr, " hyperparameters             \
              ", float weight_decay=0.0, bool maximize=False, " SCALING ") -> ()",    \
              .examples = UPDATED example_states STEPS "lr=0.1, weight_decay=0.01") { \
        return update_all(t, op, args, rule, false, 0);                               \
    }

#define MOMENTS "Tensor(b!)[] exp_avgs, Tensor(c!)[] exp_avg_sqs"
#define BETAS "float beta1=0.9, float beta2=0.999, float eps=1e-08"

// torch.optim.SGD counts no steps. Here a count of 0 marks a buffer that the gradient is to start, and
// without counts all buffers have been started.
OPTIMIZER(sgd, "Tensor(b!)[] momentum_buffers",
          "float momentum=0.0, float dampening=0.0, bool nesterov=False", "[], ")
OPTIMIZER(adam, MOMENTS ", Tensor(d!)[] max_exp_avg_sqs",
          BETAS ", bool amsgrad=False, bool decoupled_weight_decay=False", STATE STATE "[], ")
OPTIMIZER(adagrad, "Tensor(b!)[] state_sums", "float lr_decay=0.0, float eps=1e-10", STATE)
OPTIMIZER(rmsprop, "Tensor(b!)[] square_avgs, Tensor(c!)[] grad_avgs, Tensor(d!)[] momentum_buffers",
          "float alpha=0.99, float eps=1e-08, float momentum=0.0, bool centered=False", STATE "[], [], ")
OPTIMIZER(adadelta, "Tensor(b!)[] square_avgs, Tensor(c!)[] acc_deltas", "float rho=0.9, float eps=1e-06",
          STATE STATE)
OPTIMIZER(adamax, "Tensor(b!)[] exp_avgs, Tensor(c!)[] exp_infs", BETAS, STATE STATE)
OPTIMIZER(nadam, MOMENTS ", Tensor(d!)[] mu_products",
          BETAS ", float momentum_decay=0.004, bool decoupled_weight_decay=False",
          STATE STATE "[f32[]{0.5}, f32[]{0.9}], ")
OPTIMIZER(radam, MOMENTS, BETAS ", bool decoupled_weight_decay=False", STATE STATE)

// ATen's fused optimizers come with and without writes, and with a number or a tensor for a learning rate.
#define FUSED_FORM(id, rule, result_count, example, schema)       \
    COMPOSITE(id, schema, .examples = example) {                  \
        return update_all(t, op, args, rule, true, result_count); \
    }
#define READ(set) "Tensor[] "
#define WRITTEN(set) "Tensor(" #set "!)[] "
#define FUSED(name, rule, PARAMETERS, result_count, results, tensor_lr_result_count, tensor_lr_results) \
    FUSED_FORM(name, rule, result_count, PARAMETERS##_EXAMPLE("0.1"),                                   \
               "aten::_" #name PARAMETERS(READ, "float") " -> (" results ")")                           \
    FUSED_FORM(name##_tensor_lr, rule, tensor_lr_result_count, PARAMETERS##_EXAMPLE("f32[]{0.125}"),    \
               "aten::_" #name ".tensor_lr" PARAMETERS(READ, "Tensor") " -> (" tensor_lr_results ")")   \
    FUSED_FORM(name##_in_place, rule, 0, PARAMETERS##_EXAMPLE("0.1"),                                   \
               "aten::_" #name "_" PARAMETERS(WRITTEN, "float") " -> ()")                               \
    FUSED_FORM(name##_in_place_tensor_lr, rule, 0, PARAMETERS##_EXAMPLE("f32[]{0.125}"),                \
               "aten::_" #name "_.tensor_lr" PARAMETERS(WRITTEN, "Tensor") " -> ()")

// clang-format off
#define ADAM(LIST, lr)                                                                                    \
    "(" LIST(a) "self, " LIST(b) "grads, " LIST(c) "exp_avgs, " LIST(d) "exp_avg_sqs, "                   \
    LIST(e) "max_exp_avg_sqs, Tensor[] state_steps, *, " lr " lr, float beta1, float beta2, "             \
    "float weight_decay, float eps, bool amsgrad, bool maximize, " SCALING ")"
#define SGD(LIST, lr)                                                                                     \
    "(" LIST(a) "self, " LIST(b) "grads, " LIST(c) "momentum_buffer_list, *, float weight_decay, "        \
    "float momentum, " lr " lr, float dampening, bool nesterov, bool maximize, bool is_first_step, "      \
    SCALING ")"
#define ADAGRAD(LIST, lr)                                                                                 \
    "(" LIST(a) "self, " LIST(b) "grads, " LIST(c) "state_sums, " LIST(d) "state_steps, *, " lr " lr, "   \
    "float lr_decay, float weight_decay, float eps, bool maximize, " SCALING ")"
// clang-format on

#define SETTINGS(lr) "lr=" lr ", weight_decay=0.01, maximize=False, "
#define ADAM_EXAMPLE(lr) \
    UPDATED STATE STATE STATE STEPS SETTINGS(lr) "beta1=0.9, beta2=0.99, eps=1e-8, amsgrad=True"
#define SGD_EXAMPLE(lr) \
    UPDATED STATE SETTINGS(lr) "momentum=0.9, dampening=0., nesterov=True, is_first_step=False"
#define ADAGRAD_EXAMPLE(lr) UPDATED STATE STEPS SETTINGS(lr) "lr_decay=0.1, eps=1e-10"

#define RESULTS "Tensor[] self_out, Tensor[] grads_out, "
#define ADAM_RESULTS RESULTS "Tensor[] exp_avgs_out, Tensor[] exp_avg_sqs_out, Tensor[] max_exp_avg_sqs_out"
#define SGD_RESULTS RESULTS "Tensor[] momentum_buffer_list_out"
#define ADAGRAD_RESULTS RESULTS "Tensor[] state_sums_out"

FUSED(fused_adam, adam, ADAM, 5, ADAM_RESULTS, 5, ADAM_RESULTS)
FUSED(fused_adamw, adamw, ADAM, 5, ADAM_RESULTS, 5, ADAM_RESULTS)
FUSED(fused_sgd, sgd, SGD, 3, SGD_RESULTS, 3, SGD_RESULTS)
FUSED(fused_adagrad, adagrad, ADAGRAD, 4, ADAGRAD_RESULTS ", Tensor[] state_steps_out", 3, ADAGRAD_RESULTS)
