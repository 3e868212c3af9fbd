// A name in parentheses is the API's own function.
#include "tools/fuzz/transcript.h"

#include "lib/text/spelling.h"
#include "lib/trace/handles.h"

typedef struct Transcript {
    Text source;
    Table expressions; // by handle: which handles are one tensor is for PyTorch to say
    int variables;
    sj_traced_fn *fn;
    void *user;
    int argument_count;
} Transcript;

static Transcript *current;

bool is_transcribing(void) {
    return current;
}

static sj_value stand_for(sj_value handle, const char *expression) {
    map_set(current->source.arena, &current->expressions, handle.value_, expression);
    return handle;
}

static sj_value assign(sj_value handle, const char *expression) {
    const char *variable = format(current->source.arena, "v%d", current->variables++);
    text_add(&current->source, "%s = %s\n", variable, expression);
    return stand_for(handle, variable);
}

// What has no expression is a literal.
static const char *spell(sj_value handle) {
    const char *expression = handle.value_ ? map_get(&current->expressions, handle.value_) : NULL;
    if (expression) return expression;
    Text text = {current->source.arena};
    spell_value(&text, handle_value(trace_innermost(), handle), NULL, NULL);
    return text_string(&text);
}

static const char *spell_all(const sj_value *handles, int count) {
    Text text = {current->source.arena};
    for (int i = 0; i < count; i++) text_add(&text, "%s%s", i ? ", " : "", spell(handles[i]));
    return text_string(&text);
}

#define SOURCE(...) format(current->source.arena, __VA_ARGS__)

sj_value transcribed_apply(sj_site site, const char *name, const sj_value *args, int count) {
    sj_value result = (sj_apply_at)(site, name, args, count);
    if (!current || is_literal_number(handle_value(trace_innermost(), result))) return result;
    return assign(result, SOURCE("call('%s', %s)", name, spell_all(args, count)));
}

sj_value transcribed_nest(sj_site site, sj_kind kind, const sj_value *items, int count) {
    sj_value nest = (sj_nest_at)(site, kind, items, count);
    return current ? stand_for(nest, SOURCE("[%s]", spell_all(items, count))) : nest;
}

sj_value transcribed_named(sj_site site, const char *key, sj_value value) {
    sj_value named = (sj_named_at)(site, key, value);
    return current ? stand_for(named, SOURCE("%s=%s", key, spell(value))) : named;
}

sj_value transcribed_item(sj_site site, sj_value nest, sj_value index) {
    sj_value item = (sj_item_at)(site, nest, index);
    return current ? stand_for(item, SOURCE("%s[%s]", spell(nest), spell(index))) : item;
}

sj_value transcribed_requires_grad(sj_site site, sj_value tensor) {
    sj_value leaf = (sj_requires_grad_at)(site, tensor);
    return current ? assign(leaf, SOURCE("%s.detach().requires_grad_()", spell(tensor))) : leaf;
}

void transcribed_backward(sj_site site, sj_value loss) {
    (sj_backward_at)(site, loss);
    if (current) text_add(&current->source, "%s.backward(retain_graph=True)\n", spell(loss));
}

sj_value transcribed_grad(sj_site site, sj_value tensor) {
    sj_value grad = (sj_grad_at)(site, tensor);
    return current ? assign(grad, SOURCE("%s.grad", spell(tensor))) : grad;
}

sj_value transcribed_gradient(sj_site site, sj_value output, sj_value input) {
    sj_value grad = (sj_gradient_at)(site, output, input);
    return current ? assign(grad, SOURCE("torch.autograd.grad(%s, %s)[0]", spell(output), spell(input)))
                   : grad;
}

static sj_value run_transcribed(sj_trace *trace, const sj_value *args, void *user) {
    for (int i = 0; i < current->argument_count; i++) stand_for(args[i], SOURCE("args[%d]", i));
    sj_value result = current->fn(trace, args, current->user);
    text_add(&current->source, "result = %s\n", spell(result));
    return result;
}

const char *transcribe(Arena *arena, sj_context *context, sj_traced_fn *fn, void *user, const sj_data *args,
                       int count) {
    Transcript transcript = {{arena}, .fn = fn, .user = user, .argument_count = count};
    current = &transcript;
    sj_graph *graph =
        sj_graph_trace(context, run_transcribed, NULL, args, count, SJ_TRACE_OPTIONS(.mode = SJ_TRACE_FAKE));
    current = NULL;
    if (!graph) fail_verbatim(sj_last_status(), sj_last_error());
    sj_graph_destroy(graph);
    return text_string(&transcript.source);
}
