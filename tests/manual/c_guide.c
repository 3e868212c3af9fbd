#include "manual.h"

#define main whole_program
#include "A_whole_program.h"
#undef main

enum { MICRO_BATCHES = 2 };
#include "Clipping_and_accumulation.h"

int main(void) {
    sj_context *context = sj_context_create();
    sj_module *model = sj_model_create(context);
    Net net = {model, sj_add_linear(model, "hidden", 4, 8, NULL), sj_add_linear(model, "out", 8, 2, NULL)};
#include "Optimizers.inc"
    EXPECT(sj_optimizer_get(adamw, 1, "lr") == 1e-4);
#include "Schedulers.inc"
    EXPECT(sj_scheduler_step(schedule) == SJ_OK);

    sj_module *published = sj_model_create(context);
    sj_module_register(published, "mask", SJ_BUFFER, filled(SJ_F32, 1, 3, 0));
    sj_module_register(published, "net.hidden.weight", SJ_BUFFER, filled(SJ_F32, 0.5, 4, 8));
    sj_module_register(published, "net.hidden.bias", SJ_BUFFER, filled(SJ_F32, 0, 8, 0));
    sj_module_register(published, "net.out.weight", SJ_BUFFER, filled(SJ_F32, 0.25, 8, 2));
    sj_module_register(published, "net.out.bias", SJ_BUFFER, filled(SJ_F32, 0, 2, 0));
    sj_weights_save(published, "published.safetensors");
#include "Weights_with_other_names_or_layouts.inc"
    EXPECT(sj_tensor_get(sj_module_tensor(model, "out.weight"), 15) == 0.25);

    net.adam = adamw;
    sj_data batch[] = {sj_data_tensor(filled(SJ_F32, 1, 8, 4)), sj_data_tensor(filled(SJ_I64, 1, 8, 0))};
    for (int i = 0; i < MICRO_BATCHES; i++) sj_evaluate(context, accumulate, &net, batch, 2, NULL);
    EXPECT(first_of(context, update, &net, NULL, 0) > 0);
    EXPECT(first_of(context, update, &net, NULL, 0) == 0);
}
