#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/support.h"

static sj_status try_replace(const char *path) {
    TRY_STATUS();
    file_replace(path, "new", 3);
    return SJ_OK;
}

static sj_status try_read(const char *path) {
    TRY_STATUS();
    file_read(test_arena(), path);
    return SJ_OK;
}

Test(file, reads_back_any_length) {
    static char bytes[(1 << 17) + 1];
    memset(bytes, 'x', sizeof bytes);
    const size_t sizes[] = {0, 1, 1 << 16, sizeof bytes};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        file_replace(test_path("f"), bytes, sizes[i]);
        Bytes back = file_read(test_arena(), test_path("f"));
        cr_assert(back.size == sizes[i] && strlen(back.data) == sizes[i]);
    }
    cr_assert_eq(count_entries(test_folder()), 1);
}

Test(file, an_abandoned_draft_leaves_the_old_contents) {
    const char *path = test_file("f", "old");
    Arena arena = {0};
    file_write(draft_begin(&arena, path)->file, "new", 3);
    arena_free(&arena);
    cr_assert_str_eq(file_read(test_arena(), path).data, "old");
    cr_assert_eq(count_entries(test_folder()), 1);
}

Test(file, replacing_follows_links_and_keeps_permissions) {
    const char *path = test_file("f", "old");
    cr_assert(chmod(path, 0600) == 0 && symlink("f", test_path("link")) == 0);
    ASSERT_OK(try_replace(test_path("link")));
    cr_assert_str_eq(file_read(test_arena(), path).data, "new");
    struct stat status;
    cr_assert(stat(path, &status) == 0 && (status.st_mode & 0777) == 0600);
}

Test(file, failures_name_the_path_and_the_cause) {
    assert_fails(try_replace(test_path("missing/f")), SJ_ERROR_IO, "missing/f: No such file");
    assert_fails(try_replace(test_folder()), SJ_ERROR_IO, "Is a directory");
    assert_fails(try_read(test_path("missing")), SJ_ERROR_IO, "missing: No such file");
    assert_fails(try_read(test_folder()), SJ_ERROR_IO, "Is a directory");
}
