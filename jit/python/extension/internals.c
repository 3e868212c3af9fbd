// All that stepjit knows of PyTorch's memory: a tensor's dispatch keys, how many tensors share a storage, and
// the C functions behind a few methods.
//
// Python can read the first two, slowly, but cannot set a key. No offset is assumed: each is found at import
// by looking for a value that Python reports, in two tensors for which it differs.
#include "jit/python/extension/extension.h"

enum { OBJECT_WORDS = 4, IMPL_WORDS = 24, COUNT_OFFSET = sizeof(void *) };

static struct {
    int impl, storage, keys; // words into the Python object, and into its TensorImpl
    uint64_t trap, plain;
} found;

static uint64_t *impl_of(PyObject *tensor) {
    return ((uint64_t **)tensor)[found.impl];
}

static int find_word(const void *const in[2], int count, const unsigned long long values[2]) {
    for (int i = 0; i < count; i++)
        if (((const uint64_t *)in[0])[i] == values[0] && ((const uint64_t *)in[1])[i] == values[1]) return i;
    return -1;
}

PyObject *find_internals(PyObject *module, PyObject *args) {
    PyObject *a, *b;
    unsigned long long impls[2], storages[2], keys[2], trap;
    if (!PyArg_ParseTuple(args, "(OKKK)(OKKK)K", &a, &impls[0], &storages[0], &keys[0], &b, &impls[1],
                          &storages[1], &keys[1], &trap))
        return NULL;
    found.impl = find_word((const void *[]){a, b}, OBJECT_WORDS, impls);
    if (found.impl >= 0) {
        const void *both[] = {impl_of(a), impl_of(b)};
        found.storage = find_word(both, IMPL_WORDS, storages);
        found.keys = find_word(both, IMPL_WORDS, keys);
    }
    if (found.impl < 0 || found.storage < 0 || found.keys < 0 || storage_users(a) != 2 ||
        tensor_users(a) != 1)
        return PyErr_Format(PyExc_ImportError, "stepjit does not know how this PyTorch lays out its tensors");
    found.trap = trap;
    found.plain = keys[0];
    Py_RETURN_NONE;
}

bool is_plain(PyObject *tensor) {
    return (impl_of(tensor)[found.keys] & ~(found.plain | found.trap)) == 0;
}

uint64_t dispatch_keys(PyObject *tensor) {
    return impl_of(tensor)[found.keys];
}

bool is_trapped(PyObject *tensor) {
    return impl_of(tensor)[found.keys] & found.trap;
}

void set_trap(PyObject *tensor, bool is_set) {
    uint64_t *keys = &impl_of(tensor)[found.keys];
    *keys = is_set ? *keys | found.trap : *keys & ~found.trap;
}

int tensor_users(PyObject *tensor) {
    return *(const int32_t *)((const char *)impl_of(tensor) + COUNT_OFFSET);
}

const char *storage_address(PyObject *tensor) {
    return ((char **)impl_of(tensor))[found.storage];
}

int storage_users(PyObject *tensor) {
    return *(const int32_t *)(storage_address(tensor) + COUNT_OFFSET);
}

// A method's bound forms, which users keep, all call through its one PyMethodDef. Any of the conventions that
// take a tuple or a single object passes through three pointers unchanged.

static struct {
    PyCFunctionWithKeywords method;
    PyObject *observer;
} observed[6];

static PyObject *call_observed(int index, PyObject *self, PyObject *args, PyObject *kwargs) {
    PyObject *outcome = PyObject_CallFunctionObjArgs(observed[index].observer, self, args, NULL);
    Py_XDECREF(outcome);
    return outcome ? observed[index].method(self, args, kwargs) : NULL;
}

#define TRAMPOLINE(index)                                                                  \
    static PyObject *trampoline##index(PyObject *self, PyObject *args, PyObject *kwargs) { \
        return call_observed(index, self, args, kwargs);                                   \
    }
TRAMPOLINE(0)
TRAMPOLINE(1)
TRAMPOLINE(2)
TRAMPOLINE(3)
TRAMPOLINE(4)
TRAMPOLINE(5)

PyObject *observe_method(PyObject *module, PyObject *args) {
    static const PyCFunctionWithKeywords trampolines[] = {trampoline0, trampoline1, trampoline2,
                                                          trampoline3, trampoline4, trampoline5};
    static int count;
    PyObject *descriptor, *observer;
    if (!PyArg_ParseTuple(args, "OO", &descriptor, &observer)) return NULL;
    bool is_method =
        Py_IS_TYPE(descriptor, &PyMethodDescr_Type) || Py_IS_TYPE(descriptor, &PyClassMethodDescr_Type);
    PyMethodDef *definition = is_method                       ? ((PyMethodDescrObject *)descriptor)->d_method
                              : PyCFunction_Check(descriptor) ? ((PyCFunctionObject *)descriptor)->m_ml
                                                              : NULL;
    if (!definition || definition->ml_flags & METH_FASTCALL || count == COUNT_OF(observed))
        return PyErr_Format(PyExc_ImportError, "stepjit cannot observe %R", descriptor);
    observed[count].method = (PyCFunctionWithKeywords)(void (*)(void))definition->ml_meth;
    observed[count].observer = Py_NewRef(observer);
    definition->ml_meth = (PyCFunction)(void (*)(void))trampolines[count++];
    Py_RETURN_NONE;
}
