#include "manual.h"

#include "top.h"

static sj_value by_name(sj_trace *t, const sj_value *args, void *user) {
    sj_value x = sj_reshape(args[0], 2, 1, 5);
#include "operators.inc"
    return sj_add(totals, largest);
}

int main(void) {
    sj_context *context = sj_context_create();
    sj_tensor *weight = filled(SJ_F32, 1, 10, 0);
    sj_data x = sj_data_tensor(weight);
    EXPECT(first_of(context, by_name, NULL, &x, 1) == 11);
    double draws[2];
    for (int i = 0; i < 2; i++) {
#include "top.inc"
        draws[i] = first_of(context, noisy, NULL, &x, 1);
    }
    EXPECT(draws[0] == draws[1] && sj_tensor_get(weight, 0) != 1);
}
