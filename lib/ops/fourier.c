// Discrete Fourier transforms of any length, on the real and the imaginary parts as tensors of their own.
//
// One kernel takes the usual lengths. Any other is split by Cooley and Tukey's method, and a prime is a
// product with its matrix, or else a convolution by Bluestein's method. A length is a constant of the graph.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "lib/ops/nn/nn.h"

enum { LONGEST_PRODUCT = 64 };

static bool suits_kernel(int64_t length) {
    int64_t rest = length;
    for (int factor = 2; rest > 0 && factor <= LARGEST_FFT_FACTOR; factor++)
        while (rest % factor == 0) rest /= factor;
    return rest == 1 && length <= LONGEST_FFT;
}

static void require_parts(Trace *t, Value re, Value im) {
    REQUIRE(rank_of(re) && (dtype_of(re) == SJ_F32 || dtype_of(re) == SJ_F64), SJ_ERROR_DTYPE,
            "expected f32 or f64 with a dimension, got %s", Describe(re));
    require_same_dtype(t, re, im);
    if (!is_none(im)) require_sizes(t, im, sizes_of(re), "the imaginary part");
}

EVALUATE(dft_evaluate) {
    Array parts[] = {array_of(type_of(args[0])), array_of(type_of(args[!is_none(args[1])]))},
          out = array_of(result);
    int64_t period = args[2].number.integer;
    FOR_POSITIONS (at, &out) {
        double sum = 0;
        for (int64_t j = 0; j < parts[0].sizes[1]; j++) {
            const int64_t term[] = {at[1], j, at[3]};
            double angle = 2 * M_PI * (double)(j * at[2] % period) / (double)period,
                   re = array_load(&parts[0], term, 3).real,
                   im = is_none(args[1]) ? 0 : array_load(&parts[1], term, 3).real;
            sum += at[0] ? re * sin(angle) + im * cos(angle) : re * cos(angle) - im * sin(angle);
        }
        array_store(&out, at, (Number){.real = sum});
    }
}

static Value part_of(Trace *t, Value both, int index) {
    return Call("aten.select.int", both, 0, index);
}

GRADIENT(dft_gradient) {
    Value back = Call("stepjit.dft", part_of(t, b->grad, 0), part_of(t, b->grad, 1),
                      -b->args[2].number.integer, size_of(b->args[0], 1));
    return part_of(t, back, arg);
}

// From [outer, terms, inner] to [2, outer, count, inner]: the real and the imaginary parts of the first
// `count` sums of x[j] exp(2πi jk / period). The period's sign is the direction, and missing terms are 0.
PRIMITIVE(dft, "stepjit::dft(Tensor real, Tensor? imag, int period, SymInt count) -> Tensor",
          .evaluate = dft_evaluate, .gradient = dft_gradient,
          .examples = "x[n,6,1], x[n,6,1], -6, 6; x[2,n,3], None, 14, 8; x[1,8,n]@210, x[1,8,n], 8, n; "
                      "! x[1,11,1], None, 11, 11") {
    int64_t length = llabs(MAX(args[2].number.integer, -INT64_MAX));
    require_rank(t, args[0], 3, "the real part");
    require_parts(t, args[0], args[1]);
    REQUIRE(suits_kernel(length), SJ_ERROR_ARGUMENT,
            "the period must be at most %d, with no prime factor over %d", LONGEST_FFT, LARGEST_FFT_FACTOR);
    const Sym *count = as_sym(t, args[3]);
    REQUIRE(sym_decide(sym_le(Int(0), count)) &&
                sym_decide(sym_le(sym_max(count, size_of(args[0], 1)), Int(length))),
            SJ_ERROR_SHAPE, "a period has no more terms or sums than its length");
    Dims sizes = {4, {Int(2), size_of(args[0], 0), count, size_of(args[0], 2)}};
    return fresh_tensor(t, dtype_of(args[0]), &sizes, NULL);
}

typedef struct Complex {
    Value re, im; // `im` may be None
} Complex;

#define PARTS(x, expression)                       \
    __extension__({                                \
        Complex whole = (x);                       \
        Value part = whole.re;                     \
        whole.re = (expression);                   \
        part = whole.im;                           \
        if (!is_none(part)) whole.im = expression; \
        whole;                                     \
    })

static Complex multiply(Trace *t, const char *product, Complex a, Complex b) {
    Complex c = {Call(product, a.re, b.re), NONE};
    if (is_none(a.im)) return (Complex){c.re, Call(product, a.re, b.im)};
    if (is_none(b.im)) return (Complex){c.re, Call(product, a.im, b.re)};
    return (Complex){Sub(c.re, Call(product, a.im, b.im)),
                     Add(Call(product, a.re, b.im), Call(product, a.im, b.re))};
}

// exp(2πi steps / period), where the period's sign is the direction.
static Complex roots_of_unity(Trace *t, Value steps, int64_t period, sj_dtype dtype) {
    Value angle =
        Mul(Cast(Call("aten.remainder.Tensor", steps, llabs(period)), SJ_F64), 2 * M_PI / (double)period);
    return (Complex){Cast(Call("aten.cos", angle), dtype), Cast(Call("aten.sin", angle), dtype)};
}

static Complex table(Trace *t, const Sym *rows, const Sym *columns, int64_t period, sj_dtype dtype) {
    return roots_of_unity(t, Mul(positions(t, rows, 0, 2), positions(t, columns, 1, 2)), period, dtype);
}

// From here on `x` is [outer, terms, inner]. It stands for `period` terms, of which the missing ones are 0.
// Each function gives the first `count` sums.

static Complex by_product(Trace *t, Complex x, int64_t period, int64_t count) {
    const Sym *terms = size_of(x.re, 1);
    if (!sym_is(size_of(x.re, 2), 1))
        return multiply(t, "aten.matmul", table(t, Int(count), terms, period, dtype_of(x.re)), x);
    Complex rows = PARTS(x, Call("aten.squeeze.dim", part, 2));
    return PARTS(multiply(t, "aten.mm", rows, table(t, terms, Int(count), period, dtype_of(x.re))),
                 Unsqueeze(part, 2));
}

static Complex transform(Trace *t, Complex x, int64_t period, int64_t count);

// Term j₁ m + j₂ goes into sum k₁ + radix k₂ through a transform over j₁, a twiddle, and one over j₂.
static Complex by_splitting(Trace *t, Complex x, int64_t period, int64_t count, int64_t radix) {
    const Sym *outer = size_of(x.re, 0), *inner = size_of(x.re, 2);
    int64_t length = llabs(period), m = length / radix, later = (count + radix - 1) / radix;
    const Sym *used = sym_ceil_div(size_of(x.re, 1), m),
              *missing = sym_sub(sym_scale(used, m), size_of(x.re, 1));
    if (!sym_is(missing, 0)) x = PARTS(x, Call("aten.constant_pad_nd", part, List(0, 0, 0, missing)));
    x = transform(t, PARTS(x, Reshape(part, List(outer, used, sym_scale(inner, m)))), period / m, radix);
    x = multiply(t, "aten.mul.Tensor", PARTS(x, View(part, List(outer, radix, m, inner))),
                 PARTS(table(t, Int(radix), Int(m), period, dtype_of(x.re)), Unsqueeze(part, 2)));
    x = transform(t, PARTS(x, Reshape(part, List(sym_scale(outer, radix), m, inner))), period / radix, later);
    x = PARTS(x, Transpose(Reshape(part, List(outer, radix, later, inner)), 1, 2));
    return PARTS(x, Narrow(Reshape(part, List(outer, radix * later, inner)), 1, 0, count));
}

static Complex chirp(Trace *t, Value at, int64_t period, sj_dtype dtype) {
    return roots_of_unity(t, Mul(at, at), 2 * period, dtype);
}

// As 2jk = j² + k² - (k - j)², the sums are a convolution between two chirps.
static Complex by_convolution(Trace *t, Complex x, int64_t period, int64_t count) {
    sj_dtype dtype = dtype_of(x.re);
    int64_t size = 1;
    while (size < llabs(period) + count) size *= 2;
    Value at = positions(t, Int(size), 1, 3);
    Complex filter = chirp(t, Where(Lt(at, count), at, Sub(size, at)), -period, dtype);
    x = multiply(t, "aten.mul.Tensor", x, chirp(t, positions(t, size_of(x.re, 1), 1, 3), period, dtype));
    x = multiply(t, "aten.mul.Tensor", transform(t, x, -size, size), transform(t, filter, -size, size));
    return multiply(t, "aten.mul.Tensor", transform(t, x, size, count),
                    PARTS(chirp(t, positions(t, Int(count), 1, 3), period, dtype), Div(part, size)));
}

static Complex transform(Trace *t, Complex x, int64_t period, int64_t count) {
    int64_t length = llabs(period), radix = 1;
    if (suits_kernel(length)) {
        Value both = Call("stepjit.dft", x.re, x.im, period, count);
        return (Complex){part_of(t, both, 0), part_of(t, both, 1)};
    }
    if (length <= LONGEST_PRODUCT) return by_product(t, x, period, count);
    for (int64_t r = 2; r * r <= length; r++)
        if (length % r == 0) radix = r;
    return radix > 1 ? by_splitting(t, x, period, count, radix) : by_convolution(t, x, period, count);
}

// The same along one dimension of any tensor.
static Complex along_dim(Trace *t, Complex x, int dim, int64_t period, int64_t count) {
    Dims sizes = sizes_of(x.re);
    const Sym *around[] = {Int(1), Int(1)};
    for (int d = 0; d < sizes.rank; d++)
        if (d != dim) around[d > dim] = sym_mul(around[d > dim], sizes.at[d]);
    x = transform(t, PARTS(x, Reshape(part, List(around[0], sizes.at[dim], around[1]))), period, count);
    sizes.at[dim] = Int(count);
    return PARTS(x, Reshape(part, sizes));
}

static int64_t checked_length(int64_t length) {
    REQUIRE(length >= 1 && length <= INT32_MAX / 4, SJ_ERROR_SHAPE,
            "a transform cannot have %" PRId64 " points", length);
    return length;
}

static int64_t length_of(Value x, int dim) {
    return checked_length(sym_specialize(size_of(x, dim)).integer);
}

// Gives the last of the dimensions.
static int check_operands(Trace *t, Complex x, Value dims) {
    require_parts(t, x.re, x.im);
    REQUIRE(dims.count, SJ_ERROR_ARGUMENT, "there is no dimension to transform");
    as_dim_set(dims, rank_of(x.re));
    return as_dim(dims.items[dims.count - 1], rank_of(x.re));
}

// Transforms along all but the last of `dims`, and multiplies `points` by their lengths.
static Complex along_others(Trace *t, Complex x, Value dims, int direction, double *points) {
    for (int i = 0; i < dims.count - 1; i++) {
        int dim = as_dim(dims.items[i], rank_of(x.re));
        int64_t length = length_of(x.re, dim);
        x = along_dim(t, x, dim, direction * length, length);
        *points *= (double)length;
    }
    return x;
}

static Value normalised(Trace *t, Value x, Value normalization, double points) {
    int64_t halves = normalization.number.integer;
    REQUIRE(halves >= 0 && halves <= 2, SJ_ERROR_ARGUMENT, "the normalization must be 0, 1 or 2");
    return contiguous(t, halves ? Mul(x, pow(points, -0.5 * (double)halves)) : x);
}

// Whether a frequency is its own mirror image, which makes a real signal's sum real.
static Value is_own_mirror(Trace *t, Value x, int dim, int64_t length) {
    Value at = positions(t, size_of(x, dim), dim, rank_of(x));
    return Or(Eq(at, 0), Eq(Mul(at, 2), length));
}

// ATen's _fft_c2c, and without `imag` its _fft_r2c. The result is divided by the number of points to the
// power of half the normalization. With `onesided`, it has only the first n / 2 + 1 sums along the last of
// `dim`.
COMPOSITE(fft,
          "stepjit::fft(Tensor real, Tensor? imag, int[] dim, int normalization=0, bool forward=True, bool "
          "onesided=False) -> (Tensor real, Tensor imag)",
          .examples =
              "x[n,6], x[n,6], [1]; x[4,n,5], None, [0,2], 1, True, True; x[22], x[22], [0], 2, False; "
              "! x[2,0], None, [1]; ! x[2], x[3], [0]") {
    Complex x = {args[0], args[1]};
    int last = check_operands(t, x, args[2]), direction = value_is(args[4], true) ? -1 : 1;
    int64_t length = length_of(x.re, last);
    x = along_dim(t, x, last, direction * length, value_is(args[5], true) ? length / 2 + 1 : length);
    if (is_none(args[1])) x.im = Where(is_own_mirror(t, x.im, last, length), 0, x.im);
    double points = (double)length;
    x = along_others(t, x, args[2], direction, &points);
    return Tuple(normalised(t, x.re, args[3], points), normalised(t, x.im, args[3], points));
}

// ATen's _fft_c2r: the inverse of a one-sided transform. Each given term also stands for its mirror image.
COMPOSITE(
    irfft,
    "stepjit::irfft(Tensor real, Tensor imag, int[] dim, int normalization, int last_dim_size) -> Tensor",
    .examples = "x[n,4], x[n,4], [1], 2, 6; x[3,n,2], x[3,n,2], [2,0], 0, 5; ! x[2], x[2], [0], 0, 6") {
    Complex x = {args[0], args[1]};
    int last = check_operands(t, x, args[2]);
    int64_t length = checked_length(args[4].number.integer), terms = length / 2 + 1;
    double points = (double)length;
    x = along_others(t, PARTS(x, Narrow(part, last, 0, terms)), args[2], 1, &points);
    Value is_alone = is_own_mirror(t, x.re, last, length);
    x = (Complex){Where(is_alone, x.re, Mul(x.re, 2)), Where(is_alone, 0, Mul(x.im, 2))};
    return normalised(t, along_dim(t, x, last, length, length).re, args[3], points);
}
