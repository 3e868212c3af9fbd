// Trains the two steps of tests/targets/export.c, and holds each loss to the host's. It needs a C library
// only to print and, unless SJX_NO_FILES is defined, to take the state through a file halfway.
#include "cnn.h"
#include "expected.h"
#include "gru.h"

#if __STDC_HOSTED__
#include <stdio.h>
static void board_print(const char *text) {
    fputs(text, stdout);
}
#else
void board_print(const char *text);
#endif

#ifdef _OPENMP
enum { THREADS = 3 };
#else
enum { THREADS = 1 };
#endif

static int64_t labels[BATCH];
static sjx_error error;

static void print_count(unsigned count) {
    if (count >= 10) print_count(count / 10);
    board_print((char[]){(char)('0' + count % 10), 0});
}

static bool failed(const char *name, const char *why) {
    board_print(name), board_print(": "), board_print(why), board_print("\n");
    return false;
}

static bool check_losses(const char *name, const float *losses, const float *expected) {
    float worst = 0;
    for (int i = 0; i < STEPS; i++) {
        float difference = __builtin_fabsf(losses[i] / expected[i] - 1);
        if (!(difference <= 1e-4F)) return failed(name, "a loss is not the host's");
        if (difference > worst) worst = difference;
    }
    if (!(losses[STEPS - 1] < 0.7F * losses[0])) return failed(name, "the loss has not fallen");
    board_print(name), board_print(": the losses are the host's to "),
        print_count((unsigned)(worst * 1e7F) + 1);
    board_print("e-7\n");
    return true;
}

#ifdef SJX_NO_FILES
#define THROUGH_A_FILE(name) true
#else
#define THROUGH_A_FILE(name)                                        \
    (name##_save(&state, #name ".safetensors", &error) == SJX_OK && \
     name##_reset(&state, &error) == SJX_OK && name##_load(&state, #name ".safetensors", &error) == SJX_OK)
#endif

// The steps take turns, so one workspace serves both.
static union {
    char cnn[CNN_WORKSPACE_BYTES_FOR(THREADS)], gru[GRU_WORKSPACE_BYTES_FOR(THREADS)];
} workspace;

#define DEFINE_TRAINING(name)                                                                             \
    static bool train_##name(void) {                                                                      \
        static name##_state state;                                                                        \
        float losses[STEPS];                                                                              \
        name##_args args = name##_defaults();                                                             \
        args.x = name##_x, args.labels = labels, args.threads = THREADS;                                  \
        if (name##_reset(&state, &error) != SJX_OK) return failed(#name, error.message);                  \
        for (int i = 0; i < STEPS; i++) {                                                                 \
            args.batch = i % 3 == 2 ? BATCH - 3 : BATCH, args.loss = &losses[i];                          \
            if (name##_run(&state, &args, workspace.name, sizeof workspace.name, &error) != SJX_OK ||     \
                (i == STEPS / 2 && !THROUGH_A_FILE(name)))                                                \
                return failed(#name, error.message);                                                      \
        }                                                                                                 \
        args.lr = -0.5;                                                                                   \
        if (name##_run(&state, &args, workspace.name, sizeof workspace.name, &error) != SJX_ERROR_SIZE || \
            !sjx_same_text_(error.message, "the step needs 0 <= lr < inf, but lr is -0.5"))               \
            return failed(#name, "a negative lr was not refused");                                        \
        return check_losses(#name, losses, name##_losses);                                                \
    }

DEFINE_TRAINING(cnn)
DEFINE_TRAINING(gru)

int main(void) {
    for (int i = 0; i < BATCH; i++) labels[i] = i % CLASSES;
    if (!train_cnn() || !train_gru()) return 1;
    board_print("passed\n");
    return 0;
}
