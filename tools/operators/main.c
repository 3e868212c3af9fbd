// Prints the operator table: "manual" as docs/operators.md, "cases" as lines of JSON for oracle.py, or
// "graphs" as the text of one call each, which seeds the fuzzer.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <stepjit/text.h>

#include "tools/operators/cases.h"

static void print_number(NumberType type, Number number) {
    if (type == NUMBER_BOOL)
        printf("%s", number.integer ? "true" : "false");
    else if (type == NUMBER_INT)
        printf("%" PRId64, number.integer);
    else if (isfinite(number.real))
        printf("%.17e", number.real);
    else
        printf("%s", isnan(number.real) ? "NaN" : number.real > 0 ? "Infinity" : "-Infinity");
}

static void print_integers(const char *key, const int64_t *values, int count) {
    printf("\"%s\": [", key);
    for (int i = 0; i < count; i++) printf("%s%" PRId64, i ? ", " : "", values[i]);
    printf("], ");
}

static void print_tensor(const sj_tensor *tensor) {
    const Array *array = &tensor->array;
    printf("{\"dtype\": \"%s\", \"requires_grad\": %d, \"offset\": %" PRId64 ", ",
           dtype_torch_name(array->dtype), tensor->requires_grad, tensor_offset(tensor));
    print_integers("sizes", array->sizes, array->rank);
    print_integers("strides", array->strides, array->rank);
    printf("\"memory\": [");
    sj_dtype part = dtype_part(array->dtype);
    for (size_t i = 0; i < tensor->memory->size / sj_dtype_size(part); i++) {
        printf("%s", i ? ", " : "");
        print_number(dtype_category(array->dtype), element_load(tensor->memory->bytes, part, (int64_t)i));
    }
    printf("]}");
}

static void print_value(const Case *c, Value value) {
    if (value.key) printf("{\"keyword\": \"%s\", \"value\": ", value.key);
    const sj_data *input = value.kind == VALUE_NODE ? &c->inputs.items[value.node->input] : NULL;
    if (input && input->kind == SJ_KIND_TENSOR) print_tensor(input->tensor);
    if (input && input->kind == SJ_KIND_INT) printf("%" PRId64, input->integer);
    if (is_none(value)) printf("null");
    if (is_literal_number(value)) print_number(dtype_category(dtype_of(value)), value.number);
    if (value.kind == VALUE_COMPLEX) printf("{\"parts\": [%.17e, %.17e]}", value.parts[0], value.parts[1]);
    if (value.kind == VALUE_STRING) printf("\"%s\"", value.text);
    if (value.kind == VALUE_DTYPE) printf("{\"name\": \"torch.%s\"}", dtype_torch_name(value.dtype));
    if (value.kind == VALUE_NAME) printf("{\"name\": \"%s\"}", value.text);
    if (is_nest(value)) {
        printf("[");
        for (int i = 0; i < value.count; i++) {
            printf("%s", i ? ", " : "");
            print_value(c, value.items[i]);
        }
        printf("]");
    }
    if (value.key) printf("}");
}

static void print_cases(sj_context *context, Example example) {
    SCRATCH_ARENA(arena);
    printf("{\"key\": \"%s\", \"schema\": \"", example_key(arena, example));
    for (const char *at = example.op->schema; *at; at++) printf("%s%c", *at == '"' ? "\\" : "", *at);
    printf("\", \"variants\": {");
    Variants variants = variants_of(arena, example);
    FOR_EACH (variant, variants) {
        const Case *c = case_make(arena, context, example, *variant, FIRST_N);
        printf("%s\"%s\": ", variant == variants.items ? "" : ", ", variant_name(*variant));
        print_value(c, c->args);
    }
    printf("}}\n");
}

static void print_graph(sj_context *context, Example example) {
    if (!example.is_first || repeats_examples(example.op)) return;
    SCRATCH_ARENA(arena);
    Case *c = case_make(arena, context, example, (Variant){SJ_F32}, FIRST_N);
    sj_graph *graph = sj_graph_trace(context, case_step, c, c->inputs.items, c->inputs.count, NULL);
    char *text = graph ? sj_graph_text(graph) : NULL;
    if (text) fputs(text, stdout);
    free(text);
    sj_graph_destroy(graph);
}

static sj_status print(const char *what) {
    TRY_STATUS();
    SCRATCH_ARENA(arena);
    if (same_string(what, "manual")) {
        fputs(operator_manual(arena), stdout);
        return SJ_OK;
    }
    sj_context *context = sj_context_create();
    DEFER(sj_context_destroy, context);
    Examples examples = all_examples(arena);
    FOR_EACH (example, examples) (same_string(what, "cases") ? print_cases : print_graph)(context, *example);
    return SJ_OK;
}

int main(int count, char **words) {
    if (count != 2 || !(same_string(words[1], "cases") || same_string(words[1], "manual") ||
                        same_string(words[1], "graphs"))) {
        fprintf(stderr, "usage: %s cases|manual|graphs\n", words[0]);
        return 2;
    }
    if (print(words[1]) == SJ_OK) return 0;
    fprintf(stderr, "%s\n", sj_last_error());
    return 1;
}
