// A sum of products in any number of dimensions. Over views of an image's patches it is a convolution.
#include "lib/ops/nn/convolution/convolution.h"

Number add_product(Number total, const Array *a, int64_t a_offset, const Array *b, int64_t b_offset) {
    Number x = element_load(a->data, a->dtype, a_offset), y = element_load(b->data, b->dtype, b_offset);
    if (dtype_is_real(a->dtype)) return (Number){.real = total.real + x.real * y.real};
    return (Number){.integer = WRAP(total.integer, +, WRAP(x.integer, *, y.integer))};
}

// `terms` has the sizes of the summed dimensions, and 1 for the others.
static Number sum_of_products(const Array *a, const Array *b, const int64_t *index, const Array *terms) {
    int rank = terms->rank;
    int64_t a_start = array_offset(a, index, rank), b_start = array_offset(b, index, rank);
    Number total = {0};
    FOR_POSITIONS (term, terms)
        total = add_product(total, a, a_start + array_offset(a, term, rank), b,
                            b_start + array_offset(b, term, rank));
    return total;
}

// A dimension that the result lacks is summed too.
EVALUATE(contract_evaluate) {
    Array a = array_of(type_of(args[0])), b = array_of(type_of(args[1])), out = array_of(result), terms = a;
    DimSet summed = as_dim_set(args[2], out.rank);
    for (; out.rank < a.rank; out.rank++)
        summed |= 1U << out.rank, out.sizes[out.rank] = 1, out.strides[out.rank] = 0;
    for (int d = 0; d < out.rank; d++)
        terms.sizes[d] = !dim_in(summed, d) ? 1 : a.sizes[d] == 1 ? b.sizes[d] : a.sizes[d];
    FOR_POSITIONS (index, &out) array_store(&out, index, sum_of_products(&a, &b, index, &terms));
}

static Dims summed_sizes(Trace *t, Dims sizes, Value dims) {
    DimSet summed = as_dim_set(dims, sizes.rank);
    for (int d = 0; d < sizes.rank; d++)
        if (dim_in(summed, d)) sizes.at[d] = sym_int(t->symbols, 1);
    return sizes;
}

sj_dtype contracted_dtype(Trace *t, Value a, Value b) {
    sj_dtype dtype = type_of(a)->dtype;
    REQUIRE(dtype == dtype_of(b) && dtype == dtype_arithmetic(dtype) && dtype != SJ_BOOL, SJ_ERROR_DTYPE,
            "%s and %s cannot be contracted", Describe(a), Describe(b));
    return dtype;
}

GRADIENT(contract_gradient) {
    return Mul(Expand(b->grad, broadcast_sizes(t, b->args, 2)), b->args[1 - arg]);
}

// stepjit.sum of the broadcast product. The operands have one rank and one dtype, which is not half
// precision.
PRIMITIVE(contract, "stepjit::contract(Tensor self, Tensor other, int[] dims) -> Tensor",
          .evaluate = contract_evaluate, .gradient = contract_gradient,
          .examples = "x[n,2,3,4,1], x[1,1,3,4,5], [2,3]; x[n,2,3,1], x[n,2,1,5], [0,1]; x[n,3,5], x[1,3,5], "
                      "[1]; x[2,3,n]@210, x[1,3,n], [1,2]; x[2,0,1], x[1,0,3], [1]") {
    require_rank(t, args[1], rank_of(args[0]), "the second operand");
    sj_dtype dtype = contracted_dtype(t, args[0], args[1]);
    Dims sizes = summed_sizes(t, broadcast_sizes(t, args, 2), args[2]);
    return fresh_tensor(t, dtype, &sizes, NULL);
}

static bool is_in_pairs(Trace *t, Value x) {
    const Type *type = type_of(x);
    const Sym *two = sym_int(t->symbols, 2);
    int last = type->sizes.rank - 1;
    bool fits = type->dtype == SJ_BF16 && last >= 0 && sym_equal(type->sizes.at[last], two) &&
                sym_equal(type->strides.at[last], sym_int(t->symbols, 1));
    for (int d = 0; fits && d < last; d++)
        fits = sym_is(type->sizes.at[d], 1) || !sym_decide(sym_mod(type->strides.at[d], two));
    return fits;
}

// The same with sums of f32, for operands of bf16 that have one more dimension, which is summed too. It holds
// pairs that are contiguous, and all other strides are even.
PRIMITIVE(contract_pairs, "stepjit::contract_pairs(Tensor self, Tensor other, int[] dims) -> Tensor",
          .traits = OP_INTERNAL, .evaluate = contract_evaluate,
          .examples = "const bf16[n,3,1,2], const bf16[1,3,5,2], [1]; ! f32[2,3,1,2], f32[1,3,5,2], [1]") {
    require_rank(t, args[1], rank_of(args[0]), "the second operand");
    Dims sizes = broadcast_sizes(t, args, 2);
    REQUIRE(is_in_pairs(t, args[0]) && is_in_pairs(t, args[1]), SJ_ERROR_DTYPE,
            "%s and %s are not in pairs of bf16", Describe(args[0]), Describe(args[1]));
    sizes.rank--;
    sizes = summed_sizes(t, sizes, args[2]);
    return fresh_tensor(t, SJ_F32, &sizes, NULL);
}
