// A communicator whose transport is a Python object: see Transport in _recording/collectives.py.
#include <stepjit/leaf.h>

#include "jit/python/extension/extension.h"
#include "lib/distributed/communicator.h"

// An exception stays set, for raise_failure to pass on.
static sj_status start(PyObject *transport, const char *method, void *data, int64_t count, sj_dtype dtype,
                       int argument, void **work) {
    HOLDING_GIL();
    Array array = {.data = data, .dtype = dtype, .rank = 1, .sizes = {count}, .strides = {1}};
    PyObject *tensor = array_to_torch(&array, NULL);
    *work = tensor ? PyObject_CallMethod(transport, method, "Ni", tensor, argument) : NULL;
    return *work ? SJ_OK : SJ_ERROR_IO;
}

static sj_status all_reduce(void *data, int64_t count, sj_dtype dtype, sj_reduction reduction, void **work,
                            void *transport) {
    return start(transport, "all_reduce", data, count, dtype, reduction, work);
}

static sj_status broadcast(void *data, int64_t count, sj_dtype dtype, int root, void **work,
                           void *transport) {
    return start(transport, "broadcast", data, count, dtype, root, work);
}

// A call that has failed still waits for what it started, and keeps its first exception.
static sj_status wait_for(void *work, void *transport) {
    HOLDING_GIL();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *outcome = PyObject_CallMethod(work, "wait", NULL);
    sj_status status = outcome ? SJ_OK : SJ_ERROR_IO;
    Py_XDECREF(outcome);
    Py_DECREF(work);
    if (type) PyErr_Restore(type, value, traceback);
    return status;
}

PyObject *add_group(PyObject *module, PyObject *args) {
    PyObject *transport;
    int rank, ranks;
    if (!PyArg_ParseTuple(args, "Oii", &transport, &rank, &ranks)) return NULL;
    sj_communicator *communicator =
        sj_communicator_create(SJ_TRANSPORT(.rank = rank, .ranks = ranks, .all_reduce = all_reduce,
                                            .broadcast = broadcast, .wait = wait_for, .user = transport));
    if (!communicator) return raise_failure(sj_last_status());
    Py_INCREF(transport);
    return PyLong_FromLongLong(communicator->group);
}
