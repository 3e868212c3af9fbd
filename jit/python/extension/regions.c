// Operators for loops whose bodies Python traces.
//
// Each takes the id of a callable, which is called while the operator is being recorded and never afterwards.
// It gets a tracer of its own and the body's parameters, may use any value of the trace, and gives a list.
#include "jit/python/extension/extension.h"
#include "lib/ops/control/control.h"

static void *callable_at(Value id) {
    return (void *)(intptr_t)id.number.integer; // NOLINT(performance-no-int-to-ptr)
}

static Value call_python(Trace *t, Value parameters, void *callable) {
    return as_tuple(t, trace_with_python(t, callable, parameters));
}

static bool has_constant_length(Value sequences) {
    return sym_is_constant(sym_resolve(size_of(sequences.items[0], 0)));
}

COMPOSITE(python_scan,
          "stepjit::python_scan(int body, Tensor[] carried, Tensor[] sequences, bool reversed) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    bool is_dynamic = t->is_exported && args[2].count && !has_constant_length(args[2]);
    Value results = scan_function(t, call_python, callable_at(args[0]), args[1], args[2], hint_of(args[3]));
    REQUIRE(
        !is_dynamic || !has_constant_length(args[2]), SJ_ERROR_UNSUPPORTED,
        "a loop that draws random numbers, or holds a collective or another long loop, has to be unrolled, "
        "so its length cannot be dynamic");
    return results;
}

static Value first_parameter(Trace *t, Value parameters, void *user) {
    return part_of(parameters, 0, 1);
}

// The first arguments of stepjit.loop, for a loop that goes on while the first value that it carries is true.
static Value while_arguments(Trace *t, Value body, Value carried) {
    InnerFunction inner[] = {{"condition", first_parameter}, {"body", call_python, callable_at(body)}};
    Value others = trace_inner_functions(t, Joined(carried), inner, COUNT_OF(inner));
    return Tuple(inner[0].graph, inner[1].graph, Joined(carried, others), carried.count);
}

COMPOSITE(python_while, "stepjit::python_while(int body, Tensor[] carried) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    return trace_call(t, op_named("stepjit.loop"), while_arguments(t, args[0], args[1]));
}

// `backward` takes the gradients and then what was carried into a turn, and gives the gradients ahead of it.
COMPOSITE(
    python_while_backward,
    "stepjit::python_while_backward(int body, Tensor[] carried, int backward, Tensor[] grads) -> Tensor[]",
    .traits = OP_INLINE | OP_FALLIBLE) {
    Value forward = while_arguments(t, args[0], args[1]);
    InnerFunction back = {"backward_body", call_python, callable_at(args[2])};
    Value others = trace_inner_functions(t, Joined(args[3], args[1]), &back, 1);
    return trace_call(t, op_named("stepjit.loop_backward"),
                      Joined(forward, Tuple(back.graph, args[3], others)));
}
