// Writes docs/operators.md from the operator table.
#include <string.h>

#include "tools/operators/cases.h"

static const char PREFACE[] =
    "# Operators\n\n"
    "`tools/dev operators` generates this page from the table in `lib/ops`.\n\n"
    "Operators have the names, overloads, arguments and semantics of PyTorch's ATen: broadcasting, type "
    "promotion,\n"
    "negative dimensions, empty and 0-d tensors and any strides. Apply one by its name, with its overload. A "
    "name\n"
    "without one means `.default`; no overload is chosen from the arguments.\n\n"
    "```c\n"
    "sj_value totals = sj_op(\"aten.sum.dim_IntList\", x, sj_list(0, 2), sj_named(\"keepdim\", true));\n"
    "sj_value largest = sj_item(sj_op(\"aten.topk\", x, 5), 0);\n"
    "```\n\n"
    "Names that begin with `stepjit.` or `collective.` are the library's own. The others outside `aten.`, "
    "such as\n"
    "`functional.`, `operator.` and `prims.`, are the calls in PyTorch's [printed graphs](graph-text.md).\n\n"
    "## Differences from PyTorch\n\n"
    "These hold in C and in graph text. Under [`stepjit.jit`](pytorch.md), a step behaves as in eager "
    "mode.\n\n"
    "- A [size that depends on data](graphs.md#sizes-that-depend-on-data) needs a bound. So `bincount` fails "
    "unless\n"
    "  `minlength` bins suffice, `repeat_interleave` needs `output_size`, and `one_hot` needs "
    "`num_classes`.\n"
    "- `_grouped_mm` gives a contiguous result, with zeros past the last group, and refuses offsets that "
    "fall.\n"
    "- Only some operators take [complex numbers](complex.md), and a transform's length is a constant of the "
    "graph.\n"
    "- A tensor's sizes never change. `out=` must have the result's sizes. `transpose_`, `resize_` and their "
    "like give a\n"
    "  view to be used from then on, and refuse a tensor from outside the step.\n"
    "- `empty` and its relatives give zeros.\n"
    "- The second result of `_ctc_loss.Tensor` has room for a target as long as a row of `targets`. With all "
    "targets in one\n"
    "  row that is slow, so give each a row of its own. As in PyTorch, the loss's gradient is right only for "
    "a "
    "log-softmax.\n"
    "- Rounding, ties and the order of sums are in [Numerics](numerics.md).\n"
    "- An operator may accept a dtype that PyTorch has no kernel for.\n"
    "- `tests/lib/ops/differences.txt` lists the remaining corners, each with its reason.\n\n"
    "[Architecture](architecture.md#adding-to-it) says how to add an operator.\n";

static void add_row(Text *text, const Op *op, const Op *const *table, int count) {
    const char *name = op->name, *suffix = strstr(name, ".default");
    text_add(text, "| `%.*s`%s%s | `%s` |", (int)(suffix ? (size_t)(suffix - name) : strlen(name)), name,
             op->compose ? "" : " †", op->complex_form ? " ℂ" : "", strchr(op->schema, '('));
    for (int i = 0; i < count; i++) {
        if (!repeats_examples(table[i]) || op_named(table[i]->base) != op) continue;
        const char *form = strstr(table[i]->schema, "::") + 2;
        text_add(text, " `%.*s`", (int)strcspn(form, "("), form);
    }
    text_add(text, " |\n");
}

const char *operator_manual(Arena *arena) {
    int count;
    const Op *const *table = op_table(&count);
    Text text = {arena};
    text_add(
        &text,
        "%s\n## The table\n\n† marks a primitive; every other operator is a composition of those. ℂ marks "
        "one that takes complex numbers. *Forms*\n"
        "are further operators, with the same prefix, that write the result to their first argument or to "
        "`out`.\n\n"
        "| Operator | Arguments and results | Forms |\n|---|---|---|\n",
        PREFACE);
    for (int i = 0; i < count; i++)
        if (!repeats_examples(table[i]) && !(table[i]->traits & OP_INTERNAL))
            add_row(&text, table[i], table, count);
    return text_string(&text);
}
