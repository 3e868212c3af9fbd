// The MPI transport, on two ranks. Prints "passed" only if every check has on both.
#include <pthread.h>
#include <stepjit/mpi.h>
#include <string.h>

#include "tools/examples/example.h"

static sj_value all_kinds(sj_trace *t, const sj_value *args, void *world) {
    sj_value started[5];
    for (int i = 0; i < 4; i++) started[i] = sj_all_reduce(world, args[0], i);
    started[4] = sj_broadcast(world, args[0], 1);
    for (int i = 0; i < 5; i++) started[i] = sj_wait(started[i]);
    return sj_nest_at(SJ_HERE, SJ_KIND_LIST, started, 5);
}

static sj_value sum_in_place(sj_trace *t, const sj_value *args, void *world) {
    sj_copy(args[0], sj_wait(sj_all_reduce(world, args[0], SJ_REDUCE_SUM)));
    return sj_none();
}

static sj_data filled(sj_dtype dtype, double value) {
    sj_tensor *tensor = made(sj_tensor_create(dtype, 1, (const int64_t[]){3}));
    for (int i = 0; i < 3; i++) check(sj_tensor_set(tensor, i, value));
    return sj_data_tensor(tensor);
}

static void check_values(sj_function *function, sj_dtype dtype, double own, const double *expected) {
    sj_data x = filled(dtype, own), results;
    check(sj_call(function, &x, 1, &results));
    for (int i = 0; i < 5; i++)
        if (sj_tensor_get(results.items[i].tensor, 2) != expected[i])
            die("collective %d is wrong in %s", i, sj_dtype_name(dtype));
    sj_data_release(&results);
    sj_data_release(&x);
}

static void check_failure(sj_context *context, sj_communicator *world, sj_dtype dtype, const char *piece) {
    sj_function *function = made(sj_jit(context, sum_in_place, world, NULL));
    sj_data x = filled(dtype, 1);
    if (sj_call(function, &x, 1, NULL) == SJ_OK || !strstr(sj_last_error(), piece))
        die("no error '%s'", piece);
    if (sj_tensor_get(x.tensor, 0) != 1) die("a failed call wrote to its argument");
    sj_data_release(&x);
    sj_function_destroy(function);
}

static void check_refusal(MPI_Comm comm, const char *piece) {
    if (sj_mpi_communicator_create(comm, 1) || !strstr(sj_last_error(), piece)) die("no error '%s'", piece);
}

static void check_intercommunicator(int rank) {
    MPI_Comm between;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &between);
    check_refusal(between, "intercommunicator");
    MPI_Comm_free(&between);
}

static void *check_another_thread(void *world) {
    sj_context *context = made(sj_context_create());
    check_refusal(MPI_COMM_WORLD, "only the main thread");
    check_failure(context, world, SJ_F32, "only the main thread");
    sj_context_destroy(context);
    return NULL;
}

int main(int argc, char **argv) {
    if (sj_mpi_communicator_create(MPI_COMM_WORLD, 1)) die("a communicator came before MPI_Init");
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    sj_context *context = made(sj_context_create());
    sj_communicator *world = made(sj_mpi_communicator_create(MPI_COMM_WORLD, 30)),
                    *impatient = made(sj_mpi_communicator_create(MPI_COMM_WORLD, 0.2));
    int rank = sj_communicator_rank(world);
    sj_function *function = made(sj_jit(context, all_kinds, world, NULL));
    const sj_dtype dtypes[] = {SJ_U8, SJ_I8, SJ_I16, SJ_I32, SJ_I64, SJ_F32, SJ_F64};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        check_values(function, dtypes[i], rank ? 5 : 3, (const double[]){8, 15, 3, 5, 5});
    check_values(function, SJ_BOOL, rank, (const double[]){1, 0, 0, 1, 1});
    check_failure(context, made(sj_mpi_communicator_create(MPI_COMM_WORLD, 1)), SJ_BF16, "no f16 or bf16");
    if (rank == 0) check_failure(context, impatient, SJ_F32, "within the timeout");
    check_intercommunicator(rank);
    pthread_t thread;
    if (pthread_create(&thread, NULL, check_another_thread, world)) die("cannot start a thread");
    pthread_join(thread, NULL);

    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) puts("passed");
    fflush(stdout);
    sj_function_destroy(function);
    sj_communicator_destroy(world);
    sj_context_destroy(context);
    MPI_Finalize();
    return 0;
}
