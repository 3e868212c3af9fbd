// How much of a data-parallel step goes to waiting for MPI, with and without progress during the backward
// pass. The program is linked with its own copy of the transport, whose functions it times.
#include <math.h>
#include <stepjit/mpi.h>

#include "tools/examples/example.h"

enum { LAYERS = 6, WIDTH = 1024, BATCH = 128, ROUNDS = 5, STEPS = 6, TIMEOUT_SECONDS = 60 };

typedef struct Subject {
    sj_communicator *world;
    sj_module *model, *layers[LAYERS];
    sj_optimizer *sgd;
    sj_function *step;
    double seconds, waiting; // a step, in the quickest round
} Subject;

static bool makes_progress;
static double waited;
static sj_status (*own_wait)(void *work, void *user);

static sj_status timed_wait(void *work, void *user) {
    double start = seconds();
    sj_status status = own_wait(work, user);
    waited += seconds() - start;
    return status;
}

// The build gives this name to the transport's call of sj_communicator_create.
sj_communicator *create_timed(const sj_transport *transport);
sj_communicator *create_timed(const sj_transport *transport) {
    sj_transport timed = *transport;
    own_wait = timed.wait;
    timed.wait = timed_wait;
    if (!makes_progress) timed.progress = NULL;
    return sj_communicator_create(&timed);
}

static sj_value train_step(sj_trace *t, const sj_value *args, void *user) {
    const Subject *subject = user;
    sj_value x = args[0];
    for (int i = 0; i < LAYERS; i++) x = sj_tanh(sj_linear(subject->layers[i], x));
    sj_value loss = sj_mse_loss(x, args[0]);
    sj_backward(loss);
    sj_average_grad(subject->world, subject->model, 0);
    sj_optimizer_step(t, subject->sgd);
    return loss;
}

static void begin(sj_context *context, Subject *subject) {
    *subject = (Subject){made(sj_mpi_communicator_create(MPI_COMM_WORLD, TIMEOUT_SECONDS)),
                         made(sj_model_create(context)), .seconds = INFINITY};
    for (int i = 0; i < LAYERS; i++)
        subject->layers[i] =
            made(sj_add_linear(subject->model, (char[]){(char)('a' + i), 0}, WIDTH, WIDTH, NULL));
    subject->sgd = made(sj_optimizer_create(subject->model, "sgd", NULL));
    subject->step = made(sj_jit(context, train_step, subject, SJ_JIT_OPTIONS(.threads = 1)));
}

static void run_round(Subject *subject, const sj_data *x) {
    MPI_Barrier(MPI_COMM_WORLD);
    waited = 0;
    double start = seconds();
    for (int i = 0; i < STEPS; i++) call_for_number(subject->step, x, 1);
    double taken = (seconds() - start) / STEPS;
    if (taken < subject->seconds) subject->seconds = taken, subject->waiting = waited / STEPS;
}

int main(int argc, char **argv) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    sj_context *context = made(sj_context_create());
    sj_data x = sj_data_tensor(made(sj_tensor_create(SJ_F32, 2, (int64_t[]){BATCH, WIDTH})));
    check(sj_fill_normal(context, x.tensor, 0, 1));
    Subject subjects[2];
    for (int i = 0; i < 2; i++) makes_progress = i, begin(context, &subjects[i]);
    for (int round = 0; round < 2 * ROUNDS; round++) run_round(&subjects[round % 2], &x);
    for (int i = 0; i < 2; i++) {
        if (sj_communicator_rank(subjects[i].world) == 0)
            printf("  %s progress: %.1f ms a step, of which %.1f ms waiting\n", i ? "with" : "without",
                   1e3 * subjects[i].seconds, 1e3 * subjects[i].waiting);
        sj_function_destroy(subjects[i].step);
        sj_model_destroy(subjects[i].model);
        sj_communicator_destroy(subjects[i].world);
    }
    sj_data_release(&x);
    sj_context_destroy(context);
    MPI_Finalize();
    return 0;
}
