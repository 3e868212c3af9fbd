// Puts the header together: the tables of each CPU's code, and the template.
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "jit/aot/export.h"
#include "jit/aot/templates.h"
#include "lib/ops/op.h"

void add_row(Rows *rows, const char *pattern, ...) {
    char *row = NULL;
    va_list arguments;
    va_start(arguments, pattern);
    int length = vasprintf(&row, pattern, arguments);
    va_end(arguments);
    REQUIRE(length >= 0, SJ_ERROR_MEMORY, "out of memory");
    DEFER(free, row);
    text_add(&rows->text, "    %s,\n", row);
    rows->count++;
}

const char *define_array(Export *x, const char *type, const char *name, const Rows *rows) {
    if (!rows->count) return "NULL";
    name = format(x->arena, "%s_%s_", x->name, name);
    text_add(&x->tables, "static const %s %s[] = {\n%s};\n\n", type, name, text_string(&rows->text));
    return name;
}

// As the JIT words it, with slots for the value and the bound. Only a file's own name is kept, so that a
// header does not depend on where it was made.
static const char *check_message(Export *x, const Check *check) {
    const Node *node = check->node;
    Text message = {x->arena};
    if (node->site.file)
        text_add(&message, "%s:%d: ", message_part(x->arena, basename(node->site.file)), node->site.line);
    if (node->subject) text_add(&message, "%s: ", message_part(x->arena, node->subject));
    const char *rest = message_part(x->arena, node->args.items[2].text);
    const int slots[] = {check->slot + 1,
                         frame_slot(x, sym_of_value(x->graph->symbols, node->args.items[3]))};
    for (int i = 0; i < COUNT_OF(slots) && strstr(rest, "{}"); i++) {
        const char *hole = strstr(rest, "{}");
        text_add(&message, "%.*s%%%dd", (int)(hole - rest), rest, slots[i]);
        rest = hole + strlen("{}");
    }
    text_add(&message, "%s", rest);
    return text_string(&message);
}

static int in_program_order(const void *left, const void *right) {
    const Check *a = left, *b = right;
    return a->node->id != b->node->id ? a->node->id - b->node->id : a->slot - b->slot;
}

static void describe_code(Export *x, const Compilation *code, Rows *codes) {
    Arena *arena = x->arena;
    FrameLayout *layout = code->layout;
    int level = code->target.isa.level;
    Rows segments = {{arena}}, checks = {{arena}};
    FOR_EACH (segment, layout->segments) {
        const Sym *is_worth_threads = sym_le(sym_int(x->graph->symbols, WORK_WORTH_THREADS), segment->work);
        const char *suffix = format(arena, "%d_%d", level, segments.count);
        add_row(&segments, "{%d, %d, %d, %s}", segment->first, segment->end, frame_slot(x, is_worth_threads),
                segment->host_call ? leaf_describe(x, segment, suffix) : "NULL");
    }
    if (layout->checks.count)
        qsort(layout->checks.items, layout->checks.count, sizeof(Check), in_program_order);
    FOR_EACH (check, layout->checks)
        add_row(&checks, "{%d, %s}", check->slot, c_string(arena, check_message(x, check)));
    const char *segment_array =
                   define_array(x, "sjx_segment_", format(arena, "segments%d", level), &segments),
               *check_array = define_array(x, "sjx_check_", format(arena, "checks%d", level), &checks);
    add_row(codes, "{\"%s\", %d, $prefix_v%d_prepare, $prefix_v%d_run, %" PRId64 ", %s, %s, %d, %d}",
            code->target.isa.name, level, level, level, layout->scratch_bytes, segment_array, check_array,
            segments.count, checks.count);
}

void tables_describe(Export *x) {
    Rows codes = {{x->arena}};
    FOR_EACH (code, x->codes) describe_code(x, code, &codes);
    frame_finish(x);
    const char *arrays[] = {
        define_array(x, "sjx_code_", "codes", &codes),
        define_array(x, "sjx_check_", "guards", &x->guards),
        define_array(x, "sjx_buffer_", "buffers", &x->buffers),
        define_array(x, "sjx_buffer_", "temporaries", &x->temporaries),
        x->state.tensors.count ? format(x->arena, "%s_entries_", x->name) : "NULL",
    };
    text_add(&x->tables, "static const sjx_step_ %s_step_ = {\n    $prefix_measure, %d,\n   ", x->name,
             x->own_address_slot);
    for (int i = 0; i < COUNT_OF(arrays); i++) text_add(&x->tables, " %s,", arrays[i]);
    text_add(&x->tables, "\n    %d, %d, %d, %d, %d};\n", codes.count, x->guards.count, x->buffers.count,
             x->temporaries.count, x->state.tensors.count);
}

static const char *externs(const Export *x) {
    Text text = {x->arena};
    text_add(&text, "sjx_measure_fn_ $prefix_measure;\n");
    FOR_EACH (code, x->codes)
        text_add(&text, "sjx_prepare_fn_ $prefix_v%d_prepare;\nsjx_run_fn_ $prefix_v%d_run;\n",
                 code->target.isa.level, code->target.isa.level);
    text_add(&text, "extern const unsigned char $prefix_literals[], $prefix_state[];\n");
    return text_string(&text);
}

static const char *cpu_names(const Export *x) {
    Text text = {x->arena};
    FOR_EACH (code, x->codes) text_add(&text, "%s%s", text.length ? ", " : "", code->target.isa.name);
    return text_string(&text);
}

static const char *in_capitals(Arena *arena, const char *name) {
    char *capitals = arena_string(arena, name);
    for (char *at = capitals; *at; at++)
        if (*at >= 'a' && *at <= 'z') *at += 'A' - 'a';
    return capitals;
}

// An expression in `threads`, or NULL if a size has no maximum.
static const char *workspace_bound(const Export *x) {
    WorkspaceBound bound = export_workspace_bound(x);
    if (bound.shared == UNBOUNDED) return NULL;
    return format(x->arena, "%" PRId64 " + %" PRId64 " * (size_t)(threads)", bound.shared, bound.per_thread);
}

static const char *fill_all_but_prefix(Export *x, size_t heading_bytes, size_t file_bytes) {
    Arena *arena = x->arena;
    const Target *target = &x->codes.items[0].target;
    const char *runtime = shared_runtime(arena, target->architecture->probe);
    bool has_state = x->state.tensors.count;
    const Hole holes[] = {
        {"name", x->name},
        {"file", c_comment(arena, x->file_name)},
        {"NAME", in_capitals(arena, x->name)},
        {"version", SJ_VERSION},
        {"cpus", cpu_names(x)},
        {"triple", target->platform->triple},
        {"architecture", target->architecture->macro},
        {"types", shared_types()},
        {"runtime", runtime},
        {"runtime_stamp", format(arena, "0x%08" PRIx32,
                                 (uint32_t)hash_word(hash_string(runtime), hash_string(shared_types())))},
        {"assumptions", text_string(&x->assumptions)},
        {"fields", text_string(&x->fields)},
        {"members", text_string(&x->members)},
        {"leaves", text_string(&x->leaves)},
        {"user", x->leaves.length ? "args->user" : "NULL"},
        {"stops", export_can_stop(x) ? "yes" : NULL},
        {"externs", externs(x)},
        {"tables", text_string(&x->tables)},
        {"bind", text_string(&x->bind)},
        {"defaults", text_string(&x->defaults)},
        {"copies", text_string(&x->copies)},
        {"workspace_bound", workspace_bound(x)},
        {"microbatches", x->codes.items[0].memory_goal.microbatching.count ? "yes" : NULL},
        {"slot_count", format(arena, "%d", x->slot_count)},
        {"state", has_state ? "yes" : NULL},
        {"embedded", has_state && x->options.embed_state ? "yes" : NULL},
        {"state_argument", has_state ? "&state, " : NULL},
        {"state_parameter",
         has_state ? format(arena, "%s%s_state *state, ", x->writes_state ? "" : "const ", x->name) : NULL},
        {"state_or_null", has_state ? "state" : "NULL"},
        {"state_slot", format(arena, "%d", x->state_slot)},
        {"entry_count", format(arena, "%d", x->state.tensors.count)},
        {"heading_bytes", format(arena, "%zu", heading_bytes)},
        {"file_bytes", format(arena, "%zu", file_bytes)},
        {0},
    };
    return template_fill(arena, step_template(), holes);
}

const char *header_text(Export *x, size_t heading_bytes, size_t file_bytes, const char **prefix) {
    const char *text = fill_all_but_prefix(x, heading_bytes, file_bytes);
    uint64_t stamp =
        hash_word(module_digest(&x->measuring, text).low, hash_bytes(x->literals.data, x->literals.size));
    FOR_EACH (code, x->codes) stamp = hash_word(stamp, module_digest(&code->module, "").low);
    *prefix = format(x->arena, "%s_%08" PRIx32, x->name, (uint32_t)stamp);
    return template_fill(x->arena, text, (const Hole[]){{"prefix", *prefix}, {0}});
}
