// The short-time Fourier transform, its inverse, and the usual window for them.
#include <inttypes.h>
#include <math.h>

#include "lib/ops/nn/nn.h"

COMPOSITE(periodic_hann,
          "aten::hann_window.periodic(int window_length, bool periodic, *, " TENSOR_OPTIONS ") -> Tensor",
          .examples = "6, True; 5, False, dtype=torch.float64; 1, True; 0, False; ! -1, True") {
    sj_dtype dtype = dtype_or(args[2], SJ_F32);
    REQUIRE(dtype_is_real(dtype), SJ_ERROR_DTYPE, "needs a floating-point dtype, not %s",
            sj_dtype_name(dtype));
    int64_t length = args[0].number.integer;
    Value at = Cast(positions(t, Int(length), 0, 1), dtype);
    if (length <= 1) return Add(at, 1);
    double step = 2 * M_PI / (double)(length - value_is(args[1], false));
    return Add(Mul(Call("aten.cos", Mul(at, step)), -0.5), 0.5);
}

COMPOSITE(hann, "aten::hann_window(int window_length, *, " TENSOR_OPTIONS ") -> Tensor", .examples = "6") {
    return Call("aten.hann_window.periodic", args[0], true, args[1]);
}

typedef struct Framing {
    int64_t length, hop;
    Value window; // of that length; None if it is all ones
} Framing;

// From the arguments that all these operators begin with.
static Framing read_framing(Trace *t, const Value *args) {
    int64_t length = args[1].number.integer, hop = is_none(args[2]) ? length / 4 : args[2].number.integer;
    int64_t width = is_none(args[3]) ? length : args[3].number.integer;
    REQUIRE(hop > 0 && width > 0 && width <= length, SJ_ERROR_ARGUMENT,
            "needs 0 < win_length <= n_fft and 0 < hop_length, but those are %" PRId64 ", %" PRId64
            " and %" PRId64,
            width, length, hop);
    Value window = args[4];
    if (!is_none(window)) require_sizes(t, window, (Dims){1, {Int(width)}}, "the window");
    if (width == length) return (Framing){length, hop, window};
    if (is_none(window)) window = Full(((Dims){1, {Int(width)}}), 1, dtype_part(dtype_of(args[0])));
    int64_t before = (length - width) / 2;
    return (Framing){length, hop,
                     Call("aten.constant_pad_nd", window, List(before, length - width - before))};
}

static Value windowed(Trace *t, Value frames, Value window) {
    return is_none(window) ? frames : Mul(frames, window);
}

#define FRAMING "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
#define STFT_OPTIONS \
    "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None"

COMPOSITE(stft, "aten::stft(" FRAMING STFT_OPTIONS ") -> Tensor", .traits = OP_COMPLEX,
          .examples =
              "x[2,4n+4], 8, 3, 6, x[6], return_complex=True; x[15], 7, 4, normalized=True, onesided=False, "
              "return_complex=False; z[12], 6, 3, 4; ! x[4], 8, return_complex=True; ! x[8], 4; ! z[8], 4, "
              "onesided=True") {
    Value x = args[0];
    require_inexact(t, x);
    REQUIRE(rank_of(x) == 1 || rank_of(x) == 2, SJ_ERROR_SHAPE,
            "expected a signal or a batch of them, got %s", Describe(x));
    REQUIRE(!value_is(args[8], true), SJ_ERROR_UNSUPPORTED, "stepjit lacks align_to_window");
    Framing framing = read_framing(t, args);
    REQUIRE(sym_decide(sym_le(Int(framing.length), size_of(x, rank_of(x) - 1))), SJ_ERROR_SHAPE,
            "%s is shorter than a frame of %" PRId64, Describe(x), framing.length);
    Value frames = windowed(t, Call("aten.unfold", x, -1, framing.length, framing.hop), framing.window);
    REQUIRE(is_complex(frames) || !is_none(args[7]), SJ_ERROR_ARGUMENT,
            "a real signal needs 'return_complex'");
    REQUIRE(!is_complex(frames) || !value_is(args[6], true), SJ_ERROR_ARGUMENT,
            "a complex signal has no one-sided transform");
    Value dim = List(rank_of(x)), normalization = Lift((int)value_is(args[5], true));
    Value spectra = is_complex(frames)
                        ? Call("aten._fft_c2c", frames, dim, normalization, true)
                        : Call("aten._fft_r2c", frames, dim, normalization, !value_is(args[6], false));
    spectra = Transpose(spectra, -2, -1);
    return value_is(args[7], false) ? as_pairs(t, spectra) : spectra;
}

COMPOSITE(
    centered_stft,
    "aten::stft.center(" FRAMING "bool center=True, str pad_mode=\"reflect\", " STFT_OPTIONS ") -> Tensor",
    .traits = OP_COMPLEX,
    .examples = "x[2,4n+4], 8, 3, None, x[8], True, 'reflect', return_complex=True; x[9], 5, 2, None, None, "
                "True, 'constant', True, return_complex=True") {
    Value x = args[0];
    int64_t half = args[1].number.integer / 2;
    if (value_is(args[5], true))
        x = drop_dims(t, Call("aten.pad", Unsqueeze(x, 0), List(half, half), args[6]), 1);
    return Call("aten.stft", x, args[1], args[2], args[3], args[4], args[7], args[8], args[9], args[10]);
}

// The sum of the frames, each at its place, from `start` on and for at most `length`.
static Value overlapped(Trace *t, Value frames, const Framing *framing, int64_t start, const Sym *length) {
    Dims sizes = sizes_of(frames);
    int dim = --sizes.rank - 1;
    sizes.at[dim] = sym_offset(sym_scale(sym_offset(sizes.at[dim], -1), framing->hop), framing->length);
    Value sum = Call("aten.unfold_backward", frames, sizes, dim, framing->length, framing->hop);
    return Call("aten.slice.Tensor", sum, dim, start,
                length  ? Lift(sym_offset(length, start))
                : start ? Lift(-start)
                        : NONE);
}

COMPOSITE(istft,
          "aten::istft(" FRAMING
          "bool center=True, bool normalized=False, bool? onesided=None, int? length=None, "
          "bool return_complex=False) -> Tensor",
          .traits = OP_COMPLEX,
          .examples =
              "z[2,5,n+1], 8, 3, 6, x[6](0.5..1); z[6,4], 6, 2, center=False, normalized=True, "
              "return_complex=True; z[4,3], 7, 3, length=12; ! z[3,3], 8, 2; ! z[3,3], 4, 2, 4, f32[4]{0}") {
    Value z = args[0];
    REQUIRE(is_complex(z) && (rank_of(z) == 2 || rank_of(z) == 3), SJ_ERROR_DTYPE,
            "expected complex spectra, or a batch of them, got %s", Describe(z));
    Framing framing = read_framing(t, args);
    int dim = rank_of(z) - 1;
    z = Transpose(z, -2, -1);
    bool is_onesided =
        is_none(args[7]) ? !sym_equal(size_of(z, dim), Int(framing.length)) : value_is(args[7], true);
    int64_t frequencies = is_onesided ? framing.length / 2 + 1 : framing.length;
    REQUIRE(sym_equal(size_of(z, dim), Int(frequencies)) && sym_decide(size_of(z, dim - 1)), SJ_ERROR_SHAPE,
            "expected some spectra of %" PRId64 " frequencies, got %s", frequencies, Describe(args[0]));
    bool gives_complex = value_is(args[9], true);
    REQUIRE(gives_complex ? !is_onesided : !is_complex(framing.window), SJ_ERROR_ARGUMENT,
            "a complex signal needs both sides of its spectra, and a complex window needs 'return_complex'");
    int normalization = value_is(args[6], true) ? 1 : 2;
    Value frames = gives_complex ? Call("aten._fft_c2c", z, List(dim), normalization, false)
                                 : Call("aten._fft_c2r", z, List(dim), normalization, framing.length);

    Dims one_signal = {2, {size_of(z, dim - 1), Int(framing.length)}};
    Value weights = is_none(framing.window) ? Full(one_signal, 1, dtype_part(dtype_of(z)))
                                            : Expand(Mul(framing.window, framing.window), one_signal);
    int64_t start = value_is(args[5], true) ? framing.length / 2 : 0;
    const Sym *length = is_none(args[8]) ? NULL : as_sym(t, args[8]);
    Value envelope = overlapped(t, weights, &framing, start, length);
    Call("aten._assert_async.msg", Call("aten.all", Ge(Abs(envelope), 1e-11)), "the windows leave a gap");
    Value signal = Div(overlapped(t, windowed(t, frames, framing.window), &framing, start, length), envelope);
    return length ? Call("aten.constant_pad_nd", signal, List(0, sym_sub(length, size_of(signal, dim - 1))))
                  : signal;
}
