#include "values.h"

// States as safetensors: the length of a JSON header, the header, and then the elements.

typedef struct sjx_format_ {
    const sjx_entry *entries; // in the order of their elements in a file that is saved
    int count;
    const unsigned char *heading; // all of that file before the elements
    size_t heading_bytes, file_bytes;
} sjx_format_;

static inline sjx_value sjx_tensor_of_(const sjx_entry *entry, const void *state) {
    sjx_value tensor = sjx_blank_(SJX_KIND_TENSOR);
    const char *data = (const char *)state + entry->offset;
    memcpy(&tensor.data, &data, sizeof data);
    tensor.dtype = entry->dtype;
    tensor.rank = entry->rank;
    tensor.sizes = entry->sizes;
    tensor.strides = entry->strides;
    return tensor;
}

static inline size_t sjx_packed_bytes_(const sjx_value *tensor, int dim) {
    size_t bytes = sjx_dtype_size_(tensor->dtype);
    for (; dim < tensor->rank; dim++) bytes *= (size_t)tensor->sizes[dim];
    return bytes;
}

// After a fault it reads nothing more, so only the end of a parse need look.
typedef struct sjx_json_ {
    const unsigned char *at, *end;
    bool is_malformed;
} sjx_json_;

// Longer strings are cut, to more than any name of a state has.
typedef struct sjx_text_ {
    char characters[260];
} sjx_text_;

static inline bool sjx_reject_(sjx_json_ *json) {
    json->is_malformed = true;
    json->at = json->end;
    return false;
}

static inline int sjx_peek_(sjx_json_ *json) {
    while (json->at < json->end && sjx_position_(" \t\r\n", *json->at) >= 0) json->at++;
    return json->at < json->end ? *json->at : -1;
}

static inline bool sjx_take_(sjx_json_ *json, int token) {
    return sjx_peek_(json) == token && ++json->at;
}

static inline bool sjx_expect_(sjx_json_ *json, int token) {
    return sjx_take_(json, token) || sjx_reject_(json);
}

// Whether an object or an array has an item after the `index` that were read.
static inline bool sjx_has_item_(sjx_json_ *json, const char *brackets, int index) {
    if (index == 0 && !sjx_expect_(json, brackets[0])) return false;
    return !sjx_take_(json, brackets[1]) && (index == 0 || sjx_expect_(json, ','));
}

// After a backslash. Gives a unit of UTF-16.
static inline unsigned sjx_read_escape_(sjx_json_ *json) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t", digits[] = "0123456789abcdef";
    int letter = json->at < json->end ? *json->at++ : 0;
    if (sjx_position_(letters, letter) >= 0) return (unsigned)meanings[sjx_position_(letters, letter)];
    if (letter != 'u' || json->end - json->at < 4) return sjx_reject_(json);
    unsigned unit = 0;
    for (int i = 0; i < 4; i++) {
        int digit = *json->at >= '0' ? sjx_position_(digits, *json->at | 0x20) : -1;
        if (digit < 0) return sjx_reject_(json);
        unit = 16 * unit + (unsigned)digit;
        json->at++;
    }
    return unit;
}

// After a backslash. Gives a code point, for which a pair of units may stand.
static inline unsigned sjx_read_escaped_(sjx_json_ *json) {
    unsigned high = sjx_read_escape_(json);
    if (high >> 11 != 0x1b) return high;
    unsigned low = json->at < json->end && *json->at++ == '\\' ? sjx_read_escape_(json) : 0;
    if (high >> 10 != 0x36 || low >> 10 != 0x37) return sjx_reject_(json);
    return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}

// The bytes of UTF-8 after the first. A NUL gets two, so that it ends no string.
static inline unsigned sjx_further_bytes_(unsigned code) {
    return code && code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
}

// After the first byte of a character that is not ASCII.
static inline unsigned sjx_read_utf8_(sjx_json_ *json, unsigned first) {
    unsigned rest = first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3, code = first & 0x3f >> rest;
    for (unsigned i = 0; i < rest; i++) {
        if (json->at == json->end || *json->at >> 6 != 2) return sjx_reject_(json);
        code = code << 6 | (*json->at++ & 0x3fU);
    }
    bool is_valid = first >= 0xc2 && first <= 0xf4 && sjx_further_bytes_(code) == rest && code <= 0x10ffff;
    return is_valid && code >> 11 != 0x1b ? code : sjx_reject_(json);
}

static inline sjx_text_ sjx_read_text_(sjx_json_ *json) {
    sjx_text_ text = {{0}};
    size_t length = 0;
    sjx_expect_(json, '"');
    while (json->at < json->end && *json->at != '"' && *json->at >= ' ') {
        unsigned code = *json->at++;
        code = code == '\\' ? sjx_read_escaped_(json) : code < 0x80 ? code : sjx_read_utf8_(json, code);
        unsigned rest = sjx_further_bytes_(code);
        if (length + rest + 1 >= sizeof text.characters) continue;
        text.characters[length++] = (char)(rest ? 0xff80U >> rest | code >> 6 * rest : code);
        while (rest--) text.characters[length++] = (char)(0x80 | (code >> 6 * rest & 0x3f));
    }
    if (json->at < json->end && *json->at == '"')
        json->at++;
    else
        sjx_reject_(json);
    return text;
}

static inline sjx_text_ sjx_read_key_(sjx_json_ *json) {
    sjx_text_ key = sjx_read_text_(json);
    sjx_expect_(json, ':');
    return key;
}

// An array of at most `capacity` integers that are not negative. Gives its length.
static inline int sjx_read_counts_(sjx_json_ *json, int64_t *counts, int capacity) {
    int length = 0;
    for (; sjx_has_item_(json, "[]", length); length++) {
        if (length == capacity || sjx_peek_(json) < '0' || sjx_peek_(json) > '9') return sjx_reject_(json);
        bool starts_with_zero = *json->at == '0';
        const unsigned char *start = json->at;
        for (counts[length] = 0; json->at < json->end && *json->at >= '0' && *json->at <= '9'; json->at++) {
            if (counts[length] >= INT64_MAX / 10) return sjx_reject_(json);
            counts[length] = 10 * counts[length] + (*json->at - '0');
        }
        if (starts_with_zero && json->at - start > 1) return sjx_reject_(json);
    }
    return length;
}

// Of a field that means nothing here. How its numbers and words are spelt is not checked.
static inline void sjx_skip_value_(sjx_json_ *json, int depth) {
    int first = sjx_peek_(json);
    const unsigned char *start = json->at;
    if (first == '"') {
        sjx_read_text_(json);
    } else if ((first == '{' || first == '[') && depth < 16) {
        for (int i = 0; sjx_has_item_(json, first == '{' ? "{}" : "[]", i); i++) {
            if (first == '{') sjx_read_key_(json);
            sjx_skip_value_(json, depth + 1);
        }
    } else {
        while (json->at < json->end && sjx_position_("0123456789+-.Eaeflnrstu", *json->at) >= 0) json->at++;
        if (json->at == start) sjx_reject_(json);
    }
}

static inline sjx_status sjx_read_metadata_(sjx_json_ *json, sjx_error *error) {
    if (sjx_peek_(json) == 'n' && json->end - json->at >= 4 && sjx_same_bytes_(json->at, "null", 4)) {
        json->at += 4;
        return SJX_OK;
    }
    for (int i = 0; sjx_has_item_(json, "{}", i); i++) {
        sjx_text_ key = sjx_read_key_(json), value = sjx_read_text_(json);
        bool is_format = sjx_same_text_(key.characters, "stepjit.state") ||
                         sjx_same_text_(key.characters, "stepjit.checkpoint");
        if (!json->is_malformed && is_format && !sjx_same_text_(value.characters, "1"))
            return sjx_fail_(error, SJX_ERROR_IO,
                             "the %s is in format %s, but this step reads formats up to 1",
                             sjx_after_(key.characters, "stepjit."), value.characters);
    }
    return SJX_OK;
}

// What a header says of one tensor.
typedef struct sjx_stored_ {
    sjx_text_ dtype;
    int rank;
    int64_t sizes[32], offsets[2];
} sjx_stored_;

static inline sjx_stored_ sjx_read_stored_(sjx_json_ *json) {
    sjx_stored_ stored = {{{0}}, -1, {0}, {0}};
    int offsets = 0;
    for (int i = 0; sjx_has_item_(json, "{}", i); i++) {
        sjx_text_ key = sjx_read_key_(json);
        bool is_dtype = sjx_same_text_(key.characters, "dtype"),
             is_shape = sjx_same_text_(key.characters, "shape"),
             is_offsets = sjx_same_text_(key.characters, "data_offsets");
        if ((is_dtype && *stored.dtype.characters) || (is_shape && stored.rank >= 0) ||
            (is_offsets && offsets))
            sjx_reject_(json);
        else if (is_dtype)
            stored.dtype = sjx_read_text_(json);
        else if (is_shape)
            stored.rank = sjx_read_counts_(json, stored.sizes, 32);
        else if (is_offsets)
            offsets = sjx_read_counts_(json, stored.offsets, 2);
        else
            sjx_skip_value_(json, 0);
    }
    if (stored.rank < 0 || offsets != 2 || stored.offsets[0] > stored.offsets[1]) sjx_reject_(json);
    return stored;
}

// Whether the dtype is one of the format's, and the offsets span what it and the shape need.
static inline bool sjx_fills_offsets_(const sjx_stored_ *stored) {
    static const struct {
        char name[12];
        unsigned char bits;
    } dtypes[] = {{"BOOL", 8},        {"U8", 8},         {"I8", 8},      {"I16", 16},    {"I32", 32},
                  {"I64", 64},        {"F16", 16},       {"BF16", 16},   {"F32", 32},    {"F64", 64},
                  {"U16", 16},        {"U32", 32},       {"U64", 64},    {"C64", 64},    {"F4", 4},
                  {"F6_E2M3", 6},     {"F6_E3M2", 6},    {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8},
                  {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}};
    uint64_t bits = 0;
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (sjx_same_text_(stored->dtype.characters, dtypes[i].name)) bits = dtypes[i].bits;
    if (!bits) return false;
    for (int d = 0; d < stored->rank; d++)
        if (__builtin_mul_overflow(bits, (uint64_t)stored->sizes[d], &bits)) return false;
    return bits % 8 == 0 && bits / 8 == (uint64_t)(stored->offsets[1] - stored->offsets[0]);
}

// As in F32[512, 784].
static inline void sjx_put_type_(sjx_printer_ *printer, const char *dtype, const int64_t *sizes, int rank) {
    sjx_put_text_(printer, dtype);
    sjx_put_(printer, '[');
    for (int d = 0; d < rank; d++) {
        if (d) sjx_put_text_(printer, ", ");
        sjx_put_integer_(printer, sizes[d]);
    }
    sjx_put_(printer, ']');
}

static inline sjx_status sjx_check_stored_(const sjx_stored_ *stored, const sjx_entry *entry,
                                           sjx_error *error) {
    static const char *const dtypes[] = {"BOOL", "U8",   "I8",  "I16", "I32", "I64",
                                         "F16",  "BF16", "F32", "F64", "C64", "F64"};
    int64_t sizes[sizeof stored->sizes / sizeof *stored->sizes] = {0};
    int rank = entry->rank + (entry->dtype == SJX_C128); // which the format lacks, so it is stored as pairs
    for (int d = 0; d < rank; d++) sizes[d] = d < entry->rank ? entry->sizes[d] : 2;
    bool fits = sjx_same_text_(stored->dtype.characters, dtypes[entry->dtype]) && stored->rank == rank;
    for (int d = 0; fits && d < rank; d++) fits = stored->sizes[d] == sizes[d];
    if (fits) return SJX_OK;
    sjx_error found, wanted;
    sjx_printer_ to_found = {&found, 0}, to_wanted = {&wanted, 0};
    sjx_put_type_(&to_found, stored->dtype.characters, stored->sizes, stored->rank);
    sjx_put_type_(&to_wanted, dtypes[entry->dtype], sizes, rank);
    return sjx_fail_(error, SJX_ERROR_IO, "the tensor '%s' is %s, but must be %s", entry->name, found.message,
                     wanted.message);
}

// Earlier files also hold the small constants that a step makes, which are now part of its code.
static inline bool sjx_is_constant_(const char *name) {
    return sjx_after_(name, "captured/the constant made at ") != NULL;
}

// Holds a tensor against the first `count` items of the header, which `json` reads again from its start.
static inline sjx_status sjx_check_overlap_(sjx_json_ json, int count, const char *name,
                                            const int64_t *offsets, sjx_error *error) {
    for (int i = 0; i < count && sjx_has_item_(&json, "{}", i); i++) {
        sjx_text_ key = sjx_read_key_(&json);
        if (sjx_same_text_(key.characters, "__metadata__")) {
            sjx_read_metadata_(&json, NULL);
            continue;
        }
        sjx_stored_ other = sjx_read_stored_(&json);
        if (offsets[0] < other.offsets[1] && other.offsets[0] < offsets[1])
            return sjx_fail_(error, SJX_ERROR_IO, "the tensors '%s' and '%s' overlap", key.characters, name);
    }
    return SJX_OK;
}

// Finds the elements of each entry, or NULL. They follow the header, and take `data_bytes`.
static inline sjx_status sjx_read_header_(const sjx_format_ *format, sjx_json_ *json, size_t data_bytes,
                                          bool is_strict, const char **sources, sjx_error *error) {
    sjx_status status = SJX_OK;
    const sjx_json_ start = *json;
    bool has_metadata = false;
    uint64_t total = 0;
    int64_t furthest = 0; // writers list tensors in order, so one seldom starts before this
    for (int i = 0; status == SJX_OK && sjx_has_item_(json, "{}", i); i++) {
        sjx_text_ key = sjx_read_key_(json);
        const char *name = key.characters;
        if (sjx_same_text_(name, "__metadata__")) {
            if (has_metadata) sjx_reject_(json);
            has_metadata = true;
            status = sjx_read_metadata_(json, error);
            continue;
        }
        sjx_stored_ stored = sjx_read_stored_(json);
        if (json->is_malformed) break;
        if ((uint64_t)stored.offsets[1] > data_bytes)
            return sjx_fail_(error, SJX_ERROR_IO, "the file ends inside the tensor '%s'", name);
        if (!sjx_fills_offsets_(&stored))
            return sjx_fail_(error, SJX_ERROR_IO,
                             "the offsets of the tensor '%s' do not fit its dtype and shape", name);
        if (stored.offsets[0] < furthest &&
            sjx_check_overlap_(start, i, name, stored.offsets, error) != SJX_OK)
            return SJX_ERROR_IO;
        if (stored.offsets[1] > furthest) furthest = stored.offsets[1];
        total += (uint64_t)(stored.offsets[1] - stored.offsets[0]);
        int index = 0;
        while (index < format->count && !sjx_same_text_(format->entries[index].name, name)) index++;
        if (index == format->count && is_strict && !sjx_is_constant_(name))
            return sjx_fail_(error, SJX_ERROR_IO, "the state has no place for the tensor '%s'", name);
        if (index == format->count) continue;
        if (sources[index]) return sjx_fail_(error, SJX_ERROR_IO, "two tensors are named '%s'", name);
        sources[index] = (const char *)json->end + stored.offsets[0];
        status = sjx_check_stored_(&stored, &format->entries[index], error);
    }
    if (status != SJX_OK) return status;
    if (json->is_malformed || sjx_peek_(json) >= 0)
        return sjx_fail_(error, SJX_ERROR_IO, "not a safetensors file: its header is malformed");
    if (total == data_bytes) return SJX_OK;
    return sjx_fail_(error, SJX_ERROR_IO, "the file has %lld bytes of elements, but its tensors take %lld",
                     (long long)data_bytes, (long long)total);
}

// Tied entries share a member. A file may hold it under one of their names, or under several that agree.
static inline sjx_status sjx_check_sources_(const sjx_format_ *format, const void *state, bool is_strict,
                                            const char *const *sources, sjx_error *error) {
    bool has_any = false;
    for (int i = 0; i < format->count; i++) {
        const sjx_entry *entry = &format->entries[i];
        sjx_value tensor = sjx_tensor_of_(entry, state);
        int first = 0;
        while (first < format->count && !(sources[first] && format->entries[first].offset == entry->offset))
            first++;
        if (first == format->count && is_strict)
            return sjx_fail_(error, SJX_ERROR_IO, "the tensor '%s' is missing", entry->name);
        if (sources[i] && first != i &&
            !sjx_same_bytes_(sources[i], sources[first], sjx_packed_bytes_(&tensor, 0)))
            return sjx_fail_(error, SJX_ERROR_IO, "the tensors '%s' and '%s' differ, but the state ties them",
                             format->entries[first].name, entry->name);
        has_any = has_any || sources[i];
    }
    return has_any ? SJX_OK : sjx_fail_(error, SJX_ERROR_IO, "the file has none of the state's tensors");
}

// `sources` has a NULL for each entry.
static inline sjx_status sjx_load_bytes_(const sjx_format_ *format, void *state, const void *bytes,
                                         size_t size, bool is_strict, const char **sources,
                                         sjx_error *error) {
    if (!state || !bytes) return sjx_fail_(error, SJX_ERROR_BUFFER, "%s is NULL", state ? "bytes" : "state");
    uint64_t length = 0;
    if (size >= sizeof length) memcpy(&length, bytes, sizeof length);
    if (size < sizeof length || length > size - sizeof length)
        return sjx_fail_(error, SJX_ERROR_IO, "not a safetensors file: it ends inside its header");
    const unsigned char *header = (const unsigned char *)bytes + sizeof length;
    sjx_json_ json = {header, header + length, false};
    sjx_status status =
        sjx_read_header_(format, &json, size - sizeof length - (size_t)length, is_strict, sources, error);
    if (status == SJX_OK) status = sjx_check_sources_(format, state, is_strict, sources, error);
    for (int i = 0; status == SJX_OK && i < format->count; i++) {
        sjx_value tensor = sjx_tensor_of_(&format->entries[i], state);
        if (sources[i]) sjx_unpack_(sources[i], &tensor, (char *)tensor.data, 0);
    }
    return status;
}

static inline sjx_status sjx_save_bytes_(const sjx_format_ *format, const void *state, void *bytes,
                                         size_t size, sjx_error *error) {
    if (!state || !bytes) return sjx_fail_(error, SJX_ERROR_BUFFER, "%s is NULL", state ? "bytes" : "state");
    if (size < format->file_bytes)
        return sjx_fail_(error, SJX_ERROR_BUFFER, "the state takes %lld bytes, but there is room for %lld",
                         (long long)format->file_bytes, (long long)size);
    char *end = (char *)memcpy(bytes, format->heading, format->heading_bytes) + format->heading_bytes;
    for (int i = 0; i < format->count; i++) {
        sjx_value tensor = sjx_tensor_of_(&format->entries[i], state);
        end = sjx_pack_(end, &tensor, (const char *)tensor.data, 0);
    }
    return SJX_OK;
}
