// Complex tensors beyond single operators: views and writes, host calls, training, files and text.
#include "tests/support/plans.h"
#include "tests/support/program.h"
#include "tests/support/text.h"

#define COMPLEX(dtype, ...) sj_data_tensor(random_tensor(dtype, -1, 1, SIZES(__VA_ARGS__)))
#define ONE_AND_TWO sj_data_tensor(tensor_of(SJ_C64, SIZES(2), VALUES(1, 2, 3, -4)))

static void assert_parts(const sj_data *actual, int count, const double *parts) {
    assert_tensors_close(actual->tensor, tensor_of(SJ_C64, SIZES(count), parts), 0, "the result");
}

static sj_data compiled_result(sj_traced_fn *fn, void *user, const sj_data *args, int count) {
    sj_function *function = test_function(fn, user, NULL, 1, false);
    sj_data *result = NEW(test_arena(), sj_data, 0);
    ASSERT_OK(sj_call(function, args, count, result));
    ARENA_OWN(test_arena(), sj_data_release, result);
    cr_assert_eq(sj_function_count(function, SJ_COUNT_COMPILES), 1);
    return *result;
}

TRACED(through_conjugates) {
    sj_value mirror = sj_op("aten.conj", args[0]);
    sj_op("aten.mul_.Tensor", args[0], sj_complex(0, 1));
    sj_value seen = sj_op("aten.clone", mirror);
    sj_op("aten.add_.Tensor", sj_op("aten.select.int", mirror, 0, 1), sj_complex(10, 20));
    return sj_tuple(seen, mirror, sj_op("aten.view_as_real", args[0]));
}

Test(complex, a_conjugate_view_sees_writes_and_passes_them_on) {
    for (int compiles = 0; compiles < 2; compiles++) {
        sj_data z = ONE_AND_TWO,
                result = (compiles ? compiled_result : evaluated)(through_conjugates, NULL, &z, 1);
        assert_parts(&result.items[0], 2, VALUES(-2, -1, 4, -3));
        assert_parts(&result.items[1], 2, VALUES(-2, -1, 14, 17));
        assert_parts(&z, 2, VALUES(-2, 1, 14, -17));
        cr_assert_eq(sj_tensor_data(result.items[2].tensor), sj_tensor_data(z.tensor));
    }
}

TRACED(views_of_one_result) {
    sj_value z = sj_mul(args[0], args[0]);
    return sj_tuple(z, sj_op("aten.imag", z), sj_op("aten.select.int", z, 0, 1));
}

Test(complex, results_share_memory_as_their_views_do) {
    sj_data result = compiled_result(views_of_one_result, NULL, ARGS(ONE_AND_TWO));
    assert_parts(&result.items[0], 2, VALUES(-3, 4, -7, -24));
    float *first = sj_tensor_data(result.items[0].tensor);
    cr_assert_eq(sj_tensor_data(result.items[1].tensor), first + 1);
    cr_assert_eq(sj_tensor_data(result.items[2].tensor), first + 2);
}

TRACED(every_kind_of_write) {
    sj_value z = args[0], made = sj_op("aten.exp", sj_op("aten.mH", z)), part = sj_op("aten.real", made);
    sj_op("aten.mul_.Tensor", sj_op("aten.slice.Tensor", z, 1, 1, -1, 2), sj_complex(0.5, -2));
    sj_op("aten.neg_", sj_op("aten.imag", sj_op("aten.select.int", made, 0, 2)));
    sj_copy(sj_op("aten.conj", sj_op("aten.diagonal", made)), sj_op("aten.diagonal", z));
    sj_op("aten.add_.Tensor", sj_op("aten.view_as_complex", args[1]), sj_op("aten.matmul", z, made));
    return sj_tuple(made, part, sj_to(z, SJ_F32), sj_to(made, SJ_BOOL), sj_op("aten.unfold", z, 1, 3, 2));
}

Test(complex, writes_through_views_match_the_reference) {
    assert_compiles(every_kind_of_write, NULL, ARGS(COMPLEX(SJ_C64, 19, 23), COMPLEX(SJ_F32, 19, 19, 2)),
                    1e-5);
}

Test(complex, a_plan_has_only_reals) {
    const Plan *plan = plan_of(every_kind_of_write, ARGS(COMPLEX(SJ_C128, 5, 7), COMPLEX(SJ_F64, 5, 5, 2)));
    cr_assert(plan->buffers.count > 2);
    FOR_EACH (buffer, plan->buffers) cr_expect(!dtype_is_complex((*buffer)->dtype));
}

TRACED(write_one_and_read_both) {
    sj_op("aten.mul_.Tensor", args[0], sj_complex(0, 2));
    sj_op("aten.add_.Tensor", args[1], 1);
    return sj_add(sj_sum(args[0]), sj_sum(args[1]));
}

Test(complex, an_input_may_overlap_its_own_parts) {
    sj_tensor *z = random_tensor(SJ_C64, -1, 1, SIZES(9));
    assert_compiles(write_one_and_read_both, NULL,
                    ARGS(sj_data_tensor(keep(sj_tensor_narrow(z, 0, 2, 7))),
                         sj_data_tensor(keep(sj_tensor_narrow(reals_of(z), 0, 0, 5)))),
                    1e-5);
}

TRACED(written_after_use) {
    sj_value z = sj_op("aten.clone", sj_op("aten.view_as_complex", args[0])), mirror = sj_op("aten.conj", z);
    sj_value before = sj_mul(mirror, z);
    sj_op("aten.mul_.Tensor", sj_op("aten.imag", z), sj_op("aten.real", z));
    sj_op("aten.mul_.Tensor", sj_op("aten.slice.Tensor", mirror, 0, 1), sj_complex(1, 2));
    sj_value window = sj_op("aten.as_strided", sj_op("aten.view_as_real", z), sj_list(4), sj_list(2), 1);
    return sj_mul(sj_op("aten.view_as_real", sj_mul(before, mirror)), sj_op("aten.unsqueeze", window, 1));
}

Test(complex, gradients_follow_writes_through_views) {
    assert_gradients(written_after_use, NULL, ARGS(COMPLEX(SJ_F64, 4, 2)));
}

TRACED(apply_named) {
    return sj_op(user, args[0]);
}

TRACED(write_negative_view) {
    return sj_op("aten.zero_", sj_op("aten.imag", sj_op("aten.conj", args[0])));
}

TRACED(differentiate_complex) {
    sj_backward(sj_sum(sj_requires_grad(args[0])));
    return sj_none();
}

TRACED(store_in_reals) {
    return sj_op("aten.mul_.Tensor", sj_op("aten.real", args[0]), args[0]);
}

Test(complex, what_cannot_be_done_is_refused_by_name) {
    const struct {
        sj_traced_fn *fn;
        char *name;
        sj_status status;
        const char *message;
    } cases[] = {
        {apply_named, "aten.relu", SJ_ERROR_DTYPE,
         "relu: aten.relu.default takes no complex numbers, but got c64[2]"},
        {apply_named, "aten.max", SJ_ERROR_DTYPE, "aten.max.default takes no complex numbers"},
        {apply_named, "aten.item", SJ_ERROR_DTYPE, "aten.item.default takes no complex numbers"},
        {write_negative_view, NULL, SJ_ERROR_ARGUMENT, "read-only"},
        {differentiate_complex, NULL, SJ_ERROR_DTYPE, "only a real number can be differentiated, not c64[]"},
        {store_in_reals, NULL, SJ_ERROR_DTYPE, "c64[2], which cannot be stored in f32[2]"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(sj_evaluate(test_context(), cases[i].fn, cases[i].name, ARGS(ONE_AND_TWO), NULL),
                     cases[i].status, cases[i].message);
    cr_assert_null(sj_tensor_view_as_real(COMPLEX(SJ_F32, 2).tensor));
    assert_fails(sj_last_status(), SJ_ERROR_DTYPE, "expected a complex tensor, got one of f32");
}

static sj_status swap_parts(const sj_data *args, sj_data *results, void *user) {
    sj_tensor *from = reals_of(args[0].tensor), *to = reals_of(results[0].tensor);
    for (int64_t i = 0; i < sj_tensor_numel(from); i++) sj_tensor_set(to, i ^ 1, sj_tensor_get(from, i));
    return SJ_OK;
}

TRACED(like_the_first) {
    return sj_op("aten.zeros_like", args[0]);
}

TRACED(around_a_leaf) {
    sj_value last = sj_op("aten.slice.Tensor", sj_mul(args[0], 2), 0, 1);
    return sj_tuple(sj_op("test.swap", last), sj_neg(sj_op("test.swap", sj_op("aten.conj", args[0]))));
}

Test(complex, a_leaf_function_gets_and_gives_them) {
    ASSERT_OK(sj_leaf_register(test_context(), SJ_LEAF(.schema = "test::swap(Tensor z) -> Tensor",
                                                       .run = swap_parts, .shape = like_the_first)));
    sj_data result = compiled_result(around_a_leaf, NULL, ARGS(ONE_AND_TWO));
    assert_parts(&result.items[0], 1, VALUES(-8, 6));
    assert_parts(&result.items[1], 2, VALUES(2, -1, -4, -3));
}

TRACED(rotate) {
    sj_value turned =
        sj_mul(sj_op("aten.view_as_complex", args[0]), sj_op("aten.exp", sj_mul(args[1], sj_complex(0, 1))));
    return sj_tuple(sj_op("aten.view_as_real", turned), sj_op("aten.abs", turned));
}

TRACED(rotate_in_a_loop) {
    return sj_scan(rotate, NULL, args[0], args[1]);
}

Test(complex, a_loop_may_compute_with_them) {
    assert_compiles(rotate_in_a_loop, NULL, ARGS(COMPLEX(SJ_F32, 9, 2), COMPLEX(SJ_F32, 300, 9)), 1e-4);
}

// A filter whose weight is complex, or else the same as pairs of reals.
typedef struct Filter {
    sj_module *model;
    sj_optimizer *optimizer;
    sj_tensor *weight;
} Filter;

static Filter filter_of(sj_tensor *start, const char *kind) {
    Filter filter = {sj_model_create(test_context()), .weight = keep(sj_tensor_clone(start))};
    keep_object((void (*)(void *))sj_model_destroy, filter.model);
    ASSERT_OK(sj_module_register(filter.model, "weight", SJ_PARAMETER, filter.weight));
    filter.optimizer =
        sj_optimizer_create(filter.model, kind, SJ_SETTINGS({"lr", 0.05}, {"weight_decay", 0.1}));
    cr_assert(filter.optimizer, "%s", sj_last_error());
    return filter;
}

TRACED(train_filter) {
    const Filter *filter = user;
    sj_value weight = sj_capture(filter->weight);
    if (sj_dtype_of(weight) == SJ_F32) weight = sj_op("aten.view_as_complex", weight);
    sj_value filtered = sj_op("aten.fft_irfft", sj_mul(sj_op("aten.fft_rfft", args[0]), weight), 13);
    sj_value error = sj_sub(filtered, sj_op("aten.roll", args[0], 1, 1)),
             loss = sj_mean(sj_mul(error, error));
    sj_backward(loss);
    sj_clip_grad_norm(filter->model, 0.05, 2);
    sj_optimizer_step(t, filter->optimizer);
    return loss;
}

static void train(Filter *filter, sj_data signals, int steps) {
    sj_function *function = test_function(train_filter, filter, NULL, 1, false);
    for (int i = 0; i < steps; i++) ASSERT_OK(sj_call(function, &signals, 1, NULL));
    cr_assert(sj_function_count(function, SJ_COUNT_COMPILES) > 0);
}

Test(complex, optimizers_take_a_parameter_for_pairs_of_reals) {
    const char *const kinds[] = {"sgd",      "adam",   "adamw", "adagrad", "rmsprop",
                                 "adadelta", "adamax", "nadam", "radam"};
    sj_tensor *start = random_tensor(SJ_C64, -1, 1, SIZES(7));
    sj_data signals = COMPLEX(SJ_F32, 4, 13);
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        Filter whole = filter_of(start, kinds[i]), pairs = filter_of(reals_of(start), kinds[i]);
        train(&whole, signals, 3);
        train(&pairs, signals, 3);
        assert_tensors_close(reals_of(whole.weight), pairs.weight, 1e-5, kinds[i]);
        cr_assert_neq(sj_tensor_get(pairs.weight, 3), sj_tensor_get(reals_of(start), 3));
    }
}

Test(complex, training_resumes_from_a_checkpoint) {
    for (sj_dtype dtype = SJ_C64; dtype <= SJ_C128; dtype++) {
        sj_data signals = COMPLEX(dtype_part(dtype), 4, 13);
        Filter first = filter_of(COMPLEX(dtype, 7).tensor, "adam"),
               second = filter_of(COMPLEX(dtype, 7).tensor, "adam");
        train(&first, signals, 2);
        ASSERT_OK(sj_checkpoint_save(first.model, test_path("state")));
        ASSERT_OK(sj_checkpoint_load(second.model, test_path("state")));
        train(&first, signals, 2);
        train(&second, signals, 2);
        assert_tensors_close(second.weight, first.weight, 0, "the weight");
    }
}

Test(complex, weights_change_their_precision_but_keep_their_parts) {
    Filter wide = filter_of(COMPLEX(SJ_C128, 7).tensor, "sgd"),
           real = filter_of(COMPLEX(SJ_F32, 7).tensor, "sgd");
    Filter narrow = filter_of(COMPLEX(SJ_C64, 7).tensor, "sgd");
    ASSERT_OK(sj_weights_save(narrow.model, test_path("narrow")));
    assert_fails(sj_weights_load(real.model, test_path("narrow"), NULL), SJ_ERROR_IO, "c64[7]");
    ASSERT_OK(sj_weights_load(wide.model, test_path("narrow"), NULL));
    cr_assert_eq(sj_tensor_get(reals_of(wide.weight), 13), sj_tensor_get(reals_of(narrow.weight), 13));
}

TRACED(times_captured) {
    return sj_mul(args[0], sj_capture(user));
}

Test(complex, a_saved_graph_keeps_its_constants) {
    sj_tensor *factors = tensor_of(SJ_C128, SIZES(2), VALUES(0, 1, 2, 0));
    sj_graph *graphs[] = {sj_graph_trace(test_context(), times_captured, factors, ARGS(ONE_AND_TWO), NULL),
                          sj_graph_sketch(test_context(), times_captured, factors, 1)};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        ASSERT_OK(sj_graph_save(graphs[i], test_path("g.fx")));
        sj_graph_destroy(graphs[i]);
        sj_graph *graph = sj_graph_load(test_context(), test_path("g.fx"));
        keep_object((void (*)(void *))sj_graph_destroy, graph);
        assert_tensors_close(compiled_result(sj_graph_run, graph, ARGS(ONE_AND_TWO)).tensor,
                             tensor_of(SJ_C128, SIZES(2), VALUES(-2, 1, 6, -8)), 0, "the product");
    }
}

Test(complex, literals_are_read_as_python_writes_them) {
    sj_graph *graph =
        parsed("def f(z: \"c64[2]\"):\n return z * (1-2j) + -.5j - complex(0, 1e1) + (2 + 0j) / z[:1].real");
    sj_data result = compiled_result(sj_graph_run, parsed(text_of(graph)), ARGS(ONE_AND_TWO));
    assert_parts(&result, 2, VALUES(7, -10.5, -3, -20.5));
}

Test(complex, a_pattern_matches_their_arithmetic) {
    test_file("g.fx", "def f(z: \"c64[3]\"):\n return torch.log(torch.exp(z))");
    test_file("old.fx", "def f(x):\n return torch.exp(x)");
    test_file("new.fx", "def f(x):\n return torch.expm1(x) + 1");
    assert_contains(assert_succeeds(shell("stepjit rewrite g.fx --pattern old.fx --replacement new.fx")),
                    "expm1");
}

Test(complex, the_command_line_runs_stresses_and_exports_them) {
    test_file("g.fx", "def f(z: \"c128[s0, 6]\", w: \"c64[6]\"):\n w.mul_(1j)\n"
                      " return torch.fft.ifft(z * w).conj(), torch.tensor([1.5-2j])");
    assert_contains(assert_succeeds(shell("stepjit run g.fx")), "c64[1] = 1.5-2j");
    assert_contains(assert_succeeds(shell("stepjit show g.fx --stage primitives")), "view_as_real");
    assert_succeeds(shell("stepjit stress g.fx --calls 30"));
    assert_succeeds(shell("stepjit compile g.fx -o g.o && grep -F 'const sjx_c128 *z;' g.h && "
                          "gcc -std=c99 -pedantic -Werror -fsyntax-only -x c g.h"));
}
