#include "jit/aot/spelling.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The keywords of C and C++, and the macros and types that a program is likely to have around it.
static const char RESERVED[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t"
    " class co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit"
    " continue decltype default delete do double dynamic_cast else enum errno explicit export extern false"
    " float for friend goto if inline int int8_t int16_t int32_t int64_t linux long mutable namespace new"
    " noexcept noreturn not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed size_t sizeof static static_assert static_cast"
    " stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename"
    " typeof typeof_unqual uint8_t uint16_t union unix unsigned using virtual void volatile wchar_t while xor"
    " xor_eq EOF I NAN NULL ";

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

// Whatever the locale.
static bool is_letter(char c) {
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

const char *c_identifier(Arena *arena, const char *name) {
    Text text = {arena};
    for (const char *at = name + strspn(name, "_"); *at; at++)
        text_add(&text, "%c", is_letter(*at) || is_digit(*at) ? *at : '_');
    const char *plain = text_string(&text);
    if (!is_letter(*plain)) return format(arena, "n%s", plain);
    return strstr(RESERVED, format(arena, " %s ", plain)) ? format(arena, "%s_", plain) : plain;
}

static bool is_declared(const Names *scope, const char *identifier) {
    FOR_EACH (taken, *scope)
        if (same_string(*taken, identifier)) return true;
    return false;
}

const char *c_declare(Arena *arena, Names *scope, const char *name) {
    const char *plain = c_identifier(arena, name), *identifier = plain;
    for (int number = 1; is_declared(scope, identifier); number++)
        identifier = format(arena, "%s_%d", plain, number);
    PUSH(arena, *scope, identifier);
    return identifier;
}

// A question mark may begin a trigraph.
static bool is_harmless(char c) {
    return c >= ' ' && c <= '~' && !strchr("\\$?", c);
}

const char *c_comment(Arena *arena, const char *text) {
    char *comment = arena_string(arena, text);
    for (char *at = comment; *at; at++)
        if (!is_harmless(*at) && (*at != '?' || at[1] == '?')) *at = '_';
    return comment;
}

const char *c_string(Arena *arena, const char *text) {
    Text literal = {arena};
    for (const char *at = text; *at; at++)
        text_add(&literal, is_harmless(*at) && *at != '"' ? "%c" : "\\%03o", (unsigned char)*at);
    return format(arena, "\"%s\"", text_string(&literal));
}

const char *c_number(Arena *arena, NumberType type, Number number) {
    if (type == NUMBER_BOOL) return number.integer ? "true" : "false";
    if (type == NUMBER_INT)
        return number.integer == INT64_MIN ? "INT64_MIN" : format(arena, "%" PRId64, number.integer);
    if (!isfinite(number.real))
        return format(arena, "%s__builtin_%s", signbit(number.real) ? "-" : "",
                      isnan(number.real) ? "nan(\"\")" : "inf()");
    Text text = {arena};
    text_add_real(&text, number.real);
    return text_string(&text);
}

const char *c_integers(Arena *arena, const int64_t *integers, int count) {
    Text text = {arena};
    for (int i = 0; i < count; i++) text_add(&text, "%s%" PRId64, i ? ", " : "", integers[i]);
    return text_string(&text);
}

static const struct {
    const char *element, *enumerator;
} dtypes[DTYPE_COUNT] = {
    [SJ_BOOL] = {"bool", "SJX_BOOL"},   [SJ_U8] = {"uint8_t", "SJX_U8"},
    [SJ_I8] = {"int8_t", "SJX_I8"},     [SJ_I16] = {"int16_t", "SJX_I16"},
    [SJ_I32] = {"int32_t", "SJX_I32"},  [SJ_I64] = {"int64_t", "SJX_I64"},
    [SJ_F16] = {"uint16_t", "SJX_F16"}, [SJ_BF16] = {"uint16_t", "SJX_BF16"},
    [SJ_F32] = {"float", "SJX_F32"},    [SJ_F64] = {"double", "SJX_F64"},
};

const char *c_element_type(sj_dtype dtype) {
    return dtypes[dtype].element;
}

const char *c_dtype(sj_dtype dtype) {
    return dtypes[dtype].enumerator;
}
