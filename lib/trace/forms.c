// Forms of an operator that follow by rule: with a number for an operand, in place, with out=, over lists.
#include <string.h>

#include "lib/trace/call.h"

static Value call_base(Trace *t, const Op *op, const Value *args, int count) {
    return trace_apply(t, op_named(op->base), args, count);
}

static Value store(Trace *t, Value destination, Value result) {
    REQUIRE(dtype_can_hold(dtype_of(destination), dtype_of(result)), SJ_ERROR_DTYPE,
            "the result is %s, which cannot be stored in %s", Describe(result), Describe(destination));
    REQUIRE(dims_equal(&type_of(result)->sizes, &type_of(destination)->sizes), SJ_ERROR_SHAPE,
            "the result is %s, which does not fit %s", Describe(result), Describe(destination));
    return Assign(destination, result);
}

Value compose_synonym(Trace *t, const Op *op, const Value *args) {
    Value result = call_base(t, op, args, op->parameter_count);
    return op->traits & OP_MUTATES ? store(t, args[0], result) : result;
}

static Value compose_out(Trace *t, const Op *op, const Value *args) {
    int last = op->parameter_count - 1;
    return store(t, args[last], call_base(t, op, args, last));
}

// In place, each item is written before the next is read, as the lists may share tensors.
Value compose_each(Trace *t, const Op *op, const Value *args) {
    Value results = value_nest(t->arena, VALUE_LIST, NULL, args[op->parameters[0].is_list ? 0 : 1].count);
    Value *own = NEW_ARRAY(t->arena, Value, op->parameter_count);
    for (int p = 0; p < op->parameter_count; p++)
        REQUIRE(!is_nest(args[p]) || args[p].count == results.count, SJ_ERROR_ARGUMENT,
                "'%s' has %d items, not %d", op->parameters[p].name, args[p].count, results.count);
    for (int i = 0; i < results.count; i++) {
        for (int p = 0; p < op->parameter_count; p++) own[p] = is_nest(args[p]) ? args[p].items[i] : args[p];
        results.items[i] = call_base(t, op, own, op->parameter_count);
        if (op->traits & OP_MUTATES) store(t, own[0], results.items[i]);
    }
    return op->traits & OP_MUTATES ? NONE : results;
}

// The first `old` in `text`, if there is one.
static const char *replaced(Arena *arena, const char *text, const char *old, const char *with) {
    const char *at = strstr(text, old);
    return at ? format(arena, "%.*s%s%s", (int)(at - text), text, with, at + strlen(old)) : text;
}

// "aten::add.Tensor(Tensor self, Tensor other, *, ..." gives "aten::add.Scalar(Tensor self, Scalar other,
// ...".
static Op scalar_form(Arena *arena, const Op *op) {
    const char *schema =
        replaced(arena, op->schema, ".Tensor(Tensor self, Tensor", ".Scalar(Tensor self, Scalar");
    return (Op){replaced(arena, schema, "*, ", ""),
                op->traits & OP_HAS_IN_PLACE,
                .compose = compose_synonym,
                .out = op->out ? "Scalar_out" : NULL,
                .base = op->name,
                .examples = "x[n,7](-9..9), 3"};
}

// "aten::add.Tensor(Tensor self, ...) -> Tensor" gives "aten::add_.Tensor(Tensor(a!) self, ...) ->
// Tensor(a!)".
static Op in_place_form(Arena *arena, const Op *op) {
    int name = (int)strcspn(op->schema, ".(");
    const char *schema = format(arena, "%.*s_%s", name, op->schema, op->schema + name);
    schema = replaced(arena, schema, "(Tensor", "(Tensor(a!)");
    if (op->compose == compose_each)
        return (Op){replaced(arena, schema, "-> Tensor[]", "-> ()"), .compose = compose_each,
                    .base = op->base, .examples = op->examples};
    return (Op){format(arena, "%s(a!)", schema), op->traits & OP_RANDOM, .compose = compose_synonym,
                .base = op->name, .examples = op->examples};
}

// "aten::exp(Tensor self) -> Tensor" gives "aten::exp.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)".
static Op out_form(Arena *arena, const Op *op) {
    const char *parameters = strchr(op->schema, '(');
    const char *schema =
        format(arena, "%.*s.%s%s(a!)", (int)strcspn(op->schema, ".("), op->schema, op->out, parameters);
    const char *ending = strchr(parameters, '*') ? ", Tensor(a!) out) ->" : ", *, Tensor(a!) out) ->";
    return (Op){replaced(arena, schema, ") ->", ending), op->traits & OP_RANDOM, .compose = compose_out,
                .base = op->name, .examples = op->examples};
}

int op_forms(Arena *arena, const Op *op, Op forms[MAX_FORMS]) {
    int count = 0;
    if (op->traits & OP_HAS_SCALAR) forms[count++] = scalar_form(arena, op);
    if (op->traits & OP_HAS_IN_PLACE) forms[count++] = in_place_form(arena, op);
    if (op->out) forms[count++] = out_form(arena, op);
    return count;
}
