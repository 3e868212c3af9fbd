// Reading whole files, and replacing them so that a reader sees the old contents or the new, never a part.
#pragma once

#include <stdio.h>

#include "lib/base/memory.h"

// Followed by a NUL that `size` does not count.
typedef struct Bytes {
    char *data;
    size_t size;
} Bytes;

// A stream, and the name that messages give it.
typedef struct File {
    FILE *stream;
    const char *name;
} File;

// For reading. The arena closes it.
File file_open(Arena *arena, const char *path);
// Fewer than `size` bytes only at the end of the file.
size_t file_read_some(File file, void *bytes, size_t size);
Bytes file_read_rest(Arena *arena, File file);
// The same, but refuses a longer file unread, and stops reading a longer pipe.
Bytes file_read_at_most(Arena *arena, File file, int64_t most);
Bytes file_read(Arena *arena, const char *path);

// Describes the kind of file that starts with these bytes, for the error message of a reader that was given
// the wrong kind. NULL if it is not recognised.
const char *file_kind(Bytes start);
// The path of `name` in the folder that holds `path`.
const char *path_beside(Arena *arena, const char *path, const char *name);

void file_write(File file, const void *bytes, size_t size);

// The next contents of a path. They are written beside it, and take its place at draft_commit; freeing the
// arena before that discards them. A symbolic link is followed, permissions are kept, and a device or a pipe
// is written directly.
typedef struct Draft {
    File file;
    const char *temporary, *destination; // `temporary` is NULL if there is nothing to rename
    bool is_named;                       // whether a file of that name is there
    bool is_durable;                     // whether it is synced before it is renamed
} Draft;

// How the name of a draft starts, which a writer that is killed may leave behind.
#define DRAFT_PREFIX ".stepjit-"

Draft *draft_begin(Arena *arena, const char *path);
// For an entry of a cache. Only this user may read or write it, it takes the place of whatever has its name,
// and it is not synced.
Draft *draft_begin_cached(Arena *arena, const char *path);
// Puts the contents on disk. Of files that belong together, finish all before committing the first.
void draft_finish(Draft *draft);
void draft_commit(Draft *draft);

void file_replace(const char *path, const void *bytes, size_t size);
