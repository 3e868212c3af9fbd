// Firmware that learns, from random weights, to tell a motor's condition by its vibration. An emulated board
// has no sensor, so `measure` simulates one; a real board would read its accelerometers there.
#include "sensor.h"

#include "board.h"
#include "classify.h"
#include "learn.h"

enum { STEPS = 200, STEPS_A_LINE = 40, TRIALS = 400, LEAST_PERCENT = 90 };

static learn_state learner;
static classify_state classifier;
static int16_t windows[BATCH][AXES][SAMPLES];
static union {
    char learn[LEARN_WORKSPACE_BYTES], classify[CLASSIFY_WORKSPACE_BYTES];
} workspace;
static sjx_error error;

static float uniform(float low, float high) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return low + (high - low) * (float)(state >> 8) * 0x1p-24F;
}

// Close to the sine of that many turns.
static float wave(float turns) {
    float x = 2 * (turns - (float)(int)turns) - 1;
    return 4 * x * (__builtin_fabsf(x) - 1);
}

// Imbalance shakes a motor once a turn, and misalignment twice. A worn bearing knocks, and then rings.
static void measure(int16_t window[AXES][SAMPLES], int condition) {
    float speed = uniform(0.04F, 0.06F), start = uniform(0, 1), severity = uniform(0.4F, 1), ringing = 0;
    for (int i = 0; i < SAMPLES; i++) {
        ringing = condition == WORN_BEARING && uniform(0, 1) < 0.1F ? 2 * severity : -0.7F * ringing;
        for (int axis = 0; axis < AXES; axis++) {
            float turns = start + speed * (float)i + (float)axis / 4;
            float g = uniform(-0.6F, 0.6F) + 0.3F * wave(turns) + ringing / (float)(1 + axis);
            if (condition == UNBALANCED) g += 0.5F * severity * wave(turns);
            if (condition == MISALIGNED) g += 0.5F * severity * wave(2 * turns);
            window[axis][i] = (int16_t)(g * COUNTS_PER_G);
        }
    }
}

static void report(const char *before, unsigned number, const char *after) {
    board_print(before), board_print_number(number), board_print(after);
}

static bool train(void) {
    uint8_t conditions[BATCH];
    float loss, sum = 0;
    learn_args args = learn_defaults();
    args.windows = &windows[0][0][0], args.conditions = conditions, args.loss = &loss;
    for (int step = 1; step <= STEPS; step++) {
        for (int i = 0; i < BATCH; i++) measure(windows[i], conditions[i] = i % CONDITIONS);
        if (learn_run(&learner, &args, &workspace, sizeof workspace, &error) != SJX_OK) return false;
        sum += loss;
        if (step % STEPS_A_LINE) continue;
        report("step ", step, ": ");
        report("loss ", (unsigned)(1000 * sum / STEPS_A_LINE), "e-3\n");
        sum = 0;
    }
    return true;
}

#define COPY(member) memcpy(classifier.member, learner.member, sizeof classifier.member)

// On windows that it has not seen.
static bool test(unsigned *percent) {
    COPY(first_weight), COPY(first_bias), COPY(second_weight), COPY(second_bias), COPY(out_weight),
        COPY(out_bias);
    uint8_t guess;
    classify_args args = classify_defaults();
    args.window = &windows[0][0][0], args.condition = &guess;
    unsigned right = 0;
    for (int i = 0; i < TRIALS; i++) {
        measure(windows[0], i % CONDITIONS);
        if (classify_run(&classifier, &args, &workspace, sizeof workspace, &error) != SJX_OK) return false;
        right += guess == i % CONDITIONS;
    }
    *percent = 100 * right / TRIALS;
    report("new windows: ", *percent, "% right\n");
    return true;
}

int main(void) {
    unsigned percent;
    report("the workspace has ", sizeof workspace, " bytes\n");
    if (learn_reset(&learner, &error) == SJX_OK && test(&percent) && train() && test(&percent))
        return percent < LEAST_PERCENT;
    board_print(error.message);
    return 1;
}
