// An entry is a Header, the size of each object, and the objects. It is renamed into place but never synced,
// since its checksum detects an entry that a crash left incomplete. Entries are code, so only those that
// nobody but this user could have written are read.
//
// Summing a folder's sizes is slow, so a tally file tracks the total: it has one byte for each block in use,
// and each writer appends to it. The writer that takes it past the limit removes the least recently used
// entries.
#include "jit/runtime/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <stepjit/function.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/base/context.h"
#include "lib/base/strings.h"

enum { BLOCK = 4096, MEGABYTE = 1 << 20, DEFAULT_MEGABYTES = 256, DIGEST_DIGITS = 32 };

static const char MAGIC[16] = "stepjit code 1\n", TALLY[] = "sj-tally";

typedef struct Header {
    char magic[sizeof MAGIC];
    uint64_t checksum; // of all that follows it
    Digest digest;
    uint64_t count;
    uint64_t sizes[];
} Header;

// Settings

static const char *default_folder(Arena *arena) {
    const char *chosen = secure_getenv("STEPJIT_CACHE_DIR"), *xdg = secure_getenv("XDG_CACHE_HOME"),
               *home = secure_getenv("HOME");
    if (chosen) return chosen;
    if (xdg && *xdg == '/') return format(arena, "%s/stepjit", xdg);
    return home && *home == '/' ? format(arena, "%s/.cache/stepjit", home) : "";
}

static int64_t default_limit(void) {
    const char *text = secure_getenv("STEPJIT_CACHE_MB");
    if (!text || !*text) return (int64_t)DEFAULT_MEGABYTES * MEGABYTE;
    char *end = NULL;
    int64_t megabytes = strtoll(text, &end, 10);
    REQUIRE(!*end && megabytes > 0 && megabytes <= INT32_MAX, SJ_ERROR_ARGUMENT,
            "STEPJIT_CACHE_MB must be a positive number of megabytes, not '%s'", text);
    return megabytes * MEGABYTE;
}

// A relative path is made absolute, so that the cache stays where it is if the program changes directory.
static void set_folder(DiskCache *cache, const char *folder) {
    char *here = *folder == '/' ? NULL : getcwd(NULL, 0);
    DEFER(free, here);
    bool is_on = *folder && *cache->builds;
    cache->folder = is_on ? format(&cache->arena, "%s%s%s", here ? here : "", here ? "/" : "", folder) : NULL;
}

static void cache_destroy(void *state) {
    arena_free(&((DiskCache *)state)->arena);
    free(state);
}

static void *cache_create(sj_context *context) {
    DiskCache *cache = allocate_zeroed(sizeof *cache);
    ON_FAILURE(cache_destroy, cache);
    Arena *arena = &cache->arena;
    const char *own = build_identity(arena, (uintptr_t)cache_create),
               *llvm = build_identity(arena, backend_address());
    cache->context = context;
    cache->builds = own && llvm ? format(arena, "%s %s %s", own, backend_version(arena), llvm) : "";
    cache->limit = default_limit();
    set_folder(cache, default_folder(arena));
    return cache;
}

DiskCache *disk_cache(sj_context *context) {
    static const Service service = {cache_create, cache_destroy};
    return context_service(context, &service);
}

sj_status sj_context_set_cache(sj_context *context, const char *folder, int64_t bytes) {
    TRY_STATUS();
    REQUIRE_GIVEN(context);
    REQUIRE(bytes >= 0, SJ_ERROR_ARGUMENT, "a cache cannot hold %" PRId64 " bytes", bytes);
    DiskCache *cache = disk_cache(context);
    if (folder) set_folder(cache, folder);
    if (bytes) cache->limit = bytes;
    return SJ_OK;
}

// Files. These functions report errors through errno, and fail only if memory runs out.

const char *code_name(Arena *arena, Digest digest) {
    return format(arena, "sj%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
}

static const char *path_of(const DiskCache *cache, Arena *arena, const char *name) {
    return format(arena, "%s/%s", cache->folder, name);
}

static void close_file(const int *descriptor) {
    if (*descriptor >= 0) close(*descriptor);
}

// Gives -1 unless it is a plain file that only this user can write. The arena closes it.
static int open_private(Arena *arena, const char *path, int flags, struct stat *status) {
    int *descriptor = NEW(arena, int, -1);
    ARENA_OWN(arena, close_file, descriptor);
    *descriptor = open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (*descriptor < 0 || fstat(*descriptor, status) != 0) return -1;
    errno = EPERM;
    bool is_private = S_ISREG(status->st_mode) && status->st_uid == geteuid() && !(status->st_mode & 022);
    return is_private ? *descriptor : -1;
}

static bool write_all(int descriptor, const char *bytes, size_t size) {
    for (ssize_t written = 0; size; bytes += written, size -= written)
        if ((written = write(descriptor, bytes, size)) <= 0) return false;
    return true;
}

// Writing past this limit would end the process with SIGXFSZ.
static bool may_grow_to(size_t size) {
    struct rlimit limit;
    errno = EFBIG;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

static void make_folders(Arena *arena, const char *path) {
    if (mkdir(path, 0700) == 0 || errno != ENOENT) return;
    const char *slash = strrchr(path, '/');
    if (slash && slash > path) make_folders(arena, format(arena, "%.*s", (int)(slash - path), path));
    mkdir(path, 0700);
}

// Entries

static uint64_t checksum_of(Bytes entry) {
    return XXH3_64bits(entry.data + offsetof(Header, digest), entry.size - offsetof(Header, digest));
}

static Bytes encode(Arena *arena, Digest digest, const Objects *objects) {
    size_t at = sizeof(Header) + objects->count * sizeof(uint64_t), size = at;
    FOR_EACH (object, *objects) size += object->size;
    Bytes entry = {arena_allocate(arena, size), size};
    Header *header = (Header *)entry.data;
    *header = (Header){.digest = digest, .count = objects->count};
    memcpy(header->magic, MAGIC, sizeof MAGIC);
    for (int i = 0; i < objects->count; at += header->sizes[i++]) {
        header->sizes[i] = objects->items[i].size;
        memcpy(entry.data + at, objects->items[i].data, header->sizes[i]);
    }
    header->checksum = checksum_of(entry);
    return entry;
}

static bool decode(Arena *arena, Bytes entry, Digest digest, Objects *objects) {
    const Header *header = (const Header *)entry.data;
    if (entry.size < sizeof *header || memcmp(header->magic, MAGIC, sizeof MAGIC) != 0 ||
        header->checksum != checksum_of(entry) || memcmp(&header->digest, &digest, sizeof digest) != 0 ||
        header->count > (entry.size - sizeof *header) / sizeof(uint64_t))
        return false;
    size_t at = sizeof *header + header->count * sizeof(uint64_t);
    Objects found = {0};
    for (size_t i = 0; i < header->count; at += header->sizes[i++]) {
        if (header->sizes[i] > entry.size - at) return false;
        PUSH(arena, found, {entry.data + at, header->sizes[i]});
    }
    if (at == entry.size) *objects = found;
    return at == entry.size;
}

bool disk_read(const DiskCache *cache, Arena *arena, Digest digest, Objects *objects) {
    if (!cache->folder) return false;
    SCRATCH_ARENA(scratch);
    const char *path = path_of(cache, scratch, code_name(scratch, digest));
    struct stat status;
    int descriptor = open_private(scratch, path, O_RDONLY, &status);
    if (descriptor < 0) {
        log_message(cache->context, "cache", "cannot read %s: %s", path, strerror(errno));
        return false;
    }
    size_t size = status.st_size <= cache->limit ? status.st_size : 0;
    Bytes entry = {arena_allocate(arena, size), size};
    bool is_sound =
        read(descriptor, entry.data, size) == (ssize_t)size && decode(arena, entry, digest, objects);
    if (is_sound) futimens(descriptor, NULL);
    log_message(cache->context, "cache", is_sound ? "read %s" : "%s is damaged", path);
    return is_sound;
}

// Keeping within the limit

typedef struct Stored {
    const char *name;
    int64_t blocks;
    struct timespec used;
} Stored;

static int most_recent_first(const void *left, const void *right) {
    struct timespec a = ((const Stored *)left)->used, b = ((const Stored *)right)->used;
    if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? 1 : -1;
    return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

// An entry, or what a writer that was killed has left of one. The folder may hold the user's files too.
static bool is_ours(const char *name) {
    return after_prefix(name, DRAFT_PREFIX) ||
           (after_prefix(name, "sj") && strspn(name + 2, "0123456789abcdef") == DIGEST_DIGITS);
}

static void close_folder(void *folder) {
    closedir(folder);
}

// Removes the least recently used entries beyond `most_blocks`, and returns the blocks that remain. The
// newest entry always stays.
static int64_t trim(const DiskCache *cache, Arena *arena, int64_t most_blocks) {
    DIR *folder = opendir(cache->folder);
    if (!folder) return 0;
    DEFER(close_folder, folder);
    Vec(Stored) files = {0};
    struct stat status;
    for (const struct dirent *file; (file = readdir(folder));)
        if (is_ours(file->d_name) && fstatat(dirfd(folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            PUSH(arena, files,
                 {arena_string(arena, file->d_name), ceil_div(status.st_size, BLOCK), status.st_mtim});
    if (files.count) qsort(files.items, files.count, sizeof *files.items, most_recent_first);
    int64_t seen = 0, kept = 0;
    FOR_EACH (file, files) {
        seen += file->blocks;
        if (seen <= most_blocks || file == files.items)
            kept = seen;
        else
            unlinkat(dirfd(folder), file->name, 0);
    }
    return kept;
}

static void account_for(const DiskCache *cache, Arena *arena, int64_t blocks) {
    struct stat before = {0};
    int tally = open_private(arena, path_of(cache, arena, TALLY), O_WRONLY | O_CREAT | O_APPEND, &before);
    int64_t limit = cache->limit / BLOCK, total = before.st_size + blocks;
    if (tally >= 0 && before.st_size > 0 && total <= limit && may_grow_to(total) &&
        write_all(tally, arena_allocate(arena, blocks), blocks))
        return;
    total = trim(cache, arena, total <= limit ? limit : limit - limit / 4);
    if (tally >= 0 && (!may_grow_to(total) || ftruncate(tally, total) != 0))
        unlink(path_of(cache, arena, TALLY));
}

static bool try_publish(const DiskCache *cache, const char *path, Bytes entry) {
    PROBE(false);
    SCRATCH_ARENA(scratch);
    REQUIRE(round_up((int64_t)entry.size, BLOCK) <= cache->limit && may_grow_to(entry.size), SJ_ERROR_IO,
            "cannot write %s: %s", path, strerror(EFBIG));
    Draft *draft = draft_begin_cached(scratch, path);
    file_write(draft->file, entry.data, entry.size);
    draft_commit(draft);
    return true;
}

void disk_write(const DiskCache *cache, Digest digest, const Objects *objects) {
    if (!cache->folder) return;
    SCRATCH_ARENA(scratch);
    const char *path = path_of(cache, scratch, code_name(scratch, digest));
    Bytes entry = encode(scratch, digest, objects);
    int64_t blocks = ceil_div((int64_t)entry.size, BLOCK);
    make_folders(scratch, cache->folder);
    if (!try_publish(cache, path, entry)) {
        log_message(cache->context, "cache", "%s", sj_last_error());
        return;
    }
    log_message(cache->context, "cache", "wrote %s", path);
    account_for(cache, scratch, blocks);
}
