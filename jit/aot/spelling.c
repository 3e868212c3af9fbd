#include "jit/aot/spelling.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "lib/base/strings.h"

// The keywords of C and C++, and the macros and types that a program is likely to have around it, but for
// those in capitals.
static const char RESERVED[] =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t "
    "class co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit "
    "continue contract_assert decltype default delete do double dynamic_cast else enum errno explicit export "
    "extern false float for friend goto if inline int int8_t int16_t int32_t int64_t linux long mutable "
    "namespace new noexcept noreturn not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires restrict return short signed size_t sizeof st_atime st_ctime st_mtime static "
    "static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true try "
    "typedef typeid typename typeof typeof_unqual uint8_t uint16_t union unix unsigned using virtual void "
    "volatile wchar_t while xor xor_eq I L_ctermid L_cuserid L_tmpnam P_tmpdir sched_priority";

// The system's headers have thousands, such as EOF, EIO and M_E. W1 and LR are too short to be among them.
static bool may_be_macro(const char *word) {
    if (after_prefix(word, "omp_")) return true;
    int capitals = 0;
    for (const char *at = word; *at; at++) {
        if (*at >= 'a' && *at <= 'z') return false;
        capitals += is_letter(*at);
    }
    return capitals >= 2 && strlen(word) >= 3;
}

bool c_is_ours(const char *word) {
    size_t length = strcspn(word, "_");
    return (length == 2 || length == 3) && strncasecmp(word, "sjx", length) == 0;
}

const char *c_word(Arena *arena, const char *name) {
    char *word = arena_string(arena, name + strspn(name, "_"));
    for (char *at = word; *at; at++)
        if (!is_letter(*at) && !is_digit(*at)) *at = '_';
    return is_letter(*word) ? word : format(arena, "n%s", word);
}

const char *c_identifier(Arena *arena, const char *name) {
    const char *word = c_word(arena, name);
    if (c_is_ours(word)) return format(arena, "n%s", word);
    return is_among(RESERVED, word) || may_be_macro(word) ? format(arena, "%s_", word) : word;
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

static const struct {
    const char *element, *enumerator;
} dtypes[DTYPE_COUNT] = {
    [SJ_BOOL] = {"bool", "SJX_BOOL"},   [SJ_U8] = {"uint8_t", "SJX_U8"},
    [SJ_I8] = {"int8_t", "SJX_I8"},     [SJ_I16] = {"int16_t", "SJX_I16"},
    [SJ_I32] = {"int32_t", "SJX_I32"},  [SJ_I64] = {"int64_t", "SJX_I64"},
    [SJ_F16] = {"uint16_t", "SJX_F16"}, [SJ_BF16] = {"uint16_t", "SJX_BF16"},
    [SJ_F32] = {"float", "SJX_F32"},    [SJ_F64] = {"double", "SJX_F64"},
    [SJ_C64] = {"sjx_c64", "SJX_C64"},  [SJ_C128] = {"sjx_c128", "SJX_C128"},
};

const char *c_element_type(sj_dtype dtype) {
    return dtypes[dtype].element;
}

const char *c_dtype(sj_dtype dtype) {
    return dtypes[dtype].enumerator;
}
