#include <string.h>

#include "lib/base/containers.h"
#include "tests/support/program.h"
#include "tests/support/support.h"

enum { SIDE = 28, PIXELS = SIDE * SIDE };

// An image is dark but for the row that its label names.
static void write_idx(const char *name, int rank, int count) {
    int header = 4 + 4 * rank, size = header + count * (rank == 1 ? 1 : PIXELS);
    uint8_t *bytes = arena_allocate(test_arena(), MAX(size, 16));
    memcpy(bytes, (uint8_t[]){0, 0, 8, rank, 0, 0, count >> 8, count & 255, 0, 0, 0, SIDE, 0, 0, 0, SIDE},
           header);
    for (int i = 0; i < count; i++)
        memset(bytes + header + (rank == 1 ? i : i * PIXELS + i % 10 * 2 * SIDE), rank == 1 ? i % 10 : 255,
               rank == 1 ? 1 : SIDE);
    file_replace(test_path(format(test_arena(), "data/%s-idx%d-ubyte", name, rank)), bytes, size);
}

static void write_dataset(int count) {
    assert_succeeds(shell("mkdir data"));
    write_idx("train-images", 3, count);
    write_idx("train-labels", 1, count);
    write_idx("t10k-images", 3, 20);
    write_idx("t10k-labels", 1, 20);
    assert_succeeds(shell("gzip data/train-images*"));
}

Test(examples, the_demo_recompiles_once_for_a_short_batch) {
    write_dataset(5 * 128 + 96);
    const char *out = assert_succeeds(shell("fashion_mlp data"));
    assert_contains(out, "of which 2 compiles");
    assert_contains(out, "96");
    cr_assert_str_eq(strstr(out, "test accuracy"), "test accuracy 100.0%\n");
}

Test(examples, the_demo_names_a_missing_or_damaged_file) {
    write_dataset(30);
    const char *damages[][2] = {
        {"rm t10k-labels*", "t10k-labels-idx1-ubyte is missing"},
        {"truncate -s -9 train-images*", "train-images-idx3-ubyte.gz: unexpected end of file"},
        {"truncate -s -3 train-images*", "train-images-idx3-ubyte.gz: unexpected end of file"},
        {"truncate -s -8 train-images* && printf 12345678 >>train-images-idx3-ubyte.gz",
         "incorrect data check"},
        {"truncate -s -1 t10k-images*", "t10k-images-idx3-ubyte: the file ends before its 20 items do"},
        {"truncate -s 0 t10k-images*", "ends inside its header"},
        {"printf x >>t10k-images-idx3-ubyte", "goes on after its 20 items"},
        {"cp t10k-labels* t10k-images*", "no idx file of images"},
        {"cp t10k-labels* train-labels*", "there are 20 labels for 30 images"},
        {"truncate -s -1 t10k-labels* && printf x >>t10k-labels-idx1-ubyte", "label 19 is 120"},
        {"rm t10k-labels* && mkdir t10k-labels-idx1-ubyte", "t10k-labels-idx1-ubyte: Is a directory"},
    };
    for (int i = 0; i < COUNT_OF(damages); i++)
        assert_exits(
            shell("rm -rf bad && cp -r data bad && (cd bad && %s) && fashion_mlp bad", damages[i][0]), 1,
            damages[i][1]);
    assert_exits(shell("fashion_mlp data more"), 2, "usage:");
}

Test(examples, the_convolutional_network_learns) {
    write_dataset(2000);
    assert_contains(assert_succeeds(shell("fashion_cnn data")), "test accuracy 100.0%");
}

Test(examples, the_gpt_resumes_as_if_it_had_never_stopped) {
    assert_succeeds(shell("seq 1000 >text && char_gpt --steps 4 --sample 0 --checkpoint whole text"));
    assert_succeeds(shell("OMP_NUM_THREADS=1 char_gpt --steps 1 --sample 0 text"));
    const char *out =
        assert_succeeds(shell("OMP_NUM_THREADS=3 char_gpt --steps 3 --sample 5 --prompt Hello text"));
    assert_contains(out, "resumed char_gpt.safetensors at step 1\n");
    assert_contains(out, "\nHello");
    assert_succeeds(shell("cmp whole char_gpt.safetensors"));
}

Test(examples, the_gpt_refuses_bad_input) {
    assert_exits(shell("char_gpt nothing"), 1, "nothing: No such file");
    assert_exits(shell("echo short >text && char_gpt text"), 1, "the text has 6 bytes");
    assert_exits(shell("char_gpt --checkpoint text"), 1, "text: ");
    assert_exits(shell("char_gpt --steps many"), 2, "usage:");
}
