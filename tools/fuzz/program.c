// Runs programs, and writes them: a random step is kept if the program is still valid with it.
#include <string.h>

#include "tools/fuzz/fuzz.h"

enum {
    VALUES = OPERANDS + MOST_STEPS,
    LARGE = 200000,   // the most elements in a value of any program
    WILD_BOUND = 100, // beyond it, a value is often tamed before it is used
};

static const double MOST_ERROR = 0x1p-4; // so that one wrong term still shows
static const double ROUNDINGS = 8; // what a function that rounds may lose, in units of its bound's last place

// What a trace with fixed sizes tells of each value.
typedef struct Survey {
    const Program *program;
    struct Fact {
        int rank, root; // values that may share memory have one root
        int64_t sizes[SJ_MAX_RANK];
        double bound, error; // of a root
    } facts[VALUES];
    double gradient_bound, gradient_limit; // gradients may pass through any dtype that a value has
    bool is_excessive;
} Survey;

// Compiled code keeps half-precision intermediates in f32, so those must not round either. The limit of the
// others is short of 2^24, as a gradient may exceed its bound by the degree of a product.
static double exact_limit(sj_dtype dtype) {
    return dtype == SJ_BF16 ? 0x1p8 : dtype == SJ_F16 ? 0x1p11 : 0x1p22;
}

static double *bound_of(Survey *s, int value) {
    return &s->facts[s->facts[value].root].bound;
}

static double *error_of(Survey *s, int value) {
    return &s->facts[s->facts[value].root].error;
}

static double epsilon_of(sj_dtype dtype) {
    return dtype == SJ_BF16 ? 0x1p-7 : dtype == SJ_F16 ? 0x1p-10 : dtype == SJ_F32 ? 0x1p-23 : 0x1p-52;
}

static void note(Survey *s, int index, sj_value value, int root, double bound) {
    struct Fact *fact = &s->facts[index];
    *fact = (struct Fact){sj_rank(value), root};
    for (int d = 0; d < fact->rank; d++) fact->sizes[d] = sj_read_int(sj_size(value, d));
    sj_dtype dtype = sj_dtype_of(value);
    if (dtype == SJ_BOOL) bound = 1;
    s->gradient_limit = MIN(s->gradient_limit, exact_limit(dtype));
    *bound_of(s, index) = MAX(*bound_of(s, index), dtype == SJ_U8 ? UINT8_MAX : MAX(bound, INPUT_BOUND));
    s->is_excessive |= bound > exact_limit(dtype) || s->gradient_bound > s->gradient_limit ||
                       fact->rank > MOST_RANK || sj_read_int(sj_numel(value)) > s->program->most_elements;
}

// That of the operands, carried through the step, and what each of its terms adds by rounding.
static double error_after(Survey *s, const Step *step, double bound, double terms, sj_dtype dtype) {
    const Action *action = &actions[step->action];
    bool has_b = step->b != NO_VALUE && action->growth != KEEPS && action->growth != ROUNDS;
    double a = *error_of(s, step->a), b = has_b ? *error_of(s, step->b) : 0;
    s->is_excessive |= a + b > 0 && (action->jumps || !dtype_is_real(dtype));
    if (action->growth == ROUNDS) return ROUNDINGS * bound * epsilon_of(dtype);
    if (a + b == 0) return 0;
    if (action->growth == MULTIPLIES) {
        a *= has_b ? *bound_of(s, step->b) : INPUT_BOUND;
        b *= *bound_of(s, step->a) + 1;
    }
    return terms * (a + b + bound * epsilon_of(dtype));
}

static void note_step(Survey *s, int index, const Step *step, const Move *move, sj_value value) {
    const Action *action = &actions[step->action];
    double a = *bound_of(s, step->a), terms = (double)MAX(1, sj_read_int(move->terms));
    double b = move->has_b ? *bound_of(s, step->b) : INPUT_BOUND;
    if (sj_dtype_of(move->a) == SJ_U8) b = MAX(b, UINT8_MAX);
    const double bounds[] = {[KEEPS] = a,
                             [ADDS] = a + b,
                             [MULTIPLIES] = (a + 1) * b,
                             [RESETS] = INPUT_BOUND,
                             [ROUNDS] = INPUT_BOUND,
                             [DIFFERENTIATES] = a * b};
    double bound = bounds[action->growth] * terms;
    if (action->growth == DIFFERENTIATES) bound = s->gradient_bound += bound;
    double error = error_after(s, step, bound, terms, sj_dtype_of(value));
    note(s, index, value, action->aliases ? s->facts[step->a].root : index, bound);
    *error_of(s, index) = MAX(*error_of(s, index), error);
    double multiply_adds = action->growth == MULTIPLIES ? terms * (double)sj_read_int(sj_numel(value))
                                                        : (double)sj_read_int(move->multiply_adds);
    s->is_excessive |=
        error > MOST_ERROR || multiply_adds > MOST_MULTIPLY_ADDS * (double)s->program->most_elements;
}

// `survey` may be NULL.
static sj_value run(const Program *program, const sj_value *inputs, Survey *survey) {
    struct Values leaves = {0}, byproducts = {0};
    sj_value values[VALUES], results[MOST_STEPS + 2 * COUNT_OF(leaves.items)];
    int count = 0;
    for (int i = 0; i < OPERANDS; i++) {
        const Operand *operand = &program->operands[i];
        values[i] = inputs[i];
        if (operand->is_leaf) values[i] = leaves.items[leaves.count++] = sj_requires_grad(inputs[i]);
        if (survey) note(survey, i, values[i], operand->overlaps ? survey->facts[i - 1].root : i, 0);
    }
    for (int i = 0; i < program->length; i++) {
        const Step *step = &program->steps[i];
        Move move = {program,
                     inputs,
                     step->dice,
                     values[step->a],
                     .rank = sj_rank(values[step->a]),
                     .has_b = step->b != NO_VALUE,
                     .terms = sj_int(1),
                     .multiply_adds = sj_int(0),
                     .leaves = &leaves,
                     .byproducts = &byproducts};
        if (move.has_b) move.b = values[step->b];
        sj_value value = values[OPERANDS + i] =
            step->is_skipped ? move.a : actions[step->action].apply(&move);
        if (step->is_result) results[count++] = value;
        if (survey && step->is_skipped) survey->facts[OPERANDS + i] = survey->facts[step->a];
        if (survey && !step->is_skipped) note_step(survey, OPERANDS + i, step, &move, value);
    }
    FOR_EACH (leaf, leaves) results[count++] = sj_grad(*leaf);
    FOR_EACH (byproduct, byproducts) results[count++] = *byproduct;
    return sj_nest_at(SJ_HERE, SJ_KIND_TUPLE, results, count);
}

sj_value program_run(sj_trace *trace, const sj_value *args, void *user) {
    return run(user, args, NULL);
}

static sj_value run_for_survey(sj_trace *trace, const sj_value *args, void *user) {
    Survey *survey = user;
    return run(survey->program, args, survey);
}

static bool take_surveys(sj_context *context, const Program *program, Survey surveys[SIZINGS]) {
    for (int sizing = 0; sizing < program->sizings; sizing++) {
        SCRATCH_ARENA(arena);
        surveys[sizing] = (Survey){program, .gradient_limit = exact_limit(SJ_F64)};
        Inputs inputs = inputs_fake(arena, program, sizing);
        sj_graph *graph =
            sj_graph_trace(context, run_for_survey, &surveys[sizing], inputs.args, INPUTS, NULL);
        if (!graph && sj_last_status() == SJ_ERROR_INTERNAL)
            fail_verbatim(SJ_ERROR_INTERNAL, sj_last_error());
        bool is_valid = graph && !surveys[sizing].is_excessive;
        sj_graph_destroy(graph);
        if (!is_valid) return false;
    }
    return true;
}

bool program_is_valid(sj_context *context, const Program *program) {
    Survey surveys[SIZINGS];
    return take_surveys(context, program, surveys);
}

Margins program_margins(sj_context *context, const Program *program, int sizing) {
    Survey surveys[SIZINGS];
    INVARIANT(take_surveys(context, program, surveys));
    Margins margins = {0};
    for (int i = 0; i < OPERANDS; i++) margins.inputs[i] = *error_of(&surveys[sizing], i);
    for (int i = 0, count = 0; i < program->length; i++)
        if (program->steps[i].is_result) margins.results[count++] = *error_of(&surveys[sizing], OPERANDS + i);
    return margins;
}

// Around the widths of vectors and tiles, or else anything up to `most`.
static int64_t random_size(Dice *dice, int most) {
    int size =
        PICK(dice, int, 1, 2, 3, 4, 6, 7, 8, 12, 15, 16, 17, 24, 32, 33, 48, 64, 65, 96, 128, 256, 512);
    return size <= most && roll(dice, 3) ? size : 1 + roll(dice, most);
}

// Large tensors are split among threads, blocked and chained, but the reference takes long over them.
static void choose_sizes(Program *program, Dice *dice) {
    static const struct Scale {
        int elements, sizes[LETTERS];
    } tiny = {600, {4, 4, 5, 9}}, medium = {8000, {6, 20, 40, 130}}, large = {LARGE, {8, 40, 130, 1200}};
    const struct Scale *scale = !roll(dice, 14) ? &large : roll(dice, 3) ? &medium : &tiny;
    program->most_elements = scale->elements;
    // Plans are made for the first sizes, and must hold for others that are nothing like them.
    int tiny_sizing = program->sizings > 1 ? roll(dice, SIZINGS + 1) : NO_VALUE;
    for (int sizing = 0; sizing < program->sizings; sizing++) {
        for (int i = 0; i < LETTERS; i++) {
            const struct Scale *own = sizing == tiny_sizing && roll(dice, 4) ? &tiny : scale;
            int least = own == &large && i >= LETTERS / 2 ? own->sizes[i] / 5 : 0;
            int64_t size = random_size(dice, own->sizes[i]);
            program->sizes[sizing][i] = size < least ? size * ceil_div(least, size) : size;
            if (own == &tiny && !roll(dice, 12)) program->sizes[sizing][i] = 0;
        }
    }
}

// The largest of a few that fit.
static void choose_letters(const Program *program, Operand *operand, Dice *dice) {
    int64_t largest = -1;
    for (int tries = 1 + roll(dice, 12); tries > 0; tries--) {
        int rank = PICK(dice, int, 1, 2, 2, 2, 3, 3, 4, 4), letters[MOST_RANK] = {0};
        int64_t first = 1, later = 1;
        for (int d = 0; d < rank; d++) {
            letters[d] = roll(dice, LETTERS);
            first *= program->sizes[0][letters[d]];
            later *= program->sizes[1][letters[d]];
        }
        if (MAX(first, later) > program->most_elements || first <= largest) continue;
        largest = first;
        operand->rank = rank;
        memcpy(operand->letters, letters, sizeof letters);
    }
}

static void choose_operands(Program *program, Dice *dice) {
    sj_dtype usual = roll(dice, 3) ? SJ_F32 : roll(dice, PLAIN_DTYPES);
    for (int i = 0; i < OPERANDS; i++) {
        Operand *operand = &program->operands[i];
        if (i && !roll(dice, 4)) {
            *operand = operand[-1];
            operand->overlaps = !program->is_differentiated && !roll(dice, 3);
            continue;
        }
        operand->dtype = roll(dice, 5) ? usual : (sj_dtype)roll(dice, PLAIN_DTYPES);
        if (program->is_differentiated && (double)program->most_elements > exact_limit(SJ_F16) &&
            operand->dtype != SJ_F64)
            operand->dtype = SJ_F32;
        choose_letters(program, operand, dice);
        operand->innermost = roll(dice, 3) ? operand->rank - 1 : roll(dice, operand->rank);
        operand->gap = roll(dice, 5) ? 0 : 1 + roll(dice, 3);
        operand->is_leaf = program->is_differentiated && dtype_is_real(operand->dtype) && roll(dice, 4);
    }
}

static bool broadcast_together(const Survey surveys[SIZINGS], int first, int second) {
    for (int sizing = 0; sizing < surveys->program->sizings; sizing++) {
        const struct Fact *a = &surveys[sizing].facts[first], *b = &surveys[sizing].facts[second];
        for (int d = 1; d <= MIN(a->rank, b->rank); d++) {
            int64_t x = a->sizes[a->rank - d], y = b->sizes[b->rank - d];
            if (x != y && x != 1 && y != 1) return false;
        }
    }
    return true;
}

static int random_action(const Program *program, Dice *dice) {
    enum { MOST_WEIGHT = 8 };
    for (;;) {
        int action = roll(dice, action_count);
        if (actions[action].growth == DIFFERENTIATES && !program->is_differentiated) continue;
        if (roll(dice, MOST_WEIGHT) < actions[action].weight) return action;
    }
}

// Mostly on a recent value, so that steps build on each other.
static Step random_step(const Program *program, Survey surveys[SIZINGS], Dice *dice) {
    int values = OPERANDS + program->length;
    Step step = {random_action(program, dice), .b = NO_VALUE};
    step.a = roll(dice, 6) ? values - 1 - roll(dice, roll(dice, 3) ? 2 : values) : roll(dice, OPERANDS);
    for (int tries = roll(dice, 8); tries > 0 && step.b == NO_VALUE; tries--) {
        int b = roll(dice, values);
        if (broadcast_together(surveys, step.a, b)) step.b = b;
    }
    if (*bound_of(&surveys[0], step.a) > WILD_BOUND && !roll(dice, 3)) step.action = ACTION_TAME;
    if (!program->length && !roll(dice, program->most_elements == LARGE ? 4 : 150))
        step.action = ACTION_TRAIN;
    else if (!program->length && program->most_elements == LARGE && !roll(dice, 3))
        step.action = ACTION_LARGE_PRODUCT;
    if (!roll(dice, 24)) step = (Step){ACTION_UPDATE, roll(dice, OPERANDS), values - 1};
    step.dice.state = (uint64_t)roll(dice, INT32_MAX);
    return step;
}

// Those that nothing else uses, and a few more.
static void choose_results(Program *program, Dice *dice) {
    bool is_used[VALUES] = {0};
    for (int i = program->length - 1; i >= 0; i--) {
        Step *step = &program->steps[i];
        step->is_result = !is_used[OPERANDS + i] || !roll(dice, 8);
        is_used[step->a] = true;
    }
}

static bool try_step(sj_context *context, Program *program, Survey surveys[SIZINGS], Step step) {
    Survey extended[SIZINGS];
    program->steps[program->length++] = step;
    bool is_valid = take_surveys(context, program, extended);
    if (is_valid) memcpy(surveys, extended, (size_t)program->sizings * sizeof *extended);
    program->length -= !is_valid;
    return is_valid;
}

// With a backward pass, and perhaps an update of some operand by a gradient.
static void end_as_training(sj_context *context, Program *program, Survey surveys[SIZINGS], Dice *dice) {
    bool has_gradient = false;
    for (int tries = 0; tries < 4 && !has_gradient; tries++) {
        Step step = random_step(program, surveys, dice);
        step.action = ACTION_DIFFERENTIATE;
        has_gradient = try_step(context, program, surveys, step);
    }
    for (int operand = roll(dice, 2) ? 0 : OPERANDS; has_gradient && operand < OPERANDS; operand++)
        if (try_step(context, program, surveys,
                     (Step){ACTION_UPDATE, operand, OPERANDS + program->length - 1}))
            return;
}

// Compiling takes time in proportion, and most faults need only a few steps to meet.
static int random_length(Dice *dice) {
    return 1 + roll(dice, !roll(dice, 50) ? MOST_STEPS - 2 : roll(dice, 6) ? 4 : 10);
}

Program program_generate(sj_context *context, uint64_t seed, int sizings) {
    Dice *dice = &(Dice){hash_word(0, seed)};
    Program program = {seed, sizings, .is_differentiated = !roll(dice, 4)};
    choose_sizes(&program, dice);
    choose_operands(&program, dice);
    Survey surveys[SIZINGS];
    INVARIANT(take_surveys(context, &program, surveys));
    int length = random_length(dice);
    for (int tries = 0; program.length < length && tries < 4 * length; tries++)
        try_step(context, &program, surveys, random_step(&program, surveys, dice));
    if (program.is_differentiated) end_as_training(context, &program, surveys, dice);
    choose_results(&program, dice);
    return program;
}
