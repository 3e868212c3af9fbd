// A user's names stay text, whatever they hold, in all that stepjit writes.
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "jit/aot/spelling.h"
#include "lib/base/strings.h"
#include "tests/support/exported.h"
#include "tests/support/functions.h"
#include "tests/support/graphs.h"

// Quotes, line ends, comments, a trigraph, formats, holes of templates, markup and backslashes; then a letter
// that is not ASCII, and characters that cannot be seen.
#define ODD \
    "a\"b'c\nd\re*/f/*?\?/%s%n%9d$name\n@if<i>&]]>\\N\x1b[\x7f\xc3\xa9\xc2\xa0\xef\xbb\xbf\xe2\x80\xa8\\"
// A stray byte, a sequence that is cut off, one that is too long, a surrogate, and a code beyond Unicode.
#define NOT_UTF8 "\xff\xc3(\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80"
#define WORST NOT_UTF8 ODD

// It ends a line only with a newline, and Python takes it for UTF-8.
static void assert_plain(const char *text) {
    test_file("plain", text);
    assert_succeeds(shell("python3 -c 'text = open(\"plain\", encoding=\"utf-8\", newline=\"\").read(); "
                          "assert text.replace(\"\\n\", \"\").isprintable()' || (cat plain >&2; false)"));
}

static sj_status copy_leaf(const sj_data *args, sj_data *results, void *user) {
    for (int64_t i = 0; i < sj_tensor_numel(args[0].tensor); i++)
        sj_tensor_set(results[0].tensor, i, sj_tensor_get(args[0].tensor, i));
    return same_string(args[1].handle, WORST) ? SJ_OK : sj_fail(SJ_ERROR_VALUE, "the string has changed");
}

// A leaf's name is a word, so only the rest of its schema can be odd.
static void register_leaf(void) {
    ASSERT_OK(
        sj_leaf_register(test_context(), SJ_LEAF(.schema = "register(Tensor x, str note) -> Tensor " WORST,
                                                 .run = copy_leaf)));
}

// It has a name in each place that takes one.
TRACED(named_oddly) {
    const sj_site site = {WORST, 7};
    sj_value range = sj_range_begin(WORST);
    sj_value x = sj_mul(sj_op("register", sj_item(args[0], WORST), WORST), args[3]);
    sj_value sum = sj_apply_at(site, "aten.add.Tensor", SJ_VALUES(x, args[1]));
    sj_value picked = sj_apply_at(site, "aten.index_select", SJ_VALUES(sum, 0, args[2]));
    sj_range_end(range);
    return sj_dict(sj_named(WORST, picked), sj_named("while", sum));
}

enum { COUNT = 4 };

static const sj_data *odd_arguments(void) {
    register_leaf();
    const sj_data item = sj_data_named(WORST, F32(3));
    const sj_data args[COUNT] = {
        sj_data_named("class", sj_data_nest(SJ_KIND_DICT, arena_copy(test_arena(), &item, sizeof item), 1)),
        sj_data_named(WORST, F32(3)),
        sj_data_named("int", sj_data_tensor(tensor_of(SJ_I64, SIZES(1), VALUES(1)))),
        sj_data_named("2" WORST, sj_data_float(2))};
    return arena_copy(test_arena(), args, sizeof args);
}

Test(names, in_graph_text_come_back_as_they_were) {
    const sj_data *args = odd_arguments();
    const char *text = keep_text(sj_graph_text(traced(SJ_TRACE_SYMBOLIC, named_oddly, NULL, args, COUNT)));
    assert_plain(text);
    assert_succeeds(shell("python3 -c 'compile(open(\"plain\", \"rb\").read(), \"plain\", \"exec\")'"));
    sj_graph *graph = keep_graph(sj_graph_parse(test_context(), WORST, text, strlen(text)));
    assert_graph_is(graph, named_oddly, NULL, args, COUNT);
    cr_assert_str_eq(evaluated(sj_graph_run, graph, args, COUNT).items[0].key, WORST);
}

Test(names, in_dot_are_drawn_as_text) {
    const char *text = "class \xff(torch.nn.Module):\n"
                       "    def forward(self, \xc3: \"<b>\x01&\xff\\N\"):\n"
                       "        y = f(\xc3, '\\\\N \\\\l \\\\')\n"
                       "        return getattr(self, '\"</font>\\n')\n";
    const sj_graph *graphs[] = {traced(SJ_TRACE_SYMBOLIC, named_oddly, NULL, odd_arguments(), COUNT),
                                keep_graph(sj_graph_parse(test_context(), NULL, text, strlen(text)))};
    const char *const shown[] = {"{'\\udcff\\udcc3(\\udcc0", "\n<b>\\x01&\\udcff\\N\n"};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        assert_plain(keep_text(sj_graph_dot(graphs[i])));
        Outcome drawn = shell("dot -Tsvg plain | python3 -c 'import sys, xml.etree.ElementTree as tree; "
                              "print(*tree.parse(sys.stdin.buffer).getroot().itertext(), sep=\"\\n\")'");
        cr_assert_str_empty(drawn.err, "%s", drawn.err);
        assert_contains(assert_succeeds(drawn), shown[i]);
    }
}

static json_t *parsed(const char *text) {
    json_error_t error;
    json_t *json = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    cr_assert(json, "%s", error.text);
    keep_object((void (*)(void *))json_decref, json);
    return json;
}

TRACED(scaled_behind_the_guards) {
    return sj_mul(args[0], ++*(double *)user);
}

Test(names, in_a_storms_reports_are_text) {
    sj_function *function =
        function_with(scaled_behind_the_guards, &(double){0}, SJ_JIT_OPTIONS(.name = WORST));
    sj_storm *storm = sj_storm_create(SJ_STORM_OPTIONS(.threads = 1));
    keep_object((void (*)(void *))sj_storm_destroy, storm);
    ASSERT_OK(sj_storm_run(storm, function, ARGS(RANDOM(WORST, 4)), 16, NULL, NULL));
    assert_plain(keep_text(sj_storm_report(storm)));

    const json_t *report = parsed(keep_text(sj_storm_json(storm)));
    const char *name = "\\udcff\\udcc3(\\udcc0\\udcaf\\udced\\udca0\\udc80\\udcf4\\udc90\\udc80\\udc80" ODD;
    assert_contains(json_string_value(json_object_get(report, "first_mismatch")),
                    format(test_arena(), "%s(%s: f32[", name, name));
    cr_assert(json_object_get(json_object_get(report, "compiles_by_reason"),
                              format(test_arena(), "%s.size(0)", name)));
}

Test(names, in_profiles_and_chrome_traces_are_text) {
    test_file("\"\n\\\xff.fx", "def f(x: f32[9]):\n"
                               " r = torch.ops.profiler._record_function_enter_new('\"\\n\\\\\\udcff')\n"
                               " return x.exp()\n");
    Outcome outcome = shell("stepjit run *.fx --profile --trace -");
    const char *source = NULL, *expected = "\"\\x0a\\\\udcff.fx:3: exp in \"\\x0a\\\\udcff";
    json_unpack(parsed(assert_succeeds(outcome)), "{s:[{s:{s:s}}]}", "traceEvents", "args", "source",
                &source);
    cr_assert_str_eq(source, expected);
    assert_contains(outcome.err, expected);
}

Test(names, in_perf_maps_and_plans_keep_to_their_lines) {
    const char *log = capture_log("perf,plan");
    ASSERT_OK(sj_call(function_with(named_oddly, NULL, SJ_JIT_OPTIONS(.name = WORST)), odd_arguments(), COUNT,
                      NULL));
    assert_contains(log, "# in \\udcff");
    const char *path = format(test_arena(), "/tmp/perf-%d.map", getpid()),
               *map = file_read(test_arena(), path).data;
    unlink(path);
    assert_contains(map, "stepjit_add_in_____________a_b_c_d_e__f");
    assert_plain(map);
    assert_exits(shell("grep -avE '^[0-9a-f]+ [0-9a-f]+ stepjit_[^ ]+$' plain"), 1, "");
}

// Calls the step with an index that is out of range, and then with a size that is.
static const char CALLER[] =
    "#include <stdlib.h>\n"
    "sjx_status for_leaf_register(const sjx_value *in, const sjx_value *out, void *user, sjx_error *error) "
    "{\n"
    "    memcpy(out->data, in->data, (size_t)in->sizes[0] * sizeof(float));\n"
    "    return (void)user, (void)error, puts((const char *)in[1].handle), SJX_OK;\n"
    "}\n"
    "int main(void) {\n"
    "    static for_state state;\n"
    "    static char workspace[1 << 16];\n"
    "    static float memory[4][8];\n"
    "    int64_t index = 5;\n"
    "    for_args args = for_defaults();\n"
    "    args.int_ = &index, args.%s = memory[0], args.%s = memory[1];\n"
    "    args.while_ = memory[2], args.%s_1 = memory[3];\n"
    "    sjx_error error;\n"
    "    for (int size = 3; size >= -1; size -= 4) {\n"
    "        args.%s_size0 = size;\n"
    "        if (for_run(&state, &args, workspace, sizeof workspace, &error)) puts(error.message);\n"
    "    }\n"
    "    return puts(for_entries()->name) < 0;\n"
    "}\n";

Test(names, in_an_exported_header_are_text) {
    sj_function *function = function_with(named_oddly, NULL, NULL);
    ASSERT_OK(sj_function_set_policy(function, "*$name*", 0, SJ_DYNAMIC));
    const sj_data state = sj_data_named(ODD, F32(2));
    ASSERT_OK(sj_export(function, test_path("*\"?\?)\n\\\xff$name.o"), odd_arguments(), COUNT,
                        SJ_EXPORT_OPTIONS(.name = "for", .state = &state, .state_count = 1)));
    assert_succeeds(shell("mv -- *.h step.h && mv -- *.o step.o"));
    assert_plain(file_read(test_arena(), test_path("step.h")).data);
    const char *name = c_identifier(test_arena(), WORST), *item = c_identifier(test_arena(), "class_" WORST);
    test_file("main.c", format(test_arena(), CALLER, item, name, name, item));
    const char *const compilers[] = {HOST_CC " -fsanitize=address", "g++ -x c++ -std=c++11 " STRICT};
    for (int i = 0; i < COUNT_OF(compilers); i++) {
        const char *out =
            assert_succeeds(shell("%s -include step.h main.c -x none step.o && ./a.out", compilers[i]));
        cr_assert(after_prefix(out, WORST "\n"), "%s", out);
        assert_contains(out, strrchr(WORST, '/') + 1);
        assert_contains(out, "\\:7: index_select: index 5 is out of range for size 3\nthe step needs 0 <= ");
        assert_contains(out, " is -1\n" ODD "\n");
    }
}

TRACED(nothing) {
    return sj_none();
}

Test(names, of_fields_are_no_macros_of_the_header) {
    ASSERT_OK(sj_export(function_to_export(nothing, NULL), test_path("step.o"), NULL, 0, NULL));
    const char *macros =
        assert_succeeds(shell("for cc in gcc g++ clang-19; do $cc -fopenmp -D_GNU_SOURCE -dM -E step.h; "
                              "done | awk '$2 !~ /\\(/ { printf \"%%s \", $2 }'"));
    cr_assert(is_among(macros, "EINTR") && is_among(macros, "SJX_API"));
    char *rest = arena_string(test_arena(), macros);
    for (const char *macro; *(macro = strsep(&rest, " "));)
        cr_expect(!is_among(macros, c_identifier(test_arena(), macro)), "%s", macro);

    const char *const frozen[][2] = {
        {"x", "x"},      {"W1", "W1"},    {"0.weight", "n0_weight"}, {"_x y", "x_y"},
        {"NAN", "NAN_"}, {"new", "new_"}, {"sjx_x", "nsjx_x"},       {"\xc3\xa9t\xc3\xa9", "n__t__"}};
    for (int i = 0; i < COUNT_OF(frozen); i++)
        cr_assert_str_eq(c_identifier(test_arena(), frozen[i][0]), frozen[i][1]);
}

Test(names, that_a_file_cannot_hold_are_refused_early) {
    sj_module *model = sj_model_create(test_context());
    keep_object((void (*)(void *))sj_model_destroy, model);
    assert_fails(sj_module_register(model, "a\xff", SJ_BUFFER, VECTOR(1)), SJ_ERROR_ARGUMENT,
                 "'a\\udcff' is no name: it must be UTF-8");
    assert_fails(sj_module_register(model, "__metadata__", SJ_BUFFER, VECTOR(1)), SJ_ERROR_ARGUMENT,
                 "a name of the file format");
    ASSERT_OK(sj_module_register(model, "\"\n\\\xc3\xa9", SJ_BUFFER, VECTOR(1)));
    ASSERT_OK(sj_checkpoint_save(model, test_path("file")));
    ASSERT_OK(sj_checkpoint_load(model, test_path("file")));

    sj_function *function = function_to_export(nothing, NULL);
    const sj_data state = sj_data_named(NOT_UTF8, F32(2));
    assert_fails(sj_export(function, test_path("step.o"), NULL, 0,
                           SJ_EXPORT_OPTIONS(.state = &state, .state_count = 1)),
                 SJ_ERROR_ARGUMENT, "must be UTF-8");
    assert_fails(sj_export(function, test_path("sj_graph.o"), NULL, 0, NULL), SJ_ERROR_ARGUMENT,
                 "stepjit's own");
}
