// Random programs, and the comparison of their compiled code with the reference.
//
// Every input is a whole number, and a bound on each value's size is carried through the program. While the
// bounds stay within f32's integers no order of summation rounds, so results are compared for equality. What
// follows from a function that rounds also carries a bound on its error, and goes only through continuous
// steps.
#pragma once

#include <stepjit/stepjit.h>

#include "jit/plan/goal.h"
#include "lib/base/containers.h"
#include "tools/fuzz/fences.h"
#include "tools/fuzz/transcript.h"

enum {
    MOST_TURNS = 4,  // of a while_loop
    LETTERS = 4,     // the sizes that a program's inputs are made from
    SIZINGS = 2,     // sets of values for them: the first call's, and a later call's
    OPERANDS = 5,    // inputs that steps read and write
    POOL = OPERANDS, // one more, from which steps cut weights and indices of any shape
    INPUTS,
    MOST_STEPS = 40,
    MOST_CUTS = 9, // from the pool, in a step
    MOST_RANK = 5,
    MOST_MULTIPLY_ADDS = 24, // a step, for each element that a value may have
    INPUT_BOUND = 3,
    NO_VALUE = -1,
    PLAIN_DTYPES = SJ_C64, // those that a step's value may have; complex numbers stay within a step
};

// Choices, drawn in turn from a seed.
typedef struct Dice {
    uint64_t state;
} Dice;

static inline int roll(Dice *dice, int64_t sides) {
    dice->state += 0x9e3779b97f4a7c15U;
    return (int)((hash_word(0, hash_word(0, dice->state)) >> 16) % (uint64_t)MAX(1, sides));
}

#define PICK(dice, Type, ...) \
    ((Type const[]){__VA_ARGS__})[roll(dice, sizeof((Type const[]){__VA_ARGS__}) / sizeof(Type))]

typedef struct Operand {
    sj_dtype dtype;
    int rank, letters[MOST_RANK];
    int innermost, gap; // the dimension that is last in memory, and the elements between its runs
    bool overlaps;      // the operand before it
    bool is_leaf;
} Operand;

typedef struct Step {
    int action;
    int a, b; // earlier values; without a `b`, the action cuts one from the pool
    Dice dice;
    bool is_result, is_skipped; // a skipped step gives `a`
} Step;

typedef struct Program {
    uint64_t seed;
    int sizings; // how many it is called at
    int64_t sizes[SIZINGS][LETTERS], most_elements;
    Operand operands[OPERANDS];
    Step steps[MOST_STEPS];
    int length;
    bool is_differentiated;
} Program;

// program.c

Program program_generate(sj_context *context, uint64_t seed, int sizings);
// Whether it traces at each sizing, is exact, and is cheap enough for the reference.
bool program_is_valid(sj_context *context, const Program *program);
sj_traced_fn program_run; // its `user` is a Program

// How far apart two right answers may be.
typedef struct Margins {
    double results[MOST_STEPS], inputs[INPUTS]; // any further results are exact
} Margins;

Margins program_margins(sj_context *context, const Program *program, int sizing);

// actions.c

// One application of an action.
typedef struct Move {
    const Program *program;
    const sj_value *inputs;
    Dice dice;
    sj_value a, b;
    int rank; // of `a`
    bool has_b;
    sj_value terms;         // the most that are summed into one element of the result
    sj_value multiply_adds; // if `terms` do not tell them
    struct Values {
        sj_value items[OPERANDS + MOST_CUTS * MOST_STEPS];
        int count;
    } *leaves, *byproducts; // the program's results end with the gradients of the former, and the latter
} Move;

// How the bound of a term follows from those of `a` and `b`.
typedef enum Growth { KEEPS, ADDS, MULTIPLIES, RESETS, ROUNDS, DIFFERENTIATES } Growth;

typedef struct Action {
    sj_value (*apply)(Move *m);
    int weight; // how often it is drawn
    Growth growth;
    bool aliases; // the result may share memory with `a`
    bool jumps;   // it could magnify an error without bound, so it takes exact operands only
} Action;

enum {
    ACTION_TAME,   // brings any value back within INPUT_BOUND
    ACTION_UPDATE, // changes `a` in place, by `b`
    ACTION_DIFFERENTIATE,
    ACTION_TRAIN, // this and the next are only ever a first step
    ACTION_LARGE_PRODUCT,
};
extern const Action actions[];
extern const int action_count;

// inputs.c

typedef struct Inputs {
    sj_data args[INPUTS];
} Inputs;

// The arena owns them.
Inputs inputs_create(Arena *arena, const Program *program, int sizing, Fence fence);
Inputs inputs_fake(Arena *arena, const Program *program, int sizing);

// oracle.c

typedef struct Oracle Oracle;

// Starts the command, whose words end with NULL. The arena ends it.
Oracle *oracle_start(Arena *arena, char *const *command);
// Runs a transcript, which may write to the inputs. False if PyTorch refuses. The arena owns the result.
bool oracle_evaluate(Arena *arena, const Oracle *oracle, const char *source, const Inputs *inputs,
                     sj_data *result);

// exported.c

typedef struct Exported Exported;

// The arena unloads it.
Exported *exported_create(Arena *arena, sj_function *function, const Inputs *examples, int result_count);
// All memory is fenced, and the arena owns the results, which have the kinds and sizes of `like`. False if
// the step refuses these sizes.
bool exported_call(Arena *arena, const Exported *exported, const Inputs *inputs, int threads, Fence fence,
                   const sj_data *like, sj_data *result);

// check.c

typedef struct Setting {
    const char *cpu, *disabled_pass; // the latter may be NULL
    sj_policy policy;
    int cores;        // that it is planned for
    bool is_exported; // too
    MemoryGoal memory_goal;
} Setting;

typedef struct Trial {
    sj_context *context;
    const Oracle *oracle; // or NULL, for the reference evaluator
    Setting setting;
    Program program;
} Trial;

// Consecutive seeds go through all the settings in turn.
Trial trial_generate(sj_context *context, const Oracle *oracle, uint64_t seed);
// Fails at the first difference. False if the oracle refuses the program.
bool trial_check(const Trial *trial);

// jobs.c

enum { SECONDS_TO_HANG = 120 }; // for a job to give to alarm()

typedef void Job(void *argument);
bool job_fails(Job *job, void *argument, bool tells_why);

// shrink.c

void trial_shrink_and_report(Trial *trial);
