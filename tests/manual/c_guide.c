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

    net.adam = adamw;
    sj_data batch[] = {sj_data_tensor(filled(SJ_F32, 1, 8, 4)), sj_data_tensor(filled(SJ_I64, 1, 8, 0))};
    for (int i = 0; i < MICRO_BATCHES; i++) sj_evaluate(context, accumulate, &net, batch, 2, NULL);
    EXPECT(first_of(context, update, &net, NULL, 0) > 0);
    EXPECT(first_of(context, update, &net, NULL, 0) == 0);
}
