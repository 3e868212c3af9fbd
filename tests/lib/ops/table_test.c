// The operator table as a whole.
#include <string.h>

#include "tests/support/examples.h"

Test(table, is_what_the_manual_lists) {
    cr_assert(same_string(file_read(test_arena(), TESTS_DIRECTORY "/../docs/operators.md").data,
                          operator_manual(test_arena())),
              "docs/operators.md is out of date; run tools/dev operators");
}
