// The disk cache: sharing it, damage, and its bound.
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "jit/runtime/disk.h"
#include "tests/support/functions.h"

TRACED(scale) {
    return sj_mul(args[0], *(const int *)user);
}

// In a context of its own, so that nothing is loaded yet. Checks the result.
static bool comes_from_disk(int factor, const char *cpu, int64_t limit) {
    sj_context *context = sj_context_create();
    ASSERT_OK(sj_context_set_cache(context, test_path("cache/code"), limit));
    sj_function *function = sj_jit(context, scale, &factor, SJ_JIT_OPTIONS(.cpu = cpu));
    sj_data result;
    ASSERT_OK(sj_call(function, ARGS(sj_data_tensor(tensor_of(SJ_F32, SIZES(1), VALUES(3)))), &result));
    cr_assert_eq(sj_tensor_get(keep(result.tensor), 0), 3 * factor);
    bool is_from_disk = sj_function_count(function, SJ_COUNT_FROM_DISK);
    sj_function_destroy(function);
    sj_context_destroy(context);
    return is_from_disk;
}

static const char *only_entry(void) {
    glob_t found;
    cr_assert(glob(test_path("cache/code/sj[0-9a-f]*"), 0, NULL, &found) == 0 && found.gl_pathc == 1);
    const char *path = arena_string(test_arena(), found.gl_pathv[0]);
    globfree(&found);
    return path;
}

Test(disk, is_keyed_on_the_code_and_the_cpu) {
    for (int round = 0; round < 2; round++) {
        cr_assert_eq(comes_from_disk(2, NULL, 0), round);
        cr_assert_eq(comes_from_disk(3, NULL, 0), round);
#ifdef __x86_64__
        cr_assert_eq(comes_from_disk(2, "x86-64", 0), round);
#endif
    }
    cr_assert_str_eq(assert_succeeds(shell("stat -c %%a cache cache/code cache/code/* | uniq")),
                     "700\n600\n");
}

Test(disk, tells_builds_apart) {
    const char *own = build_identity(test_arena(), (uintptr_t)scale),
               *llvm = build_identity(test_arena(), backend_address());
    cr_assert(own && llvm && !same_string(own, llvm));
    assert_contains(disk_cache(test_context())->builds, own);
    assert_contains(disk_cache(test_context())->builds, llvm);
}

Test(disk, a_damaged_entry_costs_one_compile) {
    cr_assert_not(comes_from_disk(2, NULL, 0));
    const char *path = only_entry();
    Bytes sound = file_read(test_arena(), path);
    const size_t places[] = {0, 16, 24, 40, 48, sound.size / 2, sound.size - 1};
    for (int i = 0; i < 2 * COUNT_OF(places); i++) {
        char *damaged = arena_copy(test_arena(), sound.data, sound.size);
        damaged[places[i / 2]] ^= 1;
        file_replace(path, damaged, i % 2 ? places[i / 2] : sound.size);
        cr_assert_not(comes_from_disk(2, NULL, 0), "damage %d", i);
        cr_assert(comes_from_disk(2, NULL, 0));
    }
}

Test(disk, reads_only_its_own_private_files) {
    cr_assert_not(comes_from_disk(3, NULL, 0));
    assert_succeeds(shell("mv '%s' other", only_entry()));
    cr_assert_not(comes_from_disk(2, NULL, 0));
    static const char *const swaps[] = {"cp other $E", "chmod 666 $E", "mv $E real; ln -s $PWD/real $E",
                                        "rm $E; mkfifo $E"};
    for (int i = 0; i < COUNT_OF(swaps); i++) {
        assert_succeeds(shell("E='%s'; %s", only_entry(), swaps[i]));
        cr_assert_not(comes_from_disk(2, NULL, 0), "%s", swaps[i]);
    }
}

Test(disk, keeps_to_its_limit_and_to_what_was_used_last) {
    enum { LIMIT = 8 * 4096 };
    assert_succeeds(shell("mkdir -p cache/code; echo mine > cache/code/notes"));
    for (int factor = 2; factor < 20; factor++) {
        cr_assert_not(comes_from_disk(factor, NULL, LIMIT));
        usleep(10000); // beyond a tick of the file system's clock
        cr_assert(comes_from_disk(2, NULL, LIMIT));
        cr_assert_leq(atol(assert_succeeds(shell("cat cache/code/sj[0-9a-f]* | wc -c"))), LIMIT);
    }
    cr_assert_not(comes_from_disk(3, NULL, LIMIT));
    assert_succeeds(shell("test -f cache/code/notes"));
}

#define RUN "stepjit run $GRAPHS/optim_step.fx"

Test(disk, processes_share_it_in_the_xdg_folder) {
    assert_succeeds(shell(RUN " > expected; unset STEPJIT_CACHE_DIR; export XDG_CACHE_HOME=$PWD/xdg; "
                              "for i in 1 2 3 4; do " RUN " > $i & done; wait; STEPJIT_LOG=compiles " RUN
                              " > 5 2> log; "
                              "for i in 1 2 3 4 5; do cmp $i expected || exit; done; grep loaded log && test "
                              "$(ls xdg/stepjit | wc -l) = 2"));
}

Test(disk, a_folder_that_takes_no_writes_costs_nothing_else) {
    const char *expected = assert_succeeds(shell("touch file; STEPJIT_CACHE_DIR= " RUN));
    static const char *const troubles[] = {"STEPJIT_CACHE_DIR=/proc/self", "STEPJIT_CACHE_DIR=file/below",
                                           "ulimit -f 2; STEPJIT_CACHE_DIR=full"};
    for (int i = 0; i < COUNT_OF(troubles); i++) {
        Outcome outcome = shell("%s STEPJIT_LOG=cache " RUN, troubles[i]);
        cr_assert_str_eq(assert_succeeds(outcome), expected);
        assert_contains(outcome.err, "cannot write");
    }
    cr_assert_str_empty(assert_succeeds(shell("ls -A full")));
    assert_exits(shell("STEPJIT_CACHE_MB=lots " RUN), 1, "STEPJIT_CACHE_MB must be");
}
