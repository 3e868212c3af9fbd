// The table of CPUs is our own: LLVM ends the process on a name that it does not know, and its C API cannot
// tell a named CPU's features.
#include "jit/target.h"

#include <string.h>

#include "jit/llvm/backend.h"

typedef enum Level { SSE2, SSE4, AVX2, AVX512, NEON } Level;

#define X86 "x86_64-unknown-linux-gnu"
#define SSE4_FEATURES "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
#define AVX2_FEATURES SSE4_FEATURES ",+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"

static const Target levels[] = {
    [SSE2] = {X86, "x86-64", "+sse2", 16, 16, 0},
    [SSE4] = {X86, "x86-64-v2", SSE4_FEATURES, 16, 16, 0},
    [AVX2] = {X86, "x86-64-v3", AVX2_FEATURES, 32, 16, 4},
    [AVX512] = {X86, "x86-64-v4", AVX2_FEATURES ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl", 64, 32,
                1},
    [NEON] = {"aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32, 0},
};

// A named CPU stands for its level, so its code needs just the features listed above.
static const struct {
    const char *name;
    Level level;
} cpus[] = {
    {"x86-64", SSE2},           {"x86-64-v1", SSE2},        {"x86-64-v2", SSE4},
    {"x86-64-v3", AVX2},        {"x86-64-v4", AVX512},      {"nehalem", SSE4},
    {"haswell", AVX2},          {"broadwell", AVX2},        {"skylake", AVX2},
    {"alderlake", AVX2},        {"skylake-avx512", AVX512}, {"cascadelake", AVX512},
    {"icelake-server", AVX512}, {"sapphirerapids", AVX512}, {"znver1", AVX2},
    {"znver2", AVX2},           {"znver3", AVX2},           {"znver4", AVX512},
    {"znver5", AVX512},         {"armv8-a", NEON},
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

static Target host_target(Arena *arena) {
    const char *cpu = NULL, *features = NULL;
    backend_describe_host(arena, &cpu, &features);
#ifdef __aarch64__
    Level level = NEON;
#else
    Level level = AVX512;
    while (level > SSE2 && missing_feature(arena, features, levels[level].features)) level--;
#endif
    Target target = levels[level];
    target.cpu = cpu;
    target.features = features;
    return target;
}

static bool means_host(const char *cpu) {
    return !cpu || !*cpu || same_string(cpu, "native") || same_string(cpu, "host");
}

Target target_named(Arena *arena, const char *cpu) {
    if (means_host(cpu)) return host_target(arena);
    Text known = {arena};
    for (int i = 0; i < COUNT_OF(cpus); i++) {
        if (same_string(cpu, cpus[i].name)) return levels[cpus[i].level];
        text_add(&known, ", %s", cpus[i].name);
    }
    fail(SJ_ERROR_ARGUMENT, "unknown CPU '%s'; the known ones are native%s", cpu, text_string(&known));
}

Target target_for_jit(Arena *arena, const char *cpu) {
    Target host = host_target(arena);
    if (means_host(cpu)) return host;
    Target target = target_named(arena, cpu);
    REQUIRE(same_string(target.triple, host.triple), SJ_ERROR_UNSUPPORTED,
            "code for '%s' cannot run on this %s", cpu, host.triple);
    const char *missing = missing_feature(arena, host.features, target.features);
    REQUIRE(!missing, SJ_ERROR_UNSUPPORTED, "code for '%s' cannot run on this CPU, which lacks %s", cpu,
            missing);
    return target;
}
