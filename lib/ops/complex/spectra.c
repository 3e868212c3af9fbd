// PyTorch's Fourier transforms on complex tensors: ATen's three kernels, and torch.fft.
#include "lib/ops/complex/planes.h"
#include "lib/ops/nn/nn.h"

// The kernels

// PyTorch puts the transformed dimensions innermost. All keep the order that they have in `x`, but that
// `last` comes last, unless it is -1.
static Value laid_out(Trace *t, Value result, Value x, DimSet dims, int last) {
    const Type *type = type_of(x);
    Order given = order_of_strides(&type->sizes, &type->strides, 1), order = {0};
    for (int place = 0; place < 3; place++)
        for (int i = 0; i < given.rank; i++)
            if (dim_in(dims, given.at[i]) + (given.at[i] == last) == place)
                order.at[order.rank++] = given.at[i];
    return with_strides(t, result, strides_in_order(&type_of(result)->sizes, &order));
}

static int last_of(Value dims, Value x) {
    return as_dim(LAST(dims), rank_of(x));
}

static Planes spectrum_of(Trace *t, Value z) {
    REQUIRE(dtype_is_complex(type_of(z)->dtype), SJ_ERROR_DTYPE, "expected a complex tensor, got %s",
            Describe(z));
    return planes_of(t, z, dtype_of(z));
}

COMPOSITE(c2c, "aten::_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
          .traits = OP_COMPLEX,
          .examples =
              "z[n,6], [1], 0, True; z[4,n,5], [0,2], 1, False; z[3,4]@10, [0,1], 2, True; z[3], [], 0, "
              "True; ! f32[4], [0], 0, True") {
    Planes z = spectrum_of(t, args[0]);
    if (!args[1].count) return args[0];
    Value both = Call("stepjit.fft", z.re, z.im, args[1], args[2], args[3]);
    return laid_out(t, Call("aten.complex", both.items[0], both.items[1]), args[0],
                    as_dim_set(args[1], rank_of(args[0])), -1);
}

COMPOSITE(r2c, "aten::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
          .examples = "x[n,6], [1], 0, True; x[4,n,5], [2,0], 1, True; x[n,7], [1], 2, False") {
    Value both = Call("stepjit.fft", args[0], NONE, args[1], args[2], true, args[3]);
    return laid_out(t, Call("aten.complex", both.items[0], both.items[1]), args[0],
                    as_dim_set(args[1], rank_of(args[0])), last_of(args[1], args[0]));
}

COMPOSITE(c2r, "aten::_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
          .traits = OP_COMPLEX, .examples = "z[n,4], [1], 2, 6; z[3,n,2], [2,0], 0, 5") {
    Planes z = spectrum_of(t, args[0]);
    Value signal = Call("stepjit.irfft", z.re, z.im, args[1], args[2], args[3]);
    return laid_out(t, signal, args[0], as_dim_set(args[1], rank_of(args[0])), last_of(args[1], args[0]));
}

// torch.fft

static Value as_list(Trace *t, Value x) {
    return is_none(x) || is_nest(x) ? x : List(x);
}

// Those given, or else the last ones, as many as there are lengths.
static Value transformed_dims(Trace *t, Value x, Value lengths, Value dims) {
    int rank = rank_of(x), count = !is_none(dims) ? dims.count : is_none(lengths) ? rank : lengths.count;
    REQUIRE(count <= rank, SJ_ERROR_SHAPE, "%s does not have %d dimensions to transform", Describe(x), count);
    REQUIRE(is_none(lengths) || lengths.count == count, SJ_ERROR_ARGUMENT,
            "there are %d lengths for %d dimensions", lengths.count, count);
    Value list = value_nest(t->arena, VALUE_LIST, NULL, count);
    for (int i = 0; i < count; i++)
        list.items[i] = value_int(is_none(dims) ? rank - count + i : as_dim(dims.items[i], rank));
    return list;
}

// Cut short, or padded with zeros.
static Value resized(Trace *t, Value x, int dim, const Sym *length) {
    const Sym *size = size_of(x, dim);
    if (sym_same(size, length)) return x;
    if (sym_decide(sym_le(length, size))) return Narrow(x, dim, 0, length);
    Dims missing = sizes_of(x);
    missing.at[dim] = sym_sub(length, size);
    return Call("stepjit.concatenate", List(x, Full(missing, 0, dtype_of(x))), dim);
}

static int normalization_of(Value norm, bool is_inverse) {
    if (is_none(norm) || same_string(norm.text, "backward")) return is_inverse ? 2 : 0;
    if (same_string(norm.text, "forward")) return is_inverse ? 0 : 2;
    REQUIRE(same_string(norm.text, "ortho"), SJ_ERROR_ARGUMENT, "'%s' is none of backward, forward and ortho",
            norm.text);
    return 1;
}

typedef enum Symmetry {
    NO_SYMMETRY,
    REAL_SIGNAL,   // half of the spectrum is kept
    REAL_SPECTRUM, // half of the signal is kept
} Symmetry;

static Value fourier(Trace *t, const Value *args, Symmetry symmetry, bool is_inverse) {
    bool gives_reals = symmetry == (is_inverse ? REAL_SIGNAL : REAL_SPECTRUM);
    bool takes_reals = symmetry != NO_SYMMETRY && !gives_reals;
    sj_dtype dtype = common_real_dtype(args, 1);
    REQUIRE(dtype_arithmetic(dtype) == dtype && !(takes_reals && dtype_is_complex(dtype)), SJ_ERROR_DTYPE,
            "expected %s, got %s", takes_reals ? "f32 or f64" : "f32, f64, c64 or c128", Describe(args[0]));
    Value lengths = as_list(t, args[1]), dims = transformed_dims(t, args[0], lengths, as_list(t, args[2]));
    REQUIRE(dims.count || symmetry == NO_SYMMETRY, SJ_ERROR_ARGUMENT, "there is no dimension to transform");
    Value x = Cast(args[0], gives_reals || !dims.count ? dtype_complex(dtype) : dtype);
    const Sym *length = NULL;
    for (int i = 0; i < dims.count; i++) {
        int dim = (int)dims.items[i].number.integer;
        bool is_halved = gives_reals && i == dims.count - 1;
        length = is_halved ? sym_scale(sym_offset(size_of(x, dim), -1), 2) : size_of(x, dim);
        if (!is_none(lengths) && !(is_nest(args[1]) && value_is(lengths.items[i], -1)))
            length = as_sym(t, lengths.items[i]);
        REQUIRE(sym_decide(sym_lt(Int(0), length)), SJ_ERROR_SHAPE, "a transform cannot have %s points",
                sym_text(length));
        x = resized(t, x, dim, is_halved ? sym_offset(sym_floor_div(length, Int(2)), 1) : length);
    }
    int normalization = normalization_of(args[3], is_inverse);
    if (gives_reals)
        return Call("aten._fft_c2r", is_inverse ? x : conjugate(t, x), dims, normalization, length);
    if (is_complex(x)) return Call("aten._fft_c2c", x, dims, normalization, !is_inverse);
    Value spectrum = Call("aten._fft_r2c", x, dims, normalization, takes_reals);
    // PyTorch takes these two through a transform of complex numbers, which decides their layout.
    DimSet all = as_dim_set(dims, rank_of(x));
    if (!takes_reals) spectrum = laid_out(t, spectrum, x, all, -1);
    if (takes_reals && is_inverse)
        spectrum = laid_out(t, spectrum, spectrum, all & ~(1U << last_of(dims, x)), -1);
    return is_inverse ? conjugate(t, spectrum) : spectrum;
}

#define FOURIER_FORM(name, parameters, symmetry, is_inverse, text)                                \
    COMPOSITE(name, "aten::fft_" #name "(Tensor self, " parameters ", str? norm=None) -> Tensor", \
              .traits = OP_COMPLEX, .examples = text) {                                           \
        return fourier(t, args, symmetry, is_inverse);                                            \
    }
#define FOURIER(name, ...)                                                                                \
    FOURIER_FORM(name, "SymInt? n=None, int dim=-1", __VA_ARGS__,                                         \
                 "x[n,6]; x[5,2], 11, 0, 'ortho'; x[7], 3, -1, 'forward'; ! x[4], 0; ! x[4], 4, 0, 'no'") \
    FOURIER_FORM(name##2, "SymInt[1]? s=None, int[1] dim=[-2,-1]", __VA_ARGS__, "x[n,3,4]; ! x[4]")       \
    FOURIER_FORM(name##n, "SymInt[1]? s=None, int[1]? dim=None", __VA_ARGS__,                             \
                 "x[n,3,4], [2,5]; x[3,2,3], [-1,4], [2,0], 'ortho'; x[2,3]; ! x[2,2], [2], [0,1]")

FOURIER(fft, NO_SYMMETRY, false)
FOURIER(ifft, NO_SYMMETRY, true)
FOURIER(rfft, REAL_SIGNAL, false)
FOURIER(irfft, REAL_SIGNAL, true)
FOURIER(hfft, REAL_SPECTRUM, false)
FOURIER(ihfft, REAL_SPECTRUM, true)

static Value shifted(Trace *t, const Value *args, int direction) {
    Value x = args[0], dims = transformed_dims(t, x, NONE, args[1]);
    FOR_EACH (dim, dims) {
        const Sym *half = sym_floor_div(size_of(x, (int)dim->number.integer), Int(2));
        x = Call("aten.roll", x, sym_scale(half, direction), *dim);
    }
    return x;
}

#define SHIFT(name, direction)                                                                            \
    COMPOSITE(name, "aten::fft_" #name "(Tensor self, int[1]? dim=None) -> Tensor", .traits = OP_COMPLEX, \
              .examples = "x[n,4]; x[5,3], [0]") {                                                        \
        return shifted(t, args, direction);                                                               \
    }

SHIFT(fftshift, 1)
SHIFT(ifftshift, -1)

static Value frequencies(Trace *t, const Value *args, Value steps) {
    sj_dtype dtype = dtype_or(args[2], SJ_F32);
    REQUIRE(dtype_is_real(dtype), SJ_ERROR_DTYPE, "needs a floating-point dtype, not %s",
            sj_dtype_name(dtype));
    return Mul(Cast(steps, dtype), Div(1, Mul(args[0], args[1])));
}

COMPOSITE(fftfreq, "aten::fft_fftfreq(int n, float d=1.0, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "5; 4, 0.5, dtype=torch.float64; ! -1") {
    Value at = positions(t, as_sym(t, args[0]), 0, 1);
    return frequencies(t, args, Where(Lt(Mul(at, 2), args[0]), at, Sub(at, args[0])));
}

COMPOSITE(rfftfreq, "aten::fft_rfftfreq(int n, float d=1.0, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "5; 4, 0.5, dtype=torch.float64") {
    return frequencies(t, args, positions(t, Int(args[0].number.integer / 2 + 1), 0, 1));
}
