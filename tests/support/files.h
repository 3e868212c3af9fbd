// Files for tests, in a folder that is removed when the test ends.
#pragma once

#include "lib/base/containers.h"
#include "lib/base/file.h"

// It lasts to the end of the test.
Arena *test_arena(void);
const char *test_folder(void);
// A path in that folder.
const char *test_path(const char *name);
// In any folder, without "." and "..".
int count_entries(const char *path);
// Writes a file there, and gives its path.
const char *test_file(const char *name, const char *text);
