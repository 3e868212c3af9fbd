// Lets a handler take the calls of a Python function, which stays the same object with the same code.
//
// CPython has a hook for this from 3.12 on. stepjit/_automatic/steps.py is its one user.
#include "jit/python/extension/follower.h"

#if PY_VERSION_HEX >= 0x030c0000

static PyObject *handlers; // dict: function -> its handler
static PyObject *runs;     // dict of those that are under way
static vectorcallfunc plain_call;

// A call inside a step is part of it, whereas a watcher's path may only not have ended yet.
static bool is_inside_a_step(void) {
    PyObject *run;
    for (Py_ssize_t at = 0; PyDict_Next(runs, &at, NULL, &run);)
        if (!((Follower *)run)->is_watcher || ((Follower *)run)->depth) return true;
    return false;
}

static PyObject *call_intercepted(PyObject *function, PyObject *const *args, size_t count, PyObject *names) {
    PyObject *handler = is_inside_a_step() ? NULL : Py_XNewRef(PyDict_GetItem(handlers, function));
    if (handler) {
        PyObject *result = PyObject_Vectorcall(handler, args, count, names);
        Py_DECREF(handler);
        if (result != shared.missing) return result;
        Py_DECREF(result);
    }
    return plain_call(function, args, count, names);
}

// It does nothing if another tool has the hook.
PyObject *intercept(PyObject *module, PyObject *args) {
    PyFunctionObject *function;
    PyObject *handler, *under_way;
    if (!PyArg_ParseTuple(args, "O!OO!", &PyFunction_Type, &function, &handler, &PyDict_Type, &under_way))
        return NULL;
    if (!handlers) {
        PyObject *sample = PyFunction_New(function->func_code, function->func_globals);
        if (!sample) return NULL;
        plain_call = PyVectorcall_Function(sample);
        Py_DECREF(sample);
        if (!(handlers = PyDict_New())) return NULL;
        runs = Py_NewRef(under_way);
    }
    if (function->vectorcall != plain_call) Py_RETURN_NONE;
    if (PyDict_SetItem(handlers, (PyObject *)function, handler) < 0) return NULL;
    PyFunction_SetVectorcall(function, call_intercepted);
    Py_RETURN_NONE;
}

PyObject *stop_intercepting(PyObject *module, PyObject *function) {
    if (!PyFunction_Check(function) || PyVectorcall_Function(function) != call_intercepted) Py_RETURN_NONE;
    PyFunction_SetVectorcall((PyFunctionObject *)function, plain_call);
    return PyDict_DelItem(handlers, function) < 0 ? NULL : Py_NewRef(Py_None);
}

#else

PyObject *intercept(PyObject *module, PyObject *args) {
    Py_RETURN_NONE;
}

PyObject *stop_intercepting(PyObject *module, PyObject *function) {
    Py_RETURN_NONE;
}

#endif
