// The operator that stands for one which is left to PyTorch. Compiled code calls it on the calling thread.
#include "jit/python/extension/extension.h"
#include "lib/ops/define.h"

static PyObject *operand_to_python(Value operand) {
    Number cell;
    Array array = operand_array(operand, &cell);
    if (is_tensor(operand)) return array_to_torch(&array, NULL);
    Number number = element_load(array.data, array.dtype, 0);
    if (dtype_is_real(array.dtype)) return PyFloat_FromDouble(number.real);
    return array.dtype == SJ_BOOL ? PyBool_FromLong(number.integer) : PyLong_FromLongLong(number.integer);
}

static void set_item(PyObject *tuple, int index, PyObject *item) {
    REQUIRE(item, SJ_ERROR_MEMORY, "cannot hand a value to Python");
    PyTuple_SET_ITEM(tuple, index, item);
}

EVALUATE(fallback_evaluate) {
    HOLDING_GIL();
    Value operands = args[2];
    PyObject *all = PyTuple_New(operands.count + result->count);
    REQUIRE(all, SJ_ERROR_MEMORY, "out of memory");
    DEFER(Py_DecRef, all);
    for (int i = 0; i < operands.count; i++) set_item(all, i, operand_to_python(operands.items[i]));
    for (int i = 0; i < result->count; i++) {
        Array array = array_of(result->items[i]);
        set_item(all, operands.count + i, array_to_torch(&array, NULL));
    }
    PyObject *function = (PyObject *)(intptr_t)args[1].number.integer; // NOLINT(performance-no-int-to-ptr)
    PyObject *outcome = PyObject_CallObject(function, all);
    REQUIRE(outcome, SJ_ERROR_VALUE, "%s raised an exception", args[0].text);
    DEFER(Py_DecRef, outcome);
    REQUIRE(outcome == Py_True, SJ_ERROR_SHAPE, "%s gave other results than when it was recorded",
            args[0].text);
}

// `function` is the id of a Python callable that outlives the graph. It takes the operands and then the
// results, which it fills, and gives whether it could. Each of `results` is [dtype, sizes, order of
// dimensions in memory].
PRIMITIVE(fallback, "stepjit::pytorch(str name, int function, Any[] operands, Any[] results) -> Tensor[]",
          .traits = OP_HOST | OP_EFFECT | OP_FALLIBLE | OP_DETACHED | OP_COMPLEX,
          .evaluate = fallback_evaluate) {
    const Type **items = NEW_ARRAY(t->arena, const Type *, args[3].count);
    for (int i = 0; i < args[3].count; i++) {
        const Value *result = args[3].items[i].items;
        Dims sizes = as_dims(t, result[1]);
        Order order = as_order(result[2], sizes.rank);
        Dims strides = strides_in_order(&sizes, &order);
        items[i] = fresh_tensor(t, result[0].dtype, &sizes, &strides);
    }
    return NEW(t->arena, Type, TYPE_LIST, .count = args[3].count, .items = items);
}
