// Finds the operator that a call means.
//
// make_fx names overloads. symbolic_trace and torch.compile print the calls that the user wrote, such as
// `x.view(n, -1)` and `x + y`. Those become the ATen operator that PyTorch would choose, so that a pattern
// matches however either side is spelt. What fits no operator is a leaf.
#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/reader.h"
#include "lib/trace/leaf.h"

typedef struct Call {
    Reader *reader;
    Arena *arena; // for what the node does not keep
    Value *args;
    int count;
} Call;

// Sorts

static Sort sort_of(const Call *call, Value value) {
    if (value.kind == VALUE_NODE) return call->reader->sorts.items[value.node->id];
    if (is_literal_number(value)) return SORT_NUMBER;
    if (value.kind != VALUE_LIST && value.kind != VALUE_TUPLE) return SORT_OTHER;
    return value.count && sort_of(call, value.items[0]) == SORT_TENSOR ? SORT_TENSORS : SORT_NUMBERS;
}

static Sort sort_of_arithmetic(const Call *call) {
    Sort sort = SORT_NUMBER;
    for (int i = 0; i < call->count; i++) {
        Sort operand = sort_of(call, call->args[i]);
        if (operand != SORT_NUMBER && (sort == SORT_NUMBER || sort == SORT_TENSOR)) sort = operand;
    }
    return sort;
}

static Sort sort_of_result(const Call *call, const Node *node) {
    const Value *args = node->args.items;
    if (is_item(node)) {
        Sort nest = sort_of(call, args[0]);
        if (nest != SORT_TENSOR && sort_of(call, args[1]) == SORT_OTHER) return nest; // a slice
        return nest == SORT_NUMBERS ? SORT_NUMBER : SORT_TENSOR;
    }
    const char *name = node->op->name, *result = strstr(node->op->schema, "-> ");
    if (!result) return SORT_TENSOR;
    result += strlen("-> ");
    if (after_prefix(name, "builtins.slice")) return SORT_OTHER;
    if (after_prefix(name, "builtins.getattr") && args[1].kind == VALUE_STRING &&
        is_among("dtype device", args[1].text))
        return SORT_OTHER;
    if (after_prefix(name, "operator.") && !after_prefix(result, "bool")) return sort_of_arithmetic(call);
    bool is_list = *result == '(' || strchr(result, '[');
    return strstr(result, "Tensor") || after_prefix(result, "Any") ? (is_list ? SORT_TENSORS : SORT_TENSOR)
                                                                   : (is_list ? SORT_NUMBERS : SORT_NUMBER);
}

// Overloads

static bool try_bind(Arena *arena, const Op *op, const Value *args, int count, Value *bound) {
    PROBE(false);
    *bound = op_bind(arena, op, args, count);
    return true;
}

// Binding takes any untyped node and any number for a tensor. Choosing an overload must be stricter.
static bool suits(const Call *call, const Parameter *parameter, Value value, bool takes_numbers) {
    Sort sort = sort_of(call, value);
    if (is_none(value) || value_equal(value, parameter->default_value) || (is_nest(value) && !value.count))
        return true;
    if (parameter->kind == PARAMETER_TENSOR)
        return parameter->is_list ? sort == SORT_TENSORS || is_nest(value)
                                  : sort == SORT_TENSOR || (takes_numbers && sort == SORT_NUMBER);
    if (parameter->kind == PARAMETER_ANY) return sort == SORT_OTHER && value.kind != VALUE_DTYPE;
    if (value.kind != VALUE_NODE) return true;
    if (parameter->kind == PARAMETER_DTYPE) return sort == SORT_OTHER;
    if (parameter->is_list) return sort == SORT_NUMBERS;
    // A parameter that has no annotation may be a number.
    return sort == SORT_NUMBER ||
           (takes_numbers && value.node->kind == NODE_PLACEHOLDER && !value.node->annotation);
}

// The arguments in the schema's order: a method's receiver goes to `self`, and sizes may be spread out.
static Value arrange(const Call *call, const Op *op, bool is_method) {
    Value args = value_nest(call->arena, VALUE_TUPLE, call->args, call->count);
    int given = 0, positional = 0;
    while (given < args.count && !args.items[given].key) given++;
    while (positional < op->parameter_count && !op->parameters[positional].is_keyword_only) positional++;
    if (is_method && given >= 2 && positional >= 2 && same_string(op->parameters[1].name, "self")) {
        args.items[0] = call->args[1];
        args.items[1] = call->args[0];
    }
    const Parameter *last = positional == is_method + 1 ? &op->parameters[is_method] : NULL;
    if (last && last->is_list && last->kind != PARAMETER_TENSOR && given >= positional &&
        (given > positional || sort_of(call, args.items[is_method]) == SORT_NUMBER)) {
        args.items[is_method] =
            value_nest(call->arena, VALUE_LIST, call->args + is_method, given - is_method);
        memmove(args.items + positional, args.items + given, (args.count - given) * sizeof *args.items);
        args.count -= given - positional;
        given = positional;
    }
    for (int i = 0; i < given && i < positional; i++) { // x.std(1) is about a dimension
        bool is_bool = args.items[i].kind == VALUE_BOOL,
             wants_bool = op->parameters[i].kind == PARAMETER_BOOL;
        if (is_literal_number(args.items[i]) && is_bool != wants_bool &&
            op->parameters[i].kind >= PARAMETER_SYM_INT)
            return NONE;
    }
    return given <= positional ? args : NONE;
}

static bool fits(const Call *call, const Op *op, bool is_method, bool takes_numbers, Value *bound) {
    Value args = arrange(call, op, is_method);
    if (is_none(args) || !try_bind(call->reader->graph->arena, op, args.items, args.count, bound))
        return false;
    for (int i = 0; i < op->parameter_count; i++)
        if (!suits(call, &op->parameters[i], bound->items[i], takes_numbers)) return false;
    return true;
}

static const Op *choose_overload(const Call *call, const char *name, bool is_method, Value *bound) {
    // PyTorch wraps a number into a tensor for these.
    const Op *wrapping = is_among("add sub mul div add_ sub_ mul_ div_", name)
                             ? op_find(format(call->arena, "aten.%s.Tensor", name))
                             : NULL;
    if (wrapping && fits(call, wrapping, is_method, true, bound)) return wrapping;

    const char *prefix = format(call->arena, "aten.%s.", name);
    int count, first = 0;
    const Op *const *table = op_table(&count);
    for (int end = count; first < end;) {
        int middle = (first + end) / 2;
        strcmp(table[middle]->name, prefix) < 0 ? (first = middle + 1) : (end = middle);
    }
    for (int takes_numbers = 0; takes_numbers < 2; takes_numbers++)
        for (int i = first; i < count && after_prefix(table[i]->name, prefix); i++)
            if (fits(call, table[i], is_method, takes_numbers, bound)) return table[i];
    return NULL;
}

// Python's spellings

static const char *renamed(const char *name) {
    static const char *const pairs[][2] = {
        {"size", "sym_size"},
        {"stride", "sym_stride"},
        {"numel", "sym_numel"},
        {"storage_offset", "sym_storage_offset"},
        {"math_floor", "math.floor"},
        {"math_ceil", "math.ceil"},
        {"math_trunc", "math.trunc"},
        {"math_sqrt", "math.sqrt"},
        {"torch._sym_sqrt", "math.sqrt"},
        {"abs", "operator.abs"},
        {"float", "torch.sym_float"},
        {"int", "torch.sym_int"},
    };
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (same_string(name, pairs[i][0])) return pairs[i][1];
    return name;
}

static const Op *choose_method(Call *call, const char *name, Value *bound) {
    static const char *const casts[DTYPE_COUNT] = {"bool", "byte", "char",     "short", "int",
                                                   "long", "half", "bfloat16", "float", "double"};
    for (sj_dtype dtype = 0; dtype <= SJ_F64 && call->count == 1; dtype++)
        if (same_string(name, casts[dtype]))
            return choose_overload(
                &(Call){call->reader, call->arena, (Value[]){call->args[0], value_dtype(dtype)}, 2}, "to",
                true, bound);
    return choose_overload(call, strchr(renamed(name), '.') ? name : renamed(name), true, bound);
}

// The functions of torch.nn.functional that take their arguments as ATen does, but for two keywords.
static const Op *choose_functional(const Call *call, const char *name, Value *bound) {
    if (!is_among("relu relu6 gelu silu mish elu selu leaky_relu hardtanh hardswish hardsigmoid softplus "
                  "sigmoid tanh glu "
                  "softmax log_softmax linear layer_norm rms_norm group_norm scaled_dot_product_attention",
                  name))
        return NULL;
    Call plain = {call->reader, call->arena, NEW_ARRAY(call->arena, Value, call->count)};
    for (int i = 0; i < call->count; i++) {
        Value arg = call->args[i];
        if (same_string(arg.key, "inplace") && arg.kind == VALUE_BOOL)
            name = format(call->arena, "%s%s", name, arg.number.integer ? "_" : "");
        else if (!same_string(arg.key, "_stacklevel"))
            plain.args[plain.count++] = arg;
    }
    return choose_overload(&plain, name, false, bound);
}

// These ATen operators take numbers too, as a parameter without an annotation may turn out to be one.
static const char *as_aten(const Call *call, const char *function) {
    static const char *const pairs[][2] = {
        {"operator.add", "aten.add.Tensor"}, {"operator.sub", "aten.sub.Tensor"},
        {"operator.mul", "aten.mul.Tensor"}, {"operator.truediv", "aten.div.Tensor"},
        {"operator.neg", "aten.neg"},        {"operator.matmul", "aten.matmul"},
    };
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (same_string(function, pairs[i][0]) && sort_of_arithmetic(call) == SORT_TENSOR) return pairs[i][1];
    return function;
}

// The operator that the name alone stands for, or NULL.
static const Op *named_operator(const Call *call, const char *function) {
    if (after_prefix(function, "_operator.")) function++;
    const Op *op = op_lookup(call->reader->context, as_aten(call, function));
    if (op) return op;
    return op_find(strchr(renamed(function), '.') ? renamed(function)
                                                  : format(call->arena, "builtins.%s", function));
}

static const Op *overloaded_operator(Call *call, const char *function, Value *bound) {
    const char *name;
    if ((name = after_prefix(function, "torch.Tensor."))) return choose_method(call, name, bound);
    if ((name = after_prefix(function, "torch.nn.functional."))) return choose_functional(call, name, bound);
    if ((name = after_prefix(function, "torch.ops.aten.")) ||
        (name = after_prefix(function, "torch._C._nn.")) || (name = after_prefix(function, "torch.")))
        return strchr(name, '.')
                   ? NULL
                   : choose_overload(call, same_string(name, "numel") ? "sym_numel" : name, false, bound);
    return NULL;
}

Value reader_call(Reader *reader, const char *at, const char *function, const Value *args, int count) {
    Arena *arena = reader->graph->arena;
    Call call = {reader, reader->parser.arena, (Value *)args, count};
    Value bound;
    const Op *op = overloaded_operator(&call, function, &bound);
    if (!op) {
        op = named_operator(&call, function);
        if (!op) op = op_unknown(arena, function, args, count);
        EXPECT(try_bind(arena, op, args, count, &bound), reader->source, at, "%s: %s", op->short_name,
               sj_last_error());
    }
    Node *node = reader_add_node(reader, NODE_CALL, SORT_OTHER, at);
    node->op = op;
    node->args = bound;
    LAST(reader->sorts) = sort_of_result(&call, node);
    return value_node(node);
}
