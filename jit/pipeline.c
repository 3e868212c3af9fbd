// The table of the compiler's passes, and the driver that runs, verifies and logs them.
#include "jit/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "jit/kernels/emitter.h"
#include "jit/llvm/backend.h"
#include "lib/base/context.h"
#include "lib/passes/passes.h"
#include "lib/text/text.h"

static bool is_not_lowered(const Op *op) {
    return !plan_lowers(op);
}

static void run_decompose(Compilation *c, bool enabled) {
    c->graph = decompose(c->context, c->graph, is_not_lowered);
}

static void run_functionalize(Compilation *c, bool enabled) {
    c->graph = functionalize(c->context, c->graph);
}

static void run_split_complex(Compilation *c, bool enabled) {
    c->graph = split_complex(c->context, c->graph);
}

static void run_store_forwarding(Compilation *c, bool enabled) {
    if (enabled) c->graph = forward_stores(c->context, c->graph);
}

static void run_cse(Compilation *c, bool enabled) {
    if (enabled) eliminate_common_subexpressions(c->graph);
}

static void run_dce(Compilation *c, bool enabled) {
    if (enabled) eliminate_dead_code(c->graph);
}

static void run_loops(Compilation *c, bool enabled) {
    if (enabled || c->is_exported)
        c->graph = compile_loops(c->context, c->graph, c->is_exported, c->max_turns, is_not_lowered);
}

static void run_concat_slices(Compilation *c, bool enabled) {
    if (enabled) c->graph = concatenate_slices(c->context, c->graph);
}

static void run_fold_scatters(Compilation *c, bool enabled) {
    if (enabled) c->graph = fold_scatters(c->context, c->graph);
}

static void run_fuse_attention(Compilation *c, bool enabled) {
    if (enabled) c->graph = fuse_attention(c->context, c->graph, is_not_lowered);
}

static void run_skip_rows(Compilation *c, bool enabled) {
    if (enabled) c->graph = skip_rows(c->context, c->graph, c->target.long_side, is_not_lowered);
}

// A head is split once it outgrows a last-level cache.
static void run_split_heads(Compilation *c, bool enabled) {
    HeadLimits limits = {64 * c->target.large_bytes, 4 * c->target.long_side};
    if (enabled) c->graph = split_heads(c->context, c->graph, limits, is_not_lowered);
}

static void run_pair_bf16(Compilation *c, bool enabled) {
    if (enabled) c->graph = pair_contractions(c->context, c->graph, &c->target, is_not_lowered);
}

static void run_concat_k(Compilation *c, bool enabled) {
    if (enabled) c->graph = concatenate_along_k(c->context, c->graph);
}

static void run_split_k(Compilation *c, bool enabled) {
    if (enabled) c->graph = split_k(c->context, c->graph);
}

static void run_rematerialize(Compilation *c, bool enabled) {
    if (enabled) c->graph = rematerialize(c->context, c->arena, c->graph, c->target.large_bytes, &c->advice);
}

static void run_winograd(Compilation *c, bool enabled) {
    if (enabled) choose_winograd(c->arena, c->graph, &c->target, &c->advice);
}

static void run_lower(Compilation *c, bool enabled) {
    c->plan = (Plan){c->arena, c->graph, &c->target, c->memory_goal.microbatching.count > 0};
    plan_lower(&c->plan, c->advice);
}

static void run_microbatch(Compilation *c, bool enabled) {
    if (c->memory_goal.microbatching.count) plan_microbatch(&c->plan, c->memory_goal.microbatching);
}

static void run_interleave(Compilation *c, bool enabled) {
    if (enabled) plan_interleave(&c->plan);
}

static void run_in_place(Compilation *c, bool enabled) {
    if (enabled) plan_in_place(&c->plan);
}

static void run_fuse(Compilation *c, bool enabled) {
    plan_fuse(&c->plan, enabled);
}

static void run_recompute(Compilation *c, bool enabled) {
    if (c->memory_goal.bytes) plan_recompute(&c->plan, c->memory_goal);
}

static void run_chain(Compilation *c, bool enabled) {
    c->memory_goal.bytes ? plan_schedule_singly(&c->plan) : plan_schedule(&c->plan, enabled);
}

static void run_localize(Compilation *c, bool enabled) {
    if (enabled) plan_localize(&c->plan);
}

static void run_reuse(Compilation *c, bool enabled) {
    plan_memory(&c->plan, enabled);
    plan_workspace(&c->plan, enabled);
}

static void run_generate(Compilation *c, bool enabled) {
    if (c->memory_goal.bytes) plan_join_serial_phases(&c->plan);
    c->module = (Module){c->arena, c->target.isa.converts_f16};
    c->layout = generate_step(&c->module, &c->plan);
}

static const struct Pass {
    const char *name;
    Stage stage;
    bool is_optional; // turned off, it does only what the later ones need
    void (*run)(Compilation *c, bool enabled);
} passes[] = {
    {"decompose", STAGE_PRIMITIVES, false, run_decompose},              // composites become primitives
    {"functionalize", STAGE_PRIMITIVES, false, run_functionalize},      // writes become values
    {"split_complex", STAGE_PRIMITIVES, false, run_split_complex},      // complex values become two reals
    {"store_forwarding", STAGE_PRIMITIVES, true, run_store_forwarding}, // reads take the value written
    {"cse", STAGE_PRIMITIVES, true, run_cse},                           // equal calls become one
    {"dce", STAGE_PRIMITIVES, true, run_dce},                           // unused calls go
    {"loops", STAGE_PRIMITIVES, true, run_loops},                       // long loops become kernels
    {"concat_slices", STAGE_PRIMITIVES, true, run_concat_slices},       // padded slices are concatenated
    {"fold_scatters", STAGE_PRIMITIVES, true, run_fold_scatters},       // sparse terms are added in place
    {"fuse_attention", STAGE_PRIMITIVES, true, run_fuse_attention},     // dropout joins attention's kernel
    {"skip_rows", STAGE_PRIMITIVES, true, run_skip_rows},         // products leave out what is not needed
    {"split_heads", STAGE_PRIMITIVES, true, run_split_heads},     // logits go a block of rows at a time
    {"pair_bf16", STAGE_PRIMITIVES, true, run_pair_bf16},         // convolutions multiply pairs of bf16
    {"split_k", STAGE_PRIMITIVES, true, run_split_k},             // deep products split in pieces
    {"concat_k", STAGE_PRIMITIVES, true, run_concat_k},           // sums of products become one
    {"rematerialize", STAGE_PRIMITIVES, true, run_rematerialize}, // cheap values are computed again
    {"winograd", STAGE_PLAN, true, run_winograd},                 // 3x3 convolutions multiply less
    {"lower", STAGE_PLAN, false, run_lower},                      // nodes become statements over buffers
    {"microbatch", STAGE_PLAN, false, run_microbatch},            // for memory, a few samples at a time
    {"in_place", STAGE_PLAN, true, run_in_place},                 // some temporaries become their inputs
    {"interleave", STAGE_PLAN, true, run_interleave},             // transforms write complex pairs
    {"fuse", STAGE_PLAN, true, run_fuse},                         // statements share kernels
    {"recompute", STAGE_PLAN, false, run_recompute},              // for memory, kernels run again
    {"chain", STAGE_PLAN, true, run_chain},                       // kernels share rows, between barriers
    {"localize", STAGE_PLAN, true, run_localize},                 // what stays in a chain keeps one block
    {"reuse", STAGE_PLAN, true, run_reuse},                       // temporaries share memory
    {"generate", STAGE_SSA, false, run_generate},                 // kernels become functions
};

static void print_stage(const Compilation *c, Stage stage, Text *text) {
    if (stage <= STAGE_PRIMITIVES) graph_print(text, c->graph);
    if (stage == STAGE_PLAN) plan_print(text, &c->plan);
    if (stage == STAGE_SSA) module_print(text, &c->module);
}

static const char *const stage_names[] = {"graph", "primitives", "plan", "ssa"};

// The verifiers take a small part of the time, so they always run.
static void finish_stage(const Compilation *c, Stage stage) {
    if (log_enabled(c->context, stage_names[stage])) {
        Text text = {c->arena};
        print_stage(c, stage, &text);
        log_message(c->context, stage_names[stage], "\n%s", text_string(&text));
    }
    if (stage == STAGE_PRIMITIVES) graph_verify(c->graph);
    if (stage == STAGE_PLAN) plan_verify(&c->plan);
    if (stage == STAGE_SSA) module_verify(&c->module);
    if (stage == STAGE_SSA && log_enabled(c->context, "llvm"))
        log_message(c->context, "llvm", "\n%s",
                    backend_emit(c->arena, &c->module, &c->target, "step", OUTPUT_LLVM_IR).data);
}

static bool is_disabled(const Compilation *c, const struct Pass *pass) {
    return pass->is_optional && c->disabled &&
           strstr(format(c->arena, ",%s,", c->disabled), format(c->arena, ",%s,", pass->name));
}

const char *pipeline_disabled_passes(Arena *arena) {
    const char *disabled = getenv("STEPJIT_DISABLE");
    if (!disabled) return NULL;
    Text known = {arena};
    for (const char *const *name = pipeline_optional_passes(arena); *name; name++)
        text_add(&known, "%s, ", *name);
    const char *names = format(arena, " %s", text_string(&known));
    for (const char *at = disabled; *(at += strspn(at, ","));) {
        int length = (int)strcspn(at, ",");
        REQUIRE(strstr(names, format(arena, " %.*s,", length, at)), SJ_ERROR_ARGUMENT,
                "STEPJIT_DISABLE: '%.*s' is no pass that can be turned off; those are%.*s", length, at,
                (int)strlen(names) - 2, names);
        at += length;
    }
    return arena_string(arena, disabled);
}

void pipeline_run(Compilation *c, Stage stage) {
    if (c->next_pass == 0) finish_stage(c, STAGE_GRAPH);
    for (; c->next_pass < COUNT_OF(passes) && passes[c->next_pass].stage <= stage; c->next_pass++) {
        const struct Pass *pass = &passes[c->next_pass];
        double start = monotonic_seconds();
        Graph *before = c->graph;
        pass->run(c, !is_disabled(c, pass));
        if (c->owns_graph && c->graph != before) graph_discard(before);
        if (c->next_pass + 1 == COUNT_OF(passes) || pass[1].stage != pass->stage)
            finish_stage(c, pass->stage);
        log_message(c->context, "passes", "%-16s %8.2f ms", pass->name, 1e3 * (monotonic_seconds() - start));
    }
}

void pipeline_show(Compilation *c, const char *stage, Text *text) {
    for (Stage known = STAGE_GRAPH; known <= STAGE_SSA; known++) {
        if (!same_string(stage, stage_names[known])) continue;
        pipeline_run(c, known);
        print_stage(c, known, text);
        return;
    }
    bool is_assembly = same_string(stage, "asm");
    REQUIRE(is_assembly || same_string(stage, "llvm"), SJ_ERROR_ARGUMENT, "there is no stage '%s'", stage);
    pipeline_run(c, STAGE_SSA);
    text_add(
        text, "%s",
        backend_emit(c->arena, &c->module, &c->target, "step", is_assembly ? OUTPUT_ASSEMBLY : OUTPUT_LLVM_IR)
            .data);
}

const char *const *pipeline_optional_passes(Arena *arena) {
    const char **names = NEW_ARRAY(arena, const char *, COUNT_OF(passes) + 1), **next = names;
    for (int i = 0; i < COUNT_OF(passes); i++)
        if (passes[i].is_optional) *next++ = passes[i].name;
    return names;
}
