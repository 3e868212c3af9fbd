// stepjit compile, and the CMake function around it.
#include <stdlib.h>

#include "tests/support/exported.h"

#define MLP "$GRAPHS/mlp_step.fx --inputs $GRAPHS/mlp_step.0.inputs.safetensors"

static const char *contents(const char *name) {
    return file_read(test_arena(), test_path(name)).data;
}

Test(compile_command, the_object_does_what_pytorch_did) {
    const char *loss = assert_succeeds(shell("stepjit compile " MLP " --state '*' -o step.o && "
                                             "cc -I. -DHAS_RESULT $EXPORTED/once.c step.o -lm && ./a.out"));
    Safetensors after = test_safetensors("after.safetensors"),
                expected = safetensors_load(test_arena(), GRAPHS "/mlp_step.0.expected.safetensors");
    safetensors_add(&after, "output0", tensor_of(SJ_F32, SCALAR, VALUES(strtod(loss, NULL))));
    cr_assert_eq(expected.tensors.count, 5);
    FOR_EACH (entry, expected.tensors)
        assert_tensors_close(safetensors_find(&after, entry->name), entry->tensor, 1e-5, entry->name);
}

Test(compile_command, the_symbols_of_the_text_are_arguments) {
    assert_succeeds(shell("stepjit compile $GRAPHS/mlp_step.fx -o plain.o"));
    assert_contains(contents("plain.h"), "// f32[s75, s96], updated in place");
    assert_succeeds(
        shell("stepjit compile $GRAPHS/mlp_step.fx -o 2nd-step.o --static s96 --size s96=784 --size s80=16 "
              "--dim batch=s80:8../8 --dim classes=w2_1.0,b2_1.0:..100 --results loss"));
    const char *const pieces[] = {"} n2nd_step_args;", "// f32[batch, 784]",  "batch % 8 == 0",
                                  "8 <= batch\n",      "0 <= classes <= 100", "float *loss;"};
    for (int i = 0; i < COUNT_OF(pieces); i++) assert_contains(contents("2nd-step.h"), pieces[i]);
}

Test(compile_command, the_same_input_gives_the_same_bytes) {
    assert_succeeds(
        shell("mkdir a b && cp $GRAPHS/mlp_step.fx b && for kind in o so ll; do "
              "stepjit compile $GRAPHS/mlp_step.fx --state 'w*,b*' -o a/mlp.$kind && (cd b && "
              "OMP_NUM_THREADS=1 stepjit compile mlp_step.fx --state 'w*,b*' -o mlp.$kind) || exit; done && "
              "diff -r -x '*.fx' a b"));
}

Test(compile_command, writes_for_another_architecture) {
    assert_succeeds(shell("stepjit compile " MLP " --target aarch64-linux-gnu -o mlp.s && "
                          "aarch64-linux-gnu-as mlp.s -o mlp.o && stepjit compile " MLP
                          " --target aarch64 -o mlp.so"));
    assert_contains(contents("mlp.s"), "fmla");
    assert_contains(assert_succeeds(shell("readelf -h mlp.so")), "AArch64");
}

Test(compile_command, an_unknown_function_is_an_error_or_a_leaf) {
    test_file("noisy.fx", "def forward(self, x: \"f32[4]\"):\n    y = noise(x, 0.5)\n    return y\n");
    assert_exits(shell("stepjit compile noisy.fx -o noisy.o"), 1, "'noise' is neither an operator");
    assert_succeeds(
        shell("stepjit compile noisy.fx -o noisy.o --leaf 'noise(Tensor x, float scale) -> Tensor'"));
    assert_contains(contents("noisy.h"),
                    "sjx_leaf_fn noisy_leaf_noise; // noise(Tensor x, float scale) -> Tensor");
}

Test(compile_command, refuses_what_it_cannot_do) {
    assert_exits(shell("stepjit compile " MLP), 2, "--output is missing");
    assert_exits(shell("stepjit compile " MLP " -o a.o --dim s80:1-4"), 2, "--dim takes");
    assert_exits(shell("stepjit compile " MLP " -o a.o --dim s80:1..4"), 1, "declared to be at most 4");
    assert_exits(shell("stepjit compile " MLP " -o a.o --dim batch"), 1, "no symbol 'batch'; it has s75,");
    assert_exits(shell("stepjit compile " MLP " -o a.o --state 'w*' --dim s96"), 1, "a size of the state");
    assert_exits(shell("stepjit compile " MLP " -o a.o --state 'v*'"), 1, "matches 'v*'");
    assert_exits(shell("stepjit compile " MLP " -o a.o --max-workspace 1.5M"), 2, "takes bytes above 0");
    assert_exits(shell("stepjit compile " MLP " -o a.o --max-workspace 1M"), 1, "has a maximum");
    assert_exits(shell("stepjit compile " MLP " -o a.o --state 'w*,b*' --dim s80:1..256 --max-workspace 1K"),
                 1, "a workspace of 1024 bytes; the least that it can do with is");
    assert_exits(shell("stepjit compile " MLP " -o a.o --cpu zen"), 1, "the known ones are");
    assert_exits(
        shell("cp $GRAPHS/nested.fx $GRAPHS/nested.safetensors . && stepjit compile nested.fx -o nested.o"),
        1, "would replace nested.safetensors");
    assert_exits(shell("ls *.o"), 2, "No such file");
}

Test(compile_command, cmake_builds_a_graph_into_a_target) {
    test_file("CMakeLists.txt",
              "cmake_minimum_required(VERSION 3.25)\nproject(user C)\n"
              "include(" TESTS_DIRECTORY "/../cmake/AddStep.cmake)\n"
              "add_executable(once " TESTS_DIRECTORY "/exported/once.c)\n"
              "stepjit_add_step(once GRAPH fill.fx NAME step STATE x TARGET x86_64 CPU x86-64 x86-64-v2)\n"
              "file(WRITE ${CMAKE_BINARY_DIR}/where ${step_STATE})\n");
    for (int value = 2; value < 4; value++) {
        test_file("fill.fx", format(test_arena(),
                                    "def forward(self, x: \"f32[4]\"):\n"
                                    "    y = torch.ops.aten.fill_.Scalar(x, %d)\n    return None\n",
                                    value));
        assert_succeeds(shell("(test -d build || CC='x86_64-linux-gnu-gcc -static' cmake -G Ninja -B build) "
                              "&& cmake --build build && "
                              "cp \"$(cat build/where)\" . && qemu-x86_64 build/once"));
        cr_assert_eq(sj_tensor_get(test_safetensors("after.safetensors").tensors.items[0].tensor, 3), value);
    }
}
