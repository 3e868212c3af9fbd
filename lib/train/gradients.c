// What happens to gradients between the backward pass and the optimizer: accumulation and clipping.
//
// A gradient belongs to its trace, until it is moved into the weight's total. Whether a total holds anything
// is only known at run time; an empty one is zero, so only optimizers need to ask.
#include "lib/trace/autograd.h"
#include "lib/train/module.h"

void weight_make_total(Model *model, Weight *weight) {
    if (weight->total) return;
    const Array *array = &weight->tensor->array;
    weight->has_total = arena_tensor(&model->arena, SJ_BOOL, 0, NULL, 0);
    weight->total = arena_tensor(&model->arena, array->dtype, array->rank, array->sizes, 0);
    model->totals_revision->value.integer++;
}

// Capturing a frozen parameter too makes the step depend on its staying frozen.
static Value *own_gradient(Trace *t, const Entry *entry) {
    return autograd_grad(t, capture_as(t, entry->weight->tensor, entry->path, NULL));
}

static Value total_of(Trace *t, const Entry *entry) {
    return capture_as(t, entry->weight->total, entry->path, "grad");
}

Value has_total(Trace *t, const Entry *entry) {
    return capture_as(t, entry->weight->has_total, entry->path, "has_grad");
}

static void move_to_total(Trace *t, const Entry *entry, Value *grad) {
    Call("aten.add_.Tensor", total_of(t, entry), *grad);
    Assign(has_total(t, entry), true);
    *grad = NONE;
}

Value gradient_of(Trace *t, Model *model, const Entry *entry) {
    guard_cell(t, model->totals_revision);
    Value *grad = own_gradient(t, entry);
    if (!entry->weight->total) return grad ? *grad : NONE;
    if (grad && !is_none(*grad)) move_to_total(t, entry, grad);
    return total_of(t, entry);
}

void clear_total(Trace *t, const Entry *entry) {
    if (!entry->weight->total) return;
    Assign(total_of(t, entry), 0);
    Assign(has_total(t, entry), false);
}

static Entries traced_parameters(Trace *t, const sj_module *module) {
    REQUIRE_GIVEN(module);
    guard_cell(t, module->model->revision);
    return module_parameters(t->arena, module);
}

void sj_accumulate_grad_at(sj_site site, sj_module *module) {
    RECORDING(site, "accumulate_grad", (void)0);
    Entries parameters = traced_parameters(t, module);
    FOR_EACH (entry, parameters) {
        Value *grad = own_gradient(t, entry);
        if (!grad || is_none(*grad)) continue;
        weight_make_total(module->model, entry->weight);
        move_to_total(t, entry, grad);
    }
}

void sj_zero_grad_at(sj_site site, sj_module *module) {
    RECORDING(site, "zero_grad", (void)0);
    Entries parameters = traced_parameters(t, module);
    guard_cell(t, module->model->totals_revision);
    FOR_EACH (entry, parameters) {
        Value *grad = own_gradient(t, entry);
        if (grad) *grad = NONE;
        clear_total(t, entry);
    }
}

static Value all_gradients(Trace *t, const sj_module *module) {
    Entries parameters = traced_parameters(t, module);
    Vec(Value) grads = {0};
    FOR_EACH (entry, parameters) {
        Value grad = gradient_of(t, module->model, entry);
        if (!is_none(grad)) PUSH(t->arena, grads, grad);
    }
    return (Value){VALUE_LIST, grads.count, .items = grads.items};
}

static Value power(Trace *t, Value x, double exponent) {
    if (exponent == 1) return x;
    if (exponent == 2) return Mul(x, x);
    return exponent == 0.5 ? Sqrt(x) : Call("aten.pow.Tensor_Scalar", x, exponent);
}

static Value joint_norm(Trace *t, Value tensors, double order) {
    Value total = Cast(0, SJ_F32);
    FOR_EACH (tensor, tensors) {
        if (sym_is(numel_of(*tensor), 0)) continue;
        Value x = Cast(*tensor, dtype_arithmetic(dtype_of(*tensor)));
        if (order != 2 || is_complex(x)) x = Abs(x);
        total = isinf(order) ? Maximum(total, Call("aten.amax", x))
                             : Add(total, Call("aten.sum", power(t, x, order)));
    }
    return isinf(order) ? total : power(t, total, 1 / order);
}

// A limit with a history must not make the gradients differentiable.
static Value read_limit(Trace *t, sj_value handle) {
    Value limit = handle_value(t, handle);
    REQUIRE(is_number(limit) || (is_tensor(limit) && rank_of(limit) == 0), SJ_ERROR_ARGUMENT,
            "the limit must be a number or a 0-d tensor, not %s", Describe(limit));
    REQUIRE(!is_static_number(limit) || sym_decide(as_sym(t, Ge(limit, 0))), SJ_ERROR_ARGUMENT,
            "the limit must be 0 or more");
    return is_tensor(limit) ? Detach(limit) : limit;
}

sj_value sj_clip_grad_norm_at(sj_site site, sj_module *module, sj_value limit, double order) {
    RECORDING(site, "clip_grad_norm", POISON);
    REQUIRE(order > 0, SJ_ERROR_ARGUMENT, "the order of the norm must be positive, not %g", order);
    Value bound = read_limit(t, limit), grads = all_gradients(t, module), norm = joint_norm(t, grads, order);
    Value factor = Minimum(Div(bound, Add(norm, 1e-6)), 1);
    FOR_EACH (grad, grads) Call("aten.mul_.Tensor", *grad, factor);
    return handle_of(t, norm);
}

void sj_clip_grad_value_at(sj_site site, sj_module *module, sj_value limit) {
    RECORDING(site, "clip_grad_value", (void)0);
    Value bound = read_limit(t, limit), grads = all_gradients(t, module);
    FOR_EACH (grad, grads) Assign(*grad, Minimum(Maximum(*grad, Neg(bound)), bound));
}
