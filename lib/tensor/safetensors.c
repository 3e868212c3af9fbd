// Sets of named tensors, and writing them. A file is written front to back, so that pipes work and no second
// copy of the data is held.
#include "lib/tensor/safetensors.h"

#include <string.h>

#include "lib/base/json.h"
#include "lib/base/strings.h"
#include "lib/tensor/stored.h"

// The table holds one more than each tensor's index, as the list moves when it grows.
typedef struct Search {
    const Safetensors *contents;
    const char *name;
} Search;

static bool has_name(const void *number, const void *key) {
    const Search *search = key;
    return same_string(search->contents->tensors.items[(uintptr_t)number - 1].name, search->name);
}

NamedTensor *safetensors_entry(const Safetensors *contents, const char *name) {
    uintptr_t number =
        (uintptr_t)table_find(&contents->by_name, hash_string(name), has_name, &(Search){contents, name});
    return number ? &contents->tensors.items[number - 1] : NULL;
}

void safetensors_rename(Safetensors *contents, NamedTensor *entry, const char *name) {
    REQUIRE(!same_string(name, METADATA_KEY), SJ_ERROR_ARGUMENT, "a tensor cannot be named %s", name);
    REQUIRE(!safetensors_entry(contents, name), SJ_ERROR_ARGUMENT, "two tensors are named '%s'", name);
    name = arena_string(contents->arena, name);
    uintptr_t number = entry - contents->tensors.items + 1;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    table_add(contents->arena, &contents->by_name, hash_string(name), (void *)number);
    entry->name = name;
}

NamedTensor *safetensors_add_entry(Safetensors *contents, const char *name) {
    PUSH(contents->arena, contents->tensors, {0});
    safetensors_rename(contents, &LAST(contents->tensors), name);
    return &LAST(contents->tensors);
}

void safetensors_add(Safetensors *contents, const char *name, sj_tensor *tensor) {
    ARENA_OWN(contents->arena, sj_tensor_release, sj_tensor_retain(tensor));
    safetensors_add_entry(contents, name)->tensor = tensor;
}

sj_tensor *safetensors_find(const Safetensors *contents, const char *name) {
    NamedTensor *entry = safetensors_entry(contents, name);
    if (entry && !entry->tensor) {
        sj_tensor *tensor = stored_read(entry->stored, name);
        ARENA_OWN(contents->arena, sj_tensor_release, tensor);
        entry->tensor = tensor;
    }
    return entry ? entry->tensor : NULL;
}

// Metadata

void safetensors_add_metadata(Safetensors *contents, const char *key, const char *value) {
    contents->metadata.arena = contents->arena;
    text_add(&contents->metadata, "%s%c%s%c", key, 0, value, 0);
}

static const char *after_string(const char *text) {
    return text + strlen(text) + 1;
}

#define FOR_METADATA(key, contents)                                                  \
    for (const char *key = (contents)->metadata.characters;                          \
         key && key < (contents)->metadata.characters + (contents)->metadata.length; \
         key = after_string(after_string(key)))

const char *safetensors_metadata(const Safetensors *contents, const char *key) {
    const char *value = NULL;
    FOR_METADATA (stored_key, contents)
        if (same_string(stored_key, key)) value = after_string(stored_key);
    return value;
}

// Writing

static const char *checked_text(Arena *scratch, const char *text) {
    REQUIRE(same_string(text, as_utf8(scratch, text)), SJ_ERROR_ARGUMENT,
            "cannot store '%s': names and metadata must be UTF-8", text);
    return text;
}

// Takes over `value`.
static void set_member(Arena *scratch, json_t *object, const char *key, json_t *value) {
    json_own(scratch, value);
    json_check(json_object_set(object, checked_text(scratch, key), value));
}

static Array packed(const sj_tensor *tensor) {
    Array array = array_describe(tensor->array.dtype, tensor->array.rank, tensor->array.sizes, NULL);
    return array.dtype == SJ_C128 ? array_as_pairs(&array) : array;
}

Array stored_as_wanted(const sj_tensor *stored, sj_dtype dtype, int rank) {
    const Array *found = &stored->array;
    if (dtype != SJ_C128 || found->dtype != SJ_F64 || found->rank != rank + 1 || found->sizes[rank] != 2 ||
        !array_is_contiguous(found))
        return *found;
    Array array = array_describe(dtype, rank, found->sizes, NULL);
    array.data = found->data;
    return array;
}

static json_t *make_header(Arena *scratch, const Safetensors *contents, const NamedTensor *order) {
    json_t *header = json_own(scratch, json_object());
    if (contents->metadata.length) set_member(scratch, header, METADATA_KEY, json_object());
    FOR_METADATA (key, contents)
        set_member(scratch, json_object_get(header, METADATA_KEY), key,
                   json_string(checked_text(scratch, after_string(key))));

    json_int_t begin = 0;
    for (int i = 0; i < contents->tensors.count; i++) {
        Array array = packed(order[i].tensor);
        json_int_t end = begin + (json_int_t)array_span(&array);
        json_t *shape = json_own(scratch, json_array());
        for (int d = 0; d < array.rank; d++)
            json_check(json_array_append_new(shape, json_integer(array.sizes[d])));
        set_member(scratch, header, order[i].name,
                   json_pack("{ss sO s[II]}", "dtype", stored_dtypes[array.dtype].name, "shape", shape,
                             "data_offsets", begin, end));
        begin = end;
    }
    return header;
}

static void write_header(File file, const char *text) {
    uint64_t length = strlen(text), padded = round_up((int64_t)length, 8);
    REQUIRE(padded <= MAX_HEADER_BYTES, SJ_ERROR_UNSUPPORTED, "the names and metadata take more than 100 MB");
    file_write(file, &padded, sizeof padded);
    file_write(file, text, length);
    file_write(file, "       ", padded - length);
}

static void write_elements(File file, const sj_tensor *tensor) {
    const Array *array = &tensor->array;
    if (array_is_contiguous(array)) {
        file_write(file, array->data, array_span(array));
        return;
    }
    size_t item = sj_dtype_size(array->dtype);
    FOR_POSITIONS (index, array)
        file_write(file, (const char *)array->data + item * array_offset(array, index, array->rank), item);
}

void safetensors_write(const Safetensors *contents, File file) {
    SCRATCH_ARENA(scratch);
    // Wider elements come first, which aligns every tensor for readers that map the file.
    Vec(NamedTensor) order = {0};
    for (size_t width = sj_dtype_size(SJ_C128); width; width /= 2)
        FOR_EACH (named, contents->tensors)
            if (sj_dtype_size(named->tensor->array.dtype) == width) PUSH(scratch, order, *named);
    write_header(file, json_as_text(scratch, make_header(scratch, contents, order.items), JSON_COMPACT));
    FOR_EACH (named, order) write_elements(file, named->tensor);
}

void safetensors_save(const Safetensors *contents, const char *path) {
    SCRATCH_ARENA(scratch);
    Draft *draft = draft_begin(scratch, path);
    safetensors_write(contents, draft->file);
    draft_commit(draft);
}
