// stepjit run, held to what PyTorch gave for the graphs that it printed.
#include <glob.h>
#include <string.h>

#include "lib/tensor/safetensors.h"
#include "tests/support/program.h"
#include "tests/support/support.h"

static void assert_same_tensors(const char *actual_path, const char *expected_path) {
    Safetensors actual = safetensors_load(test_arena(), actual_path),
                expected = safetensors_load(test_arena(), expected_path);
    cr_assert_eq(actual.tensors.count, expected.tensors.count, "%s", expected_path);
    FOR_EACH (named, expected.tensors) {
        const char *what = format(test_arena(), "%s of %s", named->name, expected_path);
        cr_assert(safetensors_find(&actual, named->name), "%s is missing", what);
        assert_tensors_close(safetensors_find(&actual, named->name), named->tensor, 1e-5, what);
    }
}

// `command` makes the outputs of the graph $G from the inputs $I.
static void assert_matches_pytorch(const char *command) {
    glob_t cases;
    cr_assert(glob(GRAPHS "/*.expected.safetensors", 0, NULL, &cases) == 0 && cases.gl_pathc >= 6);
    for (size_t i = 0; i < cases.gl_pathc; i++) {
        const char *expected = cases.gl_pathv[i], *name = strrchr(expected, '/') + 1;
        int stem = (int)(strstr(name, ".expected") - name);
        assert_succeeds(shell("G=$GRAPHS/%.*s.fx I=$GRAPHS/%.*s.inputs.safetensors; rm -f out; %s",
                              (int)strcspn(name, "."), name, stem, name, command));
        assert_same_tensors(test_path("out"), expected);
    }
    globfree(&cases);
}

Test(run, interprets_each_graph_as_pytorch_does) {
    assert_matches_pytorch("stepjit run \"$G\" --inputs \"$I\" --outputs out --interpret");
}

Test(run, compiles_each_graph_as_pytorch_does) {
    assert_matches_pytorch("stepjit run \"$G\" --inputs \"$I\" --outputs out");
}

Test(run, the_stage_of_primitives_reads_back) {
    assert_matches_pytorch("stepjit show \"$G\" --stage primitives --inputs \"$I\" > once && cp "
                           "\"${G%.fx}.safetensors\" once.safetensors; "
                           "stepjit run once --inputs \"$I\" --outputs out --interpret");
}

Test(run, what_show_prints_is_the_same_graph) {
    assert_matches_pytorch("cp \"${G%.fx}.safetensors\" once.safetensors; "
                           "stepjit show \"$G\" > once && stepjit show - < once | cmp once && "
                           "stepjit run once --inputs - --outputs - --interpret < \"$I\" > out");
}
