// What all pointwise primitives share: broadcasting, promotion, evaluation, and folding on numbers.
#include "lib/ops/define.h"

static bool all_numbers(const Op *op, const Value *args) {
    for (int i = 0; i < op->parameter_count; i++)
        if (!is_number(args[i])) return false;
    return true;
}

static int first_scale_factor(const Op *op) {
    int count = op->parameter_count;
    while (count > 1 && op->parameters[count - 1].kind == PARAMETER_SCALAR) count--;
    return count;
}

static sj_dtype promoted_dtype(const Op *op, const Value *args) {
    Promotion promotion = op->pointwise->promotion;
    int first = promotion == PROMOTE_SELECTION;
    sj_dtype dtype = common_dtype(args + first, first_scale_factor(op) - first);
    if (promotion == PROMOTE_TO_REAL && !dtype_is_real(dtype)) dtype = SJ_F32;
    if (!all_numbers(op, args)) return dtype;
    return dtype == SJ_BOOL && promotion == PROMOTE_ARITHMETIC ? SJ_I64 : dtype_widest(dtype_category(dtype));
}

static sj_dtype result_dtype(const Op *op, const Value *args) {
    return op->pointwise->promotion == PROMOTE_COMPARISON ? SJ_BOOL : promoted_dtype(op, args);
}

static bool has_one_element(Value x) {
    return !is_tensor(x) || sym_is(numel_of(x), 1);
}

sj_dtype pointwise_operand_dtype(const Op *op, const Value *args, int arg) {
    sj_dtype dtype = promoted_dtype(op, args);
    if (op->pointwise->promotion == PROMOTE_SELECTION) return arg == 0 ? SJ_BOOL : dtype;
    if (dtype == SJ_BOOL) return op->pointwise->promotion == PROMOTE_BITWISE ? dtype : SJ_U8;
    return op->traits & OP_SCALES && arg == 1 && has_one_element(args[1]) ? dtype_arithmetic(dtype) : dtype;
}

static void check_dtypes(Trace *t, const Op *op, const Value *args) {
    sj_dtype dtype = promoted_dtype(op, args);
    if (op->pointwise->promotion == PROMOTE_BITWISE)
        REQUIRE(!dtype_is_real(dtype), SJ_ERROR_DTYPE, "needs integers or bools, not %s",
                sj_dtype_name(dtype));
    if (op->pointwise->promotion == PROMOTE_SELECTION)
        REQUIRE(dtype_of(args[0]) <= SJ_U8, SJ_ERROR_DTYPE, "the condition must be bool, not %s",
                Describe(args[0]));
    for (int i = first_scale_factor(op); i < op->parameter_count; i++)
        REQUIRE(dtype_is_real(dtype) || !dtype_is_real(dtype_of(args[i])), SJ_ERROR_DTYPE,
                "'%s' must be an integer for %s operands", op->parameters[i].name, sj_dtype_name(dtype));
}

const Type *pointwise_infer(Trace *t, const Op *op, const Value *args) {
    check_dtypes(t, op, args);
    Dims sizes = broadcast_sizes(t, args, op->parameter_count);
    if (all_numbers(op, args))
        return graph_new_type(t->graph, TYPE_NUMBER, result_dtype(op, args), &sizes, &sizes);
    Dims strides = broadcast_strides(t, args, op->parameter_count, &sizes);
    return fresh_tensor(t, result_dtype(op, args), &sizes, &strides);
}

static void evaluate_into(const Op *op, const Value *args, const Array *result) {
    Number cells[MAX_POINTWISE_OPERANDS];
    Array operands[MAX_POINTWISE_OPERANDS];
    sj_dtype dtypes[MAX_POINTWISE_OPERANDS];
    int count = op->parameter_count;
    for (int i = 0; i < count; i++) {
        operands[i] = operand_array(args[i], &cells[i]);
        dtypes[i] = pointwise_operand_dtype(op, args, i);
    }
    bool is_real = dtype_is_real(promoted_dtype(op, args));
    FOR_POSITIONS (index, result) {
        Number x[MAX_POINTWISE_OPERANDS] = {0};
        for (int i = 0; i < count; i++) {
            x[i] = array_load(&operands[i], index, result->rank);
            if (operands[i].dtype != dtypes[i])
                x[i] = element_convert(x[i], dtype_category(operands[i].dtype), dtypes[i]);
            if (is_real && !dtype_is_real(dtypes[i])) x[i].real = (double)x[i].integer;
        }
        Number y = is_real ? (Number){.real = op->pointwise->real(x[0].real, x[1].real, x[2].real)}
                           : (Number){op->pointwise->integer(x[0].integer, x[1].integer, x[2].integer)};
        array_store(result, index, element_convert(y, is_real ? NUMBER_REAL : NUMBER_INT, result->dtype));
    }
}

void pointwise_evaluate(const Op *op, const Value *args, const Type *result) {
    Array array = array_of(result);
    evaluate_into(op, args, &array);
}

Number pointwise_combine(const Pointwise *combine, sj_dtype dtype, Number a, Number b) {
    return dtype_is_real(dtype) ? (Number){.real = combine->real(a.real, b.real, 1)}
                                : (Number){combine->integer(a.integer, b.integer, 1)};
}

bool pointwise_fold(Trace *t, const Op *op, const Value *args, Value *result) {
    bool all_literal = true;
    for (int i = 0; i < op->parameter_count; i++) {
        if (!is_static_number(args[i])) return false;
        all_literal &= is_literal_number(args[i]);
    }
    check_dtypes(t, op, args);
    if (all_literal) {
        Number cell = {0};
        Array array = {&cell, result_dtype(op, args)};
        evaluate_into(op, args, &array);
        *result = value_number(dtype_category(array.dtype), element_load(&cell, array.dtype, 0));
        return true;
    }
    const Sym *operands[MAX_POINTWISE_OPERANDS];
    for (int i = 0; i < op->parameter_count; i++) {
        operands[i] = as_sym(t, args[i]);
        if (operands[i]->length >= LONG_SYM_LENGTH) return false;
    }
    // A long computation on reals, as by a loop, goes on as nodes. Integers stay symbolic, as they may be
    // sizes.
    for (int i = 0; i < op->parameter_count; i++)
        if (operands[i]->type == NUMBER_REAL && operands[i]->length > MAX_SYM_LENGTH / 100) return false;
    const Sym *folded = op->symbolic ? op->symbolic(operands) : NULL;
    if (folded) *result = value_sym(folded);
    return folded;
}
