// The calls with which Dynamo's graphs switch PyTorch's modes. A switch lasts to the end of its graph.
#include "lib/ops/define.h"

#define SWITCH(id, schema) COMPOSITE(id, schema, .traits = OP_INLINE | OP_EFFECT)

SWITCH(set_grad_enabled, "_C::_set_grad_enabled(bool mode) -> ()") {
    t->grad_enabled = hint_of(args[0]);
    return NONE;
}

// Gives whether gradients were recorded.
SWITCH(enter_inference_mode, "grad_mode::_enter_inference_mode(bool mode) -> bool") {
    bool was_enabled = t->grad_enabled;
    t->grad_enabled = !hint_of(args[0]);
    return value_bool(was_enabled);
}

SWITCH(exit_inference_mode, "grad_mode::_exit_inference_mode(bool outer) -> ()") {
    return Call("_C._set_grad_enabled", args[0]);
}

// Gives the dtype that was in force, or None.
SWITCH(enter_autocast, "autocast_mode::_enter_autocast(str device_type, ScalarType? dtype=None, bool "
                       "enabled=True, bool? cache_enabled=None) -> Any") {
    Value outer = t->autocast.is_on ? value_dtype(t->autocast.dtype) : NONE;
    bool is_cpu = same_string(args[0].text, "cpu");
    REQUIRE(is_cpu || !hint_of(args[2]), SJ_ERROR_UNSUPPORTED,
            "stepjit knows the casts of autocast only on the CPU, not on '%s'", args[0].text);
    if (is_cpu) t->autocast = (Autocast){hint_of(args[2]), dtype_or(args[1], dtype_or(outer, SJ_BF16))};
    return outer;
}

SWITCH(exit_autocast, "autocast_mode::_exit_autocast(ScalarType? outer) -> ()") {
    t->autocast = (Autocast){!is_none(args[0]), dtype_or(args[0], SJ_BF16)};
    return NONE;
}

COMPOSITE(log_usage, "_C::_log_api_usage_once(str event) -> ()", .traits = OP_INLINE) {
    return NONE;
}
