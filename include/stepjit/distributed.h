// Data-parallel training: collectives as nodes of a step, over a transport that the program brings.
// See docs/distributed.md.
#ifndef STEPJIT_DISTRIBUTED_H
#define STEPJIT_DISTRIBUTED_H

#include <stepjit/module.h>

typedef SJ_ENUM_(sj_reduction) {
    SJ_REDUCE_SUM,
    SJ_REDUCE_PRODUCT,
    SJ_REDUCE_MIN,
    SJ_REDUCE_MAX,
} sj_reduction;

// What moves the bytes. Its functions run on the thread that called the step, and may say why they fail with
// sj_fail. They must fail on a dtype or a reduction that they do not know.
typedef struct sj_transport {
    size_t size;
    int rank, ranks;
    // These start to work on `count` elements in place, and may leave anything in `*work`. Every rank must
    // end up with the same bits.
    sj_status (*all_reduce)(void *data, int64_t count, sj_dtype dtype, sj_reduction reduction, void **work,
                            void *user);
    sj_status (*broadcast)(void *data, int64_t count, sj_dtype dtype, int root, void **work, void *user);
    // Called once for each start that succeeded; NULL if those block. It should give up on a silent peer in
    // bounded time. Whatever it returns, the transport must not touch that work's data again.
    sj_status (*wait)(void *work, void *user);
    void (*destroy)(void *user); // may be NULL
    void *user;
    // May be NULL. While a step computes, it calls this between kernels for each start that it has not yet
    // waited for. It must not block, and leaves any failure for `wait` to report.
    void (*progress)(void *work, void *user);
} sj_transport;

#define SJ_TRANSPORT(...) SJ_SIZED_(sj_transport, __VA_ARGS__)

// One thread at a time may use a communicator. If a call fails after it has started a collective, the ranks
// are out of step, and the communicator refuses all further ones.
typedef struct sj_communicator sj_communicator;

// Copies the transport. If it fails, `destroy` is not called.
SJ_API sj_communicator *sj_communicator_create(const sj_transport *transport);
// Steps that use it fail from then on.
SJ_API void sj_communicator_destroy(sj_communicator *communicator);
// Both give -1 for NULL.
SJ_API int sj_communicator_rank(const sj_communicator *communicator);
SJ_API int sj_communicator_ranks(const sj_communicator *communicator);

// Collectives. These belong in a traced function, and run in the order in which they were recorded. No
// gradient flows through them.

// These two start one, and give a tuple of its tensor and a work handle. It must go to sj_wait in the same
// step, and nothing else may use the tensor.
SJ_API sj_value sj_all_reduce_at(sj_site site, sj_communicator *communicator, sj_value x,
                                 sj_reduction reduction);
#define sj_all_reduce(...) sj_all_reduce_at(SJ_HERE, __VA_ARGS__)
SJ_API sj_value sj_broadcast_at(sj_site site, sj_communicator *communicator, sj_value x, int root);
#define sj_broadcast(...) sj_broadcast_at(SJ_HERE, __VA_ARGS__)

// Gives the result, a new tensor.
SJ_API sj_value sj_wait_at(sj_site site, sj_value started);
#define sj_wait(started) sj_wait_at(SJ_HERE, started)

// Replaces the gradients below `module`, accumulated or not, by their means over the ranks, which must all
// have gradients for the same parameters. A bucket is sent once it holds `bucket_bytes`; 0 means 1 MiB.
SJ_API void sj_average_grad_at(sj_site site, sj_communicator *communicator, sj_module *module,
                               int64_t bucket_bytes);
#define sj_average_grad(...) sj_average_grad_at(SJ_HERE, __VA_ARGS__)

// Gives the module's tensors of one role the values that they have on the rank `root`.
SJ_API void sj_broadcast_module_at(sj_site site, sj_communicator *communicator, sj_module *module,
                                   sj_role role, int root);
#define sj_broadcast_module(...) sj_broadcast_module_at(SJ_HERE, __VA_ARGS__)

#endif
