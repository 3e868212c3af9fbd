// A transport on MPI's non-blocking collectives. It uses stepjit's public API alone.
//
// MPI cannot cancel a collective, so one that times out may touch its buffer during any later call of MPI.
// Each therefore works in a buffer of the transport's own, which is given up with it.
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <stepjit/leaf.h>
#include <stepjit/mpi.h>
#include <string.h>

typedef struct Request {
    struct Request *next_idle;
    MPI_Request handle;
    int code; // of the first test that has failed
    void *data;
    size_t bytes;
    _Alignas(max_align_t) char buffer[];
} Request;

typedef struct Mpi {
    MPI_Comm comm;
    double timeout;
    _Atomic bool has_failed;
    pthread_mutex_t lock; // over `idle`
    Request *idle;
} Mpi;

enum { MOST_IDLE_REQUESTS = 256 };

static sj_status outcome(Mpi *mpi, int code) {
    if (code == MPI_SUCCESS) return SJ_OK;
    mpi->has_failed = true;
    char message[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(code, message, &(int){0});
    return sj_fail(SJ_ERROR_IO, message);
}

// Any thread may ask MPI for these two things, at any level.
static const char *thread_fault(void) {
    int level, is_main;
    MPI_Query_thread(&level);
    if (level < MPI_THREAD_FUNNELED)
        return "a step has threads, so start MPI with MPI_Init_thread and MPI_THREAD_FUNNELED or more";
    MPI_Is_thread_main(&is_main);
    return is_main || level > MPI_THREAD_FUNNELED
               ? NULL
               : "at MPI_THREAD_FUNNELED only the main thread may call MPI; ask for MPI_THREAD_SERIALIZED";
}

// One of this size, or else an old one if too many are idle, or else NULL. A step sends the same sizes on
// every call, so it soon finds each of them.
static Request *take_idle(Mpi *mpi, size_t bytes) {
    pthread_mutex_lock(&mpi->lock);
    Request **link = &mpi->idle;
    for (int i = 1; *link && (*link)->bytes != bytes && i < MOST_IDLE_REQUESTS; i++)
        link = &(*link)->next_idle;
    Request *request = *link;
    if (request) *link = request->next_idle;
    pthread_mutex_unlock(&mpi->lock);
    return request;
}

static void make_idle(Mpi *mpi, Request *request) {
    pthread_mutex_lock(&mpi->lock);
    request->next_idle = mpi->idle;
    mpi->idle = request;
    pthread_mutex_unlock(&mpi->lock);
}

static sj_status stage(Mpi *mpi, void *data, int64_t count, sj_dtype dtype, Request **staged) {
    const char *fault = thread_fault();
    if (fault) return sj_fail(SJ_ERROR_ARGUMENT, fault);
    if (count > INT32_MAX) return sj_fail(SJ_ERROR_UNSUPPORTED, "MPI sends fewer than 2^31 elements");
    size_t bytes = (size_t)count * sj_dtype_size(dtype);
    Request *request = take_idle(mpi, bytes);
    if (!request || request->bytes != bytes) {
        free(request);
        request = malloc(sizeof *request + bytes);
    }
    if (!request) return sj_fail(SJ_ERROR_MEMORY, "out of memory");
    request->code = MPI_SUCCESS;
    request->data = data;
    request->bytes = bytes;
    if (bytes) memcpy(request->buffer, data, bytes);
    *staged = request;
    return SJ_OK;
}

static sj_status started(Mpi *mpi, Request *request, int code, void **work) {
    if (code == MPI_SUCCESS)
        *work = request;
    else
        free(request);
    return outcome(mpi, code);
}

static sj_status all_reduce(void *data, int64_t count, sj_dtype dtype, sj_reduction reduction, void **work,
                            void *user) {
    const MPI_Datatype types[] = {
        [SJ_BOOL] = MPI_C_BOOL, [SJ_U8] = MPI_UINT8_T,  [SJ_I8] = MPI_INT8_T, [SJ_I16] = MPI_INT16_T,
        [SJ_I32] = MPI_INT32_T, [SJ_I64] = MPI_INT64_T, [SJ_F32] = MPI_FLOAT, [SJ_F64] = MPI_DOUBLE};
    const MPI_Op of_numbers[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX},
                 of_bools[] = {MPI_LOR, MPI_LAND, MPI_LAND, MPI_LOR};
    if (dtype == SJ_F16 || dtype == SJ_BF16)
        return sj_fail(SJ_ERROR_UNSUPPORTED, "MPI reduces no f16 or bf16; convert to f32 first");
    Mpi *mpi = user;
    Request *request = NULL;
    sj_status status = stage(mpi, data, count, dtype, &request);
    if (!request) return status;
    int code =
        MPI_Iallreduce(MPI_IN_PLACE, request->buffer, (int)count, types[dtype],
                       (dtype == SJ_BOOL ? of_bools : of_numbers)[reduction], mpi->comm, &request->handle);
    return started(mpi, request, code, work);
}

static sj_status broadcast(void *data, int64_t count, sj_dtype dtype, int root, void **work, void *user) {
    const MPI_Datatype by_size[] = {
        [1] = MPI_UINT8_T, [2] = MPI_UINT16_T, [4] = MPI_UINT32_T, [8] = MPI_UINT64_T};
    Mpi *mpi = user;
    Request *request = NULL;
    sj_status status = stage(mpi, data, count, dtype, &request);
    if (!request) return status;
    int code = MPI_Ibcast(request->buffer, (int)count, by_size[sj_dtype_size(dtype)], root, mpi->comm,
                          &request->handle);
    return started(mpi, request, code, work);
}

// MPI moves a collective on only while it is called. A test of one that is done sets its handle to null.
static void progress(void *work, void *user) {
    Request *request = work;
    if (request->code == MPI_SUCCESS && request->handle != MPI_REQUEST_NULL)
        request->code = MPI_Test(&request->handle, &(int){0}, MPI_STATUS_IGNORE);
}

static sj_status wait_for(void *work, void *user) {
    Mpi *mpi = user;
    Request *request = work;
    double deadline = MPI_Wtime() + mpi->timeout;
    for (;; sched_yield()) {
        progress(request, mpi);
        if (request->code != MPI_SUCCESS) return outcome(mpi, request->code);
        if (request->handle == MPI_REQUEST_NULL) break;
        if (MPI_Wtime() > deadline) mpi->has_failed = true;
        if (mpi->has_failed) return sj_fail(SJ_ERROR_IO, "another rank did not take part within the timeout");
    }
    if (request->bytes) memcpy(request->data, request->buffer, request->bytes);
    make_idle(mpi, request);
    return SJ_OK;
}

static void destroy(void *user) {
    Mpi *mpi = user;
    for (Request *request; (request = mpi->idle); free(request)) mpi->idle = request->next_idle;
    int has_ended;
    MPI_Finalized(&has_ended);
    if (!has_ended && !mpi->has_failed) MPI_Comm_free(&mpi->comm);
    pthread_mutex_destroy(&mpi->lock);
    free(mpi);
}

static sj_communicator *refuse(sj_status status, const char *message) {
    sj_fail(status, message);
    return NULL;
}

sj_communicator *sj_mpi_communicator_create(MPI_Comm comm, double timeout) {
    int has_begun, has_ended, is_inter, rank, ranks;
    MPI_Initialized(&has_begun);
    if (!has_begun) return refuse(SJ_ERROR_ARGUMENT, "mpi_communicator_create: call MPI_Init_thread first");
    MPI_Finalized(&has_ended);
    if (has_ended) return refuse(SJ_ERROR_ARGUMENT, "mpi_communicator_create: MPI has been finalized");
    const char *fault = thread_fault();
    if (fault) return refuse(SJ_ERROR_ARGUMENT, fault);
    if (comm == MPI_COMM_NULL)
        return refuse(SJ_ERROR_ARGUMENT, "mpi_communicator_create: comm is MPI_COMM_NULL");
    MPI_Comm_test_inter(comm, &is_inter);
    if (is_inter)
        return refuse(SJ_ERROR_ARGUMENT,
                      "mpi_communicator_create: comm is an intercommunicator; merge it first");
    if (!(timeout > 0))
        return refuse(SJ_ERROR_ARGUMENT, "mpi_communicator_create: the timeout must be positive");
    Mpi *mpi = calloc(1, sizeof *mpi);
    if (!mpi) return refuse(SJ_ERROR_MEMORY, "out of memory");
    mpi->timeout = timeout;
    // A duplicate keeps our collectives apart from the program's own, and has an error handler of its own.
    if (outcome(mpi, MPI_Comm_dup(comm, &mpi->comm)) != SJ_OK) {
        free(mpi);
        return NULL;
    }
    pthread_mutex_init(&mpi->lock, NULL);
    MPI_Comm_set_errhandler(mpi->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(mpi->comm, &rank);
    MPI_Comm_size(mpi->comm, &ranks);
    sj_communicator *communicator = sj_communicator_create(
        SJ_TRANSPORT(.rank = rank, .ranks = ranks, .all_reduce = all_reduce, .broadcast = broadcast,
                     .wait = wait_for, .destroy = destroy, .user = mpi, .progress = progress));
    if (!communicator) destroy(mpi);
    return communicator;
}
