// A plan as text, for people. Loops are i, j, k, ...; a store in brackets stays in registers.
#include <inttypes.h>

#include "jit/plan/plan.h"
#include "lib/base/strings.h"

static void print_expr(Text *text, const Expr *expr);

static void print_access(Text *text, const Access *access) {
    static const char *const kinds[] = {
        [BUFFER_INPUT] = "in", [BUFFER_OUTPUT] = "out", [BUFFER_TEMPORARY] = "t", [BUFFER_LOCAL] = "local"};
    const Buffer *buffer = access->buffer;
    if (buffer)
        text_add(text, "%s%d", kinds[buffer->kind],
                 buffer->kind >= BUFFER_TEMPORARY ? buffer->id : buffer->index);
    text_add(text, "[");
    size_t start = text->length;
    for (int d = 0; d < access->strides.rank; d++) {
        const Sym *stride = access->strides.at[d];
        if (sym_is(stride, 0)) continue;
        text_add(text, "%s%c", text->length > start ? " + " : "", 'i' + d);
        if (!sym_is(stride, 1))
            text_add(text, sym_resolve(stride)->kind == SYM_ADD ? "*(%s)" : "*%s", sym_text(stride));
    }
    if (!sym_is(access->offset, 0))
        text_add(text, "%s%s", text->length > start ? " + " : "", sym_text(access->offset));
    if (access->indirect) {
        text_add(text, "%s", text->length > start ? " + " : "");
        print_expr(text, access->indirect);
    }
    text_add(text, "]");
}

static void print_expr(Text *text, const Expr *expr) {
    if (expr->number) sym_print(text, expr->number);
    if (expr->access) print_access(text, expr->access);
    if (!expr->count) return;
    text_add(text, "%s", expr->op ? expr->op->short_name : sj_dtype_name(expr->dtype));
    for (int i = 0; i < expr->count; i++) {
        text_add(text, "%s", i ? ", " : "(");
        print_expr(text, expr->operands[i]);
    }
    text_add(text, ")");
}

static void print_memrefs(Text *text, const MemRef *memrefs, int count) {
    for (int i = 0; i < count; i++) {
        text_add(text, "%s", i ? ", " : "");
        print_access(text, &memrefs[i].access);
    }
}

static void print_statement(Text *text, const Statement *statement) {
    static const char *const verbs[] = {"", "reduce ", "scatter ", "check ", "", "call "};
    text_add(text, "      %s", statement->is_virtual ? "(" : "");
    if (statement->target.buffer) print_access(text, &statement->target);
    print_memrefs(text, statement->outputs.items, statement->outputs.count);
    text_add(text, "%s%s%s", statement->is_virtual ? ")" : "",
             statement->target.buffer || statement->outputs.count ? " = " : "", verbs[statement->kind]);
    if (statement->combine) text_add(text, "%s ", statement->combine->short_name);
    if (statement->value)
        print_expr(text, statement->kind == STATEMENT_CHECK ? statement->condition : statement->value);
    if (statement->kind == STATEMENT_STORE && statement->condition) {
        text_add(text, " if ");
        print_expr(text, statement->condition);
    }
    if (!statement->value) text_add(text, "%s ", statement->node->op->short_name);
    if (statement->value && statement->inputs.count) text_add(text, " after ");
    print_memrefs(text, statement->inputs.items, statement->inputs.count);
    text_add(text, "\n");
}

const char *kernel_range(const Kernel *kernel) {
    FOR_EACH (statement, kernel->statements)
        if ((*statement)->node->range) return (*statement)->node->range;
    return NULL;
}

static void print_kernel(Text *text, const Kernel *kernel) {
    const Node *node = kernel->statements.items[0]->node;
    text_add(text, "    kernel %d over %s, about %.0f cycles", kernel->id,
             dims_text(text->arena, &kernel->sizes), kernel->cost.work);
    if (node->site.file)
        text_add(text, "  # %s:%d: %s", node->site.file, node->site.line, node->subject ? node->subject : "");
    if (kernel_range(kernel)) text_add(text, "  # in %s", as_visible(text->arena, kernel_range(kernel)));
    text_add(text, "\n");
    FOR_EACH (statement, kernel->statements) print_statement(text, *statement);
    const Routine *routine = kernel->statements.items[0]->routine;
    if (!routine || !routine->print_schedule) return;
    text_add(text, "      with ");
    routine->print_schedule(text, kernel);
    text_add(text, "\n");
}

void plan_print(Text *text, const Plan *plan) {
    text_add(text, "%d kernels, %d phases, %" PRId64 " bytes in %d regions\n", plan->kernels.count,
             plan->phases.count, workspace_bytes(plan), plan->regions.count);
    FOR_EACH (phase, plan->phases) {
        text_add(text, "phase %d\n", (int)(phase - plan->phases.items));
        if (phase->host_call) print_kernel(text, phase->host_call);
        FOR_EACH (entry, phase->chains) {
            const Chain *chain = *entry;
            text_add(text, "  chain of %s rows, granule %" PRId64 ", block %" PRId64 "\n",
                     sym_text(chain->rows), chain->granule, chain->block);
            FOR_EACH (kernel, chain->kernels) print_kernel(text, *kernel);
        }
    }
}
