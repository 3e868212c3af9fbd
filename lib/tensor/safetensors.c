// Files are read and written front to back, so that pipes work and no second copy of the data is held.
#include "lib/tensor/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/base/json.h"
#include "lib/base/strings.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 }; // the format's own limit
static const char METADATA_KEY[] = "__metadata__";

static const char *const dtype_names[DTYPE_COUNT] = {
    [SJ_BOOL] = "BOOL", [SJ_U8] = "U8",   [SJ_I8] = "I8",     [SJ_I16] = "I16", [SJ_I32] = "I32",
    [SJ_I64] = "I64",   [SJ_F16] = "F16", [SJ_BF16] = "BF16", [SJ_F32] = "F32", [SJ_F64] = "F64",
};

static bool has_name(const void *named, const void *name) {
    return same_string(((const NamedTensor *)named)->name, name);
}

sj_tensor *safetensors_find(const Safetensors *contents, const char *name) {
    const NamedTensor *named = table_find(&contents->by_name, hash_string(name), has_name, name);
    return named ? named->tensor : NULL;
}

void safetensors_add(Safetensors *contents, const char *name, sj_tensor *tensor) {
    Arena *arena = contents->arena;
    REQUIRE(!same_string(name, METADATA_KEY), SJ_ERROR_ARGUMENT, "a tensor cannot be named %s", name);
    REQUIRE(!safetensors_find(contents, name), SJ_ERROR_ARGUMENT, "two tensors are named '%s'", name);
    ARENA_OWN(arena, sj_tensor_release, sj_tensor_retain(tensor));
    NamedTensor *named = NEW(arena, NamedTensor, arena_string(arena, name), tensor);
    table_add(arena, &contents->by_name, hash_string(name), named);
    PUSH(arena, contents->tensors, *named);
}

void safetensors_add_metadata(Safetensors *contents, const char *key, const char *value) {
    Arena *arena = contents->arena;
    PUSH(arena, contents->metadata, {arena_string(arena, key), arena_string(arena, value)});
}

const char *safetensors_metadata(const Safetensors *contents, const char *key) {
    FOR_EACH (entry, contents->metadata)
        if (same_string(entry->key, key)) return entry->value;
    return NULL;
}

// Reading

#define CHECK(condition, file, message, ...) \
    REQUIRE(condition, SJ_ERROR_IO, "%s: " message, (file).name, ##__VA_ARGS__)

// What the header says of one tensor.
typedef struct Entry {
    const char *name;
    Array geometry;
    int64_t begin, end;
} Entry;

// Of a pipe, whose length is unknown, any number.
static int64_t bytes_left(File file) {
    struct stat status;
    bool known = fstat(fileno(file.stream), &status) == 0 && S_ISREG(status.st_mode);
    return known ? status.st_size - ftello(file.stream) : INT64_MAX;
}

static Json read_header(Arena *scratch, File file) {
    uint64_t size = 0;
    CHECK(file_read_some(file, &size, sizeof size) == sizeof size, file,
          "not a safetensors file: it is shorter than 8 bytes");
    CHECK(size <= MAX_HEADER_BYTES, file,
          "not a safetensors file: its header would be %" PRIu64 " bytes long", size);
    char *text = (int64_t)size <= bytes_left(file) ? arena_allocate(scratch, size + 1) : NULL;
    CHECK(text && file_read_some(file, text, size) == size, file, "the file ends inside its header");
    Json header = json_read(scratch, format(scratch, "%s: the header", file.name), text, size);
    CHECK(header.kind == JSON_IS_OBJECT, file, "the header is not a JSON object");
    return header;
}

// The length of an array of at most `capacity` integers that are not negative, or else -1.
static int read_counts(Json array, int64_t *counts, int capacity) {
    if (array.kind != JSON_IS_ARRAY || array.items.count > capacity) return -1;
    FOR_EACH (item, array.items)
        if (item->kind != JSON_IS_INTEGER || (*counts++ = item->integer) < 0) return -1;
    return array.items.count;
}

static bool try_describe(Array *geometry, sj_dtype dtype, int rank, const int64_t *sizes) {
    PROBE(false);
    *geometry = array_describe(dtype, rank, sizes, NULL);
    return true;
}

static Entry read_entry(File file, Json json) {
    const char *name = json.key, *dtype_name = json_member(json, "dtype").text;
    CHECK(dtype_name, file, "tensor '%s' has no dtype", name);
    int dtype = 0;
    while (dtype < DTYPE_COUNT && !same_string(dtype_names[dtype], dtype_name)) dtype++;
    CHECK(dtype < DTYPE_COUNT, file, "tensor '%s' has the dtype %s, which stepjit lacks", name, dtype_name);

    int64_t sizes[SJ_MAX_RANK], offsets[2];
    int rank = read_counts(json_member(json, "shape"), sizes, SJ_MAX_RANK);
    CHECK(rank >= 0, file, "the shape of tensor '%s' is not a list of at most %d sizes", name, SJ_MAX_RANK);
    CHECK(read_counts(json_member(json, "data_offsets"), offsets, 2) == 2, file,
          "the data_offsets of tensor '%s' are not two offsets", name);

    Entry entry = {name, .begin = offsets[0], .end = offsets[1]};
    CHECK(try_describe(&entry.geometry, dtype, rank, sizes), file, "tensor '%s' is too large", name);
    CHECK(entry.end - entry.begin == (int64_t)array_span(&entry.geometry), file,
          "the shape of tensor '%s' needs %zu bytes, but its offsets span %" PRId64, name,
          array_span(&entry.geometry), entry.end - entry.begin);
    return entry;
}

static void read_metadata(Safetensors *contents, File file, Json metadata) {
    CHECK(metadata.kind == JSON_IS_OBJECT || metadata.kind == JSON_IS_NULL, file, "%s is not a JSON object",
          METADATA_KEY);
    FOR_EACH (member, metadata.items) {
        CHECK(member->text, file, "the metadata '%s' is not a string", member->key);
        safetensors_add_metadata(contents, member->key, member->text);
    }
}

static int compare_entries(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : strcmp(a->name, b->name);
}

static void read_tensor(Safetensors *contents, File file, const Entry *entry) {
    sj_tensor *tensor = tensor_allocate(&entry->geometry);
    DEFER(sj_tensor_release, tensor);
    size_t size = array_span(&entry->geometry);
    uint8_t *bytes = tensor->array.data;
    CHECK(file_read_some(file, bytes, size) == size, file, "the file ends inside tensor '%s'", entry->name);
    if (entry->geometry.dtype == SJ_BOOL) // generated code counts on 0 or 1
        for (size_t i = 0; i < size; i++) bytes[i] = bytes[i] != 0;
    safetensors_add(contents, entry->name, tensor);
}

Safetensors safetensors_read(Arena *arena, File file) {
    SCRATCH_ARENA(scratch);
    Safetensors contents = {arena};
    Vec(Entry) entries = {0};
    Json header = read_header(scratch, file);
    FOR_EACH (member, header.items) {
        if (same_string(member->key, METADATA_KEY))
            read_metadata(&contents, file, *member);
        else
            PUSH(scratch, entries, read_entry(file, *member));
    }
    if (entries.count) qsort(entries.items, entries.count, sizeof *entries.items, compare_entries);

    int64_t position = 0, available = bytes_left(file);
    FOR_EACH (entry, entries) {
        CHECK(entry->begin == position, file, "tensor '%s' %s", entry->name,
              entry->begin < position ? "overlaps another" : "comes after bytes that belong to no tensor");
        CHECK(entry->end <= available, file, "the file ends inside tensor '%s'", entry->name);
        read_tensor(&contents, file, entry);
        position = entry->end;
    }
    CHECK(!file_read_some(file, &(char){0}, 1), file, "there are bytes after the last tensor");
    return contents;
}

Safetensors safetensors_load(Arena *arena, const char *path) {
    SCRATCH_ARENA(scratch);
    return safetensors_read(arena, file_open(scratch, path));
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
    return array_describe(tensor->array.dtype, tensor->array.rank, tensor->array.sizes, NULL);
}

static json_t *make_header(Arena *scratch, const Safetensors *contents, const NamedTensor *order) {
    json_t *header = json_own(scratch, json_object());
    if (contents->metadata.count) set_member(scratch, header, METADATA_KEY, json_object());
    FOR_EACH (entry, contents->metadata)
        set_member(scratch, json_object_get(header, METADATA_KEY), entry->key,
                   json_string(checked_text(scratch, entry->value)));

    json_int_t begin = 0;
    for (int i = 0; i < contents->tensors.count; i++) {
        Array array = packed(order[i].tensor);
        json_int_t end = begin + (json_int_t)array_span(&array);
        json_t *shape = json_own(scratch, json_array());
        for (int d = 0; d < array.rank; d++)
            json_check(json_array_append_new(shape, json_integer(array.sizes[d])));
        set_member(scratch, header, order[i].name,
                   json_pack("{ss sO s[II]}", "dtype", dtype_names[array.dtype], "shape", shape,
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
    for (size_t width = 8; width; width /= 2)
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
