#include "tests/support/program.h"

#include <criterion/criterion.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

Outcome shell(const char *pattern, ...) {
    char command[4096];
    va_list arguments;
    va_start(arguments, pattern);
    cr_assert(vsnprintf(command, sizeof command, pattern, arguments) < (int)sizeof command);
    va_end(arguments);
    int status = system(
        format(test_arena(),
               "cd '%s' && PATH='%s':$PATH && GRAPHS='%s' && EXPORTED='%s' && (%s) </dev/null >.out 2>.err",
               test_folder(), PROGRAMS_DIRECTORY, GRAPHS, TESTS_DIRECTORY "/exported", command));
    cr_assert(WIFEXITED(status), "%s", command);
    return (Outcome){WEXITSTATUS(status), file_read(test_arena(), test_path(".out")).data,
                     file_read(test_arena(), test_path(".err")).data};
}

const char *assert_succeeds(Outcome outcome) {
    cr_assert(outcome.status == 0, "status %d: %s", outcome.status, outcome.err);
    return outcome.out;
}

void assert_exits(Outcome outcome, int status, const char *piece) {
    cr_assert(outcome.status == status, "status %d in place of %d: %s", outcome.status, status, outcome.err);
    assert_contains(outcome.err, piece);
}

void assert_contains(const char *text, const char *piece) {
    cr_assert(strstr(text, piece), "\"%s\" is not in:\n%s", piece, text);
}
