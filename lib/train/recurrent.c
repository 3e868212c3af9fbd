// LSTM and GRU layers, with the tensors and results of torch.nn's.
#include <inttypes.h>

#include "lib/train/layers.h"

#define Select(x, dim, index) Call("aten.select.int", x, dim, index)

// What a cell carries from step to step. A GRU has no `c`.
typedef struct Carry {
    Value h, c;
} Carry;

static bool is_lstm(const sj_module *layer) {
    return layer->parts == 4;
}

static int directions_of(const sj_module *layer) {
    return 1 + FLAG("bidirectional");
}

// The size of `h`.
static int64_t width_of(const sj_module *layer) {
    return is_lstm(layer) && INTEGER("proj_size") ? INTEGER("proj_size") : layer->features;
}

// Passes count the directions of each layer in turn, as the first dimension of the state does.
static const char *tensor_name(Arena *arena, const sj_module *layer, const char *stem, int pass) {
    int directions = directions_of(layer);
    return format(arena, "%s_l%d%s", stem, pass / directions, pass % directions ? "_reverse" : "");
}

#define OfPass(stem) Own(tensor_name(t->arena, layer, stem, pass))

// Gives the outputs for `x`, which is [time, batch, features], and leaves the last state in `carry`.
static Value run_pass(Trace *t, const sj_module *layer, int pass, Value x, Carry *carry) {
    REQUIRE(sym_decide(size_of(x, 0)), SJ_ERROR_SHAPE, "a sequence cannot have 0 steps");
    const Value *results =
        Call("stepjit.recurrence", is_lstm(layer) ? "lstm" : "gru", x, OfPass("weight_ih"),
             OfPass("weight_hh"), OfPass("bias_ih"), OfPass("bias_hh"), OfPass("weight_hr"), NONE,
             (bool)(pass % directions_of(layer)), carry->h, carry->c)
            .items;
    *carry = (Carry){results[0], results[1]};
    return results[2];
}

// One part of the state before the first step, as [passes, batch, size]. `x` is [time, batch, features].
static Value first_state(Trace *t, const sj_module *layer, Value given, Value x, int64_t size,
                         bool is_batched) {
    int64_t passes = INTEGER("num_layers") * directions_of(layer);
    Value sizes = List(passes, size_of(x, 1), size);
    if (is_none(given)) return Full(as_dims(t, sizes), 0, dtype_of(x));
    require_input_sizes(t, "state", given, is_batched ? sizes : List(passes, size),
                        is_batched ? "[layers * directions, batch, size]" : "[layers * directions, size]");
    return is_batched ? given : Unsqueeze(given, 1);
}

static Value last_state(Trace *t, Value by_pass, bool is_batched) {
    return Call(is_batched ? "aten.stack" : "aten.cat", by_pass);
}

FORWARD(recurrent_forward) {
    REQUIRE(is_tensor(x) && (rank_of(x) == 2 || rank_of(x) == 3), SJ_ERROR_SHAPE,
            "the input must be a sequence of vectors or a batch of those, but is %s", Describe(x));
    bool is_batched = rank_of(x) == 3, is_turned = is_batched && FLAG("batch_first");
    x = is_turned ? Transpose(x, 0, 1) : is_batched ? x : Unsqueeze(x, 1);
    Carry first = {inputs[0], NONE};
    if (is_lstm(layer) && !is_none(inputs[0])) {
        REQUIRE(is_nest(inputs[0]) && inputs[0].count == 2, SJ_ERROR_ARGUMENT,
                "'state' must be a tuple of h and c, but is %s", Describe(inputs[0]));
        first = (Carry){inputs[0].items[0], inputs[0].items[1]};
    }
    first.h = first_state(t, layer, first.h, x, width_of(layer), is_batched);
    if (is_lstm(layer)) first.c = first_state(t, layer, first.c, x, layer->features, is_batched);

    int directions = directions_of(layer), passes = (int)INTEGER("num_layers") * directions;
    Value h = value_nest(t->arena, VALUE_LIST, NULL, passes),
          c = value_nest(t->arena, VALUE_LIST, NULL, passes);
    for (int start = 0; start < passes; start += directions) {
        double rate = start ? layer_dropout_rate(t, layer, "dropout") : 0;
        if (rate > 0) x = Call("aten.dropout", x, rate, (bool)true);
        Value outputs = value_nest(t->arena, VALUE_LIST, NULL, directions);
        for (int pass = start; pass < start + directions; pass++) {
            Carry carry = {Select(first.h, 0, pass), NONE};
            if (is_lstm(layer)) carry.c = Select(first.c, 0, pass);
            outputs.items[pass - start] = run_pass(t, layer, pass, x, &carry);
            h.items[pass] = carry.h, c.items[pass] = carry.c;
        }
        x = directions == 1 ? outputs.items[0] : Call("aten.cat", outputs, 2);
    }
    x = is_turned ? Transpose(x, 0, 1) : is_batched ? x : Select(x, 1, 0);
    h = last_state(t, h, is_batched);
    return Tuple(x, is_lstm(layer) ? Tuple(h, last_state(t, c, is_batched)) : h);
}

#define RECURRENT_SETTINGS                                                      \
    {"num_layers", DOMAIN_COUNT, 1}, BIAS, {"batch_first", DOMAIN_FLAG, false}, \
        {"dropout", DOMAIN_FRACTION, 0}, {"bidirectional", DOMAIN_FLAG, false}, DTYPE

static const LayerKind LSTM = {
    "lstm", recurrent_forward, SETTING_TABLE(RECURRENT_SETTINGS, {"proj_size", DOMAIN_INDEX, 0}), {"state"}};
static const LayerKind GRU = {"gru", recurrent_forward, SETTING_TABLE(RECURRENT_SETTINGS), {"state"}};

static void add_parameters(sj_module *layer, int gates, int64_t inputs, int64_t hidden) {
    REQUIRE(inputs > 0 && hidden > 0 && hidden <= INT32_MAX, SJ_ERROR_SHAPE,
            "there cannot be %" PRId64 " inputs and %" PRId64 " hidden features", inputs, hidden);
    REQUIRE(INTEGER("num_layers") <= INT16_MAX, SJ_ERROR_ARGUMENT, "there cannot be %" PRId64 " layers",
            INTEGER("num_layers"));
    layer->features = hidden;
    layer->parts = gates;
    REQUIRE(!is_lstm(layer) || INTEGER("proj_size") < hidden, SJ_ERROR_ARGUMENT,
            "'proj_size' must be below the %" PRId64 " hidden features", hidden);
    SCRATCH_ARENA(scratch);
    int directions = directions_of(layer);
    int64_t rows = gates * hidden, width = width_of(layer);
    for (int pass = 0; pass < INTEGER("num_layers") * directions; pass++) {
        const struct {
            const char *stem;
            bool exists;
            int rank;
            int64_t sizes[2];
        } tensors[] = {
            {"weight_ih", true, 2, {rows, pass < directions ? inputs : directions * width}},
            {"weight_hh", true, 2, {rows, width}},
            {"bias_ih", FLAG("bias"), 1, {rows}},
            {"bias_hh", FLAG("bias"), 1, {rows}},
            {"weight_hr", width < hidden, 2, {width, hidden}},
        };
        for (int i = 0; i < COUNT_OF(tensors); i++)
            if (tensors[i].exists)
                layer_add_uniform(layer, tensor_name(scratch, layer, tensors[i].stem, pass), tensors[i].rank,
                                  tensors[i].sizes, 1 / sqrt((double)hidden));
    }
}

sj_module *sj_add_lstm(sj_module *parent, const char *name, int64_t inputs, int64_t hidden,
                       const sj_setting *settings) {
    ADDING(LSTM);
    add_parameters(layer, 4, inputs, hidden);
    return layer;
}

sj_module *sj_add_gru(sj_module *parent, const char *name, int64_t inputs, int64_t hidden,
                      const sj_setting *settings) {
    ADDING(GRU);
    add_parameters(layer, 3, inputs, hidden);
    return layer;
}
