// What a header makes of arguments, results, leaf functions, names and CPUs.
#include <string.h>

#include "tests/support/exported.h"

static sj_status never_called(const sj_data *args, sj_data *results, void *user) {
    cr_assert_fail("an export runs nothing");
    return SJ_ERROR_INTERNAL;
}

TRACED(leafy) {
    sj_op("count", sj_capture(user), args[2]);
    sj_value scaled = sj_op("mylib.scale", sj_transpose(args[0], 0, 1), args[1],
                            sj_list(sj_size(args[0], 0), 9), "a \"b\"\n?\?/");
    return sj_add(scaled, 1);
}

TRACED(views) {
    sj_value x = args[0], shifted = sj_add(x, sj_literal(user));
    sj_op("aten.add_.Tensor", args[1], sj_op("aten.sum.dim_IntList", x, sj_list(0)));
    return sj_dict(sj_named("2 flipped", sj_transpose(sj_neg(x), 0, 1)),
                   sj_named("column", sj_op("aten.select.int", x, 1, 1)),
                   sj_named("twins", sj_list(shifted, shifted)), sj_named("size", sj_numel(x)),
                   sj_named("updated", args[1]));
}

static sj_data named_zeros(const char *name, int rank, const int64_t *sizes) {
    return sj_data_named(name, sj_data_tensor(random_tensor(SJ_F32, 0, 0, rank, sizes)));
}

static void export_leafy(void) {
    ASSERT_OK(
        sj_leaf_register(test_context(), SJ_LEAF(.run = never_called,
                                                 .schema = "mylib::scale(Tensor x, float by, SymInt[] sizes, "
                                                           "str note, Tensor? mask=None) -> Tensor")));
    ASSERT_OK(sj_leaf_register(
        test_context(), SJ_LEAF(.schema = "count(Tensor(a!) counter, Any by) -> ()", .run = never_called)));
    sj_data counter = sj_data_named("counter", sj_data_tensor(tensor_of(SJ_I64, SCALAR, VALUES(5))));
    sj_function *function = function_to_export(leafy, counter.tensor);
    ASSERT_OK(sj_function_declare(function, "x", 0, SJ_DIMENSION(.name = "rows")));
    ASSERT_OK(sj_export(function, test_path("leafy.o"),
                        ARGS(named_zeros("x", SIZES(3, 2)), sj_data_named("scale", sj_data_float(2)),
                             sj_data_named("token", sj_data_handle(NULL))),
                        SJ_EXPORT_OPTIONS(.state = &counter, .state_count = 1, .embed_state = true)));
}

static void export_views(void) {
    sj_function *function = function_to_export(views, tensor_of(SJ_F32, SIZES(2), VALUES(100, 200)));
    ASSERT_OK(sj_function_declare(function, "class", 0, SJ_DIMENSION(.name = "rows", .multiple_of = 2)));
    ASSERT_OK(sj_export(function, test_path("views.o"),
                        ARGS(named_zeros("class", SIZES(6, 2)), named_zeros("threads", SIZES(2))), NULL));
}

Test(exported_interface, two_steps_serve_one_program_in_c_and_cxx) {
    export_leafy();
    export_views();
    assert_needs_only("leafy.o", "");
    assert_exits(shell("ls views.safetensors"), 2, "views.safetensors");
    const char *const compilers[] = {HOST_CC " -fsanitize=address,undefined -fno-sanitize-recover=all",
                                     "g++ -x c++ -std=c++11 -fopenmp " STRICT,
                                     "clang++-19 -x c++ -std=c++20 " STRICT};
    for (int i = 0; i < COUNT_OF(compilers); i++)
        cr_assert_str_eq(assert_succeeds(shell("%s $EXPORTED/interface.c -x none leafy.o views.o && ./a.out",
                                               compilers[i])),
                         "the leaf function 'mylib.scale.default' failed: no negative scales\n"
                         "the step needs rows % 2 == 0, but rows is 3\n"
                         "the sizes are too large for any memory\n");
}

TRACED(corner) {
    sj_value rows = sj_op("aten.slice.Tensor", args[0], 0, 1, INT32_MAX);
    return sj_sum(sj_op("aten.slice.Tensor", rows, 1, 1, INT32_MAX));
}

Test(exported_interface, the_far_end_of_a_slice_is_not_taken_for_a_size) {
    sj_function *function = function_to_export(corner, NULL);
    ASSERT_OK(sj_function_declare(function, "x", 0, SJ_DIMENSION(.name = "rows")));
    ASSERT_OK(sj_function_declare(function, "x", 1, SJ_DIMENSION(.name = "columns")));
    ASSERT_OK(sj_export(function, test_path("step.o"), ARGS(named_zeros("x", SIZES(2, 3))), NULL));
    assert_succeeds(shell(HOST_CC " $EXPORTED/corner.c step.o && ./a.out"));
}

TRACED(doubling) {
    sj_value x = sj_capture(user);
    sj_copy(x, sj_mul(x, 2));
    return sj_none();
}

static sj_status export_doubling(const char *file, const sj_export_options *options) {
    return sj_export(function_to_export(doubling, random_tensor(SJ_F32, 3, 3, SIZES(100))), test_path(file),
                     NULL, 0, options);
}

Test(exported_interface, a_call_chooses_the_best_code_that_its_cpu_can_run) {
    ASSERT_OK(export_doubling("step.o", SJ_EXPORT_OPTIONS(.cpu = "x86-64-v3,x86-64,x86-64-v4")));
    assert_succeeds(
        shell(X86_CC " $EXPORTED/once.c step.o && x86_64-linux-gnu-objdump -d step.o | grep -q zmm"));
    const char *const machines[][2] = {{"qemu64", "x86-64\n"},
                                       {"Nehalem", "x86-64\n"},
                                       {"Haswell", "x86-64-v3\n"},
                                       {"Haswell,-fma", "x86-64\n"},
                                       {"Haswell,-xsave", "x86-64\n"}};
    for (int i = 0; i < COUNT_OF(machines); i++) {
        cr_assert_str_eq(
            assert_succeeds(shell("rm -f after.* && qemu-x86_64 -cpu %s ./a.out", machines[i][0])),
            machines[i][1]);
        cr_assert_eq(sj_tensor_get(test_safetensors("after.safetensors").tensors.items[0].tensor, 99), 6);
    }

    ASSERT_OK(export_doubling("step.o", SJ_EXPORT_OPTIONS(.cpu = "znver4")));
    assert_exits(shell(X86_CC " $EXPORTED/once.c step.o && qemu-x86_64 -cpu Haswell ./a.out"), 1,
                 "the step was compiled for x86-64-v4, but this CPU lacks avx512f");
}

TRACED(nudging) {
    sj_value x = sj_capture(user);
    sj_copy(x, sj_add(x, 1e-20));
    return sj_none();
}

Test(exported_interface, the_team_borrows_the_callers_floating_point_modes) {
    const char *const targets[][3] = {
        {"x86-64", "x86_64-linux-gnu-gcc -static", "qemu-x86_64"},
        {"armv8-a", "aarch64-linux-gnu-gcc", "qemu-aarch64 -L /usr/aarch64-linux-gnu"}};
    for (int i = 0; i < COUNT_OF(targets); i++) {
        sj_data x = sj_data_named("x", sj_data_tensor(random_tensor(SJ_F32, 1, 1, SIZES(1 << 18))));
        ASSERT_OK(sj_export(function_to_export(nudging, x.tensor), test_path("step.o"), NULL, 0,
                            SJ_EXPORT_OPTIONS(.cpu = targets[i][0], .state = &x, .state_count = 1)));
        assert_succeeds(shell("%s -I. -fopenmp $EXPORTED/modes.c step.o -lm && %s ./a.out", targets[i][1],
                              targets[i][2]));
    }
}

Test(exported_interface, objects_have_unwind_tables_and_protected_branches) {
    const char *const targets[][3] = {{"x86_64", "x86 feature: IBT, SHSTK", "f30f1efa"}, // endbr64
                                      {"aarch64", "AArch64 feature: BTI, PAC", "5f2403d5\\|3f2303d5"}};
    for (int i = 0; i < COUNT_OF(targets); i++) {
        ASSERT_OK(export_doubling("step.o", SJ_EXPORT_OPTIONS(.target = targets[i][0])));
        assert_contains(assert_succeeds(shell("readelf --notes step.o")), targets[i][1]);
        assert_contains(assert_succeeds(shell("readelf --debug-dump=frames step.o")), " FDE ");
        assert_succeeds(shell("readelf --hex-dump=.text step.o | grep '%s'", targets[i][2]));
    }
}

Test(exported_interface, a_header_links_only_with_its_own_object) {
    ASSERT_OK(export_doubling("step.o", SJ_EXPORT_OPTIONS(.cpu = "x86-64")));
    assert_succeeds(shell("mv step.o old.o"));
    ASSERT_OK(sj_export(function_to_export(doubling, random_tensor(SJ_F32, 3, 3, SIZES(101))),
                        test_path("step.o"), NULL, 0, SJ_EXPORT_OPTIONS(.cpu = "x86-64")));
    assert_exits(shell(X86_CC " $EXPORTED/once.c old.o"), 1, "undefined reference");
    assert_exits(shell(ARM_CC " -c $EXPORTED/once.c"), 1, "step was compiled for x86_64");
}

TRACED(adding) {
    return sj_op("aten.add_.Tensor", args[0], args[1]);
}

Test(exported_interface, a_failed_export_names_its_cause_and_writes_nothing) {
    assert_fails(export_doubling("step.a", NULL), SJ_ERROR_ARGUMENT, "must end in .o, .so, .ll or .s");
    assert_fails(export_doubling(".o", NULL), SJ_ERROR_ARGUMENT, "no name");
    assert_fails(export_doubling("no/step.o", NULL), SJ_ERROR_IO, "no/step.o");
    const struct {
        const sj_export_options *options;
        const char *message;
    } refusals[] = {
        {SJ_EXPORT_OPTIONS(.name = "my step"), "'my_step' would do"},
        {SJ_EXPORT_OPTIONS(.cpu = "pentium"), "unknown CPU 'pentium'; the known ones are native, x86-64,"},
        {SJ_EXPORT_OPTIONS(.target = "sparc"), "unknown target 'sparc'; the known ones are x86_64,"},
        {SJ_EXPORT_OPTIONS(.target = "aarch64", .cpu = "haswell"), "'haswell' is not of the target aarch64"},
        {SJ_EXPORT_OPTIONS(.cpu = "haswell,znver3"), "could not choose between 'haswell' and 'znver3'"},
        {SJ_EXPORT_OPTIONS(.results = (const char *[]){"a", "b", NULL}), "none can be named 'b'"},
        {SJ_EXPORT_OPTIONS(.state = &(sj_data){0}, .state_count = 1),
         "item 0 of the state is no named tensor"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++)
        assert_fails(export_doubling("step.o", refusals[i].options), SJ_ERROR_ARGUMENT, refusals[i].message);
    assert_fails(export_doubling("step.so", SJ_EXPORT_OPTIONS(.compiler = "no-such-cc")), SJ_ERROR_IO,
                 "'no-such-cc' cannot be run");
    assert_fails(export_doubling("step.so", SJ_EXPORT_OPTIONS(.compiler = "cc --no-such")), SJ_ERROR_IO,
                 "--no-such");

    sj_data x = named_zeros("x", SIZES(4));
    sj_data shifted = sj_data_named(
        "y", sj_data_tensor(keep(sj_tensor_wrap((float *)x.tensor->array.data + 1, SJ_F32, SIZES(1), NULL))));
    sj_function *function = function_to_export(adding, NULL);
    assert_fails(sj_export(function, test_path("step.o"), ARGS(x, sj_data_named("y", x)), NULL),
                 SJ_ERROR_ARGUMENT, "are one tensor");
    assert_fails(sj_export(function, test_path("step.o"), ARGS(x, shifted), NULL), SJ_ERROR_UNSUPPORTED,
                 "shares memory with 'y'");
    cr_assert_str_eq(assert_succeeds(shell("ls -A")), ".err\n.out\n");
}
