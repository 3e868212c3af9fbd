#include "net.h"

int main(void) {
    sj_context *context = sj_context_create();
    Net net = new_net(context);
    sj_module *model = net.model;
    sj_tensor *x = filled(SJ_U8, 1, 8, 4), *y = filled(SJ_U8, 1, 8, 0);
#include "From_C.inc"
    EXPECT(step);
}
