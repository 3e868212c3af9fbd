// Reads files, and replaces them atomically by writing a draft and renaming it.
#include "lib/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/containers.h"

#define DESCRIPTORS "/proc/self/fd"
#define CONVERT_IT "convert its tensors in Python, with torch.load and safetensors.torch.save_file"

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

static void check_length(File file, int64_t bytes, int64_t most) {
    REQUIRE(bytes <= most, SJ_ERROR_UNSUPPORTED, "%s is larger than %" PRId64 " MiB, the most that it may be",
            file.name, most >> 20);
}

Bytes file_read_at_most(Arena *arena, File file, int64_t most) {
    struct stat status;
    if (fstat(fileno(file.stream), &status) == 0) check_length(file, status.st_size, most);
    Bytes *bytes = NEW(arena, Bytes, NULL);
    ARENA_OWN(arena, free_bytes, bytes);
    for (size_t capacity = 1 << 16;; capacity = MIN(2 * capacity, (size_t)most + 1)) {
        char *grown = realloc(bytes->data, capacity);
        REQUIRE(grown, SJ_ERROR_MEMORY, "out of memory while reading %s", file.name);
        bytes->data = grown;
        bytes->size += file_read_some(file, grown + bytes->size, capacity - bytes->size);
        check_length(file, (int64_t)bytes->size, most);
        if (bytes->size < capacity) break;
    }
    bytes->data[bytes->size] = '\0';
    return *bytes;
}

Bytes file_read_rest(Arena *arena, File file) {
    return file_read_at_most(arena, file, INT64_MAX);
}

Bytes file_read(Arena *arena, const char *path) {
    SCRATCH_ARENA(scratch);
    return file_read_rest(arena, file_open(scratch, path));
}

const char *file_kind(Bytes start) {
    static const char *const kinds[][2] = {
        {"version https://git-lfs",
         "a Git LFS pointer; fetch the file that it stands for with 'git lfs pull'"},
        {"PK\3\4", "a zip archive, such as the .pt file that torch.save writes; " CONVERT_IT},
        {"\x80\2\x8a", "a pickle, such as the .pt file that torch.save used to write; " CONVERT_IT},
        {"\x80\4\x95", "a Python pickle"},
        {"\x80\5\x95", "a Python pickle"},
        {"<!DOCTYPE", "a web page; download the file that it shows"},
        {"<!doctype", "a web page; download the file that it shows"},
        {"GGUF", "a GGUF file"},
        {"\x93NUMPY", "a NumPy array"},
        {"\x89HDF", "an HDF5 file"},
    };
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (start.size >= strlen(kinds[i][0]) && memcmp(start.data, kinds[i][0], strlen(kinds[i][0])) == 0)
            return kinds[i][1];
    return NULL;
}

void file_write(File file, const void *bytes, size_t size) {
    check(!size || fwrite(bytes, 1, size, file.stream) == size, "write", file.name);
}

static void discard(Draft *draft) {
    if (draft->file.stream) fclose(draft->file.stream);
    if (draft->is_named) unlink(draft->temporary);
}

const char *path_beside(Arena *arena, const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return format(arena, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

// A random name for a draft. It does not include the destination's name, which may already be as long as the
// file system allows.
static const char *temporary_name(Arena *arena, const char *path) {
    uint64_t salt;
    check(getentropy(&salt, sizeof salt) == 0, "write", path);
    return format(arena, DRAFT_PREFIX "%016" PRIx64, salt);
}

// A file without a name is gone if the process is killed. It can get one only through /proc, and not on every
// file system. Either kind is made in the destination's folder, as a rename cannot cross file systems.
static void open_temporary(Arena *arena, Draft *draft, const char *destination, mode_t mode) {
    draft->destination = arena_string(arena, destination);
    draft->temporary = path_beside(arena, destination, temporary_name(arena, draft->file.name));
    const char *folder = path_beside(arena, destination, ".");
    int flags = O_WRONLY | O_CLOEXEC;
    int descriptor = access(DESCRIPTORS, X_OK) == 0 ? open(folder, flags | O_TMPFILE, mode) : -1;
    if (descriptor < 0) {
        descriptor = open(draft->temporary, flags | O_CREAT | O_EXCL, mode);
        draft->is_named = descriptor >= 0;
    }
    check(descriptor >= 0, "write", draft->file.name);
    draft->file.stream = fdopen(descriptor, "wb");
    if (!draft->file.stream) close(descriptor);
    check(draft->file.stream, "write", draft->file.name);
}

static void give_name(Draft *draft) {
    char link[sizeof DESCRIPTORS + 16];
    snprintf(link, sizeof link, DESCRIPTORS "/%d", fileno(draft->file.stream));
    draft->is_named = linkat(AT_FDCWD, link, AT_FDCWD, draft->temporary, AT_SYMLINK_FOLLOW) == 0;
    check(draft->is_named, "write", draft->file.name);
}

static Draft *new_draft(Arena *arena, const char *path) {
    REQUIRE_GIVEN(path);
    Draft *draft = NEW(arena, Draft, {.name = arena_string(arena, path)});
    ARENA_OWN(arena, discard, draft);
    return draft;
}

Draft *draft_begin_cached(Arena *arena, const char *path) {
    Draft *draft = new_draft(arena, path);
    open_temporary(arena, draft, path, 0600);
    return draft;
}

Draft *draft_begin(Arena *arena, const char *path) {
    Draft *draft = new_draft(arena, path);
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        draft->file.stream = fopen(path, "wbe");
        check(draft->file.stream, "write", path);
        return draft;
    }
    char *resolved = exists ? realpath(path, NULL) : NULL;
    DEFER(free, resolved);
    check(!exists || (resolved && access(path, W_OK) == 0), "write", path);
    open_temporary(arena, draft, exists ? resolved : path, 0666);
    draft->is_durable = true;
    if (exists) fchmod(fileno(draft->file.stream), old.st_mode & 0777); // some file systems have no modes
    return draft;
}

void draft_finish(Draft *draft) {
    FILE *stream = draft->file.stream;
    if (!stream) return;
    check(fflush(stream) == 0 && (!draft->is_durable || fsync(fileno(stream)) == 0), "write",
          draft->file.name);
    if (draft->temporary && !draft->is_named) give_name(draft);
    draft->file.stream = NULL;
    check(fclose(stream) == 0, "write", draft->file.name);
}

void draft_commit(Draft *draft) {
    draft_finish(draft);
    if (draft->is_named) check(rename(draft->temporary, draft->destination) == 0, "write", draft->file.name);
    draft->is_named = false;
}

void file_replace(const char *path, const void *bytes, size_t size) {
    SCRATCH_ARENA(scratch);
    Draft *draft = draft_begin(scratch, path);
    file_write(draft->file, bytes, size);
    draft_commit(draft);
}
