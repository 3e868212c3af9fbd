// The library's tracer as a Python object, which is valid while the function that was given it runs.
#include "jit/python/extension/extension.h"
#include "lib/ops/compose.h"
#include "lib/ops/nn/generator.h"

typedef struct Tracer {
    PyObject_HEAD Trace *t; // NULL once the trace has ended
    sj_site site;
} Tracer;

typedef struct Traced {
    PyObject_HEAD Tracer *tracer;
    Value value;
} Traced;

static PyObject *to_python(Tracer *tracer, Value value) {
    if (is_none(value)) Py_RETURN_NONE;
    if (is_nest(value)) {
        PyObject *tuple = PyTuple_New(value.count);
        for (int i = 0; tuple && i < value.count; i++) {
            PyObject *item = to_python(tracer, value.items[i]);
            PyTuple_SET_ITEM(tuple, i, item);
            if (!item) Py_CLEAR(tuple);
        }
        return tuple;
    }
    Traced *traced = PyObject_New(Traced, &value_type);
    if (!traced) return NULL;
    traced->tracer = (Tracer *)Py_NewRef(tracer);
    traced->value = value;
    return (PyObject *)traced;
}

static const char *text_of(Trace *t, PyObject *string) {
    const char *text = string ? PyUnicode_AsUTF8(string) : NULL;
    REQUIRE(text, SJ_ERROR_ARGUMENT, "expected a string");
    return arena_string(t->arena, text);
}

static Value from_python(Trace *t, PyObject *object) {
    if (Py_IS_TYPE(object, &value_type)) {
        REQUIRE(((Traced *)object)->tracer->t == t, SJ_ERROR_ARGUMENT, "a value of another trace");
        return ((Traced *)object)->value;
    }
    if (object == Py_None) return NONE;
    if (PyBool_Check(object)) return value_bool(object == Py_True);
    if (PyFloat_Check(object)) return value_real(PyFloat_AS_DOUBLE(object));
    if (PyComplex_Check(object))
        return value_complex(t->arena, PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
    if (PyLong_Check(object)) {
        int overflows;
        int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflows);
        REQUIRE(!overflows, SJ_ERROR_UNSUPPORTED, "an integer does not fit in 64 bits");
        return value_int(integer);
    }
    if (PyUnicode_Check(object)) return value_string(text_of(t, object));
    if (PyTuple_Check(object) || PyList_Check(object)) {
        Value list = value_nest(t->arena, VALUE_LIST, NULL, (int)PySequence_Fast_GET_SIZE(object));
        for (int i = 0; i < list.count; i++)
            list.items[i] = from_python(t, PySequence_Fast_GET_ITEM(object, i));
        return list;
    }
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (object == PyTuple_GET_ITEM(shared.dtypes, dtype)) return value_dtype(dtype);
    PyObject *name = PyObject_Repr(object);
    DEFER(Py_DecRef, name);
    return value_name(text_of(t, name));
}

static Trace *live_trace(const Tracer *tracer) {
    REQUIRE(tracer->t, SJ_ERROR_ARGUMENT, "the trace has ended");
    return tracer->t;
}

typedef struct Mark {
    Trace *t;
    Node *last;
} Mark;

// Takes back what a failed operator recorded, so that the caller can try another way.
static void rewind_to(const Mark *mark) {
    mark->t->hidden = 0;
    for (Node *node = mark->t->graph->last; node != mark->last; node = node->previous)
        if (node->kind == NODE_CALL) graph_unlink(mark->t->graph, node);
}

static PyObject *tracer_apply(Tracer *self, PyObject *args, PyObject *kwargs) {
    TRY(raise_failure(sj_last_status()));
    Trace *t = live_trace(self);
    int count = (int)PyTuple_GET_SIZE(args) - 1;
    const Op *op = op_named(text_of(t, count < 0 ? NULL : PyTuple_GET_ITEM(args, 0)));
    ERROR_PLACE(self->site, op->short_name);
    trace_set_place(t, self->site, op->short_name);

    Value *values = NEW_ARRAY(t->arena, Value, count + (kwargs ? PyDict_GET_SIZE(kwargs) : 0));
    for (int i = 0; i < count; i++) values[i] = from_python(t, PyTuple_GET_ITEM(args, i + 1));
    PyObject *key, *item;
    for (Py_ssize_t at = 0; kwargs && PyDict_Next(kwargs, &at, &key, &item);)
        values[count++] = value_keyed(text_of(t, key), from_python(t, item));

    Mark mark = {t, t->graph->last};
    ON_FAILURE(rewind_to, &mark);
    return to_python(self, trace_apply(t, op, values, count));
}

static PyObject *tracer_locate(Tracer *self, PyObject *args) {
    const char *file;
    if (!PyArg_ParseTuple(args, "si", &file, &self->site.line)) return NULL;
    TRY(raise_failure(sj_last_status()));
    if (!same_string(file, self->site.file)) self->site.file = arena_string(live_trace(self)->arena, file);
    Py_RETURN_NONE;
}

static PyObject *tracer_arrange(Tracer *self, PyObject *args) {
    PyObject *tensor, *dims;
    if (!PyArg_ParseTuple(args, "OO!", &tensor, &PyTuple_Type, &dims)) return NULL;
    TRY(raise_failure(sj_last_status()));
    Trace *t = live_trace(self);
    Value x = from_python(t, tensor);
    Order order = as_order(from_python(t, dims), rank_of(x));
    return to_python(self, Call("stepjit.copy", x, strides_in_order(&type_of(x)->sizes, &order)));
}

static PyObject *tracer_use_random_state(Tracer *self, PyObject *state) {
    TRY(raise_failure(sj_last_status()));
    Trace *t = live_trace(self);
    trace_use_random_state(t, from_python(t, state));
    Py_RETURN_NONE;
}

static PyObject *tracer_symbol(Tracer *self, PyObject *args) {
    long long hint, least;
    if (!PyArg_ParseTuple(args, "LL", &hint, &least)) return NULL;
    TRY(raise_failure(sj_last_status()));
    const Sym *symbol = sym_symbol(live_trace(self)->symbols, NULL, NUMBER_INT, (Number){hint},
                                   (Range){least, INT64_MAX}, (Origin){0});
    return to_python(self, value_sym(symbol));
}

// A kind, and then a constant's value, a symbol's index or the operands. None if it is about reals.
static PyObject *formula_of(const Sym *sym) {
    if (sym->type == NUMBER_REAL) Py_RETURN_NONE;
    if (!sym->count)
        return Py_BuildValue("iL", sym->kind,
                             (long long)(sym->kind == SYM_SYMBOL ? sym->symbol : sym->hint.integer));
    PyObject *formula = PyTuple_New(sym->count + 1);
    for (int i = 0; formula && i <= sym->count; i++) {
        PyObject *item = i ? formula_of(sym->operands[i - 1]) : PyLong_FromLong(sym->kind);
        PyTuple_SET_ITEM(formula, i, item);
        if (!item) Py_CLEAR(formula);
    }
    return formula;
}

static PyObject *formulas_of(const Sym *const *syms, int count) {
    PyObject *formulas = PyTuple_New(count);
    for (int i = 0; formulas && i < count; i++) {
        PyObject *formula = formula_of(syms[i]);
        PyTuple_SET_ITEM(formulas, i, formula);
        if (!formula) Py_CLEAR(formulas);
    }
    return formulas;
}

static PyObject *tracer_guards(Tracer *self, PyObject *unused) {
    TRY(raise_failure(sj_last_status()));
    Trace *t = live_trace(self);
    const Sym **conditions = NEW_ARRAY(t->arena, const Sym *, t->symbols->guards.count);
    for (int i = 0; i < t->symbols->guards.count; i++) conditions[i] = t->symbols->guards.items[i].condition;
    return formulas_of(conditions, t->symbols->guards.count);
}

static PyMethodDef tracer_methods[] = {
    {"symbol", (PyCFunction)tracer_symbol, METH_VARARGS},
    {"guards", (PyCFunction)tracer_guards, METH_NOARGS},
    {"apply", (PyCFunction)(void (*)(void))tracer_apply, METH_VARARGS | METH_KEYWORDS},
    {"locate", (PyCFunction)tracer_locate, METH_VARARGS},
    {"arrange", (PyCFunction)tracer_arrange, METH_VARARGS},
    {"use_random_state", (PyCFunction)tracer_use_random_state, METH_O},
    {0},
};

PyTypeObject tracer_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Tracer",
    .tp_basicsize = sizeof(Tracer),
    .tp_methods = tracer_methods,
};

static PyObject *traced_layout(Traced *self, PyObject *unused) {
    TRY(raise_failure(sj_last_status()));
    live_trace(self->tracer);
    if (!is_tensor(self->value)) Py_RETURN_NONE;
    Array array = type_locate(type_of(self->value), NULL, NULL);
    return Py_BuildValue("ONN", PyTuple_GET_ITEM(shared.dtypes, array.dtype),
                         integer_tuple(array.sizes, array.rank), integer_tuple(array.strides, array.rank));
}

static PyObject *traced_sizes(Traced *self, PyObject *unused) {
    TRY(raise_failure(sj_last_status()));
    live_trace(self->tracer);
    if (!is_tensor(self->value)) Py_RETURN_NONE;
    const Dims *sizes = &type_of(self->value)->sizes;
    return formulas_of(sizes->at, sizes->rank);
}

static void traced_destroy(Traced *self) {
    Py_DECREF(self->tracer);
    PyObject_Free(self);
}

PyTypeObject value_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Value",
    .tp_basicsize = sizeof(Traced),
    .tp_dealloc = (destructor)traced_destroy,
    .tp_methods = (PyMethodDef[]){{"layout", (PyCFunction)traced_layout, METH_NOARGS},
                                  {"sizes", (PyCFunction)traced_sizes, METH_NOARGS},
                                  {0}},
};

static void end_trace(Tracer *tracer) {
    tracer->t = NULL;
    Py_DECREF(tracer);
}

Value trace_with_python(Trace *t, PyObject *lower, Value arguments) {
    HOLDING_GIL();
    Tracer *tracer = PyObject_New(Tracer, &tracer_type);
    REQUIRE(tracer, SJ_ERROR_MEMORY, "out of memory");
    DEFER(end_trace, tracer);
    tracer->t = t;
    tracer->site = (sj_site){0};
    t->grad_enabled = false; // PyTorch's autograd has run, and its operators are among those to come
    PyObject *result = PyObject_CallFunction(lower, "ON", tracer, to_python(tracer, arguments));
    REQUIRE(result, SJ_ERROR_ARGUMENT, "Python raised an exception");
    DEFER(Py_DecRef, result);
    REQUIRE(result != Py_None, SJ_ERROR_SHAPE, "the step must be recorded for these sizes");
    return from_python(t, result);
}

PyObject *trace_aside(PyObject *module, PyObject *function) {
    TRY(raise_failure(sj_last_status()));
    SCRATCH_ARENA(scratch);
    Trace *t = trace_create(shared.context, graph_create(scratch, sym_table_create(scratch)));
    trace_with_python(t, function, value_nest(scratch, VALUE_TUPLE, NULL, 0));
    Py_RETURN_NONE;
}
