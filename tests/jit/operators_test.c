// The examples of the operator table, compiled, against the reference.
//
// Many cases share one graph, which saves time and lets the planner mix them. A batch that goes wrong is
// taken apart to find the case at fault. A thorough run takes every variant of every example on every
// CPU, and another a slice of them.
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "jit/kernels/pointwise.h"
#include "jit/llvm/backend.h"
#include "jit/pipeline.h"
#include "lib/base/strings.h"
#include "lib/graph/owner.h"
#include "lib/trace/handles.h"
#include "tests/support/compiled.h"
#include "tests/support/examples.h"

Test(lowering, covers_every_primitive) {
    int count;
    const Op *const *table = op_table(&count);
    for (int i = 0; i < count; i++) {
        // No plan has these three, as split_complex replaces them.
        if (table[i]->compose || is_among("parts complex conjugate", table[i]->short_name)) continue;
        cr_expect(plan_lowers(table[i]), "%s has no lowering", table[i]->name);
        cr_expect(!table[i]->pointwise || pointwise_lowering(table[i]), "%s has no lowering", table[i]->name);
    }
}

enum { ORDINARY_N = FIRST_N + 2, BATCH_SIZE = 24, SHARE_OF_VARIANTS = 40, SHARE_OF_SIZES = 40 };

typedef struct Batch {
    Case **items;
    int count;
    const char *cpu;
    bool is_dynamic;
    int second_n;
} Batch;

static sj_value batch_step(sj_trace *trace, const sj_value *args, void *user) {
    const Batch *batch = user;
    RECORDING((sj_site){0}, NULL, POISON);
    Value results = value_nest(t->arena, VALUE_LIST, NULL, batch->count);
    for (int i = 0; i < batch->count; i++)
        results.items[i] = case_apply(t, batch->items[i], handle_value(t, args[i]).items);
    return handle_of(t, results);
}

// The results and then the arguments, or NULL after a failure. Without a function, it is the reference's.
static const sj_data *run_batch(Arena *arena, Batch *batch, sj_function *function, int n) {
    sj_data *outcome = NEW_ARRAY(arena, sj_data, 2), *args = NEW_ARRAY(arena, sj_data, batch->count);
    for (int i = 0; i < batch->count; i++) {
        const Case *c =
            case_make(arena, test_context(), batch->items[i]->example, batch->items[i]->variant, n);
        args[i] = sj_data_nest(SJ_KIND_TUPLE, c->inputs.items, c->inputs.count);
    }
    ARENA_OWN(arena, sj_data_release, &outcome[0]);
    outcome[1] = sj_data_nest(SJ_KIND_TUPLE, args, batch->count);
    sj_seed(test_context(), 1);
    sj_status status = function ? sj_call(function, args, batch->count, outcome)
                                : sj_evaluate(test_context(), batch_step, batch, args, batch->count, outcome);
    return status == SJ_OK ? NEW(arena, sj_data, SJ_KIND_TUPLE, 2, .items = outcome) : NULL;
}

// With symbolic sizes, an ordinary second n must need no compilation.
static const char *batch_difference(Arena *arena, Batch *batch) {
    sj_function *function = test_function(batch_step, batch, batch->cpu, 2, batch->is_dynamic);
    for (int call = 0; call <= batch->is_dynamic; call++) {
        int n = call ? batch->second_n : FIRST_N;
        const sj_data *expected = run_batch(arena, batch, NULL, n);
        const sj_data *actual = expected ? run_batch(arena, batch, function, n) : NULL;
        const char *difference = actual ? data_difference(arena, actual, expected) : sj_last_error();
        if (difference) return format(arena, "at n = %d, %s", n, difference);
    }
    return sj_function_count(function, SJ_COUNT_COMPILES) == 1 || batch->second_n != ORDINARY_N
               ? NULL
               : "another n needs another compilation";
}

// Gives whether it found a fault.
static bool check_batch(Batch batch) {
    SCRATCH_ARENA(arena);
    const char *difference = batch_difference(arena, &batch);
    if (!difference) return false;
    bool is_found = false;
    for (int i = 0; i < batch.count && batch.count > 1; i++)
        is_found |= check_batch((Batch){&batch.items[i], 1, batch.cpu, batch.is_dynamic, batch.second_n});
    if (!is_found)
        case_fault(batch.items[0], "first of %d cases, on %s with %s sizes: %s", batch.count, batch.cpu,
                   batch.is_dynamic ? "symbolic" : "static", difference);
    return true;
}

// The batches take turns at the CPUs and at static and symbolic sizes.
static void check_operators(bool wants_primitives) {
    Cases cases = cases_to_compile(test_arena(), wants_primitives, SHARE_OF_VARIANTS);
    int cpu_count = 0;
    while (runnable_cpus()[cpu_count]) cpu_count++;
    for (int first = 0, turn = (int)(slice_number() % 1000); first < cases.count; first += BATCH_SIZE)
        for (int i = 0; i < (is_thorough() ? 2 * cpu_count : 1); i++, turn++)
            check_batch((Batch){cases.items + first, MIN(BATCH_SIZE, cases.count - first),
                                runnable_cpus()[turn / 2 % cpu_count], turn % 2, ORDINARY_N});
}

Test(compiled_operators, primitives_match_the_reference) {
    check_operators(true);
}

Test(compiled_operators, composites_match_the_reference) {
    check_operators(false);
}

static void check_at(int n) {
    Arena *arena = test_arena();
    Examples examples = all_examples(arena);
    Cases cases = {0};
    FOR_EACH (example, examples) {
        if (example->must_fail || !example->is_first || repeats_examples(example->op)) continue;
        bool is_always_taken = !example->op->compose && !example->op->pointwise;
        if (!is_always_taken && !is_in_slice(format(arena, "%s %d", example->op->name, n), SHARE_OF_SIZES))
            continue;
        for (int is_differentiated = 0; is_differentiated < 2; is_differentiated++) {
            Variant variant = {is_differentiated ? SJ_F64 : SJ_F32, .is_differentiated = is_differentiated};
            if (is_accepted(*example, variant, FIRST_N) && is_accepted(*example, variant, n))
                PUSH(arena, cases, case_make(arena, test_context(), *example, variant, FIRST_N));
        }
    }
    for (int first = 0; first < cases.count; first += BATCH_SIZE)
        check_batch(
            (Batch){cases.items + first, MIN(BATCH_SIZE, cases.count - first), runnable_cpus()[0], true, n});
}

Test(compiled_operators, go_on_to_sizes_of_zero_one_and_several_vectors) {
    const int sizes[] = {0, 1, 37};
    for (int i = 0; i < COUNT_OF(sizes); i++) check_at(sizes[i]);
}

static void expect_no_undefined_symbol(Bytes object, const char *cpu) {
    const Elf64_Ehdr *header = (const void *)object.data;
    const Elf64_Shdr *sections = (const void *)(object.data + header->e_shoff);
    size_t count = 0;
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (const void *)(object.data + table->sh_offset);
        count = table->sh_size / sizeof *symbols;
        for (size_t i = 1; i < count; i++)
            cr_expect(symbols[i].st_shndx != SHN_UNDEF, "code for %s calls %s", cpu,
                      object.data + sections[table->sh_link].sh_offset + symbols[i].st_name);
    }
    cr_assert(count > 1);
}

// Code that runs here has shown this by linking, as the linker is given no library.
Test(lowering, calls_no_library_on_cpus_that_may_not_be_here) {
    Arena *arena = test_arena();
    Examples examples = all_examples(arena);
    Cases cases = {0};
    Vec(sj_data) args = {0};
    const sj_dtype dtypes[] = {SJ_I64, SJ_F16, SJ_BF16, SJ_F64};
    FOR_EACH (example, examples) {
        for (int i = 0; i < COUNT_OF(dtypes) && example->is_first && example->op->pointwise; i++) {
            if (!is_accepted(*example, (Variant){dtypes[i]}, FIRST_N)) continue;
            PUSH(arena, cases, case_make(arena, test_context(), *example, (Variant){dtypes[i]}, FIRST_N));
            PUSH(arena, args,
                 sj_data_nest(SJ_KIND_TUPLE, LAST(cases)->inputs.items, LAST(cases)->inputs.count));
        }
    }
    sj_graph *graph = sj_graph_trace(test_context(), batch_step, &(Batch){cases.items, cases.count},
                                     args.items, args.count, NULL);
    cr_assert(graph, "%s", sj_last_error());
    const char *const cpus[] = {"x86-64-v4", "armv8-a"};
    for (int i = 0; i < COUNT_OF(cpus); i++) {
        Compilation c = {test_context(), arena, target_named(arena, cpus[i]), .graph = graph->graph};
        pipeline_run(&c, STAGE_SSA);
        expect_no_undefined_symbol(backend_emit(arena, &c.module, &c.target, "step", OUTPUT_OBJECT), cpus[i]);
    }
    sj_graph_destroy(graph);
}

// Those that fail while they are traced have shown all there is to see.
Test(compiled_operators, fail_on_bad_data_as_the_reference_does_and_write_nothing) {
    Examples examples = all_examples(test_arena());
    FOR_EACH (example, examples) {
        if (!example->must_fail) continue;
        SCRATCH_ARENA(arena);
        Case *c = case_make(arena, test_context(), *example, (Variant){SJ_F32}, FIRST_N);
        if (case_evaluate(arena, c, case_step, c) || sj_last_status() != SJ_ERROR_VALUE) continue;
        const char *message = format(arena, "%s", sj_last_error());
        sj_status status =
            sj_call(test_function(case_step, c, NULL, 2, false), c->inputs.items, c->inputs.count, NULL);
        if (status != SJ_ERROR_VALUE || !strstr(sj_last_error(), message))
            case_fault(c, "expected \"%s\", not \"%s\"", message, status ? sj_last_error() : "success");
        const char *difference =
            input_difference(arena, c, case_make(arena, test_context(), *example, c->variant, FIRST_N));
        if (difference) case_fault(c, "%s", difference);
    }
}
