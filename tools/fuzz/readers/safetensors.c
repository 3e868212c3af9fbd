// Any file is refused by name, or holds tensors that can be written and read back as they were.
#include "lib/tensor/safetensors.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tools/fuzz/readers/target.h"

static const char NAME[] = "input.safetensors";

static void close_stream(void *stream) {
    fclose(stream);
}

static File empty_file(Arena *arena) {
    File file = {fdopen(memfd_create(NAME, 0), "w+"), NAME};
    PROMISE(file.stream, "cannot make a file in memory");
    arena_own(arena, close_stream, file.stream);
    return file;
}

static bool try_read(Arena *arena, File file, Safetensors *contents) {
    TRY(false);
    PROMISE(fseek(file.stream, 0, SEEK_SET) == 0, "cannot rewind %s", file.name);
    *contents = safetensors_read(arena, file);
    FOR_EACH (entry, contents->tensors) safetensors_find(contents, entry->name);
    return true;
}

static Bytes elements_of(const sj_tensor *tensor) {
    return (Bytes){tensor->array.data, array_span(&tensor->array)};
}

static bool same_tensor(const sj_tensor *a, const sj_tensor *b) {
    return b && a->array.dtype == b->array.dtype && a->array.rank == b->array.rank &&
           memcmp(a->array.sizes, b->array.sizes, a->array.rank * sizeof(int64_t)) == 0 &&
           same_bytes(elements_of(a), elements_of(b));
}

static void check(Arena *arena, Bytes bytes) {
    File given = empty_file(arena);
    file_write(given, bytes.data, bytes.size);
    Safetensors first, second;
    if (!try_read(arena, given, &first)) {
        PROMISE(sj_last_status() != SJ_ERROR_INTERNAL && strstr(sj_last_error(), NAME), "%s",
                sj_last_error());
        return;
    }
    File written = empty_file(arena);
    safetensors_write(&first, written);
    PROMISE(try_read(arena, written, &second), "%s", sj_last_error());
    PROMISE(first.tensors.count == second.tensors.count, "%d tensors", second.tensors.count);
    FOR_EACH (named, first.tensors)
        PROMISE(same_tensor(named->tensor, safetensors_find(&second, named->name)), "%s", named->name);
    const char *key = first.metadata.characters;
    PROMISE(!key || same_string(safetensors_metadata(&first, key), safetensors_metadata(&second, key)), "%s",
            key);
}

// Up to the brace that closes the first, and the padding after it.
static uint64_t header_length(const char *json, size_t size) {
    size_t length = 0;
    for (int depth = 0; length < size && (depth || !length || json[length] == ' '); length++)
        depth += (json[length] == '{') - (json[length] == '}');
    return length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    SCRATCH_ARENA(scratch);
    Bytes bytes = copy_input(scratch, data, size);
    check(scratch, bytes);
    if (size < sizeof(uint64_t)) return 0;
    // Few mutations of a header keep its length, so each is also tried with that mended.
    uint64_t length = header_length(bytes.data + sizeof length, size - sizeof length);
    memcpy(bytes.data, &length, sizeof length);
    if (memcmp(bytes.data, data, sizeof length) != 0) check(scratch, bytes);
    return 0;
}
