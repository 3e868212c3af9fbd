// The table of CPUs is our own: LLVM ends the process on a name that it does not know, and its C API cannot
// tell a named CPU's features.
#include "jit/target.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jit/llvm/backend.h"

typedef enum Level { NEON, SSE2, SSE4, AVX2, AVX512, AVX512_BF16 } Level;

#define X86 "x86_64-unknown-linux-gnu"
#define ARM "aarch64-unknown-linux-gnu"
#define SSE4_FEATURES "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
#define AVX2_FEATURES SSE4_FEATURES ",+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
#define AVX512_FEATURES AVX2_FEATURES ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

// What is planned for when the machine is not known, and the most that is.
enum { MANY_CORES = 16 };
enum { LARGE_BYTES = 512 << 10 };

// aot/templates/cpu.h asks for the same features at run time.
static const Target levels[] = {
    [NEON] = {ARM, "generic", "+neon", 16, 32, 0, NEON, "generic", MANY_CORES, LARGE_BYTES},
    [SSE2] = {X86, "x86-64", "+sse2", 16, 16, 0, SSE2, "generic", MANY_CORES, LARGE_BYTES},
    [SSE4] = {X86, "x86-64-v2", SSE4_FEATURES, 16, 16, 0, SSE4, "x86-64-v2", MANY_CORES, LARGE_BYTES},
    [AVX2] = {X86, "x86-64-v3", AVX2_FEATURES, 32, 16, 4, AVX2, "x86-64-v3", MANY_CORES, LARGE_BYTES,
              .converts_f16 = true},
    [AVX512] = {X86, "x86-64-v4", AVX512_FEATURES, 64, 32, 1, AVX512, "x86-64-v4", MANY_CORES, LARGE_BYTES,
                .converts_f16 = true},
    [AVX512_BF16] = {X86, "x86-64-v4", AVX512_FEATURES ",+avx512bf16", 64, 32, 1, AVX512_BF16, "x86-64-v4",
                     MANY_CORES, LARGE_BYTES, .has_bf16_dots = true, .converts_f16 = true},
};

static const struct {
    const char *name;
    Level level;
    bool is_level; // and no CPU to tune for
} cpus[] = {
    {"x86-64", SSE2, true},
    {"x86-64-v1", SSE2, true},
    {"x86-64-v2", SSE4, true},
    {"x86-64-v3", AVX2, true},
    {"x86-64-v4", AVX512, true},
    {"nehalem", SSE4},
    {"haswell", AVX2},
    {"broadwell", AVX2},
    {"skylake", AVX2},
    {"alderlake", AVX2},
    {"skylake-avx512", AVX512},
    {"cascadelake", AVX512},
    {"icelake-server", AVX512},
    {"sapphirerapids", AVX512_BF16},
    {"znver1", AVX2},
    {"znver2", AVX2},
    {"znver3", AVX2},
    {"znver4", AVX512_BF16},
    {"znver5", AVX512_BF16},
    {"armv8-a", NEON, true},
    {"cortex-a53", NEON},
    {"cortex-a72", NEON},
    {"cortex-a76", NEON},
    {"neoverse-n1", NEON},
    {"neoverse-v1", NEON},
    {"neoverse-v2", NEON},
    {"apple-m1", NEON},
};

// Each with its lowest level.
static const struct {
    const char *name;
    Level level;
} triples[] = {
    {"x86_64", SSE2}, {"x86_64-linux-gnu", SSE2}, {"x86_64-pc-linux-gnu", SSE2},
    {X86, SSE2},      {"aarch64", NEON},          {"aarch64-linux-gnu", NEON},
    {ARM, NEON},
};

// The first of the comma-separated `wanted` that `features` lacks, or NULL.
static const char *missing_feature(Arena *arena, const char *features, const char *wanted) {
    const char *delimited = format(arena, ",%s,", features);
    for (const char *at = wanted; *at; at += strspn(at, ",")) {
        int length = (int)strcspn(at, ",");
        if (!strstr(delimited, format(arena, ",%.*s,", length, at)))
            return format(arena, "%.*s", length - 1, at + 1);
        at += length;
    }
    return NULL;
}

static Target host_target(Arena *arena, const char **features) {
    const char *cpu = NULL;
    backend_describe_host(arena, &cpu, features);
#ifdef __aarch64__
    Level level = NEON;
#else
    Level level = AVX512_BF16;
    while (level > SSE2 && missing_feature(arena, *features, levels[level].features)) level--;
#endif
    Target target = levels[level];
    target.tune = cpu;
    target.cores = (int)MAX(2, MIN(sysconf(_SC_NPROCESSORS_ONLN), MANY_CORES));
    return target;
}

static bool means_host(const char *cpu) {
    return !cpu || !*cpu || same_string(cpu, "native") || same_string(cpu, "host");
}

Target target_named(Arena *arena, const char *cpu) {
    if (means_host(cpu)) return host_target(arena, &(const char *){NULL});
    Text known = {arena};
    for (int i = 0; i < COUNT_OF(cpus); i++) {
        Target target = levels[cpus[i].level];
        if (!cpus[i].is_level) target.tune = cpus[i].name;
        if (same_string(cpu, cpus[i].name)) return target;
        text_add(&known, ", %s", cpus[i].name);
    }
    fail(SJ_ERROR_ARGUMENT, "unknown CPU '%s'; the known ones are native%s", cpu, text_string(&known));
}

Target target_for_jit(Arena *arena, const char *cpu) {
    const char *features = NULL;
    Target host = host_target(arena, &features);
    if (means_host(cpu)) return host;
    Target target = target_named(arena, cpu);
    REQUIRE(same_string(target.triple, host.triple), SJ_ERROR_UNSUPPORTED,
            "code for '%s' cannot run on this %s", cpu, host.triple);
    const char *missing = missing_feature(arena, features, target.features);
    REQUIRE(!missing, SJ_ERROR_UNSUPPORTED, "code for '%s' cannot run on this CPU, which lacks %s", cpu,
            missing);
    target.cores = host.cores;
    return target;
}

Target target_baseline(const Target *target) {
    return levels[MIN(target->level, SSE2)];
}

static Target baseline_of(Arena *arena, const char *triple) {
    Text known = {arena};
    for (int i = 0; i < COUNT_OF(triples); i++) {
        if (same_string(triple, triples[i].name)) return levels[triples[i].level];
        text_add(&known, "%s%s", i ? ", " : "", triples[i].name);
    }
    fail(SJ_ERROR_ARGUMENT, "unknown target '%s'; the known ones are %s", triple, text_string(&known));
}

static int highest_first(const void *a, const void *b) {
    return ((const Target *)b)->level - ((const Target *)a)->level;
}

Targets targets_for_export(Arena *arena, const char *triple, const char *names) {
    Targets targets = {0};
    if (triple) {
        Target baseline = baseline_of(arena, triple);
        triple = baseline.triple;
        if (!names && !same_string(triple, target_named(arena, NULL).triple)) {
            PUSH(arena, targets, baseline);
            return targets;
        }
    }
    char *rest = arena_string(arena, names ? names : "native");
    for (const char *name; (name = strsep(&rest, ","));) {
        Target target = target_named(arena, name);
        if (!triple) triple = target.triple;
        REQUIRE(same_string(target.triple, triple), SJ_ERROR_ARGUMENT, "the CPU '%s' is not of the target %s",
                name, triple);
        FOR_EACH (other, targets)
            REQUIRE(other->level != target.level, SJ_ERROR_ARGUMENT,
                    "'%s' has the same features as a CPU before it, so a call could not choose", name);
        PUSH(arena, targets, target);
    }
    qsort(targets.items, targets.count, sizeof(Target), highest_first);
    return targets;
}
