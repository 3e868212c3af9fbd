// The layers that take more than one input: recurrent ones, and attention with masks or a cache.
#include "tests/lib/train/cases.h"

enum { FIRST_ATTENTION = 4, CAUSAL_ATTENTION };

typedef struct Subject {
    Fixture fixture;
    sj_module *layers[8];
} Subject;

static Subject *make_subject(void) {
    Subject *s = NEW(test_arena(), Subject, fixture_load("sequences"));
    sj_module *model = test_model();
    FOR_EACH (c, s->fixture.cases) {
        Part part = c->parts[0];
        sj_setting *end = part.settings;
        while (end->name) end++;
        *end = (sj_setting){"dtype", SJ_F64};
        __typeof__(sj_add_gru) *add = same_string(part.name, "gru")    ? sj_add_gru
                                      : same_string(part.name, "lstm") ? sj_add_lstm
                                                                       : sj_add_attention;
        s->layers[c->index] =
            add(model, format(test_arena(), "%d", c->index), part.numbers[0], part.numbers[1], part.settings);
        cr_assert(s->layers[c->index], "%s", sj_last_error());
    }
    ASSERT_OK(sj_weights_load(model, fixture_path("sequences"), SJ_SETTINGS({"strict", false})));
    return s;
}

static sj_data stored(const Subject *s, int index, const char *name) {
    return sj_data_tensor(fixture_tensor(&s->fixture, "%d/%s", index, name));
}

static sj_value gradients_of(const sj_module *layer, sj_value y) {
    sj_value loss = sj_sum(sj_mul(y, sj_mul(y, y))), gradients[20];
    int count = 0;
    for (const char *name; (name = sj_module_tensor_name(layer, count)); count++)
        gradients[count] = sj_gradient(loss, sj_module_tensor(layer, name));
    return sj_nest_at(SJ_HERE, SJ_KIND_LIST, gradients, count);
}

TRACED(twice_over) {
    sj_value state = sj_named("state", sj_item(sj_forward(user, args[0]), 1));
    sj_value result = sj_forward_with_at(SJ_HERE, NULL, user, SJ_VALUES(args[0], state));
    return sj_tuple(sj_item(result, 0), gradients_of(user, sj_item(result, 0)), sj_item(result, 1));
}

TRACED(masked) {
    sj_value y = sj_attention_with(user, args[0], args[1], sj_named("key_padding_mask", args[2]));
    return sj_tuple(y, gradients_of(user, y));
}

static void match_pytorch(Executor executor) {
    Subject *s = make_subject();
    FOR_EACH (c, s->fixture.cases) {
        int i = c->index;
        sj_module *layer = s->layers[i];
        sj_data results =
            i < FIRST_ATTENTION
                ? step_run(&(Step){executor, twice_over, layer}, ARGS(stored(s, i, "x")))
                : step_run(&(Step){executor, masked, layer},
                           ARGS(stored(s, i, "x"), stored(s, i, "mask"), stored(s, i, "padding")));
        assert_tensors_close(results.items[0].tensor, stored(s, i, "output").tensor, 1e-11, c->text);
        for (int k = 0; k < results.items[1].count; k++) {
            const char *name = sj_module_tensor_name(layer, k);
            assert_tensors_close(results.items[1].items[k].tensor,
                                 fixture_tensor(&s->fixture, "%d.%s/grad", i, name), 1e-9, name);
        }
        if (i >= FIRST_ATTENTION) continue;
        sj_data state = results.items[2];
        bool is_lstm = same_string(c->parts[0].name, "lstm");
        assert_tensors_close(is_lstm ? state.items[0].tensor : state.tensor, stored(s, i, "h").tensor, 1e-11,
                             c->text);
        if (is_lstm) assert_tensors_close(state.items[1].tensor, stored(s, i, "c").tensor, 1e-11, c->text);
    }
}

Test(sequences, match_pytorch_with_its_weights) {
    match_pytorch(EAGER);
    match_pytorch(COMPILED);
}

TRACED(decode) {
    return sj_attention_with(user, args[0], sj_named("cache", args[1]), sj_named("position", args[2]));
}

// Of a tensor that is [2, 5, 6].
static sj_data tokens_of(sj_data all, int64_t first, int64_t count) {
    return sj_data_tensor(
        keep(sj_tensor_view(all.tensor, SIZES(2, count, 6), (int64_t[]){30, 6, 1}, 6 * first)));
}

static void decode_in_pieces(Executor executor) {
    Subject *s = make_subject();
    Step step = {executor, decode, s->layers[CAUSAL_ATTENTION]};
    sj_data x = stored(s, CAUSAL_ATTENTION, "x"), expected = stored(s, CAUSAL_ATTENTION, "plain");
    sj_data cache = sj_data_tensor(random_tensor(SJ_F64, 1e300, 1e300, SIZES(2, 2, 3, 6, 2)));
    const int64_t starts[] = {0, 2, 4, 5};
    for (int i = 0; i + 1 < COUNT_OF(starts); i++) {
        int64_t first = starts[i], count = starts[i + 1] - first;
        sj_data y = step_run(&step, ARGS(tokens_of(x, first, count), cache, sj_data_int(first)));
        assert_tensors_close(y.tensor, tokens_of(expected, first, count).tensor, 1e-11, "decoded");
    }
    assert_fails(step_call(&step, ARGS(tokens_of(x, 0, 2), cache, sj_data_int(5)), NULL), SJ_ERROR_SHAPE,
                 "a cache of 6 tokens has no room for 2 at position 5");
    assert_fails(step_call(&step, ARGS(x, x, sj_data_int(0)), NULL), SJ_ERROR_SHAPE,
                 "'cache' must be [2, batch, heads, capacity, features / heads]");
}

Test(sequences, a_cache_gives_what_the_whole_sequence_does) {
    decode_in_pieces(EAGER);
    decode_in_pieces(COMPILED);
}

TRACED(misnamed) {
    return sj_gru(user, args[0], sj_named("hx", args[0]));
}

TRACED(misshapen) {
    return sj_gru(user, args[0], args[0]);
}

TRACED(no_such_overload) {
    return sj_op("aten.add", args[0], args[0]);
}

Test(sequences, mistakes_are_named) {
    sj_module *model = test_model(), *gru = sj_add_gru(model, "gru", 3, 4, NULL);
    sj_data x = sj_data_tensor(random_tensor(SJ_F32, 0, 1, SIZES(5, 2, 3)));
    assert_fails(step_call(&(Step){EAGER, misnamed, gru}, &x, 1, NULL), SJ_ERROR_ARGUMENT,
                 "there is no input 'hx'; the choices are: state");
    assert_fails(step_call(&(Step){EAGER, misshapen, gru}, &x, 1, NULL), SJ_ERROR_SHAPE,
                 "which is [1, 2, 4], but is f32[5, 2, 3]");
    assert_fails(step_call(&(Step){EAGER, no_such_overload}, &x, 1, NULL), SJ_ERROR_UNSUPPORTED,
                 "'aten.add'; its overloads are aten.add.Scalar, aten.add.Scalar_out, aten.add.Tensor,");
    cr_assert_null(sj_add_lstm(model, "lstm", 3, 4, SJ_SETTINGS({"proj_size", 4})));
    cr_assert_null(sj_add_lstm(model, "lstm", 3, 0, NULL));
}
