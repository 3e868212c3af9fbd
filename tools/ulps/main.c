// stepjit_ulps: the worst error of each compiled elementary function, over every f32 or over a sample of
// pairs.
//
// SLEEF's f64 functions screen a block of arguments at a time. Whenever one has a new worst error, the C
// library measures that in long double.
#include <float.h>
#include <immintrin.h>
#include <math.h>
#include <sleef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/containers.h"
#include "tools/ulps/exact.h"

enum { BLOCK = 2048, LANES = 4, SAMPLED_BLOCKS = (1 << 26) / BLOCK };

// With fused multiply-adds and without. Wider vectors give the bits of the first.
static const char *const cpus[] = {"x86-64-v3", "x86-64"};
enum { CPUS = COUNT_OF(cpus) };

// How f(-x) follows from f(x), which saves half the screening.
typedef enum Parity { NO_PARITY, EVEN, ODD, POSITIVE_ONLY } Parity;

// Some versions of SLEEF make their results const.
typedef __typeof__(Sleef_floord4) Unary;
typedef __typeof__(Sleef_fmodd4) Binary;

typedef struct Screen {
    const char *name;
    Unary *unary;
    Parity parity;
    Binary *binary;
} Screen;

static __m256d rsqrt_lanes(__m256d x) {
    return 1 / _mm256_sqrt_pd(x);
}

static const Screen screens[] = {
    {"aten.exp", Sleef_expd4_u10},
    {"aten.expm1", Sleef_expm1d4_u10},
    {"aten.log", Sleef_logd4_u35, POSITIVE_ONLY},
    {"aten.log1p", Sleef_log1pd4_u10},
    {"aten.log2", Sleef_log2d4_u35, POSITIVE_ONLY},
    {"aten.tanh", Sleef_tanhd4_u35, ODD},
    {"aten.erf", Sleef_erfd4_u10, ODD},
    {"aten.sin", Sleef_sind4_u35, ODD},
    {"aten.cos", Sleef_cosd4_u35, EVEN},
    {"aten.floor", Sleef_floord4},
    {"aten.round", Sleef_rintd4, ODD},
    {"aten.atan2", .binary = Sleef_atan2d4_u35},
    {"aten.pow.Tensor_Tensor", .binary = Sleef_powd4_u10},
    {"aten.fmod.Tensor", .binary = Sleef_fmodd4},
    {"aten.copysign.Tensor", .binary = Sleef_copysignd4},
    {"aten.rsqrt", (Unary *)rsqrt_lanes},
    {"aten.exp2", Sleef_exp2d4_u35},
    {"aten.log10", Sleef_log10d4_u10, POSITIVE_ONLY},
    {"aten.tan", Sleef_tand4_u35, ODD},
    {"aten.asin", Sleef_asind4_u35, ODD},
    {"aten.acos", Sleef_acosd4_u35},
    {"aten.atan", Sleef_atand4_u35, ODD},
    {"aten.sinh", Sleef_sinhd4_u35, ODD},
    {"aten.cosh", Sleef_coshd4_u35, EVEN},
    {"aten.asinh", Sleef_asinhd4_u10, ODD},
    {"aten.acosh", Sleef_acoshd4_u10, POSITIVE_ONLY},
    {"aten.atanh", Sleef_atanhd4_u10, ODD},
    {"aten.ceil", Sleef_ceild4},
    {"aten.trunc", Sleef_truncd4, ODD},
};

typedef struct Worst {
    double ulps;
    float x, y;
} Worst;

typedef struct Search {
    const Elementary *function;
    const Screen *screen;
    sj_function *compiled[CPUS];
    sj_data args[2];
    float x[BLOCK], y[BLOCK];
    double expected[BLOCK];
    Worst worst[CPUS];
} Search;

static void require_ok(bool is_ok) {
    if (!is_ok) fail_verbatim(sj_last_status(), sj_last_error());
}

static __m256d widened(const float *lanes) {
    return _mm256_cvtps_pd(_mm_loadu_ps(lanes));
}

static void screen_block(Search *s) {
    for (int i = 0; i < BLOCK; i += LANES)
        _mm256_storeu_pd(&s->expected[i], s->screen->unary
                                              ? s->screen->unary(widened(&s->x[i]))
                                              : s->screen->binary(widened(&s->x[i]), widened(&s->y[i])));
}

// A bit for each lane that may be worse than `ulps`, as ulps_between would find.
static int suspects(__m256d actual, __m256d expected, double ulps) {
    __m256d rounded = _mm256_cvtps_pd(_mm256_cvtpd_ps(expected));
    __m256d binade =
        _mm256_max_pd(_mm256_and_pd(expected, _mm256_set1_pd(INFINITY)), _mm256_set1_pd(FLT_MIN));
    __m256d error = _mm256_andnot_pd(_mm256_set1_pd(-0.0), actual - expected);
    int is_near =
        _mm256_movemask_pd((__m256d)((actual == rounded) | (error < binade * (ulps * FLT_EPSILON))));
    int signs_differ = _mm256_movemask_pd(_mm256_xor_pd(actual, expected));
    int both_nan = _mm256_movemask_pd(_mm256_and_pd(_mm256_cmp_pd(actual, actual, _CMP_UNORD_Q),
                                                    _mm256_cmp_pd(expected, expected, _CMP_UNORD_Q)));
    return (~is_near | signs_differ) & ~both_nan & ((1 << LANES) - 1);
}

static void confirm(const Search *s, int i, float actual, Worst *worst) {
    const Elementary *f = s->function;
    double ulps = ulps_between(actual, f->unary ? f->unary(s->x[i]) : f->binary(s->x[i], s->y[i]), SJ_F32);
    if (ulps > worst->ulps) *worst = (Worst){ulps, s->x[i], s->y[i]};
}

static void check_block(Search *s) {
    const double resolution = 0.001; // keeps errors that all but tie with the worst from being confirmed
    for (int cpu = 0; cpu < CPUS; cpu++) {
        Worst *worst = &s->worst[cpu];
        if (isinf(worst->ulps)) continue;
        sj_data result;
        require_ok(sj_call(s->compiled[cpu], s->args, 2, &result) == SJ_OK);
        const float *actual = sj_tensor_data(result.tensor);
        for (int i = 0; i < BLOCK; i += LANES) {
            int lanes =
                suspects(widened(&actual[i]), _mm256_loadu_pd(&s->expected[i]), worst->ulps + resolution);
            for (int at = i; lanes; at++, lanes >>= 1)
                if (lanes & 1) confirm(s, at, actual[at], worst);
        }
        sj_data_release(&result);
    }
}

static float from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static void mirror_block(Search *s) {
    Parity parity = s->screen->parity;
    bool has_zero = s->x[0] == 0;
    for (int i = 0; i < BLOCK; i++) s->x[i] = -s->x[i];
    if (parity == NO_PARITY || has_zero)
        screen_block(s);
    else if (parity != EVEN)
        for (int i = 0; i < BLOCK; i++) s->expected[i] *= parity == ODD ? -1 : NAN;
}

static void search_all(Search *s) {
    for (uint32_t first = 0; first < UINT32_C(1) << 31; first += BLOCK) {
        for (int i = 0; i < BLOCK; i++) s->x[i] = from_bits(first + (uint32_t)i);
        screen_block(s);
        check_block(s);
        mirror_block(s);
        check_block(s);
    }
}

// Any bits, or else of a size between 2^-8 and 2^8, and then perhaps close to 1 or a multiple of a half.
static float sample(uint64_t bits) {
    float any = from_bits((uint32_t)bits), modest = from_bits(((uint32_t)bits & 0x87ffffff) + (119U << 23));
    switch ((bits >> 32) % 8) {
    case 0: return any;
    case 1: return roundf(modest) / 2;
    case 2: return 1 + modest / 1024;
    default: return modest;
    }
}

static void search_pairs(Search *s) {
    for (uint64_t block = 0; block < SAMPLED_BLOCKS; block++) {
        for (int i = 0; i < BLOCK; i++) {
            uint64_t position = block * BLOCK + (uint64_t)i;
            s->x[i] = sample(hash_word(1, hash_word(1, position)));
            s->y[i] = sample(hash_word(2, hash_word(2, position)));
        }
        screen_block(s);
        check_block(s);
    }
}

static Search *search_create(Arena *arena, sj_context *context, const Elementary *function) {
    Search *s = NEW_ARRAY(arena, Search, 1);
    s->function = function;
    for (int i = 0; i < COUNT_OF(screens); i++)
        if (same_string(screens[i].name, function->name)) s->screen = &screens[i];
    INVARIANT(s->screen);
    for (int i = 0; i < 2; i++) {
        s->args[i] = sj_data_tensor(sj_tensor_wrap(i ? s->y : s->x, SJ_F32, 1, (int64_t[]){BLOCK}, NULL));
        ARENA_OWN(arena, sj_tensor_release, s->args[i].tensor);
    }
    for (int cpu = 0; cpu < CPUS; cpu++) {
        s->compiled[cpu] = sj_jit(context, elementary_apply, (void *)function,
                                  SJ_JIT_OPTIONS(.threads = 1, .cpu = cpus[cpu]));
        require_ok(s->compiled[cpu]);
        ARENA_OWN(arena, sj_function_destroy, s->compiled[cpu]);
    }
    return s;
}

// Prints its row of the table, and tells whether it keeps its bound.
static bool measure(sj_context *context, const Elementary *function, const char *name) {
    SCRATCH_ARENA(arena);
    Search *s = search_create(arena, context, function);
    (function->unary ? search_all : search_pairs)(s);
    const Worst *worst = &s->worst[s->worst[1].ulps > s->worst[0].ulps];
    printf("| `%s` | %.2f | %.2f |", name, s->worst[0].ulps, s->worst[1].ulps);
    if (worst->ulps > 0) printf(function->unary ? " %.9g" : " %.9g, %.9g", worst->x, worst->y);
    printf(" |\n");
    fflush(stdout);
    return worst->ulps <= function->ulps;
}

static const char *short_name(Arena *arena, const Elementary *function) {
    const char *name = strchr(function->name, '.') + 1;
    return format(arena, "%.*s", (int)strcspn(name, "."), name);
}

static const Elementary *function_called(Arena *arena, const char *name) {
    for (int i = 0; i < elementary_count; i++)
        if (same_string(short_name(arena, &elementaries[i]), name)) return &elementaries[i];
    fail(SJ_ERROR_ARGUMENT, "there is no function '%s'; names are such as exp and atan2", name);
}

int main(int argc, char **argv) {
    TRY((fprintf(stderr, "stepjit_ulps: %s\n", sj_last_error()), EXIT_FAILURE));
    SCRATCH_ARENA(arena);
    sj_context *context = sj_context_create();
    require_ok(context);
    DEFER(sj_context_destroy, context);
    printf("| Function | With FMA | Without | Worst at |\n|---|---|---|---|\n");
    int failures = 0;
    for (int i = 0; i < (argc > 1 ? argc - 1 : elementary_count); i++) {
        const Elementary *function = argc > 1 ? function_called(arena, argv[i + 1]) : &elementaries[i];
        failures += !measure(context, function, short_name(arena, function));
    }
    REQUIRE(!failures, SJ_ERROR_VALUE, "%d functions exceed their bounds", failures);
    return EXIT_SUCCESS;
}
