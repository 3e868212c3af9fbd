#include "lib/ops/nn/generator.h"

#include <math.h>
#include <stepjit/random.h>

#include "lib/base/context.h"
#include "lib/ops/define.h"
#include "lib/trace/handles.h"

enum { SEED, DRAWS };

uint64_t philox(uint64_t seed, uint64_t draw, uint64_t position) {
    uint32_t key[] = {seed, seed >> 32}, block[] = {position, position >> 32, draw, draw >> 32};
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        uint64_t first = (uint64_t)PHILOX_MULTIPLIERS[0] * block[0];
        uint64_t second = (uint64_t)PHILOX_MULTIPLIERS[1] * block[2];
        block[0] = second >> 32 ^ block[1] ^ key[0];
        block[1] = second;
        block[2] = first >> 32 ^ block[3] ^ key[1];
        block[3] = first;
        for (int i = 0; i < COUNT_OF(key); i++) key[i] += PHILOX_KEY_STEPS[i];
    }
    return (uint64_t)block[1] << 32 | block[0];
}

BITWISE(philox, "stepjit::philox(Tensor seed, Tensor draw, Tensor position) -> Tensor",
        (int64_t)philox(x, y, z), .examples = "i64[](0..9999), i64[](0..9), i64[n,7](0..99999)");

static void *create_state(sj_context *context) {
    return tensor_zeros(SJ_I64, 1, (int64_t[]){RANDOM_STATE_SIZE});
}

static void destroy_state(void *state) {
    sj_tensor_release(state);
}

static sj_tensor *context_state(sj_context *context) {
    static const Service service = {create_state, destroy_state};
    REQUIRE_GIVEN(context);
    return context_service(context, &service);
}

static Value random_state(Trace *t) {
    if (!trace_random_state(t))
        trace_use_random_state(t, trace_capture(t, context_state(t->context), "_random_state"));
    return value_node(trace_random_state(t)->node);
}

Value random_bits_of(Trace *t, Value seed, Value draw, Dims sizes) {
    Value position = Full(sizes, 0, SJ_I64);
    Dims strides = strides_contiguous(&sizes);
    for (int d = 0; d < sizes.rank; d++)
        position = Call("aten.add.Tensor", position, positions(t, sizes.at[d], d, sizes.rank), strides.at[d]);
    return Call("stepjit.philox", seed, draw, position);
}

Value draw_bits(Trace *t, Dims sizes) {
    t->traits_met |= OP_RANDOM;
    Value state = random_state(t), seed = View(Narrow(state, 0, SEED, 1), (Dims){0});
    Value bits = random_bits_of(t, seed, View(Narrow(state, 0, DRAWS, 1), (Dims){0}), sizes);
    Assign(state, Add(state, positions(t, size_of(state, 0), 0, 1))); // 0 to the seed, 1 to the draws
    return bits;
}

// The significant bits of a real dtype.
static int precision(sj_dtype dtype) {
    return dtype == SJ_F64 ? 53 : dtype == SJ_F32 ? 24 : dtype == SJ_F16 ? 11 : 8;
}

static int64_t low_bits(int count) {
    return ((int64_t)1 << count) - 1;
}

Value uniform_of_bits(Trace *t, Value bits, sj_dtype dtype) {
    REQUIRE(dtype_is_real(dtype), SJ_ERROR_DTYPE, "needs a floating-point dtype, not %s",
            sj_dtype_name(dtype));
    Value steps = And(bits, low_bits(precision(dtype)));
    if (dtype != SJ_F64) steps = Cast(steps, SJ_I32); // which more targets can convert as vectors
    return Mul(Cast(steps, dtype_arithmetic(dtype)), ldexp(1, -precision(dtype)));
}

// Box and Muller's transform. The low word, never quite 0, gives the radius, and the high one the angle.
Value normal_of_bits(Trace *t, Value bits, sj_dtype dtype) {
    REQUIRE(dtype_is_real(dtype), SJ_ERROR_DTYPE, "needs a floating-point dtype, not %s",
            sj_dtype_name(dtype));
    Value low = Cast(And(bits, low_bits(32)), dtype_arithmetic(dtype));
    Value high = Cast(And(bits, ~low_bits(32)), dtype_arithmetic(dtype));
    Value radius = Sqrt(Mul(Log(Mul(Add(low, 1), 0x1p-32)), -2));
    return Mul(radius, Call("aten.cos", Mul(high, M_PI * 0x1p-63)));
}

Value draw_uniform(Trace *t, Dims sizes, sj_dtype dtype) {
    return uniform_of_bits(t, draw_bits(t, sizes), dtype);
}

Value draw_normal(Trace *t, Dims sizes, sj_dtype dtype) {
    return normal_of_bits(t, draw_bits(t, sizes), dtype);
}

// The same two distributions, without a trace.
static double uniform_from(int64_t bits, sj_dtype dtype) {
    return ldexp((double)(bits & low_bits(precision(dtype))), -precision(dtype));
}

static double normal_from(int64_t bits, sj_dtype dtype) {
    double low = (double)(bits & low_bits(32)), high = (double)(bits & ~low_bits(32));
    return sqrt(-2 * log((low + 1) * 0x1p-32)) * cos(high * M_PI * 0x1p-63);
}

static void fill(sj_context *context, sj_tensor *tensor, double distribution(int64_t, sj_dtype), double shift,
                 double scale) {
    int64_t *state = context_state(context)->array.data, position = 0;
    tensor_require_writable(tensor);
    const Array pairs = array_as_pairs(&tensor->array), *array = &pairs;
    REQUIRE(dtype_is_real(array->dtype), SJ_ERROR_DTYPE, "needs a floating-point tensor, not one of %s",
            sj_dtype_name(array->dtype));
    FOR_POSITIONS (index, array) {
        int64_t bits = (int64_t)philox(state[SEED], state[DRAWS], position++);
        array_store(array, index, (Number){.real = shift + scale * distribution(bits, array->dtype)});
    }
    state[DRAWS] = WRAP(state[DRAWS], +, 1);
}

sj_status sj_fill_uniform(sj_context *context, sj_tensor *tensor, double low, double high) {
    TRY_STATUS();
    ERROR_PLACE((sj_site){0}, "fill_uniform");
    REQUIRE(low <= high && isfinite(high - low), SJ_ERROR_ARGUMENT, "[%g, %g) is no finite range", low, high);
    fill(context, tensor, uniform_from, low, high - low);
    return SJ_OK;
}

sj_status sj_fill_normal(sj_context *context, sj_tensor *tensor, double mean, double deviation) {
    TRY_STATUS();
    ERROR_PLACE((sj_site){0}, "fill_normal");
    REQUIRE(deviation >= 0, SJ_ERROR_ARGUMENT, "the deviation must be at least 0, not %g", deviation);
    REQUIRE_GIVEN(tensor);
    // As in PyTorch, the two parts of a complex number share the variance.
    fill(context, tensor, normal_from, mean,
         dtype_is_complex(tensor->array.dtype) ? deviation * M_SQRT1_2 : deviation);
    return SJ_OK;
}

sj_status sj_seed(sj_context *context, uint64_t seed) {
    TRY_STATUS();
    int64_t *state = context_state(context)->array.data;
    state[SEED] = (int64_t)seed;
    state[DRAWS] = 0;
    return SJ_OK;
}

sj_tensor *sj_random_state(sj_context *context) {
    TRY(NULL);
    return context_state(context);
}

void sj_use_random_state_at(sj_site site, sj_value state) {
    RECORDING(site, "use_random_state", (void)0);
    trace_use_random_state(t, handle_value(t, state));
}
