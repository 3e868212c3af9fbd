// The C code and the shell commands of the README and the manual work as they are printed.
//
// The code under a heading goes into two files named after it: its definitions into HEADING.h, and its
// statements into HEADING.inc. The page's programs in tests/manual/ include those, and supply what the page
// takes for granted. A block that starts with a comment like "// xor.c" is a whole file, for the page's own
// commands to build.
#include <string.h>

#include "lib/base/strings.h"
#include "tests/support/program.h"
#include "tests/support/support.h"

#define ROOT TESTS_DIRECTORY "/.."
#define BUILD PROGRAMS_DIRECTORY "/.."

typedef struct Page {
    const char *path, *heading;
    int line;
    Vec(const char *) parts; // the files that a program must include
    Text commands;
} Page;

static void append(const char *name, const char *text) {
    FILE *file = fopen(test_path(name), "a");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void add_code(Page *page, const char *extension, const char *line) {
    const char *name = format(test_arena(), "%s.%s", page->heading, extension);
    append(name, format(test_arena(), "#line %d \"%s\"\n%s\n", page->line, page->path, line));
    PUSH(test_arena(), page->parts, name);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && same_string(text + strlen(text) - strlen(end), end);
}

static bool starts_definition(const char *line) {
    return after_prefix(line, "#include") || after_prefix(line, "static ") ||
           after_prefix(line, "typedef ") || (after_prefix(line, "sjx_status ") && ends_with(line, ") {"));
}

// The others need a network, more machines or PyTorch, or are what CI itself runs.
static bool can_run(const char *command) {
    const char *task = after_prefix(command, "tools/dev ");
    if (task)
        assert_contains(assert_succeeds(shell("'" ROOT "/tools/dev' --help")),
                        format(test_arena(), "\n  %.*s ", (int)strcspn(task, " "), task));
    return !task && !strstr(command, "pip install") && !strstr(command, "torchrun") &&
           !strstr(command, "mpirun") && !after_prefix(command, "python -m stepjit");
}

// NULL unless the line is a comment with nothing but a file's name.
static const char *file_named(const char *line) {
    const char *name = without_prefix(without_prefix(line, "// "), "# ");
    return name != line && strchr(name, '.') && !strchr(name, ' ') ? name : NULL;
}

static char *next_line(Page *page, char **rest) {
    page->line++;
    return strsep(rest, "\n");
}

static void read_block(Page *page, const char *language, char **rest) {
    const char *file = NULL;
    bool is_first = true, in_definition = false;
    for (const char *line; !same_string(line = next_line(page, rest), "```"); is_first = false) {
        cr_assert(line, "%s: a block is never closed", page->path);
        if (is_first) file = file_named(line);
        if (file) append(file, format(test_arena(), "%s\n", line));
        if (same_string(language, "sh") && can_run(line)) text_add(&page->commands, "%s\n", line);
        if (same_string(language, "cmake") && !file) add_code(page, "cmake", line);
        if (!same_string(language, "c") || !*line) continue;
        bool starts = !in_definition && (file || starts_definition(line));
        add_code(page, starts || in_definition ? "h" : "inc", line);
        in_definition = starts ? strchr(line, '{') && !strchr(line, '}') : in_definition && *line != '}';
    }
}

static Page read_page(const char *path) {
    Page page = {path, "top", .commands = {test_arena()}};
    char *rest = file_read(test_arena(), format(test_arena(), ROOT "/%s", path)).data;
    for (const char *line; (line = next_line(&page, &rest));) {
        if (after_prefix(line, "##")) page.heading = as_identifier(test_arena(), line + strspn(line, "# "));
        if (after_prefix(line, "```")) read_block(&page, line + strlen("```"), &rest);
    }
    return page;
}

// Runs the page's commands, as from the project's folder.
static const char *open_page(const char *path) {
    test_file("commands", format(test_arena(), "set -e -o pipefail\n%s",
                                 text_string((Text[]){read_page(path).commands})));
    return assert_succeeds(shell("ln -s '" BUILD "' build && ln -s '" ROOT "/tests' . && bash commands"));
}

// An example that is not called is an unused function.
#define CC                                                                                      \
    " -std=gnu11 -Wall -Werror -Wno-unused-variable -I. -I'" ROOT "/include' '" TESTS_DIRECTORY \
    "/manual/%s.c'"
#define LIBRARY " -Lbuild/lib -Wl,-rpath,build/lib -lstepjit -lm"

static const char *run_program(const char *name) {
    return assert_succeeds(shell("cc" CC LIBRARY " && ./a.out", name));
}

Test(manual, readme) {
    open_page("README.md");
    run_program("readme");
}

Test(manual, c_guide) {
    assert_contains(open_page("docs/c-guide.md"), "loss 0.00");
    run_program("c_guide");
}

Test(manual, graphs) {
    open_page("docs/graphs.md");
    assert_contains(run_program("graphs"), "mean 1\n");
}

Test(manual, graph_text) {
    open_page("docs/graph-text.md");
    assert_succeeds(shell("sed -n '/^# stepjit graph/,/return/p' '" ROOT "/docs/graph-text.md' >step.fx"));
    run_program("graph_text");
}

Test(manual, guards) {
    open_page("docs/guards.md");
    assert_contains(run_program("guards"), "mismatches  0\n");
}

Test(manual, operators_and_random_numbers) {
    read_page("docs/operators.md");
    assert_succeeds(shell("mv top.inc operators.inc"));
    open_page("docs/random-numbers.md");
    run_program("operators_and_random_numbers");
}

Test(manual, complex_numbers) {
    open_page("docs/complex.md");
    run_program("complex");
}

Test(manual, command_line) {
    assert_contains(open_page("docs/command-line.md"), "output0: f32[] = ");
}

Test(manual, ahead_of_time) {
    open_page("docs/aot.md");
    run_program("aot_export");
    assert_succeeds(shell("cc" CC " fashion.o noisy.o -lm && ./a.out", "aot_call"));
    test_file("main.c",
              "#include \"mlp.h\"\nmlp_state state;\nint main(void) { return mlp_reset(&state, 0); }\n");
    assert_succeeds(shell("mkdir project && cd project && cp ../main.c . && cp $GRAPHS/mlp_step.fx mlp.fx && "
                          "cp $GRAPHS/mlp_step.0.inputs.safetensors start.safetensors && "
                          "printf 'cmake_minimum_required(VERSION 3.25)\\nproject(user C)\\n"
                          "include(" ROOT
                          "/cmake/AddStep.cmake)\\n' | cat - ../From_CMake.cmake >CMakeLists.txt && "
                          "cmake -G Ninja . && ninja && ./trainer"));
}

Test(manual, distributed) {
    open_page("docs/distributed.md");
    assert_succeeds(shell("mpicc" CC " -lstepjit_mpi" LIBRARY
                          " && OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
                          "mpirun -n 1 --mca pml ob1 --mca btl self --mca oob_tcp_if_include lo ./a.out",
                          "distributed"));
}

Test(manual, architecture_shows_what_the_compiler_prints) {
    const char *printed = open_page("docs/architecture.md");
    char *rest = file_read(test_arena(), ROOT "/docs/architecture.md").data;
    int excerpts = 0;
    for (char *start; (start = strstr(rest, "```text\n")); excerpts++) {
        start += strlen("```text\n");
        rest = strstr(start, "\n```");
        *rest++ = '\0';
        assert_contains(printed, start);
    }
    cr_assert_geq(excerpts, 6);
}

Test(manual, has_no_code_that_is_not_run) {
    const char *programs = assert_succeeds(shell("cat '" TESTS_DIRECTORY "'/manual/*.c")),
               *tests = file_read(test_arena(), TESTS_DIRECTORY "/release/manual_test.c").data;
    char *rest = (char *)assert_succeeds(shell("cd '" ROOT "' && ls README.md docs/*.md"));
    for (const char *path; *(path = strsep(&rest, "\n"));) {
        Page page = read_page(path);
        bool is_tested = strstr(tests, format(test_arena(), "_page(\"%s\")", path));
        cr_expect(is_tested || (!page.parts.count && !page.commands.length), "no test reads %s", path);
        FOR_EACH (part, page.parts)
            cr_assert(strstr(programs, *part) || strstr(tests, *part), "nothing includes %s of %s", *part,
                      path);
    }
}
