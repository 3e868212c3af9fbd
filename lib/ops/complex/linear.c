// Sums, products and indexing of complex tensors, their norms, and the optimizers.
#include <string.h>

#include "lib/ops/complex/planes.h"

// Applies a linear primitive to each plane. `linear` has a bit for each argument that it is linear in.
static Value on_each_plane(Trace *t, const Op *op, const Value *args, unsigned linear) {
    sj_dtype dtype = dtype_of(args[0]);
    Value re = value_nest(t->arena, VALUE_TUPLE, args, op->parameter_count), im = value_copy(t->arena, re);
    for (int i = 0; i < op->parameter_count; i++) {
        bool is_linear = linear >> i & 1;
        REQUIRE(is_linear ? dtype_of(args[i]) == dtype : !is_complex(args[i]), SJ_ERROR_DTYPE,
                "'%s' cannot be %s, as '%s' is %s", op->parameters[i].name, Describe(args[i]),
                op->parameters[0].name, Describe(args[0]));
        if (!is_linear) continue;
        Planes z = planes_of(t, args[i], dtype);
        re.items[i] = z.re;
        im.items[i] = z.im;
    }
    re = trace_call(t, op, re);
    return join_planes(t, (Planes){re, trace_call(t, op, im)}, dtype);
}

COMPLEX_FORM(of_one_tensor, "stepjit.sum stepjit.gather") {
    return on_each_plane(t, op, args, 1);
}

COMPLEX_FORM(scatter, "stepjit.scatter") {
    REQUIRE(same_string(args[4].text, "sum") || same_string(args[4].text, "replace"), SJ_ERROR_DTYPE,
            "complex numbers cannot be scattered by '%s'", args[4].text);
    return on_each_plane(t, op, args, 1 | 1 << 3);
}

// A running product multiplies magnitudes and adds angles.
COMPLEX_FORM(scan, "stepjit.scan", .gradient = holomorphic_gradient) {
    if (same_string(args[2].text, "sum")) return on_each_plane(t, op, args, 1);
    REQUIRE(same_string(args[2].text, "prod"), SJ_ERROR_DTYPE, "complex numbers cannot be scanned by '%s'",
            args[2].text);
    Value z = Cast(args[0], SJ_C128), sizes = Call(op->name, Abs(z), args[1], "prod", args[3]);
    Value angles = Call(op->name, Call("aten.angle", z), args[1], "sum", args[3]);
    return Cast(Call("aten.polar", sizes, angles), dtype_of(args[0]));
}

COMPLEX_FORM(matrix_product, "stepjit.product") {
    sj_dtype dtype = type_of(args[0])->dtype;
    REQUIRE(type_of(args[1])->dtype == dtype, SJ_ERROR_DTYPE, "dtypes differ: %s and %s", Describe(args[0]),
            Describe(args[1]));
    Planes z = planes_of(t, args[0], dtype), w = planes_of(t, args[1], dtype);
    return join_planes(t, planes_product(t, op->name, z, w), dtype);
}

COMPLEX_FORM(norm, "linalg_vector_norm") {
    sj_dtype dtype = dtype_or(args[4], dtype_of(args[0]));
    REQUIRE(is_complex(args[0]) && dtype_is_complex(dtype) && !is_complex(args[1]), SJ_ERROR_DTYPE,
            "the order must be real, and the tensor and the dtype both real or both complex");
    return Call(op->name, Abs(Cast(args[0], dtype)), args[1], args[2], args[3]);
}

// The variances of the two planes add up.
COMPLEX_FORM(spread, "var var_mean std std_mean") {
    sj_dtype dtype = type_of(args[0])->dtype;
    const Op *variance = op_named(format(t->arena, "aten.var%s", op->name + strlen("aten.std")));
    for (int i = 1; i < op->parameter_count; i++)
        REQUIRE(!is_complex(args[i]), SJ_ERROR_DTYPE, "'%s' cannot be complex", op->parameters[i].name);
    Value planes = Call("stepjit.parts", args[0]), results[2];
    for (int part = 0; part < 2; part++) {
        Value own = value_nest(t->arena, VALUE_TUPLE, args, op->parameter_count);
        own.items[0] = planes.items[part];
        results[part] = trace_call(t, variance, own);
    }
    bool has_mean = is_nest(results[0]);
    Value spread = has_mean ? Add(results[0].items[0], results[1].items[0]) : Add(results[0], results[1]);
    if (op->short_name[0] == 's') // without a NaN in the gradient at 0
        spread = Where(Eq(spread, 0), 0, Sqrt(Where(Eq(spread, 0), 1, spread)));
    if (!has_mean) return spread;
    return Tuple(spread, join_planes(t, (Planes){results[0].items[1], results[1].items[1]}, dtype));
}

static Value pairs_of_leaf(Value leaf, void *trace) {
    return as_pairs(trace, leaf);
}

// As in PyTorch, an optimizer takes a complex number for two reals.
COMPLEX_FORM(optimizer, "stepjit.sgd_ stepjit.adam_ stepjit.adagrad_ stepjit.rmsprop_ stepjit.adadelta_ "
                        "stepjit.adamax_ stepjit.nadam_ stepjit.radam_") {
    Value own = value_nest(t->arena, VALUE_TUPLE, args, op->parameter_count);
    for (int i = 0; i < own.count; i++) {
        REQUIRE(!is_complex(args[i]), SJ_ERROR_DTYPE, "'%s' cannot be complex", op->parameters[i].name);
        FOR_EACH (item, args[i])
            REQUIRE(!op->parameters[i].is_mutated || !is_conjugate_view(*item), SJ_ERROR_ARGUMENT,
                    "'%s' cannot hold a conjugate view", op->parameters[i].name);
    }
    return trace_call(t, op, value_map(t->arena, own, pairs_of_leaf, t));
}
