#include "tests/support/ranks.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/context.h"

enum { MOST_COLLECTIVES = 1024, NO_ROOT = -1 };

typedef struct Post {
    void *data;
    _Atomic(float *) sent;
    size_t bytes;
    int root;
    sj_reduction reduction;
} Post;

static Rank ranks[2];
static Post posts[MOST_COLLECTIVES][2];
static void (*rank_body)(Rank *rank);

static void note(Rank *rank, char event) {
    size_t length = strlen(rank->events);
    if (length + 1 < sizeof rank->events) rank->events[length] = event;
}

static sj_status post(Rank *rank, void *data, size_t bytes, int root, sj_reduction reduction, void **work) {
    if (rank->started == MOST_COLLECTIVES) return sj_fail(SJ_ERROR_MEMORY, "too many collectives");
    note(rank, root == NO_ROOT ? 'r' : 'b');
    Post *own = *work = &posts[rank->started++][rank->index];
    own->data = data;
    own->bytes = bytes;
    own->root = root;
    own->reduction = reduction;
    own->sent = memcpy(malloc(bytes + 1), data, bytes);
    memset(data, 0xff, bytes);
    return SJ_OK;
}

static sj_status all_reduce(void *data, int64_t count, sj_dtype dtype, sj_reduction reduction, void **work,
                            void *rank) {
    if (dtype != SJ_F32) return sj_fail(SJ_ERROR_UNSUPPORTED, "only f32");
    return post(rank, data, count * sizeof(float), NO_ROOT, reduction, work);
}

static sj_status broadcast(void *data, int64_t count, sj_dtype dtype, int root, void **work, void *rank) {
    return post(rank, data, count * sj_dtype_size(dtype), root, SJ_REDUCE_SUM, work);
}

static sj_status wait_for(void *work, void *user) {
    Rank *rank = user;
    note(rank, 'w');
    rank->waited++;
    Post *own = work, *pair = own - rank->index, *other = &pair[1 - rank->index];
    for (double deadline = monotonic_seconds() + rank->timeout; !other->sent; usleep(100))
        if (monotonic_seconds() > deadline) return sj_fail(SJ_ERROR_IO, "timed out");
    if (other->bytes != own->bytes || other->root != own->root)
        return sj_fail(SJ_ERROR_IO, "the ranks disagree");
    if (own->root != NO_ROOT) memcpy(own->data, pair[own->root].sent, own->bytes);
    for (size_t i = 0; own->root == NO_ROOT && i < own->bytes / sizeof(float); i++) {
        float a = pair[0].sent[i], b = pair[1].sent[i];
        ((float *)own->data)[i] = (float[]){a + b, a * b, fminf(a, b), fmaxf(a, b)}[own->reduction];
    }
    return SJ_OK;
}

static void progress(void *work, void *rank) {
    ((Rank *)rank)->progressed++;
}

static void *run_rank(void *rank) {
    rank_body(rank);
    return NULL;
}

Rank *on_two_ranks(void (*body)(Rank *rank), void *user) {
    rank_body = body;
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        ranks[i] = (Rank){i, sj_context_create(), .timeout = 30, .user = user};
        ranks[i].communicator = sj_communicator_create(
            SJ_TRANSPORT(.rank = i, .ranks = 2, .all_reduce = all_reduce, .broadcast = broadcast,
                         .wait = wait_for, .user = &ranks[i], .progress = progress));
        keep_object((void (*)(void *))sj_context_destroy, ranks[i].context);
    }
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, run_rank, &ranks[i]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    return ranks;
}
