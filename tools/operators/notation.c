// Reads the text of an example, and makes its tensors.
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/operators/cases.h"

typedef struct Reader {
    Arena *arena;
    Case *c;
    const char *at;
    int n;
} Reader;

static bool accept(Reader *reader, const char *token) {
    reader->at += strspn(reader->at, " ");
    if (strncmp(reader->at, token, strlen(token)) != 0) return false;
    reader->at += strlen(token);
    return true;
}

static void expect(Reader *reader, bool found, const char *what) {
    REQUIRE(found, SJ_ERROR_ARGUMENT, "%s: expected %s at \"%s\" in \"%s\"", reader->c->example.op->name,
            what, reader->at, reader->c->example.text);
}

static double read_real(Reader *reader) {
    // strtod would take the first dot of "1..2".
    const char *dots = strstr(reader->at, "..");
    char *digits = (char *)format(reader->arena, "%.*s", dots ? (int)(dots - reader->at) : 64, reader->at),
         *end;
    double value = strtod(digits, &end);
    expect(reader, end > digits, "a number");
    reader->at += end - digits;
    return value;
}

// "7", "n", "2n+1"
static int64_t read_integer(Reader *reader, bool *varies) {
    char *end;
    accept(reader, "");
    int64_t value = strtoll(reader->at, &end, 10);
    bool has_digits = end > reader->at;
    reader->at = end;
    *varies = accept(reader, "n");
    expect(reader, has_digits || *varies, "a value");
    if (!*varies) return value;
    value = (has_digits ? value : 1) * reader->n + strtoll(reader->at, &end, 10);
    reader->at = end;
    return value;
}

typedef struct Elements {
    double low, high;
    Vec(double) listed;
} Elements;

static Elements read_elements(Reader *reader, sj_dtype dtype) {
    Elements elements = {dtype == SJ_BOOL ? 0 : -2, 2};
    if (accept(reader, "(")) {
        elements.low = read_real(reader);
        expect(reader, accept(reader, ".."), "'..'");
        elements.high = read_real(reader);
        expect(reader, accept(reader, ")"), "')'");
    } else if (accept(reader, "{")) {
        reader->c->lists_elements |= dtype_is_inexact(dtype);
        for (; !accept(reader, "}"); accept(reader, ",")) {
            PUSH(reader->arena, elements.listed, read_real(reader));
            reader->c->lists_only_finite &= fabs(LAST(elements.listed)) < 1e20;
        }
    }
    return elements;
}

// A complex tensor's parts are filled as if they were its elements.
static void fill(sj_tensor *whole, const Elements *elements, uint64_t seed) {
    sj_tensor *tensor =
        (dtype_is_complex(whole->array.dtype) ? sj_tensor_view_as_real : sj_tensor_retain)(whole);
    DEFER(sj_tensor_release, tensor);
    for (int64_t i = 0; i < sj_tensor_numel(tensor); i++) {
        double unit = ldexp((double)(hash_word(hash_word(seed, i), seed) >> 11), -53);
        double value = elements->listed.count ? elements->listed.items[i % elements->listed.count]
                                              : elements->low + (elements->high - elements->low) * unit;
        sj_tensor_set(tensor, i, dtype_is_real(tensor->array.dtype) ? value : floor(value));
    }
}

static sj_tensor *lay_out(Arena *arena, Array array, Order order, bool is_odd) {
    int64_t extent = is_odd ? 2 : 1;
    for (int i = 0; i < array.rank; i++) {
        int d = order.at[is_odd ? i : array.rank - 1 - i];
        array.strides[d] = extent;
        extent *= MAX(array.sizes[d], 1);
    }
    sj_tensor *memory = tensor_zeros(array.dtype, 1, (int64_t[]){extent + is_odd});
    DEFER(sj_tensor_release, memory);
    sj_tensor *tensor = sj_tensor_view(memory, array.rank, array.sizes, array.strides, is_odd);
    ARENA_OWN(arena, sj_tensor_release, tensor);
    return tensor;
}

static Value read_tensor(Reader *reader, sj_dtype dtype, bool is_open, bool is_constant) {
    Case *c = reader->c;
    Array array = {.dtype = dtype};
    for (bool varies; !accept(reader, "]"); accept(reader, ","))
        array.sizes[array.rank++] = read_integer(reader, &varies);
    Elements elements = read_elements(reader, dtype);
    Order order = order_identity(array.rank);
    if (accept(reader, "@")) {
        for (int d = 0; d < array.rank; d++) order.at[d] = *reader->at++ - '0';
        if (*reader->at == '(' || *reader->at == '{') elements = read_elements(reader, dtype);
    }
    sj_tensor *tensor = lay_out(reader->arena, array, order, is_open && c->variant.has_odd_strides);
    fill(tensor, &elements, hash_word(hash_string(c->example.text), c->inputs.count));
    tensor->requires_grad =
        c->variant.is_differentiated && is_open && !is_constant && dtype_is_inexact(dtype);
    return case_add_input(reader->arena, c, sj_data_tensor(tensor));
}

static const char *read_word(Reader *reader) {
    const char *start = reader->at;
    while (isalnum((unsigned char)*reader->at) || *reader->at == '_') reader->at++;
    return format(reader->arena, "%.*s", (int)(reader->at - start), start);
}

static Value read_torch_name(Reader *reader) {
    const char *word = read_word(reader);
    for (sj_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++)
        if (same_string(word, dtype_torch_name(dtype))) return value_dtype(dtype);
    return value_name(format(reader->arena, "torch.%s", word));
}

static Value read_number(Reader *reader) {
    const char *after = reader->at + strspn(reader->at, "-0123456789");
    if (*after == '.' || *after == 'e' || *after == 'i' || strncmp(after, "nan", 3) == 0)
        return value_real(read_real(reader));
    bool varies;
    int64_t value = read_integer(reader, &varies);
    return varies ? case_add_input(reader->arena, reader->c, sj_data_int(value)) : value_int(value);
}

static Value read_complex(Reader *reader) {
    double real = read_real(reader);
    expect(reader, accept(reader, ","), "','");
    double imag = read_real(reader);
    expect(reader, accept(reader, ")"), "')'");
    return value_complex(reader->arena, real, imag);
}

static Value read_items(Reader *reader, ValueKind kind);

static Value read_value(Reader *reader) {
    bool is_constant = accept(reader, "const ");
    if (accept(reader, "x[")) return read_tensor(reader, reader->c->variant.dtype, true, is_constant);
    if (accept(reader, "z["))
        return read_tensor(reader, dtype_complex(reader->c->variant.dtype), true, is_constant);
    if (accept(reader, "complex(")) return read_complex(reader);
    for (sj_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++)
        if (accept(reader, format(reader->arena, "%s[", sj_dtype_name(dtype))))
            return read_tensor(reader, dtype, false, true);
    if (accept(reader, "[")) return read_items(reader, VALUE_LIST);
    if (accept(reader, "x.dtype")) return value_dtype(reader->c->variant.dtype);
    if (accept(reader, "None")) return NONE;
    if (accept(reader, "True")) return value_bool(true);
    if (accept(reader, "False")) return value_bool(false);
    if (accept(reader, "torch.")) return read_torch_name(reader);
    if (!accept(reader, "'")) return read_number(reader);
    const char *text = format(reader->arena, "%.*s", (int)strcspn(reader->at, "'"), reader->at);
    reader->at += strlen(text);
    expect(reader, accept(reader, "'"), "the end of the string");
    return value_string(text);
}

static Value read_items(Reader *reader, ValueKind kind) {
    Vec(Value) items = {0};
    for (; kind == VALUE_LIST ? !accept(reader, "]") : accept(reader, "") && *reader->at;
         accept(reader, ",")) {
        const char *start = reader->at, *key = read_word(reader);
        bool is_keyed = accept(reader, "=");
        if (!is_keyed) reader->at = start;
        PUSH(reader->arena, items, value_keyed(is_keyed ? key : NULL, read_value(reader)));
    }
    return (Value){kind, items.count, .items = items.items};
}

void case_read(Arena *arena, Case *c, int n) {
    c->lists_only_finite = true;
    c->args = read_items(&(Reader){arena, c, c->example.text, n}, VALUE_TUPLE);
}
