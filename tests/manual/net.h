// The network that several pages speak of.
#include "manual.h"

typedef struct Net {
    sj_module *model, *hidden, *out;
    sj_optimizer *adam;
} Net;

static inline Net new_net(sj_context *context) {
    Net net = {sj_model_create(context)};
    net.hidden = sj_add_linear(net.model, "hidden", 4, 8, NULL);
    net.out = sj_add_linear(net.model, "out", 8, 2, NULL);
    net.adam = sj_optimizer_create(net.model, "adam", NULL);
    return net;
}

#ifndef PAGE_HAS_TRAIN_STEP
static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    Net *net = user;
    sj_value hidden = sj_tanh(sj_linear(net->hidden, sj_to(args[0], SJ_F32)));
    sj_value loss = sj_cross_entropy(sj_linear(net->out, hidden), sj_to(args[1], SJ_I64));
    sj_backward(loss);
    sj_optimizer_step(t, net->adam);
    return loss;
}
#endif
