// Any file in the disk cache is a miss, or else exactly what the cache would write for the objects read from
// it.
#include <fcntl.h>
#include <stepjit/function.h>
#include <unistd.h>
#include <xxhash.h>

#include "jit/runtime/disk.h"
#include "tools/fuzz/readers/target.h"

enum { CHECKSUM_AT = 16, DIGEST_AT = 24 };

static const Digest DIGEST = {1, 2};

static void check(const DiskCache *cache, Arena *arena, Bytes entry) {
    const char *path = format(arena, "%s/%s", cache->folder, code_name(arena, DIGEST));
    unlink(path);
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    PROMISE(write(file, entry.data, entry.size) == (ssize_t)entry.size && close(file) == 0, "%s", path);
    Objects objects = {0};
    if (!disk_read(cache, arena, DIGEST, &objects)) {
        PROMISE(objects.count == 0, "a miss gives %d objects", objects.count);
        return;
    }
    unlink(path);
    disk_write(cache, DIGEST, &objects);
    PROMISE(same_bytes(entry, file_read(arena, path)), "%d objects", objects.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static sj_context *context;
    if (!context) context = sj_context_create();
    const DiskCache *cache = disk_cache(context);
    PROMISE(getenv("STEPJIT_CACHE_DIR") && cache->folder, "set STEPJIT_CACHE_DIR to an empty folder");
    SCRATCH_ARENA(scratch);
    Bytes entry = copy_input(scratch, data, size);
    check(cache, scratch, entry);
    if (size < DIGEST_AT + sizeof DIGEST) return 0;
    // No mutation gets past the checksum, so each is also tried with that and the digest mended.
    memcpy(entry.data + DIGEST_AT, &DIGEST, sizeof DIGEST);
    uint64_t checksum = XXH3_64bits(entry.data + DIGEST_AT, size - DIGEST_AT);
    memcpy(entry.data + CHECKSUM_AT, &checksum, sizeof checksum);
    check(cache, scratch, entry);
    return 0;
}
