// Shared libraries. LLVM's C API has no linker, so this runs the system's C compiler.
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "jit/aot/export.h"

static void remove_path(const char *path) {
    remove(path);
}

// The arena removes it, before the folder, which it has owned for longer.
static const char *path_in(Arena *arena, const char *folder, const char *name) {
    const char *path = format(arena, "%s/%s", folder, name);
    ARENA_OWN(arena, remove_path, (char *)path);
    return path;
}

static const char *compiler_for(const Export *x) {
    const char *chosen = x->options.compiler ? x->options.compiler : getenv("CC");
    if (chosen && *chosen) return chosen;
    const Platform *platform = x->codes.items[0].target.platform;
    if (platform == target_named(x->arena, NULL).platform) return "cc";
    REQUIRE(platform->cross_compiler, SJ_ERROR_ARGUMENT,
            "set CC to the compiler that links a shared library for %s, or write an object",
            platform->triple);
    return platform->cross_compiler;
}

static void drop_actions(posix_spawn_file_actions_t *actions) {
    posix_spawn_file_actions_destroy(actions);
}

// Its output goes to the file `log`.
static void run(Arena *arena, const char *const *arguments, const char *log) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    DEFER(drop_actions, &actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t child;
    int error = posix_spawnp(&child, arguments[0], &actions, NULL, (char *const *)arguments, environ), status;
    REQUIRE(!error, SJ_ERROR_IO, "a shared library needs a C compiler, but '%s' cannot be run: %s",
            arguments[0], strerror(error));
    while (waitpid(child, &status, 0) < 0)
        REQUIRE(errno == EINTR, SJ_ERROR_IO, "cannot wait for '%s': %s", arguments[0], strerror(errno));
    enum { NOT_STARTED = 127 }; // POSIX allows this in place of an error, and an emulator takes that way
    REQUIRE(!WIFEXITED(status) || WEXITSTATUS(status) != NOT_STARTED, SJ_ERROR_IO,
            "a shared library needs a C compiler, but '%s' cannot be run", arguments[0]);
    REQUIRE(WIFEXITED(status) && !WEXITSTATUS(status), SJ_ERROR_IO, "'%s' could not link the library: %s",
            arguments[0], file_read(arena, log).data);
}

Bytes link_library(const Export *x, Bytes object, const char *header, const char *file_name) {
    SCRATCH_ARENA(scratch);
    const char *parent = getenv("TMPDIR");
    char *folder = (char *)format(scratch, "%s/stepjit-XXXXXX", parent && *parent ? parent : "/tmp");
    REQUIRE(mkdtemp(folder), SJ_ERROR_IO, "cannot make the folder %s: %s", folder, strerror(errno));
    ARENA_OWN(scratch, remove_path, folder);
    const char *source = path_in(scratch, folder, "step.c"), *code = path_in(scratch, folder, "code.o"),
               *library = path_in(scratch, folder, file_name);
    file_replace(source, header, strlen(header));
    file_replace(code, object.data, object.size);

    Vec(const char *) arguments = {0};
    char *rest = arena_string(scratch, compiler_for(x));
    for (const char *word; (word = strsep(&rest, " "));)
        if (*word) PUSH(scratch, arguments, word);
    const char *const options[] = {"-O2", "-fPIC", "-shared", "-DSJX_API=", source,
                                   code,  "-o",    library,   "-lm",        NULL};
    for (int i = 0; i < COUNT_OF(options); i++) PUSH(scratch, arguments, options[i]);
    run(scratch, arguments.items, path_in(scratch, folder, "log"));
    return file_read(x->arena, library);
}
