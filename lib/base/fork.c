// Delays fork() while any thread holds one of the library's locks, and renews Turns in the child.
#include "lib/base/fork.h"

#include <omp.h>

// Blocks that postpone forks hold `gate` for reading, and a fork takes it for writing. Readers are preferred,
// so such blocks may nest while a fork is waiting.
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static unsigned generation = 1;

void *fork_postpone(void) {
    pthread_rwlock_rdlock(&gate);
    return NULL;
}

void fork_allow(void *unused) {
    pthread_rwlock_unlock(&gate);
}

static void before_fork(void) {
    pthread_rwlock_wrlock(&gate);
}

static void resume_parent(void) {
    pthread_rwlock_unlock(&gate);
}

static void resume_child(void) {
    pthread_rwlock_init(&gate, NULL); // unlocking would hand it to readers that are gone
    generation++;
}

// A compile starts OpenMP's threads while it postpones forks, and LLVM's OpenMP stops those from starting
// during a fork. So our handler must run before OpenMP's, which it does if it is registered after.
__attribute__((constructor)) static void watch_forks(void) {
    omp_get_dynamic(); // any call makes OpenMP register its own
    pthread_atfork(before_fork, resume_parent, resume_child);
}

static pthread_mutex_t *mutex_of(Turn *turn) {
    static pthread_mutex_t renewing = PTHREAD_MUTEX_INITIALIZER;
    if (turn->generation == generation) return &turn->mutex;
    LOCKED(&renewing);
    if (turn->generation == generation) return &turn->mutex;
    pthread_mutexattr_t checking;
    pthread_mutexattr_init(&checking);
    pthread_mutexattr_settype(&checking, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&turn->mutex, &checking);
    pthread_mutexattr_destroy(&checking);
    turn->generation = generation;
    return &turn->mutex;
}

bool turn_take(Turn *turn) {
    return pthread_mutex_lock(mutex_of(turn)) == 0;
}

bool turn_take_if_free(Turn *turn) {
    return pthread_mutex_trylock(mutex_of(turn)) == 0;
}

void turn_end(Turn *turn) {
    pthread_mutex_unlock(&turn->mutex);
}
