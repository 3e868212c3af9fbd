// The module object, and the state that lasts as long as the process.
#include "jit/python/extension/extension.h"

#include <malloc.h>

#include "jit/runtime/workspaces.h"

Shared shared;

PyObject *raise_failure(sj_status status) {
    if (PyErr_Occurred()) return NULL;
    PyObject *class = status == SJ_ERROR_VALUE         ? shared.data_error
                      : status == SJ_ERROR_UNSUPPORTED ? shared.unsupported
                                                       : shared.error;
    return PyErr_Format(class, "%s", sj_last_error());
}

PyObject *integer_tuple(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        PyTuple_SET_ITEM(tuple, i, item);
        if (!item) Py_CLEAR(tuple);
    }
    return tuple;
}

void release_gil(const PyGILState_STATE *state) {
    PyGILState_Release(*state);
}

static PyObject *connect_torch(PyObject *module, PyObject *args) {
    PyObject *tensor_type, *dtypes;
    if (!PyArg_ParseTuple(args, "OO!", &tensor_type, &PyTuple_Type, &dtypes)) return NULL;
    if (PyTuple_GET_SIZE(dtypes) != DTYPE_COUNT) return PyErr_Format(PyExc_ValueError, "wrong dtypes");
    if (!tensors_connect(tensor_type)) return NULL;
    Py_XSETREF(shared.dtypes, Py_NewRef(dtypes));
    Py_RETURN_NONE;
}

static PyObject *has_operator(PyObject *module, PyObject *name) {
    const char *text = PyUnicode_AsUTF8(name);
    if (!text) return NULL;
    TRY(raise_failure(sj_last_status()));
    return PyBool_FromLong(op_find(text) != NULL);
}

static PyObject *layout(PyObject *module, PyObject *tensor) {
    Array array;
    if (!array_from_torch(tensor, &array)) return NULL;
    return Py_BuildValue("iNN", array.dtype, integer_tuple(array.sizes, array.rank),
                         integer_tuple(array.strides, array.rank));
}

static bool expect_tensor(PyObject *object) {
    if (!is_torch_tensor(object)) PyErr_SetString(PyExc_TypeError, "expected a tensor");
    return is_torch_tensor(object);
}

static PyObject *ask_is_plain(PyObject *module, PyObject *tensor) {
    return expect_tensor(tensor) ? PyBool_FromLong(is_plain(tensor)) : NULL;
}

static PyObject *ask_is_trapped(PyObject *module, PyObject *tensor) {
    return expect_tensor(tensor) ? PyBool_FromLong(is_trapped(tensor)) : NULL;
}

static PyObject *change_trap(PyObject *module, PyObject *args) {
    PyObject *tensor;
    int is_set;
    if (!PyArg_ParseTuple(args, "Op", &tensor, &is_set) || !expect_tensor(tensor)) return NULL;
    set_trap(tensor, is_set);
    Py_RETURN_NONE;
}

static PyObject *signature(PyObject *module, PyObject *call) {
    PyObject *args, *kwargs;
    if (!PyArg_ParseTuple(call, "OO", &args, &kwargs)) return NULL;
    return PyLong_FromUnsignedLongLong(signature_of(args, kwargs));
}

static PyObject *pack(PyObject *module, PyObject *args) {
    return Py_NewRef(args);
}

static PyObject *trim_heap(PyObject *module, PyObject *unused) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    Py_RETURN_NONE;
}

static PyObject *use_huge_pages(PyObject *module, PyObject *args) {
    unsigned long long address;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "Kn", &address, &bytes)) return NULL;
    advise_huge_pages((char *)(uintptr_t)address, (size_t)bytes); // NOLINT(performance-no-int-to-ptr)
    Py_RETURN_NONE;
}

static PyObject *totals(PyObject *module, PyObject *unused) {
    return Py_BuildValue("Ld", (long long)shared.compiles, shared.compile_seconds);
}

static PyObject *evictions(PyObject *module, PyObject *unused) {
    return PyLong_FromLongLong(shared.evictions);
}

static PyMethodDef functions[] = {
    {"connect", connect_torch, METH_VARARGS},
    {"find_internals", find_internals, METH_VARARGS},
    {"observe_method", observe_method, METH_VARARGS},
    {"is_plain", ask_is_plain, METH_O},
    {"is_trapped", ask_is_trapped, METH_O},
    {"set_trap", change_trap, METH_VARARGS},
    {"configure_following", configure_following, METH_VARARGS},
    {"open_entrances", open_entrances, METH_VARARGS},
    {"intercept", intercept, METH_VARARGS},
    {"stop_intercepting", stop_intercepting, METH_O},
    {"callers", callers, METH_NOARGS},
    {"apply_term", apply_term, METH_VARARGS},
    {"trace_aside", trace_aside, METH_O},
    {"has_operator", has_operator, METH_O},
    {"layout", layout, METH_O},
    {"signature", signature, METH_VARARGS},
    {"pack", pack, METH_VARARGS},
    {"export", export_step, METH_VARARGS},
    {"save_graph", save_graph, METH_VARARGS},
    {"optimizers", list_optimizers, METH_NOARGS},
    {"draw_mask", draw_mask, METH_VARARGS},
    {"trim_heap", trim_heap, METH_NOARGS},
    {"use_huge_pages", use_huge_pages, METH_VARARGS},
    {"evictions", evictions, METH_NOARGS},
    {"totals", totals, METH_NOARGS},
    {0},
};

// These take over the reference to what they add, which lives on in `shared`.
static bool add_object(PyObject *module, const char *name, PyObject **slot, PyObject *object) {
    *slot = object;
    return PyModule_AddObjectRef(module, name, object) == 0;
}

static bool add_exception(PyObject *module, const char *name, PyObject **slot, PyObject *bases,
                          const char *doc) {
    if (!bases) return false;
    PyObject *class = PyErr_NewExceptionWithDoc(name, doc, bases, NULL);
    Py_DECREF(bases);
    return add_object(module, strchr(name, '.') + 1, slot, class);
}

static bool populate(PyObject *module) {
    PyTypeObject *types[] = {&tracer_type,     &value_type,  &function_type, &entry_type,
                             &dispatcher_type, &buffer_type, &follower_type, &path_type};
    for (int i = 0; i < COUNT_OF(types); i++)
        if (PyModule_AddType(module, types[i]) < 0) return false;
    PyObject *object = (PyObject *)&PyBaseObject_Type;
    return introspection_add(module) &&
           add_object(module, "MISSING", &shared.missing, PyObject_CallNoArgs(object)) &&
           add_exception(module, "stepjit.Error", &shared.error, Py_NewRef(PyExc_RuntimeError),
                         "The base of stepjit's exceptions.") &&
           add_exception(module, "stepjit.DataError", &shared.data_error,
                         PyTuple_Pack(2, shared.error, PyExc_IndexError),
                         "Compiled code met a bad index, label or divisor, and changed nothing.") &&
           add_exception(module, "stepjit.UnsupportedError", &shared.unsupported, Py_NewRef(shared.error),
                         "The step is valid PyTorch, but cannot be compiled as it stands.") &&
           PyModule_AddStringConstant(module, "__version__", SJ_VERSION) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "stepjit._native", NULL, -1, functions};
    if (!shared.context) shared.context = sj_context_create();
    if (!shared.context) return PyErr_Format(PyExc_ImportError, "%s", sj_last_error());
    PyObject *module = PyModule_Create(&definition);
    if (module && !populate(module)) Py_CLEAR(module);
    return module;
}
