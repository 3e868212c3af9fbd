// The lint that keeps the layers apart can fail.
#include "tests/support/program.h"
#include "tests/support/support.h"

static Outcome lint(const char *path, const char *text) {
    assert_succeeds(
        shell("mkdir -p include/stepjit lib/graph lib/ops/nn lib/new jit/llvm jit/plan jit/python tools && "
              "touch lib/ops/nn/nn.h jit/plan/plan.h jit/llvm/backend.h lib/graph/graph.h tools/cli.h"));
    test_file("jit/llvm/translate.h", "#include <llvm-c/Core.h>\n");
    test_file("jit/python/extension.h", "#include <Python.h>\n");
    test_file(path, text);
    return shell("'" TESTS_DIRECTORY "/../tools/release/layers' lib/graph/graph.h ./%s", path);
}

Test(layering, allows_what_lies_below) {
    assert_succeeds(lint("tools/a.c", "#include \"jit/llvm/backend.h\"\n#include \"lib/graph/graph.h\"\n"));
    assert_succeeds(lint("jit/llvm/a.c", "#include \"jit/llvm/translate.h\"\n#include <stdio.h>\n"));
    assert_succeeds(lint("jit/python/a.c", "#include \"jit/python/extension.h\"\n#include <stdio.h>\n"));
}

Test(layering, refuses_every_spelling_of_the_rest) {
    const char *const cases[][3] = {
        {"lib/graph/a.c", "#include \"jit/plan/plan.h\"\n", "lib/ knows nothing above it"},
        {"lib/graph/a.c", "  #  include <jit/plan/plan.h>\n", "lib/ knows nothing above it"},
        {"lib/graph/a.h", "#include \"../../jit/plan/plan.h\"\n", "lib/ knows nothing above it"},
        {"lib/graph/a.c", "#define H \"jit/plan/plan.h\"\n#include H\n", "lib/ knows nothing above it"},
        {"lib/graph/a.c", "#include \"lib/ops/nn/nn.h\"\n", "lib/graph lies below lib/ops"},
        {"jit/plan/a.c", "#include \"jit/kernels/routines.h\"\n", "jit/plan lies below jit/kernels"},
        {"lib/new/a.c", "", "lib/new has no place in the order"},
        {"jit/plan/a.c", "#include \"tools/cli.h\"\n", "jit/ knows nothing above it"},
        {"include/stepjit/a.h", "#include \"lib/graph/graph.h\"\n", "public headers stand alone"},
        {"jit/plan/a.c", "#include <llvm-c/Core.h>\n", "only jit/llvm/ may include LLVM"},
        {"jit/plan/a.c", "#include \"llvm/Config/llvm-config.h\"\n", "only jit/llvm/ may include LLVM"},
        {"jit/plan/a.c", "#include <llvm-c-19/llvm-c/Core.h>\n", "only jit/llvm/ may include LLVM"},
        {"jit/python/a.c", "#include <stdio.h>\n#include \"jit/python/extension.h\"\n",
         "Python.h must come first"},
        {"tools/a.c", "#include \"jit/llvm/translate.h\"\n", "only jit/llvm/ may include LLVM"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) assert_exits(lint(cases[i][0], cases[i][1]), 1, cases[i][2]);
}
