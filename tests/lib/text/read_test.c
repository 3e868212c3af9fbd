// Reading the forms that people paste, and refusing all else with a place and a cause.
#include <string.h>

#include "lib/base/strings.h"
#include "tests/support/program.h"
#include "tests/support/text.h"

static const char CANONICAL[] =
    "# stepjit graph, format 1\n"
    "class step(torch.nn.Module):\n"
    "    def forward(self, x: \"f32[2, 3]\", y: \"f32[3]\"):\n"
    "        add: \"f32[2, 3]\" = torch.ops.aten.add.Tensor(x, y);  x = y = None\n"
    "        relu: \"f32[2, 3]\" = torch.ops.aten.relu.default(add);  add = None\n"
    "        return (relu,)\n";

static const char *replaced(const char *text, const char *old, const char *new) {
    Text result = {test_arena()};
    for (const char *found; (found = strstr(text, old)); text = found + strlen(old))
        text_add(&result, "%.*s%s", (int)(found - text), text, new);
    text_add(&result, "%s", text);
    return text_string(&result);
}

static const char *prefixed(const char *prefix, const char *text) {
    return format(test_arena(), "%s%s", prefix, replaced(text, "\n", format(test_arena(), "\n%s", prefix)));
}

static const char *shown(const char *text) {
    sj_graph *graph = parsed(text);
    ASSERT_OK(sj_graph_annotate(graph));
    return text_of(graph);
}

static void assert_refused(const char *text, const char *message) {
    cr_assert(!sj_graph_parse(test_context(), "g.fx", text, strlen(text)), "this was read: %s", text);
    assert_contains(sj_last_error(), message);
}

Test(read, takes_what_editors_terminals_and_logs_make_of_a_text) {
    const char *body = strchr(CANONICAL, '\n') + 1;
    const char *forms[] = {
        CANONICAL,
        replaced(CANONICAL, "\n", "\r\n"),
        replaced(CANONICAL, "\n", "\r"),
        replaced(CANONICAL, "\n", " \t\n\n"),
        replaced(CANONICAL, "    ", "\t"),
        replaced(CANONICAL, "    ", ""),
        replaced(CANONICAL, "    ", "\xc2\xa0 \xc2\xa0 "),
        replaced(CANONICAL, "\"", ""),
        replaced(CANONICAL, "\"", "'"),
        replaced(CANONICAL, "f32", "\x1b[31mf32\x1b[0m"),
        replaced(CANONICAL, "(x, y)", "(\n  x,  # the first\n  y,\n)"),
        replaced(CANONICAL, "(relu,)\n", "relu,"),
        replaced(CANONICAL, "torch.ops.aten.add.Tensor(x, y)", "x + y"),
        replaced(CANONICAL, "torch.ops.aten.add.Tensor(x, y)", "operator.add(x, y)"),
        replaced(CANONICAL, "torch.ops.aten.add.Tensor(x, y)", "x.add(other=y, alpha=1)"),
        replaced(CANONICAL, "torch.ops.aten.add.Tensor", "torch.ops.aten.add"),
        replaced(CANONICAL, "torch.ops.aten.relu.default(add)",
                 "torch.nn.functional.relu(add, inplace = False)"),
        replaced(CANONICAL, "relu: \"f32[2, 3]\"", "relu"),
        format(test_arena(), "\xef\xbb\xbf%s", body),
        format(test_arena(), "```python\nimport torch\n%s```\n", body),
        format(test_arena(), "ExportedProgram:\n%sGraph signature:\n    x: USER_INPUT\n", body),
        prefixed("[rank1]:V0102 03:04:05.678000 99 torch/a.py:12] [0/0_1] [__graph_code] ",
                 format(test_arena(), "TRACED GRAPH\n ===== a =====\n <eval_with_key>.0 %sdone", body)),
        format(test_arena(),
               "It fails (class 5):\n\n```py\ndef forward(self, x):\n  return self.a(x)\n```\n%s\nWhy?",
               body),
        prefixed("> > ", body),
        prefixed("2026-01-02T03:04:05.6789012Z ", body),
        prefixed("[2023-10-04 12:00:00,123] [0/0] torch._dynamo.output_graph.__graph_code: [DEBUG] ", body),
    };
    for (int i = 0; i < COUNT_OF(forms); i++)
        cr_assert_str_eq(shown(forms[i]), CANONICAL, "form %d: %s", i, shown(forms[i]));
}

Test(read, takes_utf16) {
    for (int low = 0; low < 2; low++) {
        char wide[2 * sizeof CANONICAL] = {0};
        wide[low] = '\xff';
        wide[!low] = '\xfe';
        for (size_t i = 0; CANONICAL[i]; i++) wide[2 + 2 * i + low] = CANONICAL[i];
        cr_assert_str_eq(text_of(keep_graph(sj_graph_parse(test_context(), NULL, wide, sizeof wide))),
                         CANONICAL);
    }
}

// Compares repr() of what Python gives for an expression over a = 7, b = -2 and x = ones(4, 6).
static void assert_evaluates(const char *expression, const char *expected) {
    sj_graph *graph =
        parsed(format(test_arena(), "def f(a: int, b: int, x: f32[s0, s1]):\n  return %s", expression));
    sj_data args[] = {sj_data_int(7), sj_data_int(-2),
                      sj_data_tensor(random_tensor(SJ_F32, 1, 1, SIZES(4, 6)))},
            result;
    sj_graph *typed = traced(SJ_TRACE_SYMBOLIC, sj_graph_run, graph, args, 3);
    sj_graph *forms[] = {graph, parsed(text_of(graph)), parsed(text_of(typed))};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        ASSERT_OK(sj_evaluate(test_context(), sj_graph_run, forms[i], args, 3, &result));
        Text text = {test_arena()};
        if (result.kind == SJ_KIND_FLOAT) text_add_real(&text, result.real);
        if (result.kind == SJ_KIND_INT) text_add(&text, "%ld", (long)result.integer);
        if (result.kind == SJ_KIND_BOOL) text_add(&text, result.integer ? "True" : "False");
        cr_assert_str_eq(text_string(&text), expected, "%s is %s in:\n%s", expression, text_string(&text),
                         text_of(forms[i]));
    }
}

Test(read, arithmetic_is_pythons) {
    const char *cases[][2] = {
        {"a - b - 1", "8"},
        {"a + b * 3", "1"},
        {"-a // 2", "-4"},
        {"a % b", "-1"},
        {"a / b", "-3.5"},
        {"-2 ** 2", "-4"},
        {"(-2) ** a", "-128"},
        {"2 ** 3 ** 2", "512"},
        {"2 ** b", "0.25"},
        {"a ** 0.0", "1.0"},
        {"a << 2 | 1", "29"},
        {"b >> 1", "-1"},
        {"a & 12 ^ 1", "5"},
        {"~a", "-8"},
        {"abs(b)", "2"},
        {"7.5 // b", "-4.0"},
        {"b < 0 < a", "True"},
        {"b < a < 0", "False"},
        {"not a == 7 or b < 0", "True"},
        {"x is None", "False"},
        {"-9223372036854775808", "-9223372036854775808"},
        {"1e-08", "1e-08"},
        {"-.5", "-0.5"},
        {"-inf", "-inf"},
        {"float('nan')", "nan"},
        {"round(a / 2)", "4"},
        {"round(b / 4)", "0"},
        {"math.floor(a / b)", "-4"},
        {"int(a / b)", "-3"},
        {"torch.sym_max(a, 7.5)", "7.5"},
        {"x.shape[-1] * len(x)", "24"},
        {"x.stride(0) + x.ndim", "8"},
        {"x[1:].storage_offset()", "6"},
        {"x.mT.stride()[::1][0]", "1"},
        {"torch.ops.aten.sym_is_contiguous(x.T)", "False"},
        {"x.sum().item() // 5", "4.0"},
        {"math.ceil(x.sum().item() / 5)", "5"},
        {"float(x.long().sum())", "24.0"},
        {"{'k': [a, b]}['k'][-1]", "-2"},
        {"x.to(x.dtype)[..., None].size(2)", "1"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) assert_evaluates(cases[i][0], cases[i][1]);
}

Test(read, augmented_assignment_writes_to_tensors_only) {
    sj_graph *graph = parsed("def f(x, n):\n  m = n\n  n *= 3\n  x += n;  y = x\n  x[0] = m\n  return y");
    sj_tensor *x = tensor_of(SJ_F32, SIZES(2), VALUES(1, 2));
    ASSERT_OK(
        sj_evaluate(test_context(), sj_graph_run, graph, ARGS(sj_data_tensor(x), sj_data_int(5)), NULL));
    assert_tensors_close(x, tensor_of(SJ_F32, SIZES(2), VALUES(5, 17)), 0, "x");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph,
                             ARGS(sj_data_tensor(random_tensor(SJ_I64, 0, 1, SIZES(2))), sj_data_float(0.5)),
                             NULL),
                 SJ_ERROR_DTYPE, "g.fx:4: iadd: i64[2] cannot hold");
}

Test(read, assertions_hold_when_the_graph_runs) {
    sj_graph *graph =
        parsed("def f(x):\n  torch.ops.aten._assert_scalar.default(x.size(0) > 1, 'too few')\n"
               "  torch.ops.aten.sym_constrain_range_for_size.default(x.sum().item(), max = 5)\n  return");
    sj_tensor *x = tensor_of(SJ_I64, SIZES(3), VALUES(1, 2, 3));
    ASSERT_OK(sj_evaluate(test_context(), sj_graph_run, graph,
                          ARGS(sj_data_tensor(keep(sj_tensor_narrow(x, 0, 0, 2)))), NULL));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph,
                             ARGS(sj_data_tensor(keep(sj_tensor_narrow(x, 0, 0, 1)))), NULL),
                 SJ_ERROR_VALUE, "too few");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(sj_data_tensor(x)), NULL),
                 SJ_ERROR_VALUE, "above its range");
}

Test(read, an_unknown_name_is_a_leaf_that_cannot_run) {
    sj_graph *graph = parsed("torch.fx._symbolic_trace.wrap(\"tools_blur\")\n\n"
                             "def forward(self, image):\n"
                             "    blur = tools_blur(image, radius = 2)\n"
                             "    tools = getattr(self.layers, \"0\")(blur).sharpen()\n"
                             "    return image * other.mix(tools, [1, 'a'])\n");
    const char *text = text_of(graph);
    assert_contains(text, "wrap(\"tools_blur\")");
    assert_contains(text, "blur = tools_blur(image, radius = 2)");
    assert_contains(text, "tools = torch.Tensor.sharpen(");
    cr_assert_str_eq(text_of(parsed(text)), text);
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(F32(2)), NULL), SJ_ERROR_UNSUPPORTED,
                 "g.fx:4: tools_blur: 'tools_blur' is neither");
}

static sj_status fill_with_amount(const sj_data *args, sj_data *result, void *user) {
    return sj_tensor_set(result->tensor, 0, args[1].real);
}

Test(read, a_leaf_may_be_registered_before_or_after) {
    const char *text = "def f(x):\n  return torch.ops.tools.blur.default(x, amount = 2.5)";
    sj_graph *early = parsed(text);
    ASSERT_OK(
        sj_leaf_register(test_context(), SJ_LEAF(.schema = "tools::blur(Tensor x, float amount) -> Tensor",
                                                 .run = fill_with_amount)));
    sj_graph *graphs[] = {early, parsed(text), parsed(text_of(parsed(text)))};
    for (int i = 0; i < COUNT_OF(graphs); i++)
        cr_assert_eq(sj_tensor_get(evaluated(sj_graph_run, graphs[i], ARGS(F32(1))).tensor, 0), 2.5);
}

Test(read, inputs_must_suit_their_annotations) {
    sj_graph *graph =
        parsed("def f(a: \"f32[(s0//2), CeilToInt(s0/3)]\", b: \"f32[s0, 2*s1 + 1]cuda:0\"):\n  return a");
    sj_data a = F32(2, 9);
    ASSERT_OK(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(a, F32(5, 3)), NULL));
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(a, F32(6, 3)), NULL), SJ_ERROR_SHAPE,
                 "input 'a' is f32[s0//2, any1] with s0 = 6");
    assert_fails(sj_evaluate(test_context(), sj_graph_run, graph, ARGS(a, F32(4, 4)), NULL), SJ_ERROR_SHAPE,
                 "input 'b'");
}

Test(read, errors_give_the_line_the_column_and_the_cause) {
    const char *cases[][2] = {
        {"", "g.fx:1:1: there is no 'def"},
        {"hello world", "g.fx:1:1: there is no 'def"},
        {"# stepjit graph, format 2\ndef f():\n return", "g.fx:1:1: the graph is in format 2"},
        {"def f(x, x):\n return x", "g.fx:1:10: two inputs are named 'x'"},
        {"def f(x)\n return x", "g.fx:1:9: expected ':', but the line ends"},
        {"def f(x: \"c32[2]\"):\n return x", "g.fx:1:11: stepjit has no dtype c32"},
        {"def f(x: \"f32[-2]\"):\n return x", "g.fx:1:15: a size or a stride"},
        {"def f(x: \"f32[2, 3][1]\"):\n return x", "g.fx:1:20: there are 2 sizes but 1 strides"},
        {"def f(x: \"f32[2//0]\"):\n return x", "g.fx:1:16: integer division by zero"},
        {"def f(x: \"f32[2]):\n return x", "g.fx:1:10: this annotation is never closed"},
        {"def f(x):\n y = x\n", "g.fx:2:7: the text ends before the function's 'return'"},
        {"def f(x):\n é = x + z\n return é", "g.fx:2:10: 'z' is not defined"},
        {"def f(x):\n y = g(x\n return y", "g.fx:2:7: this '(' is never closed"},
        {"def f(x):\n y = g(x x)\n return y", "g.fx:2:10: expected ',' or ')', not 'x'"},
        {"def f(x):\n y = g(k = 1, x)\n return y", "g.fx:2:15: a positional argument follows"},
        {"def f(x):\n y = torch.ops.aten.mm.default(x)\n return y", "g.fx:2:6: mm: 'mat2' is missing"},
        {"def f(x):\n for i in x:\n return y", "g.fx:2:2: expected an assignment, a call or 'return'"},
        {"def f(x):\n y = x \\", "g.fx:2:9: the text ends before"},
        {"def f(x):\n return 0 < -x < 2", "g.fx:2:13: only a name or a number"},
        {"def f(x):\n return 'a", "g.fx:2:9: this string is never closed"},
        {"def f(x):\n return 9223372036854775808", "g.fx:2:9: this integer does not fit"},
        {"def f(x):\n return 1.2.3", "g.fx:2:9: this number is malformed"},
        {"def f(x):\n return x / not(x, x)", "g.fx:2:13: expected a value, not 'not'"},
        {"def f(x):\n return or(x)", "g.fx:2:9: expected a value, not 'or'"},
        {"def f(x):\n return x $", "g.fx:2:11: expected the end of the line, not '$'"},
        {"graph():\n %x : [num_users=1] = input[target=x]", "g.fx:2:23: there is no kind of node 'input'"},
        {"graph():\n %x : [num_users=1] = call_function[target=f](args = (1", "g.fx:2:56: expected ')'"},
        {"version https://git-lfs.github.com/spec/v1", "g.fx: not a graph: it is a Git LFS pointer"},
        {"# overlaps: [(a, 1, 9223372036854775807)]\ndef f(a):\n return a",
         "g.fx:1:21: no tensor lies so far"},
        {"# guard: s9 > 1\ndef f(x: f32[s0]):\n return x",
         "g.fx:1:10: no input's annotation tells what 's9' is"},
        {"# arguments: ([b, a],)\ndef f(a, b):\n return a",
         "g.fx:1:16: the arguments must come in the order"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) assert_refused(cases[i][0], cases[i][1]);
}

static const char *repeated(const char *start, const char *piece, int count, const char *end) {
    Text text = {test_arena()};
    text_add(&text, "def f(x):\n %s", start);
    while (count--) text_add(&text, "%s", piece);
    text_add(&text, "%s", end);
    return text_string(&text);
}

Test(read, nesting_has_limits) {
    const char *deep[] = {"(", "[", "-", "x + ", "x ** ", "g(", "not ", "x[", "x.a + x.", "{'k': "};
    for (int i = 0; i < COUNT_OF(deep); i++)
        assert_refused(repeated("return ", deep[i], 100000, "x"), "nested more than 200 deep");
    assert_refused(repeated("return x", ".T", 100000, ""), "nested more than 200 deep");
    assert_refused(repeated("", "x = [x]\n", 100, "return x"), "nested more than 64 deep");
    assert_refused(repeated("", "x = [x, x]\n", 60, "return x"), "more items than");
}

Test(read, a_long_graph_is_no_deeper_than_a_short_one) {
    sj_graph *graph =
        parsed(replaced(repeated("", "x = x + 1\n", 100000, "return x"), "f(x)", "f(x: i32[1])"));
    ASSERT_OK(sj_graph_annotate(graph));
    assert_contains(text_of(graph), "x_100000: \"i32[1]\" = torch.ops.aten.add.Tensor(x_99999, 1)");
}

Test(read, long_arithmetic_on_sizes_is_left_to_run_time) {
    const char *text = replaced(repeated("a = x.size(0)\n", "a = (a * a + 1) % 1009\n", 500, "return a"),
                                "f(x)", "f(x: f32[s0])");
    int64_t expected = 3;
    for (int i = 0; i < 500; i++) expected = (expected * expected + 1) % 1009;
    sj_graph *graph = traced(SJ_TRACE_SYMBOLIC, sj_graph_run, parsed(shown(text)), ARGS(F32(5)));
    cr_assert_eq(evaluated(sj_graph_run, parsed(text_of(graph)), ARGS(F32(3))).integer, expected);
}

static void ignore(const char *topic, const char *message, void *user) {}

// Whatever a damaged text holds, it is refused with a place, or else read into a graph that prints stably.
Test(read, survives_damage) {
    ASSERT_OK(sj_context_set_log(test_context(), NULL, ignore, NULL));
    const char *names[] = {"coloured_sizes", "python_calls",           "nested",
                           "optim_step",     "forms/subscripts.nodes", "forms/modes.export"};
    static const char pieces[] = "()[]{},:=;'\"#.\\\n -*019_sx\xc3";
    for (int round = 0; round < 2000; round++) {
        SCRATCH_ARENA(scratch);
        Bytes text = file_read(scratch, format(scratch, GRAPHS "/%s.fx", names[round % COUNT_OF(names)]));
        for (int64_t edits = 1 + random_below(2); edits--;)
            text.data[random_below((int64_t)text.size)] = pieces[random_below(sizeof pieces - 1)];
        if (round % 16 == 0) text.size = random_below((int64_t)text.size);
        sj_graph *graph = sj_graph_parse(test_context(), "g.fx", text.data, text.size);
        int line, column;
        if (!graph) // an inner graph whose name is damaged is a second graph
            cr_assert(sscanf(sj_last_error(), "g.fx:%d:%d: ", &line, &column) == 2 ||
                          (after_prefix(sj_last_error(), "g.fx holds ") && strstr(sj_last_error(), "(line ")),
                      "%s", sj_last_error());
        if (!graph) continue;
        cr_assert(sj_graph_annotate(graph) == SJ_OK || sj_last_status() != SJ_ERROR_INTERNAL, "%s",
                  sj_last_error());
        const char *printed = text_of(keep_graph(graph));
        cr_assert_str_eq(text_of(parsed(printed)), printed, "%s\n%s", printed, text_of(parsed(printed)));
    }
}

Test(read, takes_any_number_for_a_group_of_overlaps) {
    assert_contains(
        text_of(parsed("# overlaps: [(b, 99, 0), (c, 99, 4)]\ndef f(a, b, c):\n return b.add_(c)")),
        "# overlaps: [(b, 2, 0), (c, 2, 4)]\n");
}
