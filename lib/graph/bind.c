// Matches the arguments of a call to an operator's parameters.
#include "lib/graph/operator.h"

static bool is_integer(Value value) {
    return is_static_number(value) && !dtype_is_real(dtype_of(value));
}

// Brings one item to the parameter's kind, if it can be.
static bool coerce(Value *value, ParameterKind kind) {
    if (value->kind == VALUE_SYM) *value = value_sym(value->sym);
    if (kind == PARAMETER_ANY || (value->kind == VALUE_NODE && !value->node->type)) return true;
    switch (kind) {
    case PARAMETER_TENSOR: return is_tensor(*value) || is_number(*value);
    case PARAMETER_SCALAR: return is_number(*value);
    case PARAMETER_STRING: return value->kind == VALUE_STRING;
    case PARAMETER_DTYPE: return value->kind == VALUE_DTYPE;
    default: break;
    }
    if (!is_integer(*value)) return false;
    if (value->kind == VALUE_SYM && kind == PARAMETER_SYM_INT) {
        *value = value_sym(sym_promote(value->sym, NUMBER_INT));
        return true;
    }
    int64_t integer = value->kind == VALUE_SYM ? sym_specialize(value->sym).integer : value->number.integer;
    *value = kind == PARAMETER_BOOL ? value_bool(integer) : value_int(integer);
    return true;
}

static _Noreturn void refuse(Arena *arena, const Parameter *parameter, Value given, Value culprit) {
    bool wants_size = parameter->kind >= PARAMETER_SYM_INT && parameter->kind <= PARAMETER_BOOL;
    if (wants_size && is_number(culprit) && !is_static_number(culprit))
        fail(
            SJ_ERROR_UNSUPPORTED,
            "'%s' is computed from a tensor's data, so it is not known while tracing; pass it to the step as "
            "an argument instead",
            parameter->name);
    fail(SJ_ERROR_ARGUMENT, "'%s' must be %s, not %s", parameter->name, parameter->type,
         describe(arena, given));
}

static Value bind_one(Arena *arena, const Parameter *parameter, Value given) {
    Value value = value_keyed(NULL, given);
    if (is_none(value) && parameter->is_optional) return value;
    if (!parameter->is_list || (value.kind == VALUE_NODE && !value.node->type)) {
        if (!coerce(&value, parameter->kind)) refuse(arena, parameter, given, value);
        return value;
    }
    bool repeated = !is_nest(value);
    if (value.kind == VALUE_DICT || (repeated && parameter->list_length == 0))
        refuse(arena, parameter, given, NONE);
    Value list = value_nest(arena, VALUE_LIST, NULL, repeated ? parameter->list_length : value.count);
    for (int i = 0; i < list.count; i++) {
        Value *item = &list.items[i];
        *item = repeated ? value : value_keyed(NULL, value.items[i]);
        if (is_none(*item) && parameter->has_optional_items) continue;
        if (!coerce(item, parameter->kind)) refuse(arena, parameter, given, *item);
    }
    return list;
}

static int parameter_named(const Op *op, const char *name) {
    for (int i = 0; i < op->parameter_count; i++)
        if (same_string(op->parameters[i].name, name)) return i;
    fail(SJ_ERROR_ARGUMENT, "there is no argument '%s' in %s", name, op->schema);
}

Value op_bind(Arena *arena, const Op *op, const Value *args, int count) {
    Value bound = value_nest(arena, VALUE_TUPLE, NULL, op->parameter_count);
    bool *given = NEW_ARRAY(arena, bool, op->parameter_count);
    for (int i = 0, positional = 0; i < count; i++) {
        int index = args[i].key ? parameter_named(op, args[i].key) : positional++;
        REQUIRE(index < op->parameter_count, SJ_ERROR_ARGUMENT, "too many arguments for %s", op->schema);
        REQUIRE(!given[index], SJ_ERROR_ARGUMENT, "'%s' is given twice", op->parameters[index].name);
        given[index] = true;
        bound.items[index] = args[i];
        if (!op->parameters[index].is_variadic || args[i].key) continue;
        int rest = 1;
        while (i + rest < count && !args[i + rest].key) rest++;
        // Binding what is already bound passes the later parameters by position too.
        if (is_nest(args[i]) && (rest == 1 || rest == op->parameter_count - index)) continue;
        bound.items[index] = value_nest(arena, VALUE_LIST, args + i, rest);
        i += rest - 1;
    }
    for (int i = 0; i < op->parameter_count; i++) {
        const Parameter *parameter = &op->parameters[i];
        if (!given[i] && parameter->is_variadic) given[i] = true, bound.items[i] = (Value){VALUE_LIST};
        REQUIRE(given[i] || parameter->has_default, SJ_ERROR_ARGUMENT, "'%s' is missing for %s",
                parameter->name, op->schema);
        bound.items[i] = bind_one(arena, parameter, given[i] ? bound.items[i] : parameter->default_value);
    }
    return bound;
}
