// Convolutions in which each channel has a filter of its own.
//
// An image, a filter and an output are each [samples, spatial dimensions..., channels], and a filter has one
// sample. Tap k joins output o to the image's pixel o * stride + k * dilation - padding. Each primitive takes
// two of the three, and sums their products over all such pairs into the third, whose spatial sizes are
// given. A pixel outside the image gives no term, so padding is neither stored nor multiplied.
#include "lib/ops/nn/convolution/depthwise.h"

#include "lib/ops/nn/convolution/convolution.h"

enum { SIZE = 2, STRIDE, PADDING, DILATION };

const Op *depthwise_op(DepthwiseMap map) {
    static const char *const names[] = {[TO_OUTPUT] = "stepjit.depthwise.default",
                                        [TO_IMAGE] = "stepjit.depthwise_transposed.default",
                                        [TO_FILTER] = "stepjit.depthwise_filter.default"};
    return op_named(names[map]);
}

DepthwiseMap depthwise_map(const Op *op) {
    return op == depthwise_op(TO_OUTPUT) ? TO_OUTPUT : op == depthwise_op(TO_IMAGE) ? TO_IMAGE : TO_FILTER;
}

Spacing depthwise_spacing(const Value *args, int axis) {
    return (Spacing){args[STRIDE].items[axis].number.integer, args[PADDING].items[axis].number.integer,
                     args[DILATION].items[axis].number.integer};
}

// Finds the element of the first operand that meets element `term` of the second in element `index` of the
// result. False if there is none.
static bool find_partner(DepthwiseMap map, const Value *args, const Array *first, const int64_t *index,
                         const int64_t *term, int64_t *partner) {
    int last = first->rank - 1;
    partner[0] = map == TO_FILTER ? term[0] : index[0];
    partner[last] = index[last];
    for (int d = 1; d < last; d++) {
        Spacing spacing = depthwise_spacing(args, d - 1);
        int64_t pixel = (map == TO_FILTER ? term : index)[d],
                shift = (map == TO_FILTER ? index : term)[d] * spacing.dilation - spacing.padding;
        if (map == TO_IMAGE && (pixel - shift) % spacing.stride) return false;
        partner[d] = map == TO_IMAGE ? (pixel - shift) / spacing.stride : pixel * spacing.stride + shift;
        if (partner[d] < 0 || partner[d] >= first->sizes[d]) return false;
    }
    return true;
}

static Number sum_at(DepthwiseMap map, const Value *args, const Array *a, const Array *b,
                     const int64_t *index) {
    Array terms = *b;
    int last = --terms.rank;
    Number total = {0};
    FOR_POSITIONS (term, &terms) {
        int64_t partner[SJ_MAX_RANK];
        term[last] = index[last];
        if (find_partner(map, args, a, index, term, partner))
            total =
                add_product(total, a, array_offset(a, partner, a->rank), b, array_offset(b, term, b->rank));
    }
    return total;
}

EVALUATE(depthwise_evaluate) {
    Array a = array_of(type_of(args[0])), b = array_of(type_of(args[1])), out = array_of(result);
    DepthwiseMap map = depthwise_map(op);
    FOR_POSITIONS (index, &out) array_store(&out, index, sum_at(map, args, &a, &b, index));
}

// The numbers of channels and of taps are constants.
static const Type *depthwise_infer(Trace *t, const Op *op, const Value *args) {
    DepthwiseMap map = depthwise_map(op);
    Dims a = sizes_of(args[0]), b = sizes_of(args[1]), sizes = as_dims(t, args[SIZE]);
    int spatial = sizes.rank;
    bool fits = spatial >= 1 && spatial <= MAX_SPATIAL_RANK && a.rank == spatial + 2 && b.rank == a.rank &&
                sym_equal(a.at[spatial + 1], b.at[spatial + 1]) &&
                sym_equal(b.at[0], map == TO_FILTER ? a.at[0] : Int(1));
    for (int i = STRIDE; i <= DILATION; i++) fits = fits && args[i].count == spatial;
    REQUIRE(fits, SJ_ERROR_SHAPE, "%s and %s do not give a result of %s", Describe(args[0]),
            Describe(args[1]), Describe(args[SIZE]));
    for (int i = 0; i < spatial; i++) sym_specialize(map == TO_FILTER ? sizes.at[i] : b.at[1 + i]);
    dims_insert(&sizes, 0, map == TO_FILTER ? Int(1) : a.at[0]);
    dims_push(&sizes, Int(sym_specialize(a.at[spatial + 1]).integer));
    return fresh_tensor(t, contracted_dtype(t, args[0], args[1]), &sizes, NULL);
}

#define DEPTHWISE(name, operands, ...)                                                                       \
    OPERATOR(name,                                                                                           \
             "stepjit::" #name "(" operands ", SymInt[] size, int[] stride, int[] padding, int[] dilation) " \
             "-> Tensor",                                                                                    \
             .traits = OP_INTERNAL, .infer = depthwise_infer, .evaluate = depthwise_evaluate, __VA_ARGS__)

DEPTHWISE(depthwise, "Tensor image, Tensor filter",
          .examples =
              "const f32[n,4,n,3], const f32[1,3,2,3], [2,n], [2,1], [1,0], [1,2]; "
              "! f32[2,4,3], f32[2,3,3], [2], [1], [0], [1]; ! b8[2,4,3], b8[1,3,3], [2], [1], [0], [1]");
DEPTHWISE(depthwise_transposed, "Tensor output, Tensor filter",
          .examples = "const f32[n,2,n,3], const f32[1,3,2,3], [4,2n+1], [1,2], [1,0], [2,1]");
DEPTHWISE(depthwise_filter, "Tensor image, Tensor output",
          .examples = "const f32[n,4,n,3], const f32[n,2,n,3], [3,2], [2,1], [1,0], [1,2]");
