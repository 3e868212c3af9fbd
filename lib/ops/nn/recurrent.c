// Recurrent layers and their cells. A sequence is unrolled, so its length is a constant of the graph.
#include "lib/base/strings.h"
#include "lib/ops/nn/nn.h"

#define Linear(x, weight, bias) Call("aten.linear", x, weight, bias)

typedef struct State {
    Value h, c; // only an LSTM has the second
} State;

// Of one layer in one direction. The last three may be None.
typedef struct Weights {
    Value input, hidden, input_bias, hidden_bias, projection;
} Weights;

// Takes the products of the input and of the state with their weights, biases included.
typedef State Step(Trace *t, Value from_input, Value from_state, State state);

static Value gate(Trace *t, Value gates, int index, int count) {
    return Call("operator.getitem", Call("aten.chunk", gates, count, -1), index);
}

typedef struct LstmGates {
    Value input, forget, candidate, output;
} LstmGates;

static LstmGates lstm_gates(Trace *t, Value sums) {
    require_real(t, sums);
    return (LstmGates){Sigmoid(gate(t, sums, 0, 4)), Sigmoid(gate(t, sums, 1, 4)), Tanh(gate(t, sums, 2, 4)),
                       Sigmoid(gate(t, sums, 3, 4))};
}

static State lstm_step(Trace *t, Value from_input, Value from_state, State state) {
    LstmGates gates = lstm_gates(t, Add(from_input, from_state));
    Value c = Add(Mul(gates.forget, state.c), Mul(gates.input, gates.candidate));
    return (State){Mul(gates.output, Tanh(c)), c};
}

static State gru_step(Trace *t, Value from_input, Value from_state, State state) {
    require_real(t, from_input);
    Value reset = Sigmoid(Add(gate(t, from_input, 0, 3), gate(t, from_state, 0, 3)));
    Value update = Sigmoid(Add(gate(t, from_input, 1, 3), gate(t, from_state, 1, 3)));
    Value candidate = Tanh(Add(gate(t, from_input, 2, 3), Mul(reset, gate(t, from_state, 2, 3))));
    return (State){Add(Mul(Sub(state.h, candidate), update), candidate)};
}

static State tanh_step(Trace *t, Value from_input, Value from_state, State state) {
    return (State){Tanh(Add(from_input, from_state))};
}

static State relu_step(Trace *t, Value from_input, Value from_state, State state) {
    return (State){Call("aten.relu", Add(from_input, from_state))};
}

static Step *step_of(const Op *op) {
    const char *name = op->short_name;
    return after_prefix(name, "lstm")       ? lstm_step
           : after_prefix(name, "gru")      ? gru_step
           : after_prefix(name, "rnn_tanh") ? tanh_step
                                            : relu_step;
}

static State state_in(Trace *t, Value hx) {
    REQUIRE(!is_nest(hx) || hx.count == 2, SJ_ERROR_ARGUMENT, "an LSTM's state is two tensors, not %s",
            Describe(hx));
    return is_nest(hx) ? (State){hx.items[0], hx.items[1]} : (State){hx};
}

// Cells

static Value cell(Trace *t, const Op *op, const Value *args) {
    State state = state_in(t, args[1]);
    state = step_of(op)(t, Linear(args[0], args[2], args[4]), Linear(state.h, args[3], args[5]), state);
    return is_none(state.c) ? state.h : Tuple(state.h, state.c);
}

#define CELL(name, state, results, example)                                                      \
    OPERATOR(name##_cell,                                                                        \
             "aten::" #name "_cell(Tensor input, " state                                         \
             " hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> " results, \
             .traits = OP_INLINE, .compose = cell, .examples = "x[n,3], " example)

CELL(lstm, "Tensor[]", "(Tensor, Tensor)", "[x[n,2], x[n,2]], x[8,3], x[8,2], x[8], x[8]");
CELL(gru, "Tensor", "Tensor", "x[n,2], x[6,3], x[6,2], x[6], x[6]");
CELL(rnn_tanh, "Tensor", "Tensor", "x[n,2], x[2,3], x[2,2]");
CELL(rnn_relu, "Tensor", "Tensor", "x[n,2], x[2,3], x[2,2]");

// Layers

// `input` is [length, batch, width]. Gives all the outputs, and leaves the last state in `state`.
static Value run_layer(Trace *t, Step *step, Value input, Weights weights, State *state, bool is_reversed) {
    require_rank(t, input, 3, "the input");
    Value from_inputs = Linear(input, weights.input, weights.input_bias);
    Value outputs = value_nest(t->arena, VALUE_LIST, NULL, unrolled_length(t, size_of(input, 0)));
    for (int turn = 0; turn < outputs.count; turn++) {
        int time = is_reversed ? outputs.count - 1 - turn : turn;
        *state = step(t, Call("aten.select.int", from_inputs, 0, time),
                      Linear(state->h, weights.hidden, weights.hidden_bias), *state);
        if (!is_none(weights.projection)) state->h = Linear(state->h, weights.projection, NONE);
        outputs.items[time] = state->h;
    }
    return Call("aten.stack", outputs);
}

static Weights weights_at(Value params, int index, int count, bool has_biases) {
    int each = params.count / count, plain = has_biases ? 4 : 2;
    REQUIRE(params.count == each * count && (each == plain || each == plain + 1), SJ_ERROR_ARGUMENT,
            "there are %d weights and biases, but must be %d", params.count, plain * count);
    const Value *own = params.items + index * each;
    return (Weights){own[0], own[1], has_biases ? own[2] : NONE, has_biases ? own[3] : NONE,
                     each > plain ? own[plain] : NONE};
}

static Value layers(Trace *t, const Op *op, const Value *args) {
    enum { INPUT, STATE, PARAMS, HAS_BIASES, LAYERS, DROPOUT, IS_TRAINING, IS_BIDIRECTIONAL, IS_BATCH_FIRST };
    int64_t depth = hint_of(args[LAYERS]);
    REQUIRE(depth >= 1 && depth <= args[PARAMS].count, SJ_ERROR_ARGUMENT, "the weights do not make %s layers",
            Describe(depth));
    int directions = 1 + (int)hint_of(args[IS_BIDIRECTIONAL]), count = (int)depth * directions;
    State first = state_in(t, args[STATE]);
    Value x = hint_of(args[IS_BATCH_FIRST]) ? Transpose(args[INPUT], 0, 1) : args[INPUT];
    Value last_h = value_nest(t->arena, VALUE_LIST, NULL, count), last_c = value_copy(t->arena, last_h);
    for (int index = 0; index < count;) {
        if (index) x = Call("aten.dropout", x, args[DROPOUT], args[IS_TRAINING]);
        Value outputs = value_nest(t->arena, VALUE_LIST, NULL, directions);
        for (int direction = 0; direction < directions; direction++, index++) {
            State state = {Call("aten.select.int", first.h, 0, index),
                           is_none(first.c) ? NONE : Call("aten.select.int", first.c, 0, index)};
            outputs.items[direction] = run_layer(
                t, step_of(op), x, weights_at(args[PARAMS], index, count, hint_of(args[HAS_BIASES])), &state,
                direction);
            last_h.items[index] = state.h;
            last_c.items[index] = state.c;
        }
        x = directions == 1 ? outputs.items[0] : Call("aten.cat", outputs, 2);
    }
    if (hint_of(args[IS_BATCH_FIRST])) x = Transpose(x, 0, 1);
    last_h = Call("aten.stack", last_h);
    return is_none(first.c) ? Tuple(x, last_h) : Tuple(x, last_h, Call("aten.stack", last_c));
}

#define LAYER(name, state, results, text)                                                                 \
    OPERATOR(name,                                                                                        \
             "aten::" #name ".input(Tensor input, " state                                                 \
             " hx, Tensor[] params, bool has_biases, int num_layers, "                                    \
             "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, " results ")", \
             .traits = OP_INLINE, .compose = layers, .examples = text)

LAYER(lstm, "Tensor[]", "Tensor, Tensor",
      "x[2,n,3], [x[1,n,1], x[1,n,2]], [x[8,3], x[8,1], x[1,2]], False, 1, 0.0, False, False, False");
LAYER(gru, "Tensor", "Tensor",
      "x[n,2,3], x[1,n,2], [x[6,3], x[6,2], x[6], x[6]], True, 1, 0.0, False, False, True");
LAYER(rnn_tanh, "Tensor", "Tensor",
      "x[2,n,3], x[2,n,2], [x[2,3], x[2,2], x[2,3], x[2,2]], False, 1, 0.0, False, True, False");
LAYER(rnn_relu, "Tensor", "Tensor",
      "x[2,n,3], x[2,n,2], [x[2,3], x[2,2], x[2,2], x[2,2]], False, 2, 0.0, False, False, False");

// One direction of one layer of an LSTM, which make_fx records as aten.mkldnn_rnn_layer. These two do not
// have ATen's names, since they cannot be mixed with ATen's: oneDNN's workspace is empty here, and the
// backward operator computes the forward pass again.

static Weights layer_weights(Trace *t, const Value *args, Value mode, Value has_biases) {
    REQUIRE(value_is(mode, 2), SJ_ERROR_UNSUPPORTED, "the mode must be 2, for an LSTM, not %s",
            Describe(mode));
    return (Weights){args[1], args[2], hint_of(has_biases) ? args[3] : NONE,
                     hint_of(has_biases) ? args[4] : NONE};
}

COMPOSITE(rnn_layer,
          "mkldnn::rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor weight3, "
          "Tensor hx_, "
          "Tensor cx_, bool reverse, int[] batch_sizes, int mode, int hidden_size, int num_layers, bool "
          "has_biases, "
          "bool bidirectional, bool batch_first, bool train) -> (Tensor, Tensor, Tensor, Tensor)",
          .traits = OP_INLINE) {
    State state = {args[5], args[6]};
    Value outputs =
        run_layer(t, lstm_step, args[0], layer_weights(t, args, args[9], args[12]), &state, hint_of(args[7]));
    return Tuple(outputs, state.h, state.c, Full(as_dims(t, List(0)), 0, SJ_U8));
}

// Gives the gradient of the gates' sums, and turns that of the state after the step into that of the cell
// before.
static Value lstm_step_backward(Trace *t, Value sums, State before, State after, State *grad) {
    LstmGates gates = lstm_gates(t, sums);
    Value squashed = Tanh(after.c),
          c = Add(grad->c, Call("aten.tanh_backward", Mul(grad->h, gates.output), squashed));
    grad->c = Mul(c, gates.forget);
    return Call("aten.cat",
                List(Call("aten.sigmoid_backward", Mul(c, gates.candidate), gates.input),
                     Call("aten.sigmoid_backward", Mul(c, before.c), gates.forget),
                     Call("aten.tanh_backward", Mul(c, gates.input), gates.candidate),
                     Call("aten.sigmoid_backward", Mul(grad->h, squashed), gates.output)),
                -1);
}

static Value or_zeros(Trace *t, Value grad, Value like) {
    return is_none(grad) ? zeros_like(t, like) : grad;
}

// The sum over time and batch of the outer products.
static Value weight_gradient(Trace *t, Value grads, Value inputs) {
    return Call("aten.einsum", "tbo,tbi->oi", List(grads, inputs));
}

COMPOSITE(
    rnn_layer_backward,
    "mkldnn::rnn_layer_backward(Tensor input, Tensor weight1, Tensor weight2, Tensor weight3, Tensor "
    "weight4, "
    "Tensor hx_, Tensor cx_tmp, Tensor output, Tensor hy_, Tensor cy_, Tensor? grad_output, Tensor? grad_hy, "
    "Tensor? grad_cy, bool reverse, int mode, int hidden_size, int num_layers, bool has_biases, bool train, "
    "bool "
    "bidirectional, int[] batch_sizes, bool batch_first, Tensor workspace) -> (Tensor, Tensor, Tensor, "
    "Tensor, "
    "Tensor, Tensor, Tensor)",
    .traits = OP_INLINE) {
    require_rank(t, args[0], 3, "the input");
    Weights weights = layer_weights(t, args, args[14], args[17]);
    int length = unrolled_length(t, size_of(args[0], 0)), first = hint_of(args[13]) ? length - 1 : 0,
        way = first ? -1 : 1;
    Value from_inputs = Linear(args[0], weights.input, weights.input_bias),
          grad_outputs = or_zeros(t, args[10], args[7]);
    Value sums = value_nest(t->arena, VALUE_LIST, NULL, length), earlier = value_copy(t->arena, sums);
    State *states = NEW_ARRAY(t->arena, State, length + 1),
          grad = {or_zeros(t, args[11], args[5]), or_zeros(t, args[12], args[6])};
    states[0] = (State){args[5], args[6]};
    for (int turn = 0, time = first; turn < length; turn++, time += way) {
        earlier.items[time] = states[turn].h;
        sums.items[time] = Add(Call("aten.select.int", from_inputs, 0, time),
                               Linear(states[turn].h, weights.hidden, weights.hidden_bias));
        states[turn + 1] = lstm_step(t, sums.items[time], Lift(0), states[turn]);
    }
    Value grads = value_nest(t->arena, VALUE_LIST, NULL, length);
    for (int turn = length - 1, time = first + way * turn; turn >= 0; turn--, time -= way) {
        grad.h = Add(grad.h, Call("aten.select.int", grad_outputs, 0, time));
        grads.items[time] = lstm_step_backward(t, sums.items[time], states[turn], states[turn + 1], &grad);
        grad.h = Call("aten.matmul", grads.items[time], weights.hidden);
    }
    grads = Call("aten.stack", grads);
    Value bias = Call("aten.sum.dim_IntList", grads, List(0, 1));
    return Tuple(Call("aten.matmul", grads, weights.input), weight_gradient(t, grads, args[0]),
                 weight_gradient(t, grads, Call("aten.stack", earlier)), bias, dense_copy(t, bias), grad.h,
                 grad.c);
}
