#include <complex.h>

#include "manual.h"

#include "top.h"

static sj_value turned(sj_trace *t, const sj_value *args, void *user) {
    return sj_op("aten.imag", sj_mul(args[0], 3 * I));
}

int main(void) {
    sj_context *context = sj_context_create();
    sj_module *model = sj_model_create(context);
    sj_tensor *signal = filled(SJ_F32, 0, 8, 16), *weight = filled(SJ_C64, 2, 9, 0);
    sj_fill_normal(context, signal, 0, 1);
    sj_module_register(model, "weight", SJ_PARAMETER, weight);
    sj_data args[] = {sj_data_tensor(signal), sj_data_tensor(signal), sj_data_tensor(weight)};
    EXPECT(first_of(context, turned, NULL, &args[2], 1) == 6);
    sj_function *step =
        sj_jit(context, filter_step, sj_optimizer_create(model, "sgd", SJ_SETTINGS({"lr", 1})), NULL);
    for (int i = 0; i < 200; i++) sj_call(step, args, 3, NULL);
    float complex *learnt = sj_tensor_data(weight);
    EXPECT(cabsf(learnt[4] - 1) < 1e-3);
}
