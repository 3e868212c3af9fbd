// Finds targets in the architectures' tables. The tables are our own because LLVM ends the process on a name
// that it does not know, and its C API tells neither a named CPU's features nor its caches.
#include "jit/target/target.h"

#include <stdlib.h>
#include <string.h>

#include "jit/target/host.h"
#include "lib/base/strings.h"

#define LIST_ARCHITECTURE(variable, llvm_name) &(variable),
static const Architecture *const architectures[] = {FOR_ARCHITECTURES(LIST_ARCHITECTURE)};

// A named CPU does not say how many cores its machine has. A plan for many also runs well on a few.
enum { ASSUMED_CORES = 16 };
// Larger values are rematerialized to save memory, even where an L2 cache could hold one of them.
enum { MOST_SMALL_BYTES = 512 << 10 };

// Copying an element takes about as long as a few multiply-adds of whole vectors do.
enum { LONG_SIDE = 64 };

static Target target_of(const Architecture *architecture, const Platform *platform, const Cpu *cpu,
                        Core core) {
    return (Target){architecture,
                    platform,
                    cpu,
                    *cpu->isa,
                    core,
                    cpu->tune ? cpu->tune : cpu->name,
                    platform->is_standalone ? 1 : ASSUMED_CORES,
                    MIN(core.l2_bytes, MOST_SMALL_BYTES),
                    .long_side = LONG_SIDE};
}

static const Cpu *find_cpu(const Architecture *architecture, const char *name) {
    for (const Cpu *cpu = architecture->cpus; cpu->name; cpu++)
        if (same_string(cpu->name, name)) return cpu;
    return NULL;
}

static Target baseline_of(const Architecture *architecture, const Platform *platform) {
    const Cpu *cpu = find_cpu(architecture, platform->baseline);
    return target_of(architecture, platform, cpu, cpu->core);
}

Target target_baseline(const Target *target) {
    Target baseline = baseline_of(target->architecture, target->platform);
    return baseline.isa.level < target->isa.level ? baseline : *target;
}

Target target_for_any_host(const Target *target) {
    Target general = *target;
    if (target->tune && !target->platform->is_standalone) general.cores = ASSUMED_CORES;
    return general;
}

// The host

static const Architecture *host_architecture(void) {
    for (int i = 0; i < COUNT_OF(architectures); i++)
        if (architectures[i]->host_cpu) return architectures[i];
    fail(SJ_ERROR_UNSUPPORTED, "there is no code generator for this machine's architecture");
}

// A call may ask for more threads than there are cores, so even one core gets a plan that can be shared.
static int cores_to_plan_for(void) {
    int cores = host_cores();
    return MAX(2, cores);
}

static Target host_target(void) {
    const Architecture *architecture = host_architecture();
    const Cpu *cpu = architecture->host_cpu();
    Core core = cpu->core;
    host_detect_caches(&core);
    Target target = target_of(architecture, architecture->platforms, cpu, core);
    target.tune = NULL;
    target.cores = cores_to_plan_for();
    return target;
}

static bool means_host(const char *cpu) {
    return !cpu || !*cpu || same_string(cpu, "native") || same_string(cpu, "host");
}

bool target_runs_here(const Target *target) {
    const Architecture *host = host_architecture();
    return target->platform == host->platforms &&
           target->isa.level <= host->host_level(&(const char *){NULL});
}

// By name

Target target_named(Arena *arena, const char *cpu) {
    if (means_host(cpu)) return host_target();
    Text known = {arena};
    for (int i = 0; i < COUNT_OF(architectures); i++) {
        const Cpu *row = find_cpu(architectures[i], cpu);
        if (row) return target_of(architectures[i], architectures[i]->platforms, row, row->core);
        for (row = architectures[i]->cpus; row->name; row++) text_add(&known, ", %s", row->name);
    }
    fail(SJ_ERROR_ARGUMENT, "unknown CPU '%s'; the known ones are native%s", cpu, text_string(&known));
}

Target target_for_jit(Arena *arena, const char *cpu) {
    if (means_host(cpu)) return host_target();
    Target target = target_named(arena, cpu);
    const Architecture *host = host_architecture();
    REQUIRE(target.architecture == host, SJ_ERROR_UNSUPPORTED, "code for '%s' cannot run on this %s", cpu,
            host->platforms->triple);
    const char *missing = NULL;
    int level = host->host_level(&missing);
    REQUIRE(target.isa.level <= level, SJ_ERROR_UNSUPPORTED,
            "code for '%s' cannot run on this CPU, which lacks %s", cpu, missing);
    target.cores = cores_to_plan_for();
    return target;
}

static Target baseline_named(Arena *arena, const char *name) {
    Text known = {arena};
    for (int i = 0; i < COUNT_OF(architectures); i++) {
        for (const Platform *platform = architectures[i]->platforms; platform->names; platform++) {
            if (is_among(platform->names, name)) return baseline_of(architectures[i], platform);
            char *rest = arena_string(arena, platform->names);
            for (const char *word; (word = strsep(&rest, " "));)
                text_add(&known, "%s%s", known.length ? ", " : "", word);
        }
    }
    fail(SJ_ERROR_ARGUMENT, "unknown target '%s'; the known ones are %s", name, text_string(&known));
}

// Two architectures may have a CPU of one name, so the platform's own is searched first.
static Target named_on(Arena *arena, const Target *baseline, const char *name) {
    const Cpu *cpu = find_cpu(baseline->architecture, name);
    Target target = cpu ? target_of(baseline->architecture, baseline->platform, cpu, cpu->core)
                        : target_named(arena, name);
    REQUIRE(target.architecture == baseline->architecture, SJ_ERROR_ARGUMENT,
            "the CPU '%s' is not of the target %s", name, baseline->platform->triple);
    target.platform = baseline->platform;
    return target;
}

static int highest_first(const void *a, const void *b) {
    return ((const Target *)b)->isa.level - ((const Target *)a)->isa.level;
}

Targets targets_for_export(Arena *arena, const char *platform, const char *cpus) {
    Targets targets = {0};
    Target baseline = platform ? baseline_named(arena, platform) : (Target){0};
    if (platform && !cpus && baseline.platform != host_architecture()->platforms) {
        PUSH(arena, targets, baseline);
        return targets;
    }
    char *rest = arena_string(arena, cpus ? cpus : "native");
    for (const char *name; (name = strsep(&rest, ","));) {
        if (!baseline.platform) baseline = target_named(arena, name);
        Target target = named_on(arena, &baseline, name);
        FOR_EACH (other, targets)
            REQUIRE(other->isa.level != target.isa.level, SJ_ERROR_ARGUMENT,
                    "a call could not choose between '%s' and '%s', which are of one level", other->cpu->name,
                    name);
        PUSH(arena, targets, target);
    }
    qsort(targets.items, targets.count, sizeof(Target), highest_first);
    return targets;
}
