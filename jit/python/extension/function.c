// A compiled function whose graphs come from Python.
#include "jit/python/extension/extension.h"

#include <stepjit/function.h>

#include "jit/runtime/function.h"
#include "lib/trace/handles.h"

struct Compiled {
    PyObject_HEAD sj_function *function;
    Arena arena;
    Vec(Origin) dynamic_sizes;
    long long compiles, evictions; // these three as far as they are counted in `shared`
    double compile_seconds;
};

// What the thread's innermost call would trace with. It differs from call to call, unlike sj_jit's `user`.
typedef struct Pending {
    PyObject *lower;
    int count;
} Pending;

static _Thread_local Pending pending;

static sj_value trace_pending(sj_trace *trace, const sj_value *args, void *user) {
    RECORDING((sj_site){0}, NULL, POISON);
    Value arguments = value_nest(t->arena, VALUE_TUPLE, NULL, pending.count);
    for (int i = 0; i < pending.count; i++) arguments.items[i] = handle_value(t, args[i]);
    return handle_of(t, trace_with_python(t, pending.lower, arguments));
}

static void count_compiles(Compiled *self) {
    int64_t compiles = sj_function_count(self->function, SJ_COUNT_COMPILES);
    if (compiles == self->compiles) return;
    double seconds = sj_function_compile_seconds(self->function);
    shared.compiles += compiles - self->compiles;
    shared.compile_seconds += seconds - self->compile_seconds;
    int64_t evictions = sj_function_count(self->function, SJ_COUNT_EVICTIONS);
    shared.evictions += evictions - self->evictions;
    self->evictions = evictions;
    self->compiles = compiles;
    self->compile_seconds = seconds;
}

static sj_status select_variant(sj_function *function, const sj_data *args, int count) {
    TRY_STATUS();
    Snapshot *snapshot = snapshot_take(&function->cache);
    DEFER(snapshot_leave, snapshot);
    function_select(function, snapshot, (sj_site){0}, args, count);
    return SJ_OK;
}

sj_status function_call(Compiled *self, PyObject *lower, const sj_data *args, int count, sj_data *result) {
    Pending outer = pending;
    pending = (Pending){lower, count};
    PyThreadState *thread = PyEval_SaveThread();
    sj_status status = result ? sj_call_at((sj_site){0}, self->function, args, count, result)
                              : select_variant(self->function, args, count);
    PyEval_RestoreThread(thread);
    pending = outer;
    count_compiles(self);
    return status;
}

// A number is only ever an argument because it varies.
static bool starts_dynamic(void *user, Origin origin) {
    const Compiled *self = user;
    FOR_EACH (size, self->dynamic_sizes)
        if (origin.facet == ORIGIN_SIZE && size->input == origin.input && size->dim == origin.dim)
            return true;
    return origin.facet == ORIGIN_VALUE;
}

static bool start(Compiled *self, const char *name, PyObject *dynamic_sizes) {
    TRY(false);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(dynamic_sizes); i++) {
        Origin size = {.facet = ORIGIN_SIZE};
        REQUIRE(PyArg_ParseTuple(PyList_GET_ITEM(dynamic_sizes, i), "ii", &size.input, &size.dim),
                SJ_ERROR_ARGUMENT, "a size is (argument, dimension)");
        PUSH(&self->arena, self->dynamic_sizes, size);
    }
    self->function = sj_jit(shared.context, trace_pending, NULL,
                            SJ_JIT_OPTIONS(.name = name, .recompile_limit = SJ_NO_LIMIT));
    if (!self->function) return false;
    self->function->starts_dynamic = starts_dynamic;
    self->function->starts_dynamic_user = self;
    self->function->profile = profile_create(&self->arena, true);
    return true;
}

static PyObject *function_create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    const char *name;
    PyObject *dynamic_sizes;
    if (!PyArg_ParseTuple(args, "sO!", &name, &PyList_Type, &dynamic_sizes)) return NULL;
    Compiled *self = (Compiled *)type->tp_alloc(type, 0);
    if (!self || start(self, name, dynamic_sizes)) return (PyObject *)self;
    Py_DECREF(self);
    return raise_failure(sj_last_status());
}

static void function_destroy(Compiled *self) {
    sj_function_destroy(self->function);
    arena_free(&self->arena);
    Py_TYPE(self)->tp_free(self);
}

// A pair is a tensor and the layout to see its memory in: a tuple of sizes and then strides.
static bool array_of_argument(PyObject *object, Array *array) {
    if (!PyTuple_Check(object)) return array_from_torch(object, array);
    if (!array_from_torch(PyTuple_GET_ITEM(object, 0), array)) return false;
    PyObject *layout = PyTuple_GET_ITEM(object, 1);
    array->rank = (int)PyTuple_GET_SIZE(layout) / 2;
    for (int d = 0; d < array->rank; d++) {
        array->sizes[d] = PyLong_AsLongLong(PyTuple_GET_ITEM(layout, d));
        array->strides[d] = PyLong_AsLongLong(PyTuple_GET_ITEM(layout, array->rank + d));
    }
    return true;
}

static bool borrow(PyObject *object, Borrowed *borrowed, sj_data *argument) {
    if (!is_torch_tensor(object) && !PyTuple_Check(object)) {
        *argument = PyBool_Check(object)    ? sj_data_bool(object == Py_True)
                    : PyIndex_Check(object) ? sj_data_int(PyLong_AsLongLong(object))
                                            : sj_data_float(PyFloat_AsDouble(object));
        return !PyErr_Occurred();
    }
    Array *array = &borrowed->tensor.array;
    if (!array_of_argument(object, array)) return false;
    borrowed->memory = (Memory){1, array->data, array_span(array)};
    borrowed->tensor.references = 1;
    borrowed->tensor.requires_grad = false;
    borrowed->tensor.memory = &borrowed->memory;
    *argument = sj_data_tensor(&borrowed->tensor);
    return true;
}

// (lower, *arguments), for a graph without results.
static PyObject *call_with_objects(Compiled *self, PyObject *args, bool runs) {
    int count = (int)PyTuple_GET_SIZE(args) - 1;
    if (count < 0) return PyErr_Format(PyExc_TypeError, "a function takes what lowers it first");
    Borrowed *borrowed = PyMem_Malloc(count * (sizeof(Borrowed) + sizeof(sj_data)));
    if (!borrowed) return PyErr_NoMemory();
    sj_data *arguments = (sj_data *)(borrowed + count), result = {0};
    bool is_ready = true;
    for (int i = 0; is_ready && i < count; i++)
        is_ready = borrow(PyTuple_GET_ITEM(args, i + 1), &borrowed[i], &arguments[i]);
    sj_status status =
        is_ready ? function_call(self, PyTuple_GET_ITEM(args, 0), arguments, count, runs ? &result : NULL)
                 : SJ_ERROR_ARGUMENT;
    sj_data_release(&result);
    PyMem_Free(borrowed);
    return status == SJ_OK ? Py_NewRef(Py_None) : raise_failure(status);
}

static PyObject *function_run(Compiled *self, PyObject *args, PyObject *kwargs) {
    return call_with_objects(self, args, true);
}

static PyObject *function_prepare(Compiled *self, PyObject *args) {
    return call_with_objects(self, args, false);
}

static sj_status print_profile(Profile *profile, bool as_trace, Text *text) {
    TRY_STATUS();
    (as_trace ? profile_print_trace : profile_print)(text, profile);
    return SJ_OK;
}

// Without the GIL, since a call that holds the profile may need it for a fallback.
static PyObject *function_profile(Compiled *self, PyObject *as_trace) {
    SCRATCH_ARENA(scratch);
    Text text = {scratch};
    PyThreadState *thread = PyEval_SaveThread();
    sj_status status = print_profile(self->function->profile, as_trace == Py_True, &text);
    PyEval_RestoreThread(thread);
    return status ? raise_failure(status)
                  : PyUnicode_DecodeUTF8(text_string(&text), (Py_ssize_t)text.length, "replace");
}

PyTypeObject function_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Function",
    .tp_basicsize = sizeof(Compiled),
    .tp_new = function_create,
    .tp_call = (ternaryfunc)function_run,
    .tp_dealloc = (destructor)function_destroy,
    .tp_methods = (PyMethodDef[]){{"profile", (PyCFunction)function_profile, METH_O},
                                  {"prepare", (PyCFunction)function_prepare, METH_VARARGS},
                                  {0}},
    .tp_members = (PyMemberDef[]){{"compiles", T_LONGLONG, offsetof(Compiled, compiles), READONLY}, {0}},
};
