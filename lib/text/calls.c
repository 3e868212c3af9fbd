// Finds the operator that a call means.
//
// make_fx names overloads. symbolic_trace and torch.compile print the calls that the user wrote, such as
// `x.view(n, -1)` and `x + y`. Those become the ATen operator that PyTorch would choose, so that a pattern
// matches however either side is spelt. What fits no operator is a leaf.
#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/reader.h"
#include "lib/text/spelling.h"
#include "lib/text/synonyms.h"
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
    if (is_literal_number(value) || value.kind == VALUE_COMPLEX) return SORT_NUMBER;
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
    for (int i = given; i < args.count; i++) args.items[i].key = parameter_for_keyword(op, args.items[i].key);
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

// Tries the name, and then each that it is a synonym of.
static const Op *choose_by_any_name(const Call *call, const char *name, bool is_method, Value *bound) {
    const Op *op = choose_overload(call, name, is_method, bound);
    for (int i = 0; !op && (synonym_of(call->arena, name, i)); i++)
        op = choose_overload(call, synonym_of(call->arena, name, i), is_method, bound);
    return op;
}

static const Op *choose_method(Call *call, const char *name, Value *bound) {
    static const char *const casts[DTYPE_COUNT] = {"bool",  "byte",   "char",   "short",
                                                   "int",   "long",   "half",   "bfloat16",
                                                   "float", "double", "cfloat", "cdouble"};
    for (sj_dtype dtype = 0; (int)dtype < DTYPE_COUNT && call->count == 1; dtype++)
        if (same_string(name, casts[dtype]))
            return choose_overload(
                &(Call){call->reader, call->arena, (Value[]){call->args[0], value_dtype(dtype)}, 2}, "to",
                true, bound);
    return choose_by_any_name(call, name, true, bound);
}

// The functions of torch.nn.functional that take their arguments as ATen does, but for `inplace`, which is
// the last, and `_stacklevel`. The others are operators of their own.
static const Op *choose_functional(const Call *call, const char *name, Value *bound) {
    if (op_find(format(call->arena, "functional.%s", name))) return NULL;
    bool has_in_place = is_among(
        "celu elu hardsigmoid hardswish hardtanh leaky_relu mish relu relu6 selu silu threshold _threshold",
        name);
    Call plain = {call->reader, call->arena, NEW_ARRAY(call->arena, Value, call->count)};
    const char *suffix = "";
    for (int i = 0; i < call->count; i++) {
        Value arg = call->args[i];
        if (has_in_place && arg.kind == VALUE_BOOL && (!arg.key || same_string(arg.key, "inplace")))
            suffix = arg.number.integer ? "_" : "";
        else if (!same_string(arg.key, "_stacklevel"))
            plain.args[plain.count++] = arg;
    }
    return choose_by_any_name(&plain, format(call->arena, "%s%s", name, suffix), false, bound);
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
    const Op *op = op_lookup(call->reader->context, as_aten(call, function));
    for (int i = 0; !op && i < PYTHON_MODULE_COUNT; i++) {
        const char *name = after_prefix(function, python_modules[i].module);
        if (name) op = op_find(format(call->arena, "%s%s", python_modules[i].space, name));
    }
    return op;
}

static const Op *overloaded_operator(Call *call, const char *function, Value *bound) {
    const char *name;
    if ((name = after_prefix(function, "torch.Tensor."))) return choose_method(call, name, bound);
    if ((name = after_prefix(function, "torch.nn.functional."))) return choose_functional(call, name, bound);
    name = after_prefix(function, "torch.ops.aten.");
    if (name && strchr(name, '.')) { // an overload that we lack may be one of a synonym's
        name = format(call->arena, "%.*s", (int)strcspn(name, "."), name);
        if (named_operator(call, function) || !synonym_of(call->arena, name, 0)) return NULL;
    }
    if (!name) name = after_prefix(function, "torch.");
    return name && !strchr(name, '.') ? choose_by_any_name(call, name, false, bound) : NULL;
}

// Attributes that are calls in ATen, and the fields of results like that of max().
static const char *as_call(Call *call) {
    const char *name = call->args[1].text;
    if (is_among("shape ndim", name)) return call->count = 1, *name == 's' ? "aten.sym_size" : "aten.dim";
    if (sort_of(call, call->args[0]) != SORT_TENSORS || !is_among("values indices min max", name))
        return "getattr";
    call->args[1] = value_int(is_among("indices max", name));
    return "operator.getitem";
}

// Keywords that say what we do anyway.
static bool is_idle(Value arg) {
    return (same_string(arg.key, "requires_grad") && arg.kind == VALUE_BOOL && !arg.number.integer) ||
           (same_string(arg.key, "out") && is_none(arg));
}

static Value add_call(Call *call, const char *at, const Op *op, Value bound) {
    Node *node = reader_add_node(call->reader, NODE_CALL, SORT_OTHER, at);
    node->op = op;
    node->args = bound;
    LAST(call->reader->sorts) = sort_of_result(call, node);
    return value_node(node);
}

// "aten.t_copy" is "aten.t" and a clone. Gives None for any other function.
static Value copy_of_view(Call *call, const char *at, const char *function) {
    const char *name = after_prefix(function, "torch.ops.aten.");
    if (!name) name = after_prefix(function, "torch.");
    const char *suffix = name ? strstr(name, "_copy") : NULL;
    Value bound;
    const Op *view =
        suffix
            ? choose_by_any_name(call, format(call->arena, "%.*s", (int)(suffix - name), name), false, &bound)
            : NULL;
    if (!view || !(view->traits & OP_ALIASES) || view->traits & OP_MUTATES) return NONE;
    Value args[] = {add_call(call, at, view, bound),
                    value_keyed("memory_format", value_name("torch.contiguous_format"))};
    bool is_list = sort_of(call, args[0]) == SORT_TENSORS;
    return reader_call(call->reader, at, is_list ? "aten._foreach_clone" : "aten.clone", args,
                       is_list ? 1 : 2);
}

Value reader_call(Reader *reader, const char *at, const char *function, const Value *args, int count) {
    Arena *arena = reader->graph->arena;
    Call call = {reader, reader->parser.arena, NEW_ARRAY(reader->parser.arena, Value, count)};
    function = usual_name(call.arena, function);
    bool is_torch = after_prefix(function, "torch.") && !after_prefix(function, "torch.ops.");
    for (int i = 0; i < count; i++)
        if (!is_torch || !is_idle(args[i])) call.args[call.count++] = args[i];
    if (same_string(function, "getattr") && count == 2 && args[1].kind == VALUE_STRING)
        function = as_call(&call);

    Value bound;
    const Op *op = overloaded_operator(&call, function, &bound);
    if (op) return add_call(&call, at, op, bound);
    op = named_operator(&call, function);
    Value copy = op ? NONE : copy_of_view(&call, at, function);
    if (!is_none(copy)) return copy;
    if (!op) op = op_unknown(arena, function, call.args, call.count);
    EXPECT(try_bind(arena, op, call.args, call.count, &bound), reader->source, at, "%s: %s", op->short_name,
           sj_last_error());
    return add_call(&call, at, op, bound);
}
