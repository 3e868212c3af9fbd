// Tells Python what the library's optimizers take, so that it needs no table of its own.
#include "jit/python/extension/extension.h"
#include "lib/train/optimizer.h"

static void append(PyObject *list, PyObject *item) {
    DEFER(Py_DecRef, item);
    REQUIRE(list && item && PyList_Append(list, item) == 0, SJ_ERROR_MEMORY, "out of memory");
}

static void list_settings(PyObject *list, const Op *op) {
    for (const Parameter *each = op->parameters; each < op->parameters + op->parameter_count; each++)
        if (each->kind != PARAMETER_TENSOR)
            append(list, Py_BuildValue("sO", each->name, each->kind == PARAMETER_BOOL ? Py_True : Py_False));
}

PyObject *list_optimizers(PyObject *module, PyObject *unused) {
    TRY(raise_failure(sj_last_status()));
    PyObject *all = PyList_New(0);
    ON_FAILURE(Py_DecRef, all);
    for (const OptimizerKind *kind = optimizer_kinds; kind < optimizer_kinds + optimizer_kind_count; kind++) {
        int states = 0;
        while (kind->states[states].key) states++;
        PyObject *settings = PyList_New(0);
        DEFER(Py_DecRef, settings);
        list_settings(settings, op_named(kind->op));
        append(all, Py_BuildValue("siO", kind->op, states, settings));
    }
    return all;
}
