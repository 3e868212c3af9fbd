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

COMPOSITE(python_scan,
          "stepjit::python_scan(int body, Tensor[] carried, Tensor[] sequences, bool reversed) -> Tensor[]",
          .traits = OP_INLINE | OP_FALLIBLE) {
    return scan_function(t, call_python, callable_at(args[0]), args[1], args[2], hint_of(args[3]));
}
