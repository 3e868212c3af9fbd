// Training on two ranks, against one process on the joined batches.
#include <string.h>

#include "jit/pipeline.h"
#include "lib/graph/owner.h"
#include "tests/support/files.h"
#include "tests/support/graphs.h"
#include "tests/support/ranks.h"

enum { STEPS = 20, ROWS = 12, INPUTS = 24, HIDDEN = 48, CLASSES = 5, BUCKET_BYTES = 900 };

typedef struct Replica {
    sj_communicator *communicator;
    sj_module *model, *layers[3];
    sj_optimizer *optimizer;
    sj_scheduler *scheduler;
    sj_function *step;
} Replica;

typedef struct Run {
    sj_tensor *images, *labels; // of all steps
    Replica replicas[2];
    bool is_uneven;
} Run;

TRACED(start_alike) {
    Replica *r = user;
    if (r->communicator) sj_broadcast_module(r->communicator, r->model, SJ_PARAMETER, 0);
    return sj_none();
}

// The loss is a share of that of all ranks' rows, so that uneven batches too add up to the joined one.
TRACED(train) {
    Replica *r = user;
    sj_value x = sj_relu(sj_linear(r->layers[1], sj_relu(sj_linear(r->layers[0], args[0]))));
    sj_value loss = sj_mul(sj_cross_entropy(sj_linear(r->layers[2], x), args[1]), sj_size(args[0], 0));
    sj_backward(sj_div(loss, r->communicator ? ROWS / 2 : ROWS));
    if (r->communicator) sj_average_grad(r->communicator, r->model, BUCKET_BYTES);
    sj_clip_grad_norm(r->model, 0.5, 2);
    sj_optimizer_step(t, r->optimizer);
    return sj_none();
}

static void build(Replica *r, sj_context *context, sj_communicator *communicator, int seed) {
    sj_seed(context, seed);
    *r = (Replica){communicator, sj_model_create(context)};
    const int widths[] = {INPUTS, HIDDEN, HIDDEN, CLASSES};
    for (int i = 0; i < 3; i++)
        r->layers[i] = sj_add_linear(r->model, (char[]){(char)('a' + i), 0}, widths[i], widths[i + 1], NULL);
    r->optimizer = sj_optimizer_create(r->model, "sgd", SJ_SETTINGS({"lr", 0.2}, {"momentum", 0.9}));
    r->scheduler = sj_scheduler_create(r->optimizer, "cosine", SJ_SETTINGS({"T_max", STEPS}));
    r->step = sj_jit(context, train, r, SJ_JIT_OPTIONS(.threads = 1));
    ASSERT_OK(sj_evaluate(context, start_alike, r, NULL, 0, NULL));
}

static void demolish(Replica *r) {
    sj_function_destroy(r->step);
    sj_model_destroy(r->model);
}

static sj_status take_step(Replica *r, const Run *run, int first, int count) {
    sj_data batch[] = {sj_data_tensor(sj_tensor_narrow(run->images, 0, first, count)),
                       sj_data_tensor(sj_tensor_narrow(run->labels, 0, first, count))};
    sj_status status = sj_call(r->step, batch, 2, NULL);
    for (int i = 0; i < 2; i++) sj_data_release(&batch[i]);
    return status == SJ_OK ? sj_scheduler_step(r->scheduler) : status;
}

static Run new_run(bool is_uneven) {
    return (Run){random_tensor(SJ_F32, -2, 2, SIZES((int64_t)STEPS * ROWS, INPUTS)),
                 random_tensor(SJ_I64, 0, CLASSES, SIZES((int64_t)STEPS * ROWS)), .is_uneven = is_uneven};
}

static void assert_same_weights(const Replica *a, const Replica *b, double tolerance) {
    const char *name;
    for (int i = 0; (name = sj_module_tensor_name(a->model, i)); i++)
        assert_tensors_close(sj_module_tensor(a->model, name), sj_module_tensor(b->model, name), tolerance,
                             name);
}

// When uneven, only rank 1 sees other sizes, so it recompiles while rank 0 waits.
static void train_rank(Rank *rank) {
    Run *run = rank->user;
    Replica *r = &run->replicas[rank->index];
    build(r, rank->context, rank->communicator, rank->index);
    for (int step = 0; step < STEPS; step++) {
        int missing = run->is_uneven && rank->index ? step % 4 : 0;
        ASSERT_OK(take_step(r, run, step * ROWS + rank->index * ROWS / 2, ROWS / 2 - missing));
    }
}

static void assert_trains_like_one(bool is_uneven) {
    Run run = new_run(is_uneven);
    Rank *ranks = on_two_ranks(train_rank, &run);
    Replica alone;
    build(&alone, test_context(), NULL, 0);
    for (int step = 0; step < STEPS; step++)
        ASSERT_OK(take_step(&alone, &run, step * ROWS, ROWS - (is_uneven ? step % 4 : 0)));
    assert_same_weights(&run.replicas[0], &run.replicas[1], 0);
    assert_same_weights(&run.replicas[0], &alone, 1e-5);
    cr_assert_eq(sj_function_count(run.replicas[1].step, SJ_COUNT_COMPILES) >
                     sj_function_count(run.replicas[0].step, SJ_COUNT_COMPILES),
                 is_uneven);
    cr_assert(strncmp(ranks[0].events, "bwrrrwwwrrrwww", 14) == 0, "%s", ranks[0].events);
    cr_assert_geq(ranks[0].progressed, STEPS);
    demolish(&alone);
    for (int i = 0; i < 2; i++) demolish(&run.replicas[i]);
}

Test(buckets, two_ranks_train_like_one) {
    assert_trains_like_one(false);
}

Test(buckets, ranks_on_different_variants_stay_identical) {
    assert_trains_like_one(true);
}

static void meet_a_bad_label(Rank *rank) {
    Run *run = rank->user;
    Replica *r = &run->replicas[rank->index];
    build(r, rank->context, rank->communicator, rank->index);
    rank->timeout = 0.1;
    assert_fails(take_step(r, run, rank->index * ROWS, ROWS), rank->index ? SJ_ERROR_VALUE : SJ_ERROR_IO,
                 rank->index ? "77" : "timed out");
    cr_assert_eq(rank->started, rank->waited);
}

Test(buckets, a_bad_label_on_one_rank_updates_none) {
    Run run = new_run(false);
    sj_tensor_set(run.labels, ROWS, 77);
    on_two_ranks(meet_a_bad_label, &run);
    Replica untrained;
    build(&untrained, test_context(), NULL, 0);
    for (int i = 0; i < 2; i++) {
        assert_same_weights(&run.replicas[i], &untrained, 0);
        demolish(&run.replicas[i]);
    }
    demolish(&untrained);
}

// A transport that wipes a layer's weights when that layer's bucket starts. The backward pass reads them on
// its way to the layers before, so those get gradients of zero exactly if they are computed after the start.
typedef struct Saboteur {
    Replica replica;
    int victim, started; // buckets, of which each layer has one, from the last layer's on
    char sent[4];        // '0' for a bucket of zeros, and 'x' for another
} Saboteur;

static sj_status start_and_wipe(void *data, int64_t count, sj_dtype dtype, sj_reduction reduction,
                                void **work, void *user) {
    Saboteur *s = user;
    cr_assert_lt(s->started, 3);
    s->sent[s->started] = '0';
    for (int64_t i = 0; i < count; i++)
        if (((float *)data)[i] != 0) s->sent[s->started] = 'x';
    if (s->started++ != s->victim) return SJ_OK;
    sj_tensor *weights = sj_module_tensor(s->replica.layers[2 - s->victim], "weight");
    for (int64_t i = 0; i < sj_tensor_numel(weights); i++) ASSERT_OK(sj_tensor_set(weights, i, 0));
    return SJ_OK;
}

static sj_status keep_own(void *data, int64_t count, sj_dtype dtype, int root, void **work, void *user) {
    return SJ_OK;
}

static sj_status be_done(void *work, void *user) {
    return SJ_OK;
}

static sj_communicator *build_alone(Saboteur *s) {
    sj_communicator *communicator =
        sj_communicator_create(SJ_TRANSPORT(.ranks = 2, .all_reduce = start_and_wipe, .broadcast = keep_own,
                                            .wait = be_done, .user = s));
    build(&s->replica, test_context(), communicator, 0);
    return communicator;
}

Test(buckets, each_starts_before_the_backward_pass_goes_on) {
    const char *const expected[] = {"x00", "xx0", "xxx"};
    Run run = new_run(false);
    for (int victim = 0; victim < 3; victim++) {
        Saboteur s = {.victim = victim};
        sj_communicator *communicator = build_alone(&s);
        ASSERT_OK(take_step(&s.replica, &run, 0, ROWS));
        cr_assert_str_eq(s.sent, expected[victim]);
        demolish(&s.replica);
        sj_communicator_destroy(communicator);
    }
}

static bool is_written_by_a_product(const Plan *plan, const Buffer *buffer) {
    FOR_EACH (kernel, plan->kernels)
        FOR_EACH (use, (*kernel)->uses)
            if ((*kernel)->flops && use->writes && use->buffer->memory == buffer->memory) return true;
    return false;
}

Test(buckets, gradients_are_computed_straight_into_them) {
    Saboteur s = {0};
    sj_communicator *communicator = build_alone(&s);
    Run run = new_run(false);
    sj_graph *graph = traced(SJ_TRACE_FAKE, train, &s.replica,
                             ARGS(sj_data_tensor(run.images), sj_data_tensor(run.labels)));
    Compilation c = {test_context(), test_arena(), target_named(test_arena(), "haswell"),
                     .graph = graph->graph};
    pipeline_run(&c, STAGE_PLAN);
    int filled = 0;
    FOR_EACH (phase, c.plan.phases) {
        const Statement *call = phase->host_call ? phase->host_call->statements.items[0] : NULL;
        if (call && call->node->op->traits & OP_STARTS)
            filled += is_written_by_a_product(&c.plan, call->inputs.items[0].access.buffer);
    }
    cr_assert_eq(filled, 3);
    demolish(&s.replica);
    sj_communicator_destroy(communicator);
}

TRACED(overlapped) {
    sj_value started = sj_all_reduce(user, args[0], SJ_REDUCE_SUM), product = sj_matmul(args[0], args[0]);
    return sj_matmul(product, sj_wait(started));
}

Test(buckets, work_before_a_wait_hides_the_exchange_however_large_its_result) {
    Saboteur s = {0};
    sj_communicator *communicator = build_alone(&s);
    sj_graph *graph = traced(SJ_TRACE_FAKE, overlapped, communicator,
                             ARGS(sj_data_tensor(random_tensor(SJ_F32, -1, 1, SIZES(256, 256)))));
    Compilation c = {test_context(), test_arena(), target_named(test_arena(), "haswell"),
                     .graph = graph->graph};
    pipeline_run(&c, STAGE_PLAN);
    Text order = {test_arena()};
    FOR_EACH (phase, c.plan.phases) {
        if (phase->host_call) text_add(&order, "host ");
        FOR_EACH (chain, phase->chains)
            FOR_EACH (kernel, (*chain)->kernels) text_add(&order, "%s", (*kernel)->flops ? "product " : "");
    }
    cr_assert_str_eq(text_string(&order), "host product host product ");
    demolish(&s.replica);
    sj_communicator_destroy(communicator);
}
