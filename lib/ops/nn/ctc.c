// Connectionist temporal classification: the loss of a sequence of labels, over all its alignments in time.
//
// A target of L labels has 2L + 1 states, with blanks around each label. One primitive sums over the paths
// through the states. The gradient runs it again, on each sample reversed in time and in its states.
#include <math.h>

#include "lib/ops/nn/losses.h"

#define Gather(x, dim, index) Call("stepjit.gather", x, dim, index)

EVALUATE(paths_evaluate) {
    Array scores = array_of(type_of(args[0])), skips = array_of(type_of(args[1])), out = array_of(result);
    FOR_POSITIONS (at, &out) {
        double sum = at[2] < 2 ? 0 : -HUGE_VAL;
        if (at[1] > 0) {
            double ways[3] = {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL};
            for (int back = 0; back < 3 && back <= at[2]; back++)
                ways[back] = array_load(&out, (const int64_t[]){at[0], at[1] - 1, at[2] - back}, 3).real;
            if (!array_load(&skips, (const int64_t[]){at[0], at[2]}, 2).integer) ways[2] = -HUGE_VAL;
            double peak = fmax(ways[0], fmax(ways[1], ways[2]));
            if (peak == -HUGE_VAL) peak = 0;
            sum = peak + log(exp(ways[0] - peak) + exp(ways[1] - peak) + exp(ways[2] - peak));
        }
        array_store(&out, at, (Number){.real = sum + array_load(&scores, at, 3).real});
    }
}

static void require_scores(Trace *t, Value scores, const char *noun) {
    require_rank(t, scores, 3, noun);
    REQUIRE(dtype_of(scores) == SJ_F32 || dtype_of(scores) == SJ_F64, SJ_ERROR_DTYPE,
            "expected f32 or f64, got %s", Describe(scores));
}

// For each of [batch, time, states], the log of the sum of exp(a path's scores) over the paths that end
// there. A path starts in state 0 or 1. At each step it stays or goes on by one, or by two into a state for
// which `skips`, which is [batch, states], is true.
PRIMITIVE(paths, "stepjit::ctc_paths(Tensor scores, Tensor skips) -> Tensor", .evaluate = paths_evaluate,
          .examples = "const x[n,6,7], b8[n,7]; const x[2,21,37]@210, b8[2,37]@10; const x[1,n,n], b8[1,n]; "
                      "const x[2,3,1], b8[2,1]; const x[1,3,4]{0,-inf,1}, b8[1,4]{1}; ! x[1,2,3], b8[1,2]") {
    require_scores(t, args[0], "the scores");
    require_sizes(t, args[1], (Dims){2, {size_of(args[0], 0), size_of(args[0], 2)}}, "the skips");
    REQUIRE(dtype_of(args[1]) == SJ_BOOL, SJ_ERROR_DTYPE, "the skips must be bool, not %s",
            Describe(args[1]));
    return fresh_tensor(t, dtype_of(args[0]), &type_of(args[0])->sizes, NULL);
}

// All tensors are [batch, time, classes or states], or broadcast to that.
typedef struct Alignment {
    Value log_probs, frames, last_state;
    Value targets, starts; // all labels in one row, and where each sample's begin
    Value blank, time, state;
} Alignment;

static bool is_of_integers(Value x) {
    return is_tensor(x) && dtype_category(dtype_of(x)) == NUMBER_INT;
}

// From a list or a tensor.
static Value read_lengths(Trace *t, Value lengths, const Sym *batch, const Sym *most, const char *noun) {
    if (is_nest(lengths)) {
        Value items = value_nest(t->arena, VALUE_LIST, lengths.items, lengths.count);
        FOR_EACH (item, items) *item = Cast(*item, SJ_I64);
        lengths = items.count ? Call("aten.stack", items) : Full(((Dims){1, {Int(0)}}), 0, SJ_I64);
    }
    REQUIRE(is_of_integers(lengths), SJ_ERROR_DTYPE, "the %ss must be integers, not %s", noun,
            Describe(lengths));
    REQUIRE(sym_equal(numel_of(lengths), batch), SJ_ERROR_SHAPE,
            "expected %s %ss, one for each sample, got %s", sym_text(batch), noun, Describe(lengths));
    lengths = Reshape(Cast(lengths, SJ_I64), List(batch, 1, 1));
    return Call("stepjit.require", lengths, And(Ge(lengths, 0), Le(lengths, most)),
                format(t->arena, "the %s {} is not from 0 to {}", noun), most);
}

// `args` are the log-probabilities, the targets and the two kinds of lengths. Without `states`, there are
// enough for the longest target that the lengths could describe.
static Alignment read_alignment(Trace *t, const Value *args, Value blank, const Sym *states) {
    Value targets = args[1];
    require_scores(t, args[0], "the log-probabilities");
    REQUIRE(sym_decide(numel_of(args[0])), SJ_ERROR_SHAPE, "the log-probabilities %s are empty",
            Describe(args[0]));
    const Sym *time = size_of(args[0], 0), *batch = size_of(args[0], 1);
    REQUIRE(sym_decide(as_sym(t, And(Ge(blank, 0), Lt(blank, size_of(args[0], 2))))), SJ_ERROR_ARGUMENT,
            "the blank %s is no class of %s", Describe(blank), Describe(args[0]));
    REQUIRE(is_of_integers(targets), SJ_ERROR_DTYPE, "the targets must be integers, not %s",
            Describe(targets));
    bool is_padded = rank_of(targets) == 2;
    REQUIRE(is_padded ? sym_equal(size_of(targets, 0), batch) : rank_of(targets) == 1, SJ_ERROR_SHAPE,
            "the targets must be one row, or a row for each sample of %s, not %s", Describe(args[0]),
            Describe(targets));
    const Sym *longest = size_of(targets, is_padded);
    if (states) longest = sym_min(longest, sym_floor_div(states, Int(2)));
    Value lengths = read_lengths(t, args[3], batch, longest, "target length"), starts;
    if (is_padded) {
        starts = Mul(positions(t, batch, 0, 3), size_of(targets, 1));
    } else {
        Value total = Sum(lengths, 1);
        Call("stepjit.require", total, Eq(total, numel_of(targets)),
             "the target lengths add up to {}, but there are {} labels", numel_of(targets));
        starts = Sub(Call("aten.cumsum", lengths, 0), lengths);
    }
    if (is_nest(args[3])) {
        longest = Int(0);
        FOR_EACH (length, args[3]) longest = sym_max(longest, sym_min(as_sym(t, *length), numel_of(targets)));
    }
    Value row = sym_decide(numel_of(targets)) ? Cast(targets, SJ_I64) : Cast(blank, SJ_I64);
    return (Alignment){Transpose(args[0], 0, 1),
                       read_lengths(t, args[2], batch, time, "input length"),
                       Mul(lengths, 2),
                       Reshape(row, List(1, 1, numel_of(row))),
                       starts,
                       blank,
                       positions(t, time, 1, 3),
                       positions(t, states ? states : sym_offset(sym_scale(longest, 2), 1), 2, 3)};
}

// The class of each of those states. Any that a target does not have is blank.
static Value classes_of(Trace *t, const Alignment *a, Value states) {
    Value is_label = And(Eq(And(states, 1), 1), And(Gt(states, 0), Lt(states, a->last_state)));
    Value places = Add(a->starts, Call("aten.bitwise_right_shift.Tensor", states, 1));
    Value labels = Gather(Expand(a->targets, List(size_of(places, 0), 1, size_of(a->targets, 2))), 2, places);
    return checked_index(t, Where(is_label, labels, a->blank), size_of(a->log_probs, 2), "label");
}

// A path may skip the blank between two labels that differ.
static Value sum_paths(Trace *t, Value log_probs, Value classes, Value state) {
    Value skips = Ne(classes, Gather(classes, 2, Sub(state, 2)));
    return Call("stepjit.ctc_paths", Gather(log_probs, 2, classes), drop_dims(t, skips, 1U << 1));
}

static Value ctc_forward(Trace *t, const Op *op, const Value *args) {
    Alignment a = read_alignment(t, args, args[4], NULL);
    Value forward = sum_paths(t, a.log_probs, classes_of(t, &a, a.state), a.state);
    Value final = Gather(forward, 1, Sub(a.frames, 1)), is_empty = Eq(a.last_state, 0);
    Value likelihood = Call("aten.logaddexp", Gather(final, 2, a.last_state),
                            Where(is_empty, -HUGE_VAL, Gather(final, 2, Sub(a.last_state, 1))));
    Value without_frames = Cast(Where(is_empty, 0.0, -HUGE_VAL), dtype_of(forward));
    return Tuple(Flatten(Neg(Where(Gt(a.frames, 0), likelihood, without_frames))), forward);
}

// As in PyTorch, this is the gradient for the logits of which the log-probabilities are the log-softmax. It
// passes through that log-softmax unchanged. Where a probability or the likelihood is 0, it is NaN.
static Value ctc_backward(Trace *t, const Op *op, const Value *args) {
    Value forward = args[6];
    require_rank(t, forward, 3, "log_alpha");
    Alignment a = read_alignment(t, args + 1, args[7], size_of(forward, 2));
    const Sym *batch = size_of(a.log_probs, 0);
    require_sizes(t, forward, (Dims){3, {batch, size_of(a.log_probs, 1), size_of(forward, 2)}}, "log_alpha");
    require_sizes(t, args[0], (Dims){1, {batch}}, "the gradient");
    require_sizes(t, args[5], (Dims){1, {batch}}, "the loss");
    for (int i = 5; i <= 6; i++) require_same_dtype(t, args[1], args[i]);
    Value loss = along(t, args[5], 0, 3), classes = classes_of(t, &a, a.state);

    Value earlier = Sub(Sub(a.frames, 1), a.time), mirrored = Sub(a.last_state, a.state);
    Value backward = sum_paths(t, Gather(a.log_probs, 1, earlier), classes_of(t, &a, mirrored), a.state);
    backward = Gather(Gather(backward, 1, earlier), 2, mirrored);
    Value shares = Exp(Add(Sub(Add(forward, backward), Gather(a.log_probs, 2, classes)), loss));
    Value slopes = Call("stepjit.scatter", contiguous(t, Exp(a.log_probs)), 2, classes,
                        Where(Ge(mirrored, 0), Neg(shares), 0), "sum");

    Value is_impossible = Eq(loss, HUGE_VAL), counts = Ge(earlier, 0);
    slopes = Where(Or(is_impossible, Eq(a.log_probs, -HUGE_VAL)), (double)NAN, slopes);
    if (value_is(args[8], true)) counts = And(counts, Not(is_impossible));
    Value grad = along(t, Cast(args[0], dtype_of(slopes)), 0, 3);
    return contiguous(t, Transpose(Where(counts, Mul(slopes, grad), 0), 0, 1));
}

GRADIENT(ctc_gradient) {
    const Value *args = b->args, *saved = b->result.items;
    return Call(is_nest(args[2]) ? "aten._ctc_loss_backward" : "aten._ctc_loss_backward.Tensor",
                b->grad.items[0], args[0], args[1], args[2], args[3], saved[0], saved[1], args[4], args[5]);
}

// The mean is over the samples, each divided by its target's length.
static Value ctc_loss(Trace *t, const Op *op, const Value *args) {
    bool is_one = rank_of(args[0]) == 2;
    Value log_probs = is_one ? Unsqueeze(args[0], 1) : args[0];
    Value losses = Call(is_nest(args[2]) ? "aten._ctc_loss" : "aten._ctc_loss.Tensor", log_probs, args[1],
                        args[2], args[3], args[4], args[6])
                       .items[0];
    const Sym *batch = size_of(losses, 0);
    if (value_is(args[6], true)) losses = Where(Eq(losses, HUGE_VAL), 0, losses);
    if (read_reduction(t, args[5]) == REDUCTION_MEAN) {
        Value lengths = read_lengths(t, args[3], batch, numel_of(args[1]), "target length");
        losses = Div(losses, Flatten(Maximum(lengths, 1)));
    }
    return reduced_by(t, is_one ? drop_dims(t, losses, 1) : losses, args[5], Lift(batch), dtype_of(losses));
}

#define OPERANDS(type) "Tensor log_probs, Tensor targets, " type " input_lengths, " type " target_lengths, "
#define INFINITY_OPTION "bool zero_infinity=False) -> "

#define CTC(id, overload, public_overload, type, forward_examples, backward_examples, loss_examples)        \
    OPERATOR(id##_forward,                                                                                  \
             "aten::_ctc_loss" overload "(" OPERANDS(type) "int blank=0, " INFINITY_OPTION                  \
                                                           "(Tensor, Tensor)",                              \
             .traits = OP_ESTIMATES_GRADIENT, .compose = ctc_forward, .gradient = ctc_gradient,             \
             .examples = (forward_examples));                                                               \
    OPERATOR(id##_backward,                                                                                 \
             "aten::_ctc_loss_backward" overload "(Tensor grad, " OPERANDS(                                 \
                 type) "Tensor neg_log_likelihood, Tensor log_alpha, int blank, " INFINITY_OPTION "Tensor", \
             .compose = ctc_backward, .examples = (backward_examples));                                     \
    OPERATOR(id##_loss,                                                                                     \
             "aten::ctc_loss" public_overload                                                               \
             "(" OPERANDS(type) "int blank=0, int reduction=Mean, " INFINITY_OPTION "Tensor",               \
             .traits = OP_INLINE | OP_ESTIMATES_GRADIENT, .compose = ctc_loss, .examples = (loss_examples))

#define SCORES(sizes) "x[" sizes "](-3..0), "
#define SAVED "const x[2](1..2), const x[2,4,5](-3..0), 0"

CTC(listed, "", ".IntList", "int[]", SCORES("5,2,n") "i64[2,3]{1,1,0,1,1,0}, [5,5], [2,2]",
    "const x[2], const " SCORES("4,2,3") "i64[3]{1,2,2}, [4,3], [2,1], " SAVED,
    SCORES("6,3,4") "i64[3,3]{1,1,2,3,0,0}, [6,4,2], [3,1,0]; " SCORES(
        "4,2,3") "i32[4]{0,0,0,1}, [4,3], [3,1], 2, 0, True; " SCORES("2,2,3") "i64[2,0], [0,2], [0,0], 0, "
                                                                               "2; "
                                                                               "! x[2,1,3], i64[1,1]{1}, "
                                                                               "[3], [1]; ! x[2,1,3], "
                                                                               "i64[1,1]{1}, [2], [2]; ! "
                                                                               "x[2,1,3], i64[2]{1}, [2], "
                                                                               "[1]; "
                                                                               "! x[2,1,3], i64[1,1]{1}, "
                                                                               "[2], [1], 3");

CTC(stored, ".Tensor", ".Tensor", "Tensor", SCORES("5,n,3") "i64[n,2](1..3), i64[n]{5}, i64[n]{2}",
    "const x[2], const " SCORES("4,2,3") "i64[2,2](1..3), i64[2]{4,3}, i64[2]{2,1}, " SAVED,
    SCORES("7,n,4") "i64[n,3](1..4), i64[n]{7,5,6}, i64[n]{3,2,0}; " SCORES(
        "5,3") "i64[2]{2,1}, i64[]{4}, i64[]{2}, 0, 0; "
               "const " SCORES("2,2,3") "i64[3]{1}, i32[2]{2,0}, i32[2]{2,1}, 0, 0; "
                                        "! x[2,1,3], i64[1,1]{1}, i64[1]{-1}, i64[1]{1}; ! x[2,1,3], "
                                        "i64[1,1]{1}, f32[1]{2}, i64[1]{1}");
