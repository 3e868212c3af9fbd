// Reads safetensors files, and the indexes of sharded ones.
//
// A file is valid when the safetensors library takes it, even if it holds tensors that we cannot represent.
// Asking for one of those is the error. The header is read a value at a time, since a tree of all of it would
// take tens of times its size.
#include "lib/tensor/stored.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/json.h"
#include "lib/base/strings.h"

enum { MAX_FIELD_BYTES = 16 << 20 }; // of the tree of a shape, or of a field that we do not know

const StoredDtype stored_dtypes[] = {
    [SJ_BOOL] = {"BOOL", 8},
    [SJ_U8] = {"U8", 8},
    [SJ_I8] = {"I8", 8},
    [SJ_I16] = {"I16", 16},
    [SJ_I32] = {"I32", 32},
    [SJ_I64] = {"I64", 64},
    [SJ_F16] = {"F16", 16},
    [SJ_BF16] = {"BF16", 16},
    [SJ_F32] = {"F32", 32},
    [SJ_F64] = {"F64", 64},
    [SJ_C64] = {"C64", 64},
    [SJ_C128] = {NULL}, // the format lacks it
    {"U16", 16},
    {"U32", 32},
    {"U64", 64},
    {"F4", 4},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F8_E5M2", 8},
    {"F8_E4M3", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
};

#define CHECK(condition, file, message, ...) \
    REQUIRE(condition, SJ_ERROR_IO, "%s: " message, (file).name, ##__VA_ARGS__)

// Elements

// A plain file is read where and when a tensor is wanted. What comes through a pipe is kept in memory.
typedef struct Payload {
    File file;
    int64_t start, size;
    const char *bytes; // of a pipe
} Payload;

// -1 for a pipe.
static int64_t bytes_left(File file) {
    struct stat status;
    bool known = fstat(fileno(file.stream), &status) == 0 && S_ISREG(status.st_mode);
    return known ? status.st_size - ftello(file.stream) : -1;
}

static void locate_payload(Arena *arena, Payload *payload) {
    payload->start = ftello(payload->file.stream);
    payload->size = bytes_left(payload->file);
    if (payload->size >= 0) return;
    Bytes rest = file_read_rest(arena, payload->file);
    payload->bytes = rest.data;
    payload->size = (int64_t)rest.size;
}

static void read_elements(const Stored *stored, const char *name, char *out) {
    const Payload *payload = stored->payload;
    int64_t size = stored->end - stored->begin;
    if (payload->bytes) memcpy(out, payload->bytes + stored->begin, size);
    for (int64_t done = 0, got; !payload->bytes && done < size; done += got) {
        got = pread(fileno(payload->file.stream), out + done, size - done,
                    payload->start + stored->begin + done);
        REQUIRE(got > 0, SJ_ERROR_IO, "cannot read tensor '%s': %s", name,
                got ? strerror(errno) : "the file has been cut short");
    }
    if (stored->dtype == SJ_BOOL) // generated code counts on 0 or 1
        for (int64_t i = 0; i < size; i++) out[i] = (char)(out[i] != 0);
}

sj_tensor *stored_read(const Stored *stored, const char *name) {
    ERROR_PLACE((sj_site){0}, stored->payload->file.name);
    REQUIRE(stored->dtype < DTYPE_COUNT, SJ_ERROR_IO, "tensor '%s' has the dtype %s, which stepjit lacks",
            name, stored_dtypes[stored->dtype].name);
    REQUIRE(stored->rank <= SJ_MAX_RANK, SJ_ERROR_IO, "tensor '%s' has %d dimensions, but stepjit takes %d",
            name, stored->rank, SJ_MAX_RANK);
    Array geometry = array_describe(stored->dtype, stored->rank, stored->sizes,
                                    stored->is_transposed ? (int64_t[]){1, stored->sizes[0]} : NULL);
    sj_tensor *tensor = tensor_allocate(&geometry);
    DEFER(sj_tensor_release, tensor);
    read_elements(stored, name, tensor->array.data);
    if (!stored->is_transposed) return sj_tensor_retain(tensor);
    sj_tensor *copy = tensor_zeros(geometry.dtype, geometry.rank, geometry.sizes);
    array_copy(&copy->array, &tensor->array);
    return copy;
}

// The header

static bool is_list_of_counts(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_integer(json_array_get(list, i)) || json_integer_value(json_array_get(list, i)) < 0)
            return false;
    return json_is_array(list);
}

static uint8_t dtype_named(File file, const char *tensor, const char *name) {
    CHECK(name, file, "tensor '%s' has no dtype", tensor);
    uint8_t dtype = 0;
    while (dtype < COUNT_OF(stored_dtypes) && !same_string(stored_dtypes[dtype].name, name)) dtype++;
    CHECK(dtype < COUNT_OF(stored_dtypes), file, "tensor '%s' has the unknown dtype %s", tensor, name);
    return dtype;
}

enum { DTYPE, SHAPE, OFFSETS, FIELD_COUNT };

static void read_fields(Arena *scratch, JsonCursor *header, File file, const char *name,
                        const json_t **fields) {
    static const char *const keys[FIELD_COUNT] = {"dtype", "shape", "data_offsets"};
    CHECK(json_peek(header) == '{', file, "tensor '%s' is not described by a JSON object", name);
    for (int count = 0;; count++) {
        SCRATCH_ARENA(passing);
        const char *key = json_take_key(passing, header, count);
        if (!key) return;
        int field = 0;
        while (field < FIELD_COUNT && !same_string(keys[field], key)) field++;
        const json_t *value = json_take(field < FIELD_COUNT ? scratch : passing, header, MAX_FIELD_BYTES);
        if (field == FIELD_COUNT) continue;
        CHECK(!fields[field], file, "tensor '%s' has its %s twice", name, key);
        fields[field] = value;
    }
}

static Stored *read_description(Arena *arena, JsonCursor *header, const Payload *payload, const char *name) {
    SCRATCH_ARENA(scratch);
    File file = payload->file;
    const json_t *fields[FIELD_COUNT] = {0};
    read_fields(scratch, header, file, name, fields);
    uint8_t dtype = dtype_named(file, name, json_text(scratch, fields[DTYPE]));
    CHECK(is_list_of_counts(fields[SHAPE]), file, "the shape of tensor '%s' is not a list of sizes", name);
    CHECK(is_list_of_counts(fields[OFFSETS]) && json_array_size(fields[OFFSETS]) == 2, file,
          "the data_offsets of tensor '%s' are not two offsets", name);
    int rank = (int)json_array_size(fields[SHAPE]);
    Stored *stored = arena_allocate(arena, sizeof *stored + rank * sizeof *stored->sizes);
    *stored = (Stored){payload, json_integer_value(json_array_get(fields[OFFSETS], 0)),
                       json_integer_value(json_array_get(fields[OFFSETS], 1)), rank, dtype};
    for (int d = 0; d < rank; d++) stored->sizes[d] = json_integer_value(json_array_get(fields[SHAPE], d));
    return stored;
}

static void read_metadata(Safetensors *contents, JsonCursor *header, File file) {
    if (json_peek(header) != '{') {
        SCRATCH_ARENA(scratch);
        const json_t *value = json_take(scratch, header, MAX_FIELD_BYTES);
        CHECK(json_is_null(value), file, METADATA_KEY " is not a JSON object");
        return;
    }
    for (int count = 0;; count++) {
        SCRATCH_ARENA(scratch);
        const char *key = json_take_key(scratch, header, count);
        if (!key) return;
        CHECK(json_peek(header) == '"', file, "the metadata '%s' is not a string", key);
        safetensors_add_metadata(contents, key, json_text(scratch, json_take(scratch, header, SIZE_MAX)));
    }
}

// Of two tensors with one name, the later counts.
static void read_header(Safetensors *contents, const Payload *payload, uint64_t size) {
    SCRATCH_ARENA(scratch);
    File file = payload->file;
    bool may_fit = bytes_left(file) < 0 || (int64_t)size <= bytes_left(file), has_metadata = false;
    char *text = may_fit ? arena_allocate(scratch, size + 1) : NULL;
    CHECK(text && file_read_some(file, text, size) == size, file, "the file ends inside its header");
    JsonCursor header = {format(scratch, "%s: the header", file.name), {text, size}};
    CHECK(json_peek(&header) == '{', file, "the header is not a JSON object");
    for (int count = 0;; count++) {
        SCRATCH_ARENA(passing);
        const char *name = json_take_key(passing, &header, count);
        if (!name) break;
        if (same_string(name, METADATA_KEY)) {
            CHECK(!has_metadata, file, "the header has " METADATA_KEY " twice");
            has_metadata = true;
            read_metadata(contents, &header, file);
            continue;
        }
        NamedTensor *entry = safetensors_entry(contents, name);
        if (!entry) entry = safetensors_add_entry(contents, name);
        entry->stored = read_description(contents->arena, &header, payload, name);
    }
    json_expect_end(&header);
}

static void check_size(File file, const NamedTensor *entry) {
    const Stored *stored = entry->stored;
    uint64_t count = 1, bits;
    bool overflows = false;
    for (int d = 0; d < stored->rank; d++)
        overflows |= __builtin_mul_overflow(count, stored->sizes[d], &count);
    overflows |= __builtin_mul_overflow(count, stored_dtypes[stored->dtype].bits, &bits);
    CHECK(!overflows, file, "tensor '%s' is too large", entry->name);
    CHECK(bits % 8 == 0, file, "tensor '%s' ends inside a byte", entry->name);
    CHECK(stored->end - stored->begin == (int64_t)(bits / 8), file,
          "the shape of tensor '%s' needs %" PRIu64 " bytes, but its offsets span %" PRId64, entry->name,
          bits / 8, stored->end - stored->begin);
}

static int compare_offsets(const void *left, const void *right) {
    const Stored *a = (*(const NamedTensor *const *)left)->stored,
                 *b = (*(const NamedTensor *const *)right)->stored;
    return a->begin != b->begin ? (a->begin < b->begin ? -1 : 1) : (a->end > b->end) - (a->end < b->end);
}

// The tensors must cover the payload, each byte once.
static void check_offsets(const Safetensors *contents, const Payload *payload) {
    SCRATCH_ARENA(scratch);
    File file = payload->file;
    int count = contents->tensors.count;
    const NamedTensor **order = NEW_ARRAY(scratch, const NamedTensor *, count);
    for (int i = 0; i < count; i++) order[i] = &contents->tensors.items[i];
    qsort(order, count, sizeof *order, compare_offsets);
    int64_t position = 0;
    for (int i = 0; i < count; i++) {
        const Stored *stored = order[i]->stored;
        check_size(file, order[i]);
        CHECK(stored->begin == position, file, "tensor '%s' %s", order[i]->name,
              stored->begin < position ? "overlaps another" : "comes after bytes that belong to no tensor");
        CHECK(stored->end <= payload->size, file, "the file ends inside tensor '%s'", order[i]->name);
        position = stored->end;
    }
    CHECK(position == payload->size, file, "there are bytes after the last tensor");
}

// Files and indexes

static Safetensors read_file(Arena *arena, File file, bool may_be_index);

// A shard is named relative to its index, and may not lie outside the index's folder.
static const Safetensors *shard_named(Arena *arena, File index, Table *shards, const char *name) {
    ERROR_PLACE((sj_site){0}, index.name);
    REQUIRE(*name != '/' && !strstr(format(arena, "/%s/", name), "/../"), SJ_ERROR_IO,
            "the shard '%s' lies outside the index's folder", name);
    typedef struct {
        const char *name;
        Safetensors contents;
    } Shard;
    Shard *shard = table_find(shards, hash_string(name), NULL, NULL);
    if (shard && same_string(shard->name, name)) return &shard->contents;
    shard = NEW(arena, Shard, arena_string(arena, name),
                read_file(arena, file_open(arena, path_beside(arena, index.name, name)), false));
    table_add(arena, shards, hash_string(name), shard);
    return &shard->contents;
}

static Safetensors read_index(Arena *arena, File file, Bytes text) {
    SCRATCH_ARENA(scratch);
    JsonCursor cursor = {file.name, text};
    const json_t *index = json_take(scratch, &cursor, 2 * (size_t)MAX_HEADER_BYTES), *value;
    json_expect_end(&cursor);
    json_t *map = json_object_get(index, "weight_map");
    CHECK(json_is_object(map), file,
          "this is JSON, but not the index of a sharded model: it has no weight_map");
    Safetensors contents = {arena};
    Table shards = {0};
    const char *name;
    json_object_foreach (map, name, value) {
        const char *shard_name = json_text(scratch, value);
        CHECK(shard_name, file, "the shard of tensor '%s' is not a string", name);
        const Safetensors *shard = shard_named(arena, file, &shards, shard_name);
        const NamedTensor *entry = safetensors_entry(shard, name);
        CHECK(entry && !same_string(name, METADATA_KEY), file, "tensor '%s' is not in its shard, %s", name,
              shard_name);
        safetensors_add_entry(&contents, name)->stored = entry->stored;
        if (!contents.metadata.length) contents.metadata = shard->metadata;
    }
    return contents;
}

// For a file whose first 8 bytes, `size`, are too large to be a header's length.
static Safetensors read_other(Arena *arena, File file, uint64_t size, bool may_be_index) {
    SCRATCH_ARENA(scratch);
    enum { ENOUGH_TO_TELL = 32 };
    char start[ENOUGH_TO_TELL + 1] = {0};
    memcpy(start, &size, sizeof size);
    size_t length = sizeof size + file_read_some(file, start + sizeof size, ENOUGH_TO_TELL - sizeof size);
    const char *kind = file_kind((Bytes){start, length});
    CHECK(!kind, file, "not a safetensors file: it is %s", kind);
    size_t blanks = 0; // and any byte order mark
    while (blanks < length && strchr(" \t\r\n\xef\xbb\xbf\xfe\xff", start[blanks])) blanks++;
    CHECK(may_be_index && start[blanks] == '{', file,
          "not a safetensors file: it starts with \"%s\", and not with a header's length of at most 100 MB",
          as_visible(scratch, format(scratch, "%.8s", start)));
    Bytes rest = file_read_at_most(scratch, file, MAX_HEADER_BYTES);
    Bytes text = {arena_allocate(scratch, length + rest.size + 1), length + rest.size};
    memcpy(mempcpy(text.data, start, length), rest.data, rest.size);
    return read_index(arena, file, decode_text(scratch, file.name, text));
}

static Safetensors read_file(Arena *arena, File file, bool may_be_index) {
    uint64_t size = 0;
    CHECK(file_read_some(file, &size, sizeof size) == sizeof size, file,
          "not a safetensors file: it is shorter than 8 bytes");
    if (size > MAX_HEADER_BYTES) return read_other(arena, file, size, may_be_index);
    Safetensors contents = {arena};
    Payload *payload = NEW(arena, Payload, {file.stream, arena_string(arena, file.name)});
    read_header(&contents, payload, size);
    locate_payload(arena, payload);
    check_offsets(&contents, payload);
    return contents;
}

Safetensors safetensors_read(Arena *arena, File file) {
    return read_file(arena, file, true);
}

Safetensors safetensors_open(Arena *arena, const char *path) {
    return safetensors_read(arena, file_open(arena, path));
}

Safetensors safetensors_load(Arena *arena, const char *path) {
    SCRATCH_ARENA(scratch);
    Safetensors contents = safetensors_read(arena, file_open(scratch, path));
    FOR_EACH (entry, contents.tensors) safetensors_find(&contents, entry->name);
    return contents;
}
