// The memory for an output of a skipping call, such as a gradient. Eager mode makes a new tensor each time.
// Taking the last one again is quicker, and cannot be told apart while nobody else can reach it.
#include "jit/python/extension/follower.h"

typedef struct Buffer {
    PyObject_HEAD PyObject *allocate; // () -> tensor
    int references_of_owner;          // to a tensor's Python object, for being some tensor's `.grad`
    PyObject *tensor;                 // the latest, or NULL
    Array array;                      // these two as that was made
    uint64_t keys;
} Buffer;

static bool is_same_array(const Array *a, const Array *b) {
    size_t size = a->rank * sizeof(int64_t);
    return a->data == b->data && a->dtype == b->dtype && a->rank == b->rank &&
           !memcmp(a->sizes, b->sizes, size) && !memcmp(a->strides, b->strides, size);
}

static bool is_as_made(const Buffer *self) {
    Array array;
    PyObject **attributes = _PyObject_GetDictPtr(self->tensor);
    if (attributes && *attributes && PyDict_GET_SIZE(*attributes)) return false;
    if (dispatch_keys(self->tensor) != self->keys || !array_from_torch(self->tensor, &array))
        return PyErr_Clear(), false;
    PyObject *requires_grad = PyObject_GetAttr(self->tensor, NAME("requires_grad"));
    Py_XDECREF(requires_grad);
    PyErr_Clear();
    return requires_grad == Py_False && is_same_array(&array, &self->array);
}

// `grad` is what the parameter has now. The caller has one reference to it.
static PyObject *buffer_take(Buffer *self, PyObject *grad) {
    bool is_grad = grad == self->tensor;
    if (self->tensor && Py_REFCNT(self->tensor) == 1 + (is_grad ? 1 + self->references_of_owner : 0) &&
        tensor_users(self->tensor) == 1 + is_grad && storage_users(self->tensor) == 1 && is_as_made(self))
        return Py_NewRef(self->tensor);
    Array array;
    PyObject *tensor = PyObject_CallNoArgs(self->allocate);
    if (tensor && !array_from_torch(tensor, &array)) Py_CLEAR(tensor);
    if (!tensor) return NULL;
    self->array = array;
    self->keys = dispatch_keys(tensor);
    Py_XSETREF(self->tensor, Py_NewRef(tensor));
    return tensor;
}

static PyObject *buffer_create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *allocate;
    int references;
    if (!PyArg_ParseTuple(args, "Oi", &allocate, &references)) return NULL;
    Buffer *self = (Buffer *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->allocate = Py_NewRef(allocate);
    self->references_of_owner = references;
    return (PyObject *)self;
}

static void buffer_destroy(Buffer *self) {
    Py_XDECREF(self->allocate);
    Py_XDECREF(self->tensor);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject buffer_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Buffer",
    .tp_basicsize = sizeof(Buffer),
    .tp_new = buffer_create,
    .tp_dealloc = (destructor)buffer_destroy,
    .tp_methods = (PyMethodDef[]){{"take", (PyCFunction)buffer_take, METH_O}, {0}},
};
