// Recurrent layers and their cells.
#include "lib/base/strings.h"
#include "lib/ops/control/control.h"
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

typedef struct GruGates {
    Value reset, update, candidate;
} GruGates;

static GruGates gru_gates(Trace *t, Value from_input, Value from_state) {
    require_real(t, from_input);
    Value reset = Sigmoid(Add(gate(t, from_input, 0, 3), gate(t, from_state, 0, 3)));
    Value update = Sigmoid(Add(gate(t, from_input, 1, 3), gate(t, from_state, 1, 3)));
    return (GruGates){reset, update,
                      Tanh(Add(gate(t, from_input, 2, 3), Mul(reset, gate(t, from_state, 2, 3))))};
}

static State gru_step(Trace *t, Value from_input, Value from_state, State state) {
    GruGates gates = gru_gates(t, from_input, from_state);
    return (State){Add(Mul(Sub(state.h, gates.candidate), gates.update), gates.candidate)};
}

static State tanh_step(Trace *t, Value from_input, Value from_state, State state) {
    return (State){Tanh(Add(from_input, from_state))};
}

static State relu_step(Trace *t, Value from_input, Value from_state, State state) {
    return (State){Call("aten.relu", Add(from_input, from_state))};
}

// `name` begins with that of a cell.
static Step *step_of(const char *name) {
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
    state = step_of(op->short_name)(t, Linear(args[0], args[2], args[4]), Linear(state.h, args[3], args[5]),
                                    state);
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

// One layer in one direction.
typedef struct Layer {
    Step *step;
    Weights weights;
    bool is_reversed;
    bool saves; // each turn also gives what the backward pass needs
} Layer;

// A row that is not active keeps what it had. `active` may be None.
static Value if_active(Trace *t, Value active, Value x, Value otherwise) {
    return is_none(active) || is_none(x) ? x : Where(active, x, otherwise);
}

// A GRU's gradient needs the state's share of the gates apart. For the other cells the sum will do.
static Value forward_turn(Trace *t, Value parameters, void *user) {
    const Layer *layer = user;
    const Value *args = parameters.items, from_input = args[2], active = args[3];
    Value from_state = Linear(args[0], layer->weights.hidden, layer->weights.hidden_bias);
    State next = layer->step(t, from_input, from_state, (State){args[0], args[1]});
    if (!is_none(layer->weights.projection)) next.h = Linear(next.h, layer->weights.projection, NONE);
    Value results =
        Tuple(if_active(t, active, next.h, args[0]), if_active(t, active, next.c, args[1]), next.h);
    if (!layer->saves) return results;
    return Joined(
        results, Tuple(layer->step == gru_step ? from_state : Add(from_input, from_state), args[0], args[1]));
}

// `input` is [length, batch, width]. Gives the last state and the outputs. If it saves, the gates and the two
// parts of the state before each turn follow.
static Value run_layer(Trace *t, Layer layer, Value input, State state, Value active) {
    require_rank(t, input, 3, "the input");
    Value from_inputs = Linear(input, layer.weights.input, layer.weights.input_bias);
    return scan_function(t, forward_turn, &layer, Tuple(state.h, state.c), Tuple(from_inputs, active),
                         layer.is_reversed);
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
            Layer layer = {step_of(op->short_name),
                           weights_at(args[PARAMS], index, count, hint_of(args[HAS_BIASES])), direction};
            const Value *results = run_layer(t, layer, x, state, NONE).items;
            last_h.items[index] = results[0], last_c.items[index] = results[1],
            outputs.items[direction] = results[2];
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

// The backward pass of a layer, for graphs that were differentiated elsewhere

// These give the gradients of the input's and of the state's shares of the gates. They turn `grad`, of the
// state after the step, into what reaches the state before it other than through its product.

static Value lstm_step_backward(Trace *t, Value sums, State before, State *grad) {
    LstmGates gates = lstm_gates(t, sums);
    Value squashed = Tanh(Add(Mul(gates.forget, before.c), Mul(gates.input, gates.candidate))),
          c = Add(grad->c, Call("aten.tanh_backward", Mul(grad->h, gates.output), squashed));
    Value of_sums = Call("aten.cat",
                         List(Call("aten.sigmoid_backward", Mul(c, gates.candidate), gates.input),
                              Call("aten.sigmoid_backward", Mul(c, before.c), gates.forget),
                              Call("aten.tanh_backward", Mul(c, gates.input), gates.candidate),
                              Call("aten.sigmoid_backward", Mul(grad->h, squashed), gates.output)),
                         -1);
    *grad = (State){NONE, Mul(c, gates.forget)};
    return Tuple(NONE, of_sums);
}

static Value gru_step_backward(Trace *t, Value from_input, Value from_state, State before, State *grad) {
    GruGates gates = gru_gates(t, from_input, from_state);
    Value kept = Mul(grad->h, gates.update),
          candidate = Call("aten.tanh_backward", Sub(grad->h, kept), gates.candidate);
    Value reset = Call("aten.sigmoid_backward", Mul(candidate, gate(t, from_state, 2, 3)), gates.reset),
          update = Call("aten.sigmoid_backward", Mul(grad->h, Sub(before.h, gates.candidate)), gates.update);
    grad->h = kept;
    return Tuple(Call("aten.cat", List(reset, update, candidate), -1),
                 Call("aten.cat", List(reset, update, Mul(candidate, gates.reset)), -1));
}

static Value plain_step_backward(Trace *t, Step *step, Value sums, State *grad) {
    Value of_sums = step == tanh_step ? Call("aten.tanh_backward", grad->h, Tanh(sums))
                                      : Call("aten.threshold_backward", grad->h, sums, 0);
    grad->h = NONE;
    return Tuple(NONE, of_sums);
}

// It carries the state's gradient, and stacks those of the two shares of the gates and of the output. The
// first is None where it equals the second.
static Value backward_turn(Trace *t, Value parameters, void *user) {
    enum { OF_H, OF_C, OF_OUTPUT, GATES, H, C, FROM_INPUT, ACTIVE };
    const Layer *layer = user;
    const Value *args = parameters.items, active = args[ACTIVE], projection = layer->weights.projection;
    Value of_output = Add(if_active(t, active, args[OF_H], Lift(0)), args[OF_OUTPUT]);
    State before = {args[H], args[C]},
          grad = {is_none(projection) ? of_output : Call("aten.mm", of_output, projection),
                  if_active(t, active, args[OF_C], Lift(0))};
    Value shares = layer->step == lstm_step ? lstm_step_backward(t, args[GATES], before, &grad)
                   : layer->step == gru_step
                       ? gru_step_backward(t, args[FROM_INPUT], args[GATES], before, &grad)
                       : plain_step_backward(t, layer->step, args[GATES], &grad);
    Value of_h = Call("aten.mm", shares.items[1], layer->weights.hidden);
    if (!is_none(grad.h)) of_h = Add(of_h, grad.h);
    return Joined(Tuple(if_active(t, active, of_h, args[OF_H]), if_active(t, active, grad.c, args[OF_C])),
                  shares, Tuple(is_none(projection) ? NONE : of_output));
}

// The sum over time and batch of the outer products.
static Value weight_gradient(Trace *t, Value grads, Value inputs) {
    return Call("aten.mm", Transpose(Call("aten.flatten.using_ints", grads, 0, 1), 0, 1),
                Call("aten.flatten.using_ints", inputs, 0, 1));
}

static Value bias_gradient(Trace *t, Value grads) {
    return Call("aten.sum.dim_IntList", grads, List(0, 1));
}

// `grads` are those of the last state and of the outputs, and `saved` is what run_layer gave after those.
// Gives the gradients of the input, of the first state, and of the weights in their order.
static Value layer_backward(Trace *t, Layer layer, Value input, Value active, const Value *grads,
                            const Value *saved) {
    Weights weights = layer.weights;
    Value from_inputs = layer.step == gru_step ? Linear(input, weights.input, weights.input_bias) : NONE;
    const Value *own = scan_function(t, backward_turn, &layer, Tuple(grads[0], grads[1]),
                                     Tuple(grads[2], saved[0], layer.step == gru_step ? saved[1] : NONE,
                                           saved[2], from_inputs, active),
                                     !layer.is_reversed)
                           .items;
    Value of_state = own[3], of_input = is_none(own[2]) ? of_state : own[2], of_projection = NONE;
    if (!is_none(weights.projection))
        of_projection =
            weight_gradient(t, own[4], layer.step(t, saved[0], Lift(0), (State){saved[1], saved[2]}).h);
    return Tuple(Call("aten.matmul", of_input, weights.input), own[0], own[1],
                 weight_gradient(t, of_input, input), weight_gradient(t, of_state, saved[1]),
                 bias_gradient(t, of_input), bias_gradient(t, of_state), of_projection);
}

// The None items of a tuple become empty tensors, and all get memory of their own.
static Value as_tensors(Trace *t, Value tuple, sj_dtype dtype) {
    FOR_EACH (x, tuple)
        *x = is_none(*x) ? Full(as_dims(t, List(0)), 0, dtype)
                         : Call("stepjit.copy", *x, strides_contiguous(&type_of(*x)->sizes));
    return tuple;
}

#define ONE_LAYER                                                                                          \
    "str cell, Tensor input, Tensor w_ih, Tensor w_hh, Tensor? b_ih, Tensor? b_hh, Tensor? w_hr, Tensor? " \
    "active, bool reverse, "

static Layer layer_in(const Value *args, bool saves) {
    enum { CELL, INPUT, WEIGHTS, IS_REVERSED = 8 };
    const char *cell = args[CELL].text;
    REQUIRE(step_of(cell) != relu_step || same_string(cell, "rnn_relu"), SJ_ERROR_ARGUMENT,
            "the cell must be lstm, gru, rnn_tanh or rnn_relu, not '%s'", cell);
    const Value *own = &args[WEIGHTS];
    return (Layer){
        step_of(cell), {own[0], own[1], own[2], own[3], own[4]}, hint_of(args[IS_REVERSED]), saves};
}

// One direction of one layer, at any length. `active` is [length, batch, 1]: the outputs of the other rows
// mean nothing, and must get no gradient. A result that the cell lacks is empty.
COMPOSITE(
    recurrence,
    "stepjit::recurrence(" ONE_LAYER
    "Tensor h, Tensor? c) -> (Tensor h_n, Tensor c_n, Tensor output, Tensor gates, Tensor hs, Tensor cs)",
    .traits = OP_INLINE,
    .examples = "'lstm', x[n,2,3], x[8,3], x[8,2], x[8], x[8], None, b8[n,2,1], True, x[2,2], x[2,2]; "
                "'gru', x[n,2,3], x[6,3], x[6,2], None, None, None, None, False, x[2,2], None; "
                "! 'elman', x[2,2,3], x[2,3], x[2,2], None, None, None, None, False, x[2,2], None") {
    return as_tensors(t, run_layer(t, layer_in(args, true), args[1], (State){args[9], args[10]}, args[7]),
                      dtype_of(args[1]));
}

COMPOSITE(recurrence_backward,
          "stepjit::recurrence_backward(" ONE_LAYER
          "Tensor of_h, Tensor? of_c, Tensor of_output, Tensor gates, Tensor hs, Tensor? cs) -> "
          "(Tensor of_input, Tensor of_h, Tensor of_c, Tensor of_w_ih, Tensor of_w_hh, Tensor of_b_ih, "
          "Tensor of_b_hh, Tensor of_w_hr)",
          .traits = OP_INLINE,
          .examples = "'gru', x[n,2,3], x[6,3], x[6,2], x[6], x[6], None, None, False, x[2,2], None, "
                      "x[n,2,2], x[n,2,6], x[n,2,2], None") {
    return as_tensors(t, layer_backward(t, layer_in(args, false), args[1], args[7], args + 9, args + 12),
                      dtype_of(args[1]));
}

// One direction of one layer of an LSTM, which make_fx records as aten.mkldnn_rnn_layer. These two do not
// have ATen's names, since they cannot be mixed with ATen's: oneDNN's workspace is empty here, and the
// backward operator computes the forward pass again.

static Layer onednn_layer(Trace *t, const Value *args, Value reverse, Value mode, Value has_biases) {
    REQUIRE(value_is(mode, 2), SJ_ERROR_UNSUPPORTED, "the mode must be 2, for an LSTM, not %s",
            Describe(mode));
    Weights weights = {args[1], args[2], hint_of(has_biases) ? args[3] : NONE,
                       hint_of(has_biases) ? args[4] : NONE};
    return (Layer){lstm_step, weights, hint_of(reverse), true};
}

COMPOSITE(rnn_layer,
          "mkldnn::rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor weight3, "
          "Tensor hx_, Tensor cx_, bool reverse, int[] batch_sizes, int mode, int hidden_size, int "
          "num_layers, bool "
          "has_biases, bool bidirectional, bool batch_first, bool train) -> (Tensor, Tensor, Tensor, Tensor)",
          .traits = OP_INLINE) {
    const Value *own = run_layer(t, onednn_layer(t, args, args[7], args[9], args[12]), args[0],
                                 (State){args[5], args[6]}, NONE)
                           .items;
    return Tuple(own[2], own[0], own[1], Full(as_dims(t, List(0)), 0, SJ_U8));
}

static Value or_zeros(Trace *t, Value grad, Value like) {
    return is_none(grad) ? zeros_like(t, like) : grad;
}

COMPOSITE(
    rnn_layer_backward,
    "mkldnn::rnn_layer_backward(Tensor input, Tensor weight1, Tensor weight2, Tensor weight3, Tensor "
    "weight4, "
    "Tensor hx_, Tensor cx_tmp, Tensor output, Tensor hy_, Tensor cy_, Tensor? grad_output, Tensor? grad_hy, "
    "Tensor? grad_cy, bool reverse, int mode, int hidden_size, int num_layers, bool has_biases, bool train, "
    "bool bidirectional, int[] batch_sizes, bool batch_first, Tensor workspace) -> (Tensor, Tensor, Tensor, "
    "Tensor, Tensor, Tensor, Tensor)",
    .traits = OP_INLINE) {
    Layer layer = onednn_layer(t, args, args[13], args[14], args[17]);
    const Value *saved = run_layer(t, layer, args[0], (State){args[5], args[6]}, NONE).items + 3,
                grads[] = {or_zeros(t, args[11], args[5]), or_zeros(t, args[12], args[6]),
                           or_zeros(t, args[10], args[7])};
    const Value *own = layer_backward(t, layer, args[0], NONE, grads, saved).items;
    return Tuple(own[0], own[3], own[4], own[5], own[6], own[1], own[2]);
}
