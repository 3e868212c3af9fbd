#include "tests/support/files.h"

#include <criterion/criterion.h>
#include <dirent.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>

static Arena arena;
static char *folder;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    return remove(path);
}

__attribute__((destructor)) static void clean_up(void) {
    if (folder) nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    arena_free(&arena);
}

Arena *test_arena(void) {
    return &arena;
}

const char *test_folder(void) {
    const char *parent = getenv("TMPDIR");
    if (!folder) folder = mkdtemp((char *)format(&arena, "%s/stepjit-test-XXXXXX", parent ? parent : "/tmp"));
    cr_assert(folder, "cannot make a temporary folder");
    return folder;
}

const char *test_path(const char *name) {
    return format(&arena, "%s/%s", test_folder(), name);
}

int count_entries(const char *path) {
    DIR *listing = opendir(path);
    cr_assert(listing, "cannot list %s", path);
    int count = -2;
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

const char *test_file(const char *name, const char *text) {
    const char *path = test_path(name);
    file_replace(path, text, strlen(text));
    return path;
}
