#include "net.h"

#include "Storms.h"

int main(void) {
    sj_context *context = sj_context_create();
    Net net = new_net(context);
    sj_tensor *x = filled(SJ_F32, 1, 8, 4), *y = filled(SJ_I64, 1, 8, 0);
#include "Policies.inc"
    EXPECT(sj_function_count(step, SJ_COUNT_CALLS) == 1);
#include "Storms.inc"
    return !passed;
}
