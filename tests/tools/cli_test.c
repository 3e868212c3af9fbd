// The command line: its options, its stages, rewriting, and what it says when it cannot go on.
#include <string.h>

#include "lib/tensor/safetensors.h"
#include "tests/support/program.h"
#include "tests/support/support.h"

static void save_inputs(const char *name, sj_tensor *tensor) {
    Safetensors inputs = {test_arena()};
    safetensors_add(&inputs, name, tensor);
    safetensors_save(&inputs, test_path("in"));
}

Test(cli, helps) {
    assert_contains(assert_succeeds(shell("stepjit --help")), "rewrite");
    assert_contains(assert_succeeds(shell("stepjit run --help")), "--interpret");
    cr_assert_str_eq(assert_succeeds(shell("stepjit --version")), "stepjit " SJ_VERSION "\n");
}

Test(cli, bad_usage_is_status_2) {
    test_file("g", "def f(x: f32[s0]):\n return x");
    const char *cases[][2] = {
        {"", "usage: stepjit COMMAND"},
        {"walk g", "there is no command 'walk'"},
        {"run", "the graph is missing"},
        {"run g g", "'g' is a second"},
        {"run g --fast", "run has no option '--fast'"},
        {"run g --interp", "run has no option '--interp'; did you mean --interpret?"},
        {"run --output=o g", "did you mean --outputs?"},
        {"run g --trace - --outputs -", "only one file can be standard output"},
        {"run g -xy", "run has no option '-x'"},
        {"run g --inputs", "--inputs needs a value"},
        {"run g --seed one", "--seed takes an integer"},
        {"run g --size s0", "--size takes NAME=N"},
        {"run - --inputs - < g", "only one file can be standard input"},
        {"show g --stage last", "there is no stage 'last'"},
        {"rewrite g --pattern g", "--replacement is missing"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) assert_exits(shell("stepjit %s", cases[i][0]), 2, cases[i][1]);
}

Test(cli, bad_input_is_status_1_and_leaves_the_outputs_alone) {
    test_file("g", "def f(x: f32[2]):\n return x");
    test_file("out", "old");
    save_inputs("x", random_tensor(SJ_I64, 5, 6, SIZES(3)));
    const char *cases[][2] = {
        {"stepjit run missing", "cannot read missing: No such file"},
        {"stepjit run in", "in:1:2: this is not a graph's text"},
        {"stepjit run g --inputs g", "g: not a safetensors file"},
        {"stepjit run g --inputs in", "the graph's input 'x' is f32[2], but it got i64[3]"},
        {"stepjit run g --size s1=2", "no input of the graph has the symbol 's1'"},
        {"echo 'def f(y): return y' | stepjit run - --inputs in", "in has no tensor for the input 'y'"},
        {"echo 'def f(y): return y' | stepjit run -", "<stdin>:1: the input 'y' has no annotation"},
        {"echo 'def f(): return self.w' > c.fx; stepjit run c.fx",
         "constant 'w'; it belongs in c.safetensors"},
        {"echo 'def f(x): return blur(x)' | stepjit run - --inputs in", "'blur' is neither an operator"},
        {"echo 'def f(x): return x[x]' | stepjit run - --inputs in", "<stdin>:1: getitem: index 5"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_exits(shell("%s --outputs out", cases[i][0]), 1, cases[i][1]);
    cr_assert_str_eq(file_read(test_arena(), test_path("out")).data, "old");
    assert_exits(shell("stepjit run g --outputs missing/out"), 1, "cannot write missing/out");
    assert_exits(shell("stepjit show g >&-"), 1, "cannot write to standard output");
    assert_exits(shell("echo 'def f(x: f32[2, 3]): return x @ x' | stepjit show -"), 1,
                 "<stdin>:1: matmul: ");
}

Test(cli, only_optional_passes_can_be_disabled) {
    test_file("g", "def f(x: f32[8, 8]):\n return x @ x + 1");
    assert_contains(assert_succeeds(shell("stepjit show g --stage plan")), "1 kernels");
    assert_contains(assert_succeeds(shell("STEPJIT_DISABLE=cse,,fuse, stepjit show g --stage plan")),
                    "2 kernels");
    assert_exits(shell("STEPJIT_DISABLE=cse,fuze stepjit run g"), 1,
                 "'fuze' is no pass that can be turned off");
    assert_exits(shell("STEPJIT_DISABLE=lower stepjit show g --stage plan"), 1,
                 "those are store_forwarding, cse");
}

Test(cli, random_inputs_follow_the_seed_the_sizes_and_the_guards) {
    test_file("g", "# guard: s1 == 7 and s0 > 99\ndef f(x: f32[s0, s1][1, s2], k = 3):\n return x, "
                   "x.size(0), x.stride(0) * k");
    const char *first = assert_succeeds(shell("stepjit run g --interpret"));
    cr_assert_str_eq(assert_succeeds(shell("stepjit run g --interpret --seed 0")), first);
    cr_assert_str_neq(assert_succeeds(shell("stepjit run g --interpret --seed 1")), first);
    assert_contains(first, "output0: f32[100, 7] = ");
    assert_contains(first, "output2: i64[] = 3\n");
    assert_contains(assert_succeeds(shell("stepjit run g --interpret --size s0=123")),
                    "output1: i64[] = 123\n");
    assert_exits(shell("stepjit run g --size s1=2"), 1, "g:1)");
}

Test(cli, numbers_come_from_the_file_or_from_the_sizes) {
    save_inputs("n", tensor_of(SJ_I64, SCALAR, VALUES(2)));
    cr_assert_str_eq(assert_succeeds(shell(
                         "echo 'def f(n): return torch.ones([n])' | stepjit run - --inputs in --interpret")),
                     "output0: f32[2] = 1 1\n");
    save_inputs("x", tensor_of(SJ_F32, SIZES(2), VALUES(1, 2)));
    test_file("g", "def f(n: \"Sym(s0)\", x: \"f32[s0]\"):\n return x.mul_(n).sum()");
    cr_assert_str_eq(assert_succeeds(shell("stepjit run g --inputs in")),
                     "output0: f32[] = 6\nx: f32[2] = 2 4\n");
}

Test(cli, an_expanded_input_must_repeat_its_elements) {
    test_file("g", "def f(x: \"f32[2][0]cpu\"):\n return x.sum()");
    save_inputs("x", tensor_of(SJ_F32, SIZES(2), VALUES(4, 4)));
    cr_assert_str_eq(assert_succeeds(shell("stepjit run g --inputs in --interpret")), "output0: f32[] = 8\n");
    save_inputs("x", tensor_of(SJ_F32, SIZES(2), VALUES(4, 5)));
    assert_exits(shell("stepjit run g --inputs in --interpret"), 1, "the strides of 'x'");
}

Test(cli, shows_each_stage) {
    const char *stages[][2] = {
        {"graph", "torch.ops.aten.addmm.default("},
        {"dot", "digraph"},
        {"primitives", "torch.ops.stepjit.product.default("},
        {"plan", "s0"},
        {"ssa", "store"},
        {"llvm", "define "},
        {"asm", ".text"},
    };
    for (int i = 0; i < COUNT_OF(stages); i++)
        assert_contains(
            assert_succeeds(shell("stepjit show \"$GRAPHS/mlp_step.fx\" --stage %s", stages[i][0])),
            stages[i][1]);
}

Test(cli, rewrites_across_spellings_and_annotates_what_is_new) {
    test_file("p", "def forward(self, bias, x, w):\n    return torch.addmm(bias, x, w)\n");
    test_file("r", "def forward(self, bias, x, w):\n    return x @ w + bias\n");
    Outcome outcome = shell("stepjit rewrite \"$GRAPHS/mlp_step.fx\" --pattern p --replacement r");
    assert_exits(outcome, 0, "replaced 2 matches");
    assert_contains(outcome.out, "\"f32[s80, s75]\" = torch.ops.aten.matmul.default(x_1, t)");
    cr_assert(!strstr(outcome.out, "aten.addmm"));
    test_file("g", outcome.out);
    const char *run = "stepjit run %s --inputs \"$GRAPHS/mlp_step.1.inputs.safetensors\" --interpret | head "
                      "-1 | cut -c1-22";
    const char *loss = shell(run, "g").out;
    assert_contains(loss, "output0: f32[] = ");
    cr_assert_str_eq(loss, shell(run, "\"$GRAPHS/mlp_step.fx\"").out);
}

Test(cli, rewrites_a_leaf_into_something_that_runs) {
    test_file("g", "torch.fx._symbolic_trace.wrap(\"lib_twice\")\n\ndef forward(self, x):\n"
                   "    twice = lib_twice(x)\n    add = x + twice;  x = twice = None\n    return add\n");
    test_file("p", "def forward(self, y):\n    return lib_twice(y)\n");
    test_file("r", "def forward(self, y):\n    return y * 2\n");
    save_inputs("x", tensor_of(SJ_F32, SIZES(2), VALUES(1, 2)));
    cr_assert_str_eq(assert_succeeds(shell(
                         "stepjit rewrite g --pattern p --replacement - < r | stepjit run - --inputs in")),
                     "output0: f32[2] = 3 6\n");
}

Test(cli, a_rewritten_graph_takes_its_constants_along) {
    test_file("p", "def f(a, b): return a * b");
    test_file("r", "def f(a, b): return b * a");
    assert_exits(shell("stepjit rewrite \"$GRAPHS/nested.fx\" --pattern p --replacement r -o new.fx"), 0,
                 "1 match\n");
    cr_assert_str_eq(assert_succeeds(shell("stepjit run new.fx --interpret")),
                     assert_succeeds(shell("stepjit run \"$GRAPHS/nested.fx\" --interpret")));
}
