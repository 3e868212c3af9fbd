// Reads ATen's schema notation: "aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False) ->
// Tensor".
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "lib/graph/operator.h"

typedef struct Reader {
    Arena *arena;
    const char *schema, *at;
} Reader;

static bool accept(Reader *reader, const char *token) {
    while (*reader->at == ' ') reader->at++;
    if (strncmp(reader->at, token, strlen(token)) != 0) return false;
    reader->at += strlen(token);
    return true;
}

static void expect(Reader *reader, bool found, const char *what) {
    REQUIRE(found, SJ_ERROR_ARGUMENT, "schema \"%s\", column %d: expected %s", reader->schema,
            (int)(reader->at - reader->schema) + 1, what);
}

static const char *read_until(Reader *reader, const char *stops) {
    int length = (int)strcspn(reader->at, stops);
    reader->at += length;
    return format(reader->arena, "%.*s", length, reader->at - length);
}

static const char *read_word(Reader *reader) {
    accept(reader, "");
    const char *start = reader->at;
    while (isalnum((unsigned char)*reader->at) || *reader->at == '_') reader->at++;
    expect(reader, reader->at > start, "a name");
    return format(reader->arena, "%.*s", (int)(reader->at - start), start);
}

// strtod reads the decimal point of the locale, so digits and exponent are put together without one.
static Value read_number(Reader *reader) {
    const char *whole = read_until(reader, ".e,)]");
    if (*reader->at != '.' && *reader->at != 'e') return value_int(strtoll(whole, NULL, 10));
    const char *fraction = accept(reader, ".") ? read_until(reader, "e,)]") : "";
    long exponent = accept(reader, "e") ? strtol(read_until(reader, ",)]"), NULL, 10) : 0;
    return value_real(
        strtod(format(reader->arena, "%s%se%ld", whole, fraction, exponent - (long)strlen(fraction)), NULL));
}

static Value read_default(Reader *reader) {
    if (accept(reader, "[")) {
        Vec(Value) items = {0};
        while (!accept(reader, "]")) {
            PUSH(reader->arena, items, read_default(reader));
            accept(reader, ",");
        }
        return (Value){VALUE_LIST, items.count, .items = items.items};
    }
    if (accept(reader, "\"") || accept(reader, "'")) {
        const char *text = read_until(reader, "\"'");
        expect(reader, accept(reader, "\"") || accept(reader, "'"), "the end of the string");
        return value_string(text);
    }
    if (*reader->at == '-' || isdigit((unsigned char)*reader->at)) return read_number(reader);
    const char *word = read_word(reader);
    if (same_string(word, "None")) return NONE;
    if (same_string(word, "True") || same_string(word, "False")) return value_bool(word[0] == 'T');
    if (same_string(word, "Mean")) return value_int(1);
    if (same_string(word, "long")) return value_dtype(SJ_I64);
    return value_name(format(reader->arena, "torch.%s", word));
}

static ParameterKind kind_named(const char *name) {
    static const struct {
        const char *name;
        ParameterKind kind;
    } kinds[] = {
        {"Tensor", PARAMETER_TENSOR},  {"Scalar", PARAMETER_SCALAR},    {"float", PARAMETER_SCALAR},
        {"SymInt", PARAMETER_SYM_INT}, {"int", PARAMETER_INT},          {"bool", PARAMETER_BOOL},
        {"str", PARAMETER_STRING},     {"ScalarType", PARAMETER_DTYPE},
    };
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (same_string(name, kinds[i].name)) return kinds[i].kind;
    return PARAMETER_ANY;
}

static Parameter read_parameter(Reader *reader) {
    accept(reader, "");
    const char *start = reader->at;
    Parameter parameter = {.kind = kind_named(read_word(reader))};
    while (*reader->at == '.' && accept(reader, "."))
        read_word(reader); // a class, such as a profiler's range
    if (accept(reader, "(")) {
        parameter.is_mutated = strchr(read_until(reader, ")"), '!');
        expect(reader, accept(reader, ")"), "')'");
    }
    parameter.is_optional = accept(reader, "?");
    if (accept(reader, "[")) {
        parameter.is_list = true;
        parameter.has_optional_items = parameter.is_optional;
        parameter.list_length = (int)strtol(read_until(reader, "]"), NULL, 10);
        expect(reader, accept(reader, "]"), "']'");
        parameter.is_optional = accept(reader, "?");
    }
    parameter.type = format(reader->arena, "%.*s", (int)strcspn(start, " "), start);
    parameter.is_variadic = parameter.is_list && accept(reader, "*");
    parameter.name = read_word(reader);
    parameter.has_default = accept(reader, "=");
    if (parameter.has_default) parameter.default_value = read_default(reader);
    return parameter;
}

void op_parse_schema(Arena *arena, Op *op) {
    Reader reader = {arena, op->schema, op->schema};
    const char *space = read_word(&reader);
    expect(&reader, accept(&reader, "::"), "'::'");
    op->short_name = read_word(&reader);
    op->name = format(arena, "%s.%s.%s", space, op->short_name,
                      accept(&reader, ".") ? read_word(&reader) : "default");

    Vec(Parameter) parameters = {0};
    expect(&reader, accept(&reader, "("), "'('");
    for (bool keyword_only = false; !accept(&reader, ")"); accept(&reader, ",")) {
        if (accept(&reader, "*")) {
            keyword_only = true;
            continue;
        }
        PUSH(arena, parameters, read_parameter(&reader));
        LAST(parameters).is_keyword_only = keyword_only;
        if (LAST(parameters).is_mutated) op->traits |= OP_MUTATES;
    }
    op->parameters = parameters.items;
    op->parameter_count = parameters.count;
    expect(&reader, accept(&reader, "->"), "'->'");
    if (strstr(reader.at, "Tensor(")) op->traits |= OP_ALIASES;
}
