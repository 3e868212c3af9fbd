// Keeps the process's list of communicators and each thread's collectives under way, and calls their
// transports.
#include "lib/comm/communicator.h"

#include <stdio.h>
#include <stdlib.h>

#include "lib/base/context.h"
#include "lib/base/options.h"

typedef struct Work {
    struct Work *earlier;
    int64_t number, group;
    Memory *memory;
    void *transports_own;
    void (*progress)(void *work, void *user);
    void *user;
} Work;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sj_communicator *communicators;
static int64_t group_count;

static _Thread_local Work *under_way;
static _Thread_local int64_t work_count;

sj_communicator *sj_communicator_create(const sj_transport *transport) {
    TRY(NULL);
    ERROR_PLACE((sj_site){0}, "communicator_create");
    REQUIRE_GIVEN(transport);
    sj_transport own = READ_OPTIONS(sj_transport, transport);
    REQUIRE(own.all_reduce && own.broadcast, SJ_ERROR_ARGUMENT, "a transport needs all_reduce and broadcast");
    REQUIRE(own.rank >= 0 && own.rank < own.ranks, SJ_ERROR_ARGUMENT, "there is no rank %d among %d",
            own.rank, own.ranks);
    sj_communicator *communicator = allocate_zeroed(sizeof *communicator);
    LOCKED(&lock);
    *communicator = (sj_communicator){own, group_count++, .next = communicators};
    return communicators = communicator;
}

static void withdraw(const sj_communicator *communicator) {
    LOCKED(&lock);
    sj_communicator **link = &communicators;
    while (*link != communicator) link = &(*link)->next;
    *link = communicator->next;
}

void sj_communicator_destroy(sj_communicator *communicator) {
    if (!communicator) return;
    withdraw(communicator);
    if (communicator->transport.destroy) communicator->transport.destroy(communicator->transport.user);
    free(communicator);
}

int sj_communicator_rank(const sj_communicator *communicator) {
    return communicator ? communicator->transport.rank : -1;
}

int sj_communicator_ranks(const sj_communicator *communicator) {
    return communicator ? communicator->transport.ranks : -1;
}

static sj_communicator *communicator_of(int64_t group) {
    LOCKED(&lock);
    sj_communicator *found = communicators;
    while (found && found->group != group) found = found->next;
    REQUIRE(found, SJ_ERROR_ARGUMENT, "there is no communicator for group %lld; has it been destroyed?",
            (long long)group);
    return found;
}

static void require_success(sj_communicator *communicator, sj_status status, unsigned failures_before) {
    if (status == SJ_OK) return;
    communicator->is_out_of_step = true;
    bool is_explained = failure_count() != failures_before;
    fail(status, "a collective failed on rank %d%s%s", communicator->transport.rank, is_explained ? ": " : "",
         is_explained ? sj_last_error() : "");
}

int64_t collective_start(const Collective *c) {
    sj_communicator *communicator = communicator_of(c->group);
    const sj_transport *transport = &communicator->transport;
    REQUIRE(!communicator->is_out_of_step, SJ_ERROR_IO,
            "an earlier call failed after it had started a collective, so the ranks are out of step");
    REQUIRE(c->root >= 0 && c->root < transport->ranks, SJ_ERROR_ARGUMENT, "there is no rank %d among %d",
            c->root, transport->ranks);
    Work *work = allocate_zeroed(sizeof *work);
    ON_FAILURE(free, work);
    void *data = c->array.data, *own = NULL;
    int64_t count = array_count(&c->array);
    unsigned failures = failure_count();
    sj_trace *outer = trace_swap_innermost(NULL);
    sj_status status =
        c->is_broadcast
            ? transport->broadcast(data, count, c->array.dtype, c->root, &own, transport->user)
            : transport->all_reduce(data, count, c->array.dtype, c->reduction, &own, transport->user);
    trace_swap_innermost(outer);
    require_success(communicator, status, failures);
    *work = (Work){under_way, ++work_count,        c->group,       memory_retain(c->memory),
                   own,       transport->progress, transport->user};
    under_way = work;
    LOCKED(&lock);
    communicator->last_thread = pthread_self();
    return communicator->last_work = work->number;
}

void collective_wait(int64_t number) {
    Work **link = &under_way;
    while (*link && (*link)->number != number) link = &(*link)->earlier;
    Work *work = *link;
    REQUIRE(work, SJ_ERROR_ARGUMENT, "the handle is of no collective that is under way on this thread");
    *link = work->earlier;
    DEFER(free, work);
    DEFER(memory_release, work->memory);
    sj_communicator *communicator = communicator_of(work->group);
    if (!communicator->transport.wait) return;
    unsigned failures = failure_count();
    sj_trace *outer = trace_swap_innermost(NULL);
    sj_status status = communicator->transport.wait(work->transports_own, communicator->transport.user);
    trace_swap_innermost(outer);
    require_success(communicator, status, failures);
}

bool collectives_need_progress(void) {
    const Work *work = under_way;
    while (work && !work->progress) work = work->earlier;
    return work;
}

void collectives_progress(void) {
    for (const Work *work = under_way; work; work = work->earlier)
        if (work->progress) work->progress(work->transports_own, work->user);
}

int64_t collectives_started(void) {
    return work_count;
}

// 0 if there is none.
static int64_t oldest_work_after(int64_t number) {
    int64_t oldest = 0;
    for (const Work *work = under_way; work && work->number > number; work = work->earlier)
        oldest = work->number;
    return oldest;
}

static void wait_in_vain(int64_t work) {
    TRY((void)0);
    collective_wait(work);
}

static void restore_failure(sj_status status, const char *message) {
    TRY((void)0);
    fail_verbatim(status, message);
}

void collectives_abandon(const int64_t *started_before) {
    if (work_count == *started_before) return;
    sj_status status = sj_last_status();
    char message[ERROR_MESSAGE_CAPACITY];
    snprintf(message, sizeof message, "%s", sj_last_error());
    for (int64_t work; (work = oldest_work_after(*started_before));) wait_in_vain(work);
    restore_failure(status, message);
    LOCKED(&lock);
    for (sj_communicator *c = communicators; c; c = c->next)
        c->is_out_of_step |= c->last_work > *started_before && pthread_equal(c->last_thread, pthread_self());
}
