// step.fx is the page's own example of the form.
#include "manual.h"

int main(void) {
    sj_context *context = sj_context_create();
    sj_module *constants = sj_model_create(context);
    sj_module_register(constants, "weight", SJ_BUFFER, filled(SJ_F32, 1, 3, 4));
    sj_weights_save(constants, "step.safetensors");
#include "top.inc"
    sj_data args[] = {sj_data_tensor(filled(SJ_F32, 1, 6, 3)), sj_data_float(2)}, result;
    EXPECT(sj_call(step, args, 2, &result) == SJ_OK && sj_tensor_get(result.items[0].tensor, 23) == 6);
}
