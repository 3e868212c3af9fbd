// Wherever a process is killed while it writes, what was there still opens and what it leaves does no harm.
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "jit/runtime/disk.h"
#include "tests/support/functions.h"
#include "tests/support/killing.h"

typedef struct Saver {
    sj_module *model;
    const char *path;
} Saver;

static void save(void *saver) {
    if (sj_checkpoint_save(((Saver *)saver)->model, ((Saver *)saver)->path) != SJ_OK) _exit(1);
}

// Gives the number of kills that left a file behind.
static int kill_each_save(void) {
    Saver saver = {sj_model_create(test_context()), test_path("checkpoint")};
    keep_object((void (*)(void *))sj_model_destroy, saver.model);
    sj_add_linear(saver.model, "a", 100, 100, NULL);
    sj_add_linear(saver.model, "b", 100, 100, NULL);
    sj_tensor *first = sj_module_tensor(saver.model, "a.weight"),
              *last = sj_module_tensor(saver.model, "b.weight");
    int kept = 0, replaced = 0;
    for (bool was_killed = true; was_killed;) {
        sj_tensor_set(first, 0, 1), sj_tensor_set(last, 9999, 1);
        ASSERT_OK(sj_checkpoint_save(saver.model, saver.path));
        sj_tensor_set(first, 0, 2), sj_tensor_set(last, 9999, 2);
        was_killed = killed_at(kept + replaced, save, &saver);
        sj_tensor_set(first, 0, 0), sj_tensor_set(last, 9999, 0);
        ASSERT_OK(sj_checkpoint_load(saver.model, saver.path));
        double version = sj_tensor_get(first, 0);
        cr_assert(version == sj_tensor_get(last, 9999) && (version == 2 || (version == 1 && was_killed)));
        version == 1 ? kept++ : replaced++;
    }
    cr_assert(kept > 8 && replaced > 0, "%d kills kept the old file, and %d did not", kept, replaced);
    return count_entries(test_folder()) - 1;
}

Test(killing, a_checkpoint_is_the_old_one_or_the_new) {
    int nameless = open(test_folder(), O_TMPFILE | O_WRONLY, 0600), left = kill_each_save();
    if (nameless >= 0) cr_assert_leq(left, 2); // by those kills that came between naming it and renaming it
}

// As on NFS.
static void refuse_nameless_files(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET, O_TMPFILE & ~O_DIRECTORY, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    cr_assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules}) == 0);
}

Test(killing, also_where_every_file_needs_a_name) {
    refuse_nameless_files();
    cr_assert_gt(kill_each_save(), 2);
}

enum { OBJECT_BYTES = 10000, CACHE_BYTES = 16 * 4096 };

static void write_entry(uint64_t name, char fill) {
    static char bytes[OBJECT_BYTES];
    Bytes object = {memset(bytes, fill, sizeof bytes), sizeof bytes};
    disk_write(disk_cache(test_context()), (Digest){name}, &(Objects){&object, 1});
}

// What the entry is filled with, or 0 if it is a miss.
static char read_entry(uint64_t name) {
    SCRATCH_ARENA(scratch);
    Objects objects = {0};
    if (!disk_read(disk_cache(test_context()), scratch, (Digest){name}, &objects)) return 0;
    Bytes object = objects.items[0];
    cr_assert(object.size == OBJECT_BYTES && object.data[0] == object.data[OBJECT_BYTES - 1]);
    return object.data[0];
}

static void write_anew(void *unused) {
    write_entry(1, 'n');
}

Test(killing, a_cache_entry_is_the_old_one_or_the_new) {
    ASSERT_OK(sj_context_set_cache(test_context(), test_path("cache"), CACHE_BYTES));
    int kept = 0, replaced = 0, left_over = 0;
    for (bool was_killed = true; was_killed;) {
        assert_succeeds(shell("rm -rf cache"));
        for (int name = 5; name >= 1; name--)
            write_entry(name, 'o'); // which fills it, so that the next write trims
        assert_succeeds(shell("touch -d yesterday cache/*"));
        cr_assert_eq(read_entry(1), 'o');
        was_killed = killed_at(kept + replaced, write_anew, NULL);
        char fill = read_entry(1);
        cr_assert(fill == 'n' || (fill == 'o' && was_killed));
        fill == 'o' ? kept++ : replaced++;
        left_over += shell("ls cache/.stepjit-* && touch -d yesterday cache/.stepjit-*").status == 0;
        for (int name = 10; name < 20; name++) {
            write_entry(name, 'l');
            cr_assert_eq(read_entry(name), 'l');
        }
        assert_succeeds(shell("test $(cat cache/sj[0-9a-f]* | wc -c) -le %d", CACHE_BYTES));
        assert_succeeds(shell("! find cache -name '*.*' -size +0 | grep ."));
    }
    cr_assert(kept > 3 && replaced > 3 && left_over > 0, "%d, %d, %d", kept, replaced, left_over);
}
