#include "tools/operators/cases.h"

#include <stdlib.h>
#include <string.h>

#include "lib/ops/compose.h"
#include "lib/trace/autograd.h"
#include "lib/trace/handles.h"

bool repeats_examples(const Op *op) {
    return op->base && op->traits & OP_MUTATES && op_named(op->base)->examples == op->examples;
}

Examples examples_of(Arena *arena, const Op *op) {
    Examples examples = {0};
    for (const char *at = op->examples; at && *at; at += strspn(at, "; ")) {
        bool must_fail = *at == '!';
        at += strspn(at, "! ");
        const char *text = format(arena, "%.*s", (int)strcspn(at, ";"), at);
        PUSH(arena, examples, {op, text, examples.count == 0, must_fail});
        at += strlen(text);
        if (repeats_examples(op)) break;
    }
    return examples;
}

Examples all_examples(Arena *arena) {
    const char *piece = getenv("STEPJIT_OPERATORS");
    Examples all = {0};
    int count;
    const Op *const *table = op_table(&count);
    for (int i = 0; i < count; i++) {
        if (piece && !strstr(table[i]->name, piece)) continue;
        Examples own = examples_of(arena, table[i]);
        FOR_EACH (example, own) PUSH(arena, all, *example);
    }
    return all;
}

static bool is_out_form(const Op *op) {
    return op->base && same_string(op->parameters[op->parameter_count - 1].name, "out");
}

Variants variants_of(Arena *arena, Example example) {
    const Op *op = example.op;
    Variants variants = {0};
    PUSH(arena, variants, {SJ_F32});
    bool is_open = strstr(example.text, "x[");
    if (!(is_open || strstr(example.text, "z[")) || example.must_fail) return variants;
    bool is_form = repeats_examples(op) || strstr(op->name, "_foreach_");
    if (!is_form) PUSH(arena, variants, {SJ_F64});
    if (!is_out_form(op)) PUSH(arena, variants, {SJ_F64, .is_differentiated = true});
    // Listed elements are for the kinks and the infinities of reals.
    if (is_open && op->complex_form && (example.is_first || !strchr(example.text, '{'))) {
        PUSH(arena, variants, {SJ_C64});
        if (!is_form) PUSH(arena, variants, {SJ_C128, .is_differentiated = true});
    }
    if (!example.is_first) return variants;
    PUSH(arena, variants, {SJ_F32, .has_odd_strides = true});
    for (sj_dtype dtype = 0; is_open && dtype < SJ_F32; dtype++)
        if (!is_form || dtype == SJ_I64) PUSH(arena, variants, {dtype});
    return variants;
}

const char *variant_name(Variant variant) {
    return variant.is_differentiated ? (dtype_is_complex(variant.dtype) ? "cgrad" : "grad")
           : variant.has_odd_strides ? "odd"
                                     : sj_dtype_name(variant.dtype);
}

const char *example_key(Arena *arena, Example example) {
    return format(arena, "%s#%04x", example.op->name, (unsigned)(hash_string(example.text) & 0xffff));
}

Value case_add_input(Arena *arena, Case *c, sj_data input) {
    PUSH(arena, c->inputs, input);
    return value_node(NEW(arena, Node, .input = c->inputs.count - 1));
}

// A tensor like the result of the operator that this is the out= form of.
static void add_out(Arena *arena, sj_context *context, Case *c) {
    Case base = *c;
    base.example.op = op_named(c->example.op->base);
    base.variant.is_differentiated = false;
    sj_data result;
    bool succeeds =
        sj_evaluate(context, case_step, &base, c->inputs.items, c->inputs.count, &result) == SJ_OK;
    DEFER(sj_data_release, &result);
    Array like = succeeds ? result.tensor->array : (Array){.dtype = SJ_F32};
    sj_tensor *out = tensor_zeros(like.dtype, like.rank, like.sizes);
    ARENA_OWN(arena, sj_tensor_release, out);
    Value args = value_nest(arena, VALUE_TUPLE, NULL, c->args.count + 1);
    memcpy(args.items, c->args.items, c->args.count * sizeof(Value));
    LAST(args) = value_keyed("out", case_add_input(arena, c, sj_data_tensor(out)));
    c->args = args;
}

Case *case_make(Arena *arena, sj_context *context, Example example, Variant variant, int n) {
    Case *c = NEW(arena, Case, example, variant);
    case_read(arena, c, n);
    if (is_out_form(example.op)) add_out(arena, context, c);
    return c;
}

typedef struct Binding {
    Trace *t;
    const Op *op;
    const Value *inputs;
} Binding;

// What is written must be neither a leaf nor, if its shape changes, an argument of the step.
static Value bind_input(Value leaf, void *context) {
    const Binding *binding = context;
    Trace *t = binding->t;
    if (leaf.kind != VALUE_NODE) return leaf;
    Value input = binding->inputs[leaf.node->input];
    if (!(binding->op->traits & OP_MUTATES) || !is_tensor(input)) return input;
    return Call(variable_of(t, input) ? "aten.clone" : "aten.alias", input);
}

Value case_call(Trace *t, const Case *c, const Value *inputs) {
    Value args = value_map(t->arena, c->args, bind_input, &(Binding){t, c->example.op, inputs});
    trace_set_place(t, t->site, c->example.op->short_name);
    return trace_apply(t, c->example.op, args.items, args.count);
}

Value differentiated_results(Trace *t, Value result) {
    Value all =
        result.kind == VALUE_LIST ? result : List(result.kind == VALUE_TUPLE ? result.items[0] : result);
    Vec(Value) kept = {0};
    FOR_EACH (item, all)
        if (variable_of(t, *item)) PUSH(t->arena, kept, as_pairs(t, *item));
    return (Value){VALUE_LIST, kept.count, .items = kept.items};
}

Value weights_like(Trace *t, Value x, int salt) {
    Value steps = And(Add(Mul(positions(t, numel_of(x), 0, 1), 5), salt), 15);
    return View(Sub(Div(Cast(steps, dtype_of(x)), 8), 0.9375), sizes_of(x));
}

Value case_apply(Trace *t, const Case *c, const Value *inputs) {
    Value result = case_call(t, c, inputs);
    if (!c->variant.is_differentiated) return result;
    Value outputs = differentiated_results(t, result),
          seeds = value_nest(t->arena, VALUE_LIST, NULL, outputs.count);
    for (int i = 0; i < outputs.count; i++) seeds.items[i] = weights_like(t, outputs.items[i], i);
    Vec(Value) leaves = {0};
    for (int i = 0; i < c->inputs.count; i++)
        if (variable_of(t, inputs[i])) PUSH(t->arena, leaves, inputs[i]);
    Value grads =
        autograd_gradients(t, outputs, seeds, value_nest(t->arena, VALUE_LIST, leaves.items, leaves.count));
    for (int i = 0; i < grads.count; i++)
        if (is_none(grads.items[i])) grads.items[i] = zeros_like(t, leaves.items[i]);
    return grads;
}

sj_value case_step(sj_trace *trace, const sj_value *args, void *user) {
    const Case *c = user;
    RECORDING((sj_site){0}, NULL, POISON);
    return handle_of(t, case_apply(t, c, handle_values(t, VALUE_TUPLE, args, c->inputs.count).items));
}
