// The public interface is what was released, the check of that can fail, and the structs of options can grow.
#include "tests/support/graphs.h"
#include "tests/support/program.h"

// Debian's own Python is the one that has libclang's binding.
#define CHECK "/usr/bin/python3 '" TESTS_DIRECTORY "/../tools/release/api.py'"
#define BUILD "'" PROGRAMS_DIRECTORY "/..'"

Test(api, is_as_recorded) {
    assert_succeeds(shell(CHECK " " BUILD));
}

static Outcome check_after(const char *edit, const char *options) {
    return shell("cp -r '" TESTS_DIRECTORY "/../include' '" TESTS_DIRECTORY
                 "/release/api.txt' '" TESTS_DIRECTORY
                 "/../docs/operators.md' . && sed -i -E '%s' include/stepjit/*.h operators.md && " CHECK
                 " " BUILD " --include include --operators operators.md --released api.txt %s",
                 edit, options);
}

Test(api, a_broken_promise_is_found_and_cannot_be_recorded) {
    Outcome outcome =
        check_after("/SJ_API.*sj_graph_dot\\(/d; s/uint64_t seed\\)/int seed)/; /^    SJ_I8,/d;"
                    "s/int64_t min, max;/int64_t max, min;/; s/^    int line;/    int line, a, b;/;"
                    "s/define sj_neg\\(x\\)/define sj_neg(x, y)/; s/SJ_MAX_RANK 16/SJ_MAX_RANK 8/;"
                    "s/bool has_effects;/bool has_effects, in_padding;/;"
                    "s/^\\} sj_storm_options/int last; } sj_storm_options/;"
                    "s/^\\} sj_trace_options/int first; void *after_gap; } sj_trace_options/;"
                    "/`aten.topk`/d; /`aten.mm`/s/mat2/other/; /`aten.t`/s/self/self, int dim/; s/ `relu_`//;"
                    "s/sj_version\\(void\\);/sj_version(void), *sj_unwritten(void);/",
                    "--record");
    const char *const faults[] = {
        "function sj_graph_dot was released as 'char *(const sj_graph *)', but is gone",
        "libstepjit.so exports sj_graph_dot, which no header declares",
        "libstepjit.a lacks sj_unwritten",
        "function sj_seed was released",
        "enumerator sj_dtype.SJ_F32 was released as '8', but is '7'",
        "field sj_dimension.min was released",
        "struct sj_site was released as '16 bytes'",
        "macro sj_neg was released",
        "macro SJ_MAX_RANK was released",
        "field sj_leaf.in_padding is new, so it must follow",
        "struct sj_storm_options grows, but ends in padding",
        "field sj_trace_options.after_gap is new, so it must follow",
        "operator aten.topk was released",
        "operator aten.mm was released",
        "operator aten.t was released",
        "operator aten.relu was released",
    };
    for (int i = 0; i < COUNT_OF(faults); i++) assert_exits(outcome, 1, faults[i]);
    assert_succeeds(shell("cmp api.txt '" TESTS_DIRECTORY "/release/api.txt'"));
}

Test(api, growth_is_allowed_once_it_is_recorded) {
    const char *growth =
        "s/^\\} sj_jit_options/int64_t more; } sj_jit_options/; s/^\\} sj_dtype/SJ_F8 } sj_dtype/;"
        "/`aten.t`/s/self/self, *, int[] dims=[0,1]/";
    assert_exits(check_after(growth, ""), 1, "field sj_jit_options.more is new; 'tools/dev api --record'");
    assert_succeeds(
        check_after(growth, "--record && grep -q SJ_F8 api.txt && grep -q 'aten.t: .*dims' api.txt"));
}

// "sj_seed((sj_context *){0}, (uint64_t){0})" for "sj_seed: sj_status (sj_context *, uint64_t)".
static const char *call_with_zeros(char *fact) {
    Text call = {test_arena()};
    text_add(&call, "%s(", strsep(&fact, ":"));
    strsep(&fact, "(");
    const char *separator = "";
    for (const char *type; *(type = strsep(&fact, ",)")); separator = ", ")
        if (!same_string(type, "void")) text_add(&call, "%s(%s){0}", separator, type);
    return format(test_arena(), "%s)", text_string(&call));
}

Test(api, every_function_survives_null_for_its_objects) {
    Text program = {test_arena()};
    text_add(&program, "#include <stdio.h>\n#include <stepjit/stepjit.h>\nint main(void) {\n");
    char *rest = (char *)assert_succeeds(
        shell("sed -n 's/^function //p' '" TESTS_DIRECTORY "/release/api.txt' | "
              "grep -vE '^sj_(mpi_.*|tensor_(dtype|rank|sizes|strides|numel|data|requires_grad)):'"));
    for (char *fact; *(fact = strsep(&rest, "\n"));) {
        const char *call = call_with_zeros(fact);
        text_add(&program, "fputs(\"%s\\n\", stderr), %s;\n", call, call);
    }
    test_file("zeros.c", format(test_arena(), "%s}\n", text_string(&program)));
    assert_exits(shell("cc zeros.c -I'" TESTS_DIRECTORY "/../include' -L" BUILD "/lib -Wl,-rpath," BUILD
                       "/lib -lstepjit && ./a.out"),
                 0, "sj_zero_grad_at(");
}

TRACED(negate) {
    return sj_neg(args[0]);
}

static sj_status jit_with(const void *options) {
    sj_function *function = sj_jit(test_context(), negate, NULL, options);
    sj_function_destroy(function);
    return function ? SJ_OK : sj_last_status();
}

Test(api, options_may_come_from_an_older_or_a_newer_program) {
    ASSERT_OK(jit_with(&(sj_jit_options){.size = offsetof(sj_jit_options, threads), .threads = -1}));
    assert_fails(jit_with(SJ_JIT_OPTIONS(.threads = -1)), SJ_ERROR_ARGUMENT, "-1 threads");
    assert_fails(jit_with(&(sj_jit_options){0}), SJ_ERROR_ARGUMENT, "fill them in with their macro");
    struct {
        sj_jit_options known;
        int64_t later;
    } newer = {{sizeof newer}};
    ASSERT_OK(jit_with(&newer));
    newer.later = 1;
    assert_fails(jit_with(&newer), SJ_ERROR_UNSUPPORTED, "that this version of stepjit lacks");
}

TRACED(refuse_vectors) {
    if (sj_rank(args[0]) == 1) sj_fail(SJ_ERROR_SHAPE, "no vectors");
    return sj_neg(args[0]);
}

Test(api, a_traced_function_can_fail_in_its_own_words) {
    ASSERT_OK(sj_evaluate(test_context(), refuse_vectors, NULL, ARGS(F32(2, 2)), NULL));
    assert_trace_fails(SJ_ERROR_SHAPE, "no vectors", refuse_vectors, ARGS(F32(2)));
}

Test(api, the_version_is_one_in_all_its_forms) {
    cr_assert_str_eq(sj_version(),
                     format(test_arena(), "%d.%d.%d", SJ_VERSION_MAJOR, SJ_VERSION_MINOR, SJ_VERSION_PATCH));
}
