// Writes the JSON of an exported program as a graph's text, so that one reader gives both their meaning.
//
// The graph is that of the program's module(): parameters, buffers and constants are attributes under their
// own names, the new values of those that it changes are written back, and inputs that were baked in are
// left out. The schema is PyTorch's torch/_export/serde/schema.py, in which a union is an object of one
// member.
#include <inttypes.h>
#include <string.h>

#include "lib/base/strings.h"
#include "lib/text/archive.h"
#include "lib/text/spelling.h"
#include "lib/text/syntax.h"

enum { SCHEMA_MAJOR = 8, MAX_ARGUMENT_DEPTH = 16 };

typedef struct Writer {
    Arena *arena;
    Text code;
    Text inner; // the classes of the inner graphs
    int *inner_count, depth;
} Writer;

#define CHECK(condition, ...) REQUIRE(condition, SJ_ERROR_IO, __VA_ARGS__)
#define FOR_ITEMS(item, list)                                             \
    for (size_t at_ = 0, end_ = json_array_size(list); at_ < end_; at_++) \
        for (const json_t *item = json_array_get(list, at_); item; item = NULL)

static const json_t *member(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    CHECK(value, "the program is malformed: it lacks a member '%s'", key);
    return value;
}

// Gives the tag of a union, and replaces it with what it holds.
static const char *open_union(const json_t **value) {
    CHECK(json_object_size(*value) == 1, "the program is malformed: expected an object of one member");
    void *only = json_object_iter((json_t *)*value);
    *value = json_object_iter_value(only);
    return json_object_iter_key(only);
}

static const char *string_of(const json_t *value) {
    CHECK(json_is_string(value), "the program is malformed: expected a string");
    return json_string_value(value);
}

// A name, or several with dots between them. Nothing else of the file gets into the text without quotes.
static const char *name_of(const json_t *value) {
    const char *name = string_of(value), *end = name;
    while (is_name_character(*end) || *end == '.') end++;
    CHECK(*name && !*end, "the program is malformed: '%s' is no name", name);
    return name;
}

sj_dtype program_dtype(const json_t *number) {
    static const int numbers[DTYPE_COUNT] = {
        [SJ_U8] = 1,  [SJ_I8] = 2,  [SJ_I16] = 3,   [SJ_I32] = 4,   [SJ_I64] = 5,  [SJ_F16] = 6,
        [SJ_F32] = 7, [SJ_F64] = 8, [SJ_BOOL] = 12, [SJ_BF16] = 13, [SJ_C64] = 10, [SJ_C128] = 11,
    };
    for (sj_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++)
        if (numbers[dtype] == json_integer_value(number)) return dtype;
    fail(SJ_ERROR_IO, "the program has a dtype that stepjit lacks: number %lld", json_integer_value(number));
}

// Annotations

// For SymPy's srepr. NULL unless it is made of sums and products.
static const char *infix_of(Arena *arena, const Expression *call) {
    if (call->kind != EXPRESSION_CALL || !call->items.count) return NULL;
    const char *function = call->base->name;
    Value first = call->items.items[0]->value;
    if (same_string(function, "Integer") && first.kind == VALUE_INT) return describe(arena, first);
    if (same_string(function, "Symbol") && first.kind == VALUE_STRING)
        return as_identifier(arena, first.text);
    if (!same_string(function, "Add") && !same_string(function, "Mul")) return NULL;
    Text text = {arena};
    FOR_EACH (item, call->items) {
        const char *operand = infix_of(arena, *item);
        if (!operand) return NULL;
        text_add(&text, (*item)->depth > 1 && *function == 'M' ? "%s(%s)" : "%s%s",
                 !text.length       ? ""
                 : *function == 'M' ? "*"
                                    : " + ",
                 operand);
    }
    return text_string(&text);
}

// A call of an unknown function stands for any size.
static const char *size_text(Arena *arena, const json_t *size) {
    if (same_string(open_union(&size), "as_int")) return format(arena, "%lld", json_integer_value(size));
    const char *srepr = string_of(member(size, "expr_str"));
    Source *source = source_create(arena, "a size", (Bytes){(char *)srepr, strlen(srepr)});
    const char *text = infix_of(arena, parse_expression(&(Parser){arena, source, source->text}));
    return text ? text : "Any()";
}

static const char *sizes_text(Arena *arena, const json_t *sizes) {
    Text text = {arena};
    FOR_ITEMS (size, sizes) text_add(&text, "%s%s", text.length ? ", " : "", size_text(arena, size));
    return format(arena, "[%s]", text_string(&text));
}

// `variable` is an argument that names a tensor or a symbolic number.
static const char *parameter_text(Arena *arena, const json_t *graph, const json_t *variable) {
    const char *tag = open_union(&variable);
    if (same_string(tag, "as_tensor")) {
        const char *name = name_of(member(variable, "name"));
        const json_t *meta = member(member(graph, "tensor_values"), name), *strides = member(meta, "strides");
        return format(arena, "%s: \"%s%s%s\"", name, sj_dtype_name(program_dtype(member(meta, "dtype"))),
                      sizes_text(arena, member(meta, "sizes")),
                      json_array_size(strides) ? sizes_text(arena, strides) : "");
    }
    if (!json_object_get(variable, "as_name")) return NULL;
    const char *name = name_of(member(variable, "as_name"));
    const json_t *size = json_object_get(json_object_get(graph, "sym_int_values"), name);
    if (size) return format(arena, "%s: \"Sym(%s)\"", name, size_text(arena, size));
    return format(arena, "%s: \"%s\"", name, same_string(tag, "as_sym_bool") ? "bool" : "float");
}

// Arguments

static const char *add_inner_graph(Writer *outer, const json_t *graph);

static void add_real(Text *code, const json_t *real) {
    const char *word = json_string_value(real); // "Infinity", "-Infinity" or "NaN"
    if (word)
        text_add(code, *word == 'N' ? "nan" : *word == '-' ? "-inf" : "inf");
    else
        text_add_real(code, json_number_value(real));
}

static const char *constant_text(Arena *arena, const char *tag, const json_t *value) {
    static const char *const formats[] = {"preserve_format", "contiguous_format", "channels_last",
                                          "channels_last_3d", "preserve_format"};
    uint64_t number = json_integer_value(value);
    if (same_string(tag, "none")) return "None";
    if (same_string(tag, "bool")) return json_is_true(value) ? "True" : "False";
    if (same_string(tag, "int")) return format(arena, "%lld", json_integer_value(value));
    if (same_string(tag, "name") || same_string(tag, "operator")) return name_of(value);
    if (same_string(tag, "scalar_type"))
        return format(arena, "torch.%s", dtype_torch_name(program_dtype(value)));
    if (same_string(tag, "device")) return format(arena, "device(type='%s')", name_of(member(value, "type")));
    if (same_string(tag, "layout") && number == 7) return "torch.strided";
    if (same_string(tag, "memory_format") && number < COUNT_OF(formats))
        return format(arena, "torch.%s", formats[number]);
    fail(SJ_ERROR_IO, "the program has an argument of the kind '%s', which stepjit lacks", tag);
}

// `tag` is the union's, without "as_". That of a list is its items' in the plural.
static void add_tagged(Writer *w, const char *tag, const json_t *value, int depth) {
    CHECK(depth < MAX_ARGUMENT_DEPTH, "the program is malformed: an argument is nested too deep");
    if (json_is_array(value)) {
        size_t stem =
            strstr(tag, "_lists") ? strcspn(tag, "_") : strlen(tag) - (*tag && tag[strlen(tag) - 1] == 's');
        const char *singular = format(w->arena, "%.*s", (int)stem, tag);
        text_add(&w->code, "[");
        FOR_ITEMS (item, value) {
            add_tagged(w, without_prefix(singular, "nested_"), item, depth + 1);
            text_add(&w->code, ", ");
        }
        text_add(&w->code, "]");
    } else if (!*tag || after_prefix(tag, "sym_") || after_prefix(tag, "optional_")) {
        tag = without_prefix(open_union(&value), "as_");
        add_tagged(w, tag, value, depth + 1);
    } else if (same_string(tag, "tensor")) {
        text_add(&w->code, "%s", name_of(member(value, "name")));
    } else if (same_string(tag, "graph")) {
        text_add(&w->code, "self.%s", add_inner_graph(w, member(value, "graph")));
    } else if (same_string(tag, "float")) {
        add_real(&w->code, value);
    } else if (same_string(tag, "complex")) {
        text_add(&w->code, "complex(");
        add_real(&w->code, member(value, "real"));
        text_add(&w->code, ", ");
        add_real(&w->code, member(value, "imag"));
        text_add(&w->code, ")");
    } else if (same_string(tag, "string")) {
        spell_string(&w->code, string_of(value));
    } else {
        text_add(&w->code, "%s", constant_text(w->arena, tag, value));
    }
}

static void add_argument(Writer *w, const json_t *argument) {
    add_tagged(w, "", argument, 0);
}

// Nodes

// Binds the names in `output` to the Python expression `value`.
static void add_binding(Writer *w, const json_t *output, const char *value) {
    const json_t *held = output;
    const char *tag = open_union(&held);
    if (json_is_array(held)) {
        for (size_t i = 0; i < json_array_size(held); i++) {
            const json_t *item = json_array_get(held, i), *name = json_object_get(item, "as_name");
            if (!name) name = json_object_get(item, "name");
            if (name) text_add(&w->code, "; %s = %s[%zu]", name_of(name), value, i);
        }
    } else if (same_string(tag, "as_tensor")) {
        text_add(&w->code, "; %s = %s", name_of(member(held, "name")), value);
    } else if (json_object_get(held, "as_name")) {
        text_add(&w->code, "; %s = %s", name_of(member(held, "as_name")), value);
    }
}

static void add_node(Writer *w, const json_t *node) {
    enum { POSITIONAL = 1 };
    const char *target = name_of(member(node, "target"));
    const json_t *outputs = member(node, "outputs"), *own_name = json_object_get(node, "name");
    const char *result = json_is_string(own_name) ? name_of(own_name) : "_";
    text_add(&w->code, "%s = %s(", result, target);
    FOR_ITEMS (input, member(node, "inputs")) {
        const json_t *name = member(input, "name");
        if (*string_of(name) && after_prefix(target, "torch.ops.") &&
            json_integer_value(json_object_get(input, "kind")) != POSITIONAL)
            text_add(&w->code, "%s = ", name_of(name));
        add_argument(w, member(input, "arg"));
        text_add(&w->code, ", ");
    }
    text_add(&w->code, ")");
    bool is_tuple = json_array_size(outputs) > 1 ||
                    (json_is_false(json_object_get(node, "is_hop_single_tensor_return")) &&
                     !json_object_get(json_array_get(outputs, 0), "as_tensors"));
    if (is_tuple) text_add(&w->code, "; _ = %s", result); // which an item may have the name of
    for (size_t i = 0; i < json_array_size(outputs); i++)
        add_binding(w, json_array_get(outputs, i), is_tuple ? format(w->arena, "_[%zu]", i) : result);
    text_add(&w->code, "\n");
}

static const char *add_inner_graph(Writer *outer, const json_t *graph) {
    CHECK(outer->depth < MAX_ARGUMENT_DEPTH, "the program's graphs are nested too deep");
    Arena *arena = outer->arena;
    Writer w = {arena, {arena}, {arena}, outer->inner_count, outer->depth + 1};
    const char *name = format(arena, "subgraph_%d", (*w.inner_count)++);
    text_add(&w.code, "class %s:\ndef forward(self", name);
    FOR_ITEMS (input, member(graph, "inputs")) {
        const char *parameter = parameter_text(arena, graph, input);
        text_add(&w.code, ", %s", parameter ? parameter : format(arena, "_unused%zu", w.code.length));
    }
    text_add(&w.code, "):\n");
    FOR_ITEMS (node, member(graph, "nodes")) add_node(&w, node);
    bool is_single = json_is_true(json_object_get(graph, "is_single_tensor_return"));
    text_add(&w.code, "return (");
    FOR_ITEMS (output, member(graph, "outputs")) {
        add_argument(&w, output);
        if (!is_single) text_add(&w.code, ", ");
    }
    text_add(&outer->inner, "%s)\n%s", text_string(&w.code), text_string(&w.inner));
    return name;
}

// The program

static const char *attribute_in(Arena *arena, const json_t *spec, const char *kind) {
    return spell_attribute(arena, "self",
                           as_visible(arena, string_of(member(spec, format(arena, "%s_name", kind)))));
}

// Gives the parameters.
static const char *add_inputs(Writer *w, const json_t *graph, const json_t *specs) {
    Text parameters = {w->arena};
    FOR_ITEMS (item, specs) {
        const json_t *spec = item;
        const char *kind = open_union(&spec);
        if (is_among("parameter buffer tensor_constant", kind)) {
            text_add(&w->code, "%s = %s\n", name_of(member(member(spec, "arg"), "name")),
                     attribute_in(w->arena, spec, kind));
        } else if (!same_string(kind, "constant_input")) {
            CHECK(same_string(kind, "user_input"),
                  "the program has an input of the kind '%s', which stepjit lacks", kind);
            const char *parameter = parameter_text(w->arena, graph, member(spec, "arg"));
            if (parameter) text_add(&parameters, ", %s", parameter);
        }
    }
    return text_string(&parameters);
}

static void add_outputs(Writer *w, const json_t *outputs, const json_t *specs) {
    Writer results = {w->arena, {w->arena}, {w->arena}, w->inner_count, w->depth};
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const json_t *spec = json_array_get(specs, i);
        const char *kind = open_union(&spec), *suffix = strstr(kind, "_mutation");
        if (suffix) {
            kind = format(w->arena, "%.*s", (int)(suffix - kind), kind);
            text_add(&w->code, "torch.ops.aten.copy_.default(%s, ",
                     same_string(kind, "user_input") ? name_of(member(spec, "user_input_name"))
                                                     : attribute_in(w->arena, spec, kind));
        }
        add_argument(suffix ? w : &results, json_array_get(outputs, i));
        text_add(suffix ? &w->code : &results.code, suffix ? ")\n" : ", ");
    }
    text_add(&w->code, "return (%s)\n", text_string(&results.code));
}

static bool mentions(const char *text, const char *name) {
    for (const char *at = text; (at = strstr(at, name)); at++)
        if (at > text && !is_name_character(at[-1]) && at[strlen(name)] != ':' &&
            !is_name_character(at[strlen(name)]))
            return true;
    return false;
}

// PyTorch takes sizes of 0 and 1 where the range starts at 2.
static const char *ranges_text(Arena *arena, const json_t *ranges, const char *parameters) {
    Text text = {arena};
    const char *symbol;
    json_t *range;
    json_object_foreach ((json_t *)ranges, symbol, range) {
        const json_t *low = json_object_get(range, "min_val"), *high = json_object_get(range, "max_val");
        if (!same_string(symbol, as_identifier(arena, symbol)) || !mentions(parameters, symbol)) continue;
        if (json_integer_value(low) > 2)
            text_add(&text, "# range: %lld <= %s\n", json_integer_value(low), symbol);
        if (json_is_integer(high)) text_add(&text, "# range: %s <= %lld\n", symbol, json_integer_value(high));
    }
    return text_string(&text);
}

const char *program_text(Arena *arena, const json_t *program) {
    json_int_t major = json_integer_value(member(member(program, "schema_version"), "major"));
    CHECK(major == SCHEMA_MAJOR, "the program has version %lld of PyTorch's schema, but stepjit reads %d",
          major, SCHEMA_MAJOR);
    const json_t *module = member(program, "graph_module"), *graph = member(module, "graph"),
                 *signature = member(module, "signature");
    Writer w = {arena, {arena}, {arena}, &(int){0}};
    const char *parameters = add_inputs(&w, graph, member(signature, "input_specs"));
    FOR_ITEMS (node, member(graph, "nodes")) add_node(&w, node);
    add_outputs(&w, member(graph, "outputs"), member(signature, "output_specs"));
    return format(arena, "%sclass GraphModule:\ndef forward(self%s):\n%s%s",
                  ranges_text(arena, member(program, "range_constraints"), parameters), parameters,
                  text_string(&w.code), text_string(&w.inner));
}
