// PyTorch's operators that only wrap a part of a graph, which is inlined. It may write to its operands.
#include "lib/ops/control/control.h"

#define WRAPPER(name, before, after)                                                                         \
    COMPOSITE(name, "higher_order::" #name "(" before "Any body, Any(a!)[] *operands" after ") -> Tensor[]", \
              .traits = OP_INLINE | OP_EFFECT)

WRAPPER(wrap, "", "") {
    return inline_graph(t, args[0], args[1]);
}

WRAPPER(
    tag_activation_checkpoint, "",
    ", *, Any use_reentrant=None, Any preserve_rng_state=None, Any determinism_check=None, Any debug=None, "
    "Any early_stop=None, Any context_fn=None") {
    return inline_graph(t, args[0], args[1]);
}

COMPOSITE(invoke_subgraph,
          "higher_order::invoke_subgraph(Any body, Any name, Any(a!)[] *operands) -> Tensor[]",
          .traits = OP_INLINE | OP_EFFECT) {
    return inline_graph(t, args[0], args[2]);
}

WRAPPER(wrap_with_set_grad_enabled, "bool enabled, ", "") {
    bool was_enabled = t->grad_enabled;
    t->grad_enabled = hint_of(args[0]);
    Value result = inline_graph(t, args[1], args[2]);
    t->grad_enabled = was_enabled;
    return result;
}

WRAPPER(wrap_with_autocast, "str device_type, ScalarType? dtype, bool enabled, bool? cache_enabled, ", "") {
    Value outer = Call("autocast_mode._enter_autocast", args[0], args[1], args[2]);
    Value result = inline_graph(t, args[4], args[5]);
    Call("autocast_mode._exit_autocast", outer);
    return result;
}

// The forward graph gives the function's results, and then what it saves for the backward one.
COMPOSITE(autograd_function_apply,
          "higher_order::autograd_function_apply(Any forward, Any backward, Any(a!)[] *operands, *, "
          "Any non_differentiable_idx=None, Any saved_for_backward_idx=None) -> Tensor[]",
          .traits = OP_INLINE | OP_EFFECT) {
    FOR_EACH (operand, args[2])
        REQUIRE(!t->grad_enabled || !is_tensor(*operand) || !operand->node->variable, SJ_ERROR_UNSUPPORTED,
                "a graph with an autograd.Function cannot be differentiated");
    return Call("operator.getitem", inline_graph(t, args[0], args[2]), 0);
}
