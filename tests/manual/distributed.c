#define PAGE_HAS_TRAIN_STEP
#include <stepjit/mpi.h>

#include "net.h"

static sj_communicator *world;
static sj_module *model, *layer;
static sj_optimizer *adam;

static sj_value classify(sj_value x) {
    return sj_linear(layer, x);
}

#include "C.h"

static sj_communicator *join(void) {
#include "C.inc"
    return world;
}

int main(int argc, char **argv) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    sj_context *context = sj_context_create();
    Net net = new_net(context);
    world = join(), model = net.model, layer = net.hidden, adam = net.adam;
    sj_data batch[] = {sj_data_tensor(filled(SJ_F32, 1, 8, 4)), sj_data_tensor(filled(SJ_I64, 1, 8, 0))},
            loss;
    EXPECT(sj_call(sj_jit(context, train_step, NULL, NULL), batch, 2, &loss) == SJ_OK &&
           sj_tensor_get(loss.tensor, 0) > 0);
    sj_communicator_destroy(world);
    MPI_Finalize();
}
