// The operator table as a whole.
#include <string.h>

#include "tests/support/examples.h"

Test(table, holds_the_core_set_and_what_models_use) {
    char *lines, *names;
    int count = 0;
    for (char *line =
             strtok_r(file_read(test_arena(), TESTS_DIRECTORY "/lib/ops/required.txt").data, "\n", &lines);
         line; line = strtok_r(NULL, "\n", &lines))
        for (char *name = strtok_r(line, " ", &names); name && *line != '#';
             name = strtok_r(NULL, " ", &names), count++)
            cr_expect(op_find(format(test_arena(), "aten.%s", name)), "aten.%s is missing", name);
    cr_assert(count > 200);
}

// Python's operators, questions about sizes and the profiler's marks have tests of their own.
Test(table, has_examples_for_every_operator) {
    int count;
    const Op *const *table = op_table(&count);
    for (int i = 0; i < count; i++) {
        bool computes_tensors = strstr(table[i]->name, "aten.") || strstr(table[i]->name, "stepjit.");
        computes_tensors &= strstr(strstr(table[i]->schema, "->"), "Tensor") || table[i]->traits & OP_MUTATES;
        cr_expect(table[i]->examples || !computes_tensors, "%s has no examples", table[i]->name);
    }
}

Test(table, is_what_the_manual_lists) {
    cr_assert(same_string(file_read(test_arena(), TESTS_DIRECTORY "/../docs/operators.md").data,
                          operator_manual(test_arena())),
              "docs/operators.md is out of date; run tools/dev operators");
}
