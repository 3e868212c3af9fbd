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

// `command` makes the outputs of the graph $G, which tests/graphs/forms.py has recorded.
static void assert_forms_match(const char *command) {
    glob_t cases;
    cr_assert(glob(GRAPHS "/forms/*.expected", 0, NULL, &cases) == 0 && cases.gl_pathc >= 15);
    for (size_t i = 0; i < cases.gl_pathc; i++) {
        const char *expected = cases.gl_pathv[i];
        assert_succeeds(
            shell("G='%.*s'; rm -f out; %s", (int)(strrchr(expected, '.') - expected), expected, command));
        assert_same_tensors(test_path("out"), expected);
    }
    globfree(&cases);
}

Test(run, compiles_every_form_that_pytorch_prints_or_saves) {
    assert_forms_match(
        "STEPJIT_LOG=compiles stepjit run $G --inputs $G.inputs --outputs out 2>&1 | grep compiled");
}

Test(run, every_form_is_saved_as_a_text_that_means_the_same) {
    test_file("unused", "def f(x):\n return torch.erfinv(x)");
    assert_forms_match("rm -f once.*; stepjit rewrite $G --pattern unused --replacement unused -o once.fx && "
                       "stepjit show once.fx | cmp - once.fx && "
                       "stepjit run once.fx --inputs $G.inputs --outputs out --interpret");
}

#define LOG "$GRAPHS/pastes/torch_logs.txt"

Test(run, takes_a_whole_log_and_lists_its_graphs) {
    Outcome listing = shell("stepjit run " LOG);
    assert_exits(listing, 1, "torch_logs.txt holds 4 graphs");
    assert_contains(listing.err, "   3  Forward graph 0 (line ");
    assert_contains(listing.err, "--graph NUMBER");
    for (int number = 1; number <= 4; number++)
        assert_contains(assert_succeeds(shell("stepjit run " LOG " --graph %d", number)), "output0: f32[");
    assert_succeeds(
        shell("stepjit show " LOG " --graph 4 >a && stepjit show - --graph backward <" LOG " | cmp a"));
    assert_exits(shell("stepjit show " LOG " --graph 'ward graph'"), 1, "holds 2 graphs that match");
    assert_exits(shell("stepjit show " LOG " --graph 5"), 1, "holds no graph '5'");
    assert_exits(shell("for i in $(seq 30); do cat " LOG "; done | stepjit show -"), 1,
                 " 120  Backward graph 0");
}

Test(run, takes_the_script_that_reproduces_a_graph) {
    const char *text = assert_succeeds(shell("stepjit show $GRAPHS/pastes/fx_graph_runnable.txt"));
    assert_contains(text, "\"Sym(s");
    assert_contains(text, ": \"f32[2, 4]\"");
    assert_contains(assert_succeeds(shell("stepjit run $GRAPHS/pastes/fx_graph_runnable.txt")),
                    "output0: f32[");
}

#define ARCHIVE "$GRAPHS/forms/cnn.pt2"

Test(run, an_archive_comes_through_a_pipe_and_its_weights_yield_to_the_inputs) {
    const char *own = assert_succeeds(shell("stepjit run " ARCHIVE " --interpret"));
    cr_assert_str_eq(assert_succeeds(shell("cat " ARCHIVE " | stepjit run - --interpret")), own);
    Safetensors weights = {test_arena()};
    safetensors_add(&weights, "1.weight", tensor_of(SJ_F32, SIZES(2), VALUES(0, 0)));
    safetensors_add(&weights, "1.bias", tensor_of(SJ_F32, SIZES(2), VALUES(7, 7)));
    safetensors_save(&weights, test_path("weights"));
    assert_contains(assert_succeeds(shell("stepjit run " ARCHIVE " --constants weights --interpret")),
                    "= 7 7 7");
    assert_exits(shell("head -c 3000 " ARCHIVE " | stepjit run -"), 1, "damaged or cut short");
    assert_exits(shell("sed s/aten.conv2d/aten.conv3d/ " ARCHIVE " | stepjit run -"), 1,
                 "model.json is damaged");
}
