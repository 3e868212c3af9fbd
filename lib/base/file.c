#include "lib/base/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/containers.h"

static void check(bool succeeded, const char *verb, const char *name) {
    REQUIRE(succeeded, SJ_ERROR_IO, "cannot %s %s: %s", verb, name, strerror(errno));
}

static void close_stream(void *stream) {
    fclose(stream);
}

File file_open(Arena *arena, const char *path) {
    REQUIRE_GIVEN(path);
    FILE *stream = fopen(path, "rbe");
    check(stream, "read", path);
    arena_own(arena, close_stream, stream);
    return (File){stream, path};
}

size_t file_read_some(File file, void *bytes, size_t size) {
    size_t got = fread(bytes, 1, size, file.stream);
    check(!ferror(file.stream), "read", file.name);
    return got;
}

static void free_bytes(Bytes *bytes) {
    free(bytes->data);
}

Bytes file_read_rest(Arena *arena, File file) {
    Bytes *bytes = NEW(arena, Bytes, NULL);
    ARENA_OWN(arena, free_bytes, bytes);
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *grown = realloc(bytes->data, capacity);
        REQUIRE(grown, SJ_ERROR_MEMORY, "out of memory while reading %s", file.name);
        bytes->data = grown;
        bytes->size += file_read_some(file, grown + bytes->size, capacity - bytes->size);
        if (bytes->size < capacity) break;
    }
    bytes->data[bytes->size] = '\0';
    return *bytes;
}

Bytes file_read(Arena *arena, const char *path) {
    SCRATCH_ARENA(scratch);
    return file_read_rest(arena, file_open(scratch, path));
}

void file_write(File file, const void *bytes, size_t size) {
    check(!size || fwrite(bytes, 1, size, file.stream) == size, "write", file.name);
}

static void discard(Draft *draft) {
    if (draft->file.stream) fclose(draft->file.stream);
    if (draft->temporary) unlink(draft->temporary);
}

// In the same folder, as a rename cannot cross file systems, and short, as the path's own name may be long.
static const char *name_beside(Arena *arena, const char *path) {
    uint64_t salt;
    check(getentropy(&salt, sizeof salt) == 0, "write", path);
    const char *slash = strrchr(path, '/');
    return format(arena, "%.*s.stepjit-%016" PRIx64, slash ? (int)(slash + 1 - path) : 0, path, salt);
}

Draft *draft_begin(Arena *arena, const char *path) {
    REQUIRE_GIVEN(path);
    Draft *draft = NEW(arena, Draft, {.name = arena_string(arena, path)});
    ARENA_OWN(arena, discard, draft);
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        draft->file.stream = fopen(path, "wbe");
        check(draft->file.stream, "write", path);
        return draft;
    }
    if (exists) check(access(path, W_OK) == 0, "write", path);
    char *resolved = realpath(path, NULL);
    DEFER(free, resolved);
    draft->destination = arena_string(arena, resolved ? resolved : path);
    const char *temporary = name_beside(arena, draft->destination);
    draft->file.stream = fopen(temporary, "wbxe");
    check(draft->file.stream, "write", path);
    draft->temporary = temporary;
    if (exists) fchmod(fileno(draft->file.stream), old.st_mode & 0777); // some file systems have no modes
    return draft;
}

void draft_finish(Draft *draft) {
    FILE *stream = draft->file.stream;
    if (!stream) return;
    check(fflush(stream) == 0 && (!draft->temporary || fsync(fileno(stream)) == 0), "write",
          draft->file.name);
    draft->file.stream = NULL;
    check(fclose(stream) == 0, "write", draft->file.name);
}

void draft_commit(Draft *draft) {
    draft_finish(draft);
    if (draft->temporary) check(rename(draft->temporary, draft->destination) == 0, "write", draft->file.name);
    draft->temporary = NULL;
}

void file_replace(const char *path, const void *bytes, size_t size) {
    SCRATCH_ARENA(scratch);
    Draft *draft = draft_begin(scratch, path);
    file_write(draft->file, bytes, size);
    draft_commit(draft);
}
