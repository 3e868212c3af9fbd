// Trains a 784-512-256-10 network on Fashion-MNIST, data-parallel: mpirun -n 2 fashion_mpi
//
// All ranks shuffle alike, and each takes its share of every batch.
#include <stepjit/mpi.h>

#include "example.h"
#include "fashion.h"

enum { EPOCHS = 2, JOINED_BATCH = 256, TIMEOUT_SECONDS = 60 };

typedef struct Replica {
    sj_communicator *world;
    sj_module *model, *layers[3];
    sj_optimizer *adam;
} Replica;

static sj_value logits(const Replica *replica, sj_value images) {
    sj_value x = sj_sub(sj_div(images, 127.5), 1);
    for (int i = 0; i < 2; i++) x = sj_relu(sj_linear(replica->layers[i], x));
    return sj_linear(replica->layers[2], x);
}

static sj_value start_alike(sj_trace *t, const sj_value *args, void *user) {
    Replica *replica = user;
    sj_broadcast_module(replica->world, replica->model, SJ_PARAMETER, 0);
    return sj_none();
}

// Gives the mean loss of all ranks, which travels while the backward pass runs.
static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    Replica *replica = user;
    sj_value loss = sj_cross_entropy(logits(replica, args[0]), args[1]);
    sj_value total = sj_all_reduce(replica->world, loss, SJ_REDUCE_SUM);
    sj_backward(loss);
    sj_average_grad(replica->world, replica->model, 0);
    total = sj_wait(total); // before the update, which then runs in one piece
    sj_optimizer_step(t, replica->adam);
    return sj_div(total, sj_communicator_ranks(replica->world));
}

static sj_value predict(sj_trace *t, const sj_value *args, void *replica) {
    return sj_argmax(logits(replica, args[0]), 1);
}

// Every rank must take the same number of steps, so an epoch leaves out its short last batch.
static void train(sj_context *context, Replica *replica, Dataset *set) {
    int rank = sj_communicator_rank(replica->world), ranks = sj_communicator_ranks(replica->world);
    int share = (JOINED_BATCH + ranks - 1) / ranks, batches = set->count / (share * ranks);
    if (!batches) die("%d images are too few for a batch of %d", set->count, share * ranks);
    sj_scheduler *cosine =
        made(sj_scheduler_create(replica->adam, "cosine", SJ_SETTINGS({"T_max", EPOCHS * batches})));
    sj_function *step = made(sj_jit(context, train_step, replica, SJ_JIT_OPTIONS(.name = "train_step")));
    for (int epoch = 1; epoch <= EPOCHS; epoch++) {
        dataset_shuffle(set);
        double loss = 0, start = seconds();
        for (int batch = 0; batch < batches; batch++) {
            loss += call_for_number(step, dataset_batch(set, (batch * ranks + rank) * share, share), 2);
            check(sj_scheduler_step(cosine));
        }
        if (rank == 0)
            printf("epoch %d on %d ranks: loss %.4f in %.2f s\n", epoch, ranks, loss / batches,
                   seconds() - start);
    }
    sj_function_destroy(step);
}

int main(int argc, char **argv) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    sj_context *context = made(sj_context_create());
    const char *folder = dataset_folder(argc, argv);
    Dataset training = dataset_read(folder, "train"), test = dataset_read(folder, "t10k");

    Replica replica = {made(sj_mpi_communicator_create(MPI_COMM_WORLD, TIMEOUT_SECONDS)),
                       made(sj_model_create(context))};
    const char *const names[] = {"first", "second", "out"};
    const int widths[] = {PIXELS, 512, 256, CLASSES};
    for (int i = 0; i < 3; i++)
        replica.layers[i] = made(sj_add_linear(replica.model, names[i], widths[i], widths[i + 1], NULL));
    replica.adam = made(sj_optimizer_create(replica.model, "adam", SJ_SETTINGS({"lr", 2e-3})));
    sj_function *starter = made(sj_jit(context, start_alike, &replica, NULL));
    check(sj_call(starter, NULL, 0, NULL));

    train(context, &replica, &training);
    sj_function *predictor = made(sj_jit(context, predict, &replica, NULL));
    if (sj_communicator_rank(replica.world) == 0)
        printf("test accuracy %.1f%%\n", 100 * dataset_accuracy(&test, predictor));

    sj_function_destroy(predictor);
    sj_function_destroy(starter);
    sj_model_destroy(replica.model);
    sj_communicator_destroy(replica.world);
    sj_context_destroy(context);
    dataset_free(&training);
    dataset_free(&test);
    MPI_Finalize();
    return 0;
}
