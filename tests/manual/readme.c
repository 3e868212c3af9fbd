#define PAGE_HAS_TRAIN_STEP
#include "net.h"

#include "top.h"

int main(void) {
    sj_context *context = sj_context_create();
    Net net = new_net(context);
    sj_data batch[] = {sj_data_tensor(filled(SJ_F32, 1, 8, 4)), sj_data_tensor(filled(SJ_I64, 1, 8, 0))},
            loss;
#include "top.inc"
    EXPECT(sj_tensor_get(loss.tensor, 0) > 0);
}
