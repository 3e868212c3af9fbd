// Describes a call into torch, but for the values of its numbers, as a key that equal calls share.
//
// A key is a tuple of the function, a string of words, and the arguments that must be compared as objects.
// Tensors count by their register and layout, so equal keys along a path mean an equal flow of data.
#include "jit/python/extension/follower.h"

#include <math.h>

enum { INLINE_WORDS = 512, FIRST_TABLE_SIZE = 512 };
#define LARGEST_HALF 65504.0 // some kernels refuse a number that their dtype cannot hold

typedef enum Tag {
    TAG_SINGLETON,
    TAG_INTEGER,
    TAG_REAL,
    TAG_LARGE_REAL,
    TAG_NEGATIVE_ZERO,
    TAG_TUPLE,
    TAG_LIST,
    TAG_DICT,
    TAG_SLICE,
    TAG_ATOM,
    TAG_KNOWN_TENSOR,
    TAG_NEW_TENSOR,
} Tag;

typedef struct Writer {
    Follower *follower;
    PyObject *atoms; // a list
    int64_t *words, inline_words[INLINE_WORDS];
    size_t count, capacity;
} Writer;

// Functions that give a bool fail both on an exception and on what no key can describe.

static bool put(Writer *writer, int64_t word) {
    if (writer->count == writer->capacity) {
        int64_t *larger = PyMem_New(int64_t, 2 * writer->capacity);
        if (!larger) return PyErr_NoMemory() != NULL;
        memcpy(larger, writer->words, writer->count * sizeof word);
        if (writer->words != writer->inline_words) PyMem_Free(writer->words);
        writer->words = larger;
        writer->capacity *= 2;
    }
    writer->words[writer->count++] = word;
    return true;
}

// For a result that is a singleton, such as a bool or a dtype. Takes over the reference.
static bool put_identity(Writer *writer, PyObject *result) {
    Py_XDECREF(result);
    return result && put(writer, (intptr_t)result);
}

PyObject *tensor_in(const Follower *self, Py_ssize_t index) {
    PyObject *tensor = ((PyWeakReference *)PyList_GET_ITEM(self->registers, index))->wr_object;
    return tensor == Py_None || Py_REFCNT(tensor) == 0 ? NULL : tensor;
}

// The place of a tensor in the table, or else the free one where it belongs. Dead ones keep their places.
static int32_t *place_of(const Follower *self, const PyObject *tensor) {
    size_t mask = self->table_size - 1, at = hash_word(0, (intptr_t)tensor) & mask;
    while (self->by_address[at] && tensor_in(self, self->by_address[at] - 1) != tensor) at = (at + 1) & mask;
    return &self->by_address[at];
}

Py_ssize_t register_of(const Follower *self, PyObject *tensor) {
    return self->table_size ? *place_of(self, tensor) - 1 : -1;
}

static bool grow_table(Follower *self) {
    size_t size = MAX(FIRST_TABLE_SIZE, 4 * self->table_size);
    int32_t *table = PyMem_Calloc(size, sizeof *table);
    if (!table) return PyErr_NoMemory() != NULL;
    PyMem_Free(self->by_address);
    self->by_address = table;
    self->table_size = size;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(self->registers); i++)
        if (tensor_in(self, i)) *place_of(self, tensor_in(self, i)) = (int32_t)i + 1;
    return true;
}

Py_ssize_t add_register(Follower *self, PyObject *tensor) {
    Py_ssize_t index = PyList_GET_SIZE(self->registers);
    if (2 * (size_t)index >= self->table_size && !grow_table(self)) return -1;
    PyObject *reference = PyWeakref_NewRef(tensor, NULL);
    bool is_added = reference && PyList_Append(self->registers, reference) == 0;
    Py_XDECREF(reference);
    if (is_added) *place_of(self, tensor) = (int32_t)index + 1;
    return is_added ? index : -1;
}

bool hold_register(Follower *self, Py_ssize_t index, PyObject *tensor) {
    PyObject *number = PyLong_FromSsize_t(index);
    bool is_held = number && PyDict_SetItem(self->held, number, tensor) == 0;
    Py_XDECREF(number);
    return is_held;
}

static bool last_was_true(const Writer *writer) {
    return writer->words[writer->count - 1] == (intptr_t)Py_True;
}

// The first register on the same storage, which has a Python object by now. A write through one may spoil
// what autograd has saved of another.
static Py_ssize_t first_alias(const Follower *self, Py_ssize_t index) {
    PyObject *tensor = tensor_in(self, index);
    for (Py_ssize_t i = 0; storage_users(tensor) > 2 && i < index; i++)
        if (tensor_in(self, i) && storage_address(tensor_in(self, i)) == storage_address(tensor)) return i;
    return index;
}

// A storage that cannot be resized may be NumPy's too. A tensor in a trap has pending work that no register
// accounts for.
static bool put_new_tensor(Writer *writer, PyObject *tensor) {
    Follower *follower = writer->follower;
    if (is_trapped(tensor)) return false;
    Py_ssize_t index = add_register(follower, tensor);
    if (index < 0 || !hold_register(follower, index, tensor)) return false;
    PyObject *storage = PyObject_CallMethodNoArgs(tensor, NAME("untyped_storage"));
    PyObject *is_resizable = storage ? PyObject_CallMethodNoArgs(storage, NAME("resizable")) : NULL;
    PyObject **marks = storage ? _PyObject_GetDictPtr(storage) : NULL;
    bool is_lent = marks && *marks && PyDict_GET_SIZE(*marks);
    Py_XDECREF(storage);
    if (!put(writer, TAG_NEW_TENSOR) || !put(writer, first_alias(follower, index)) || !put(writer, is_lent) ||
        !put_identity(writer, is_resizable) || !put(writer, (intptr_t)Py_TYPE(tensor)) ||
        !put_identity(writer, PyObject_CallMethodNoArgs(tensor, NAME("is_inference"))) ||
        !put_identity(writer, PyObject_GetAttr(tensor, NAME("requires_grad"))))
        return false;
    if (!last_was_true(writer)) return true;
    PyObject *is_leaf = PyObject_GetAttr(tensor, NAME("is_leaf"));
    if (!is_leaf && PyErr_ExceptionMatches(PyExc_RuntimeError)) // a stale view (see _tensors.py)
        return PyErr_Clear(), put(writer, 0);
    if (!put_identity(writer, is_leaf)) return false;
    return !last_was_true(writer) || PyList_Append(follower->leaves, tensor) == 0;
}

static bool put_tensor(Writer *writer, PyObject *tensor) {
    Array array;
    if (!is_plain(tensor)) return false;
    if (!array_from_torch(tensor, &array)) return PyErr_Clear(), false;
    Py_ssize_t index = register_of(writer->follower, tensor);
    bool is_put =
        index < 0 ? put_new_tensor(writer, tensor) : put(writer, TAG_KNOWN_TENSOR) && put(writer, index);
    is_put = is_put && put(writer, array.dtype) && put(writer, array.rank);
    for (int d = 0; d < array.rank; d++)
        is_put = is_put && put(writer, array.sizes[d]) && put(writer, array.strides[d]);
    return is_put;
}

// The tags let Python's == tell whether two numbers are the same. Autograd takes short cuts for 0 and 1.
static bool put_number(Writer *writer, PyObject *number) {
    Tag tag = TAG_INTEGER;
    if (PyFloat_Check(number)) {
        double real = PyFloat_AS_DOUBLE(number);
        if (isnan(real)) return false;
        tag = fabs(real) > LARGEST_HALF    ? TAG_LARGE_REAL
              : real == 0 && signbit(real) ? TAG_NEGATIVE_ZERO
                                           : TAG_REAL;
    }
    int overflows;
    double value = PyFloat_Check(number) ? PyFloat_AS_DOUBLE(number)
                                         : (double)PyLong_AsLongAndOverflow(number, &overflows);
    return put(writer, tag) && put(writer, value == 0 || value == 1 ? (int)value : -1) &&
           PyList_Append(writer->follower->numbers, number) == 0;
}

static bool put_value(Writer *writer, PyObject *value);

static bool put_items(Writer *writer, Tag tag, PyObject *const *items, Py_ssize_t count) {
    bool is_put = put(writer, tag) && put(writer, count);
    for (Py_ssize_t i = 0; is_put && i < count; i++) is_put = put_value(writer, items[i]);
    return is_put;
}

static bool put_dict(Writer *writer, PyObject *dict) {
    bool is_put = put(writer, TAG_DICT) && put(writer, dict ? PyDict_GET_SIZE(dict) : 0);
    PyObject *name, *item;
    for (Py_ssize_t at = 0; is_put && dict && PyDict_Next(dict, &at, &name, &item);)
        is_put =
            PyUnicode_CheckExact(name) && PyList_Append(writer->atoms, name) == 0 && put_value(writer, item);
    return is_put;
}

static bool put_container(Writer *writer, PyObject *value) {
    if (PySlice_Check(value)) {
        const PySliceObject *slice = (PySliceObject *)value;
        return put_items(writer, TAG_SLICE, (PyObject *[]){slice->start, slice->stop, slice->step}, 3);
    }
    if (PyDict_CheckExact(value)) return put_dict(writer, value);
    return (PyTuple_Check(value) || PyList_CheckExact(value)) &&
           put_items(writer, PyTuple_Check(value) ? TAG_TUPLE : TAG_LIST, PySequence_Fast_ITEMS(value),
                     PySequence_Fast_GET_SIZE(value));
}

static bool put_value(Writer *writer, PyObject *value) {
    if (value == Py_None || value == Py_Ellipsis || PyBool_Check(value))
        return put(writer, TAG_SINGLETON) && put(writer, (intptr_t)value);
    if (PyLong_CheckExact(value) || PyFloat_Check(value)) return put_number(writer, value);
    if (is_torch_tensor(value)) return put_tensor(writer, value);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(following.atoms); i++)
        if ((PyObject *)Py_TYPE(value) == PyTuple_GET_ITEM(following.atoms, i))
            return put(writer, TAG_ATOM) && PyList_Append(writer->atoms, value) == 0;
    if (Py_EnterRecursiveCall(" in an argument")) return false;
    bool is_put = put_container(writer, value);
    Py_LeaveRecursiveCall();
    return is_put;
}

static bool put_modes(Writer *writer) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(following.modes); i++) {
        PyObject *getter = PyTuple_GET_ITEM(following.modes, i);
        bool is_pair = PyTuple_Check(getter);
        PyObject *mode = PyObject_CallNoArgs(is_pair ? PyTuple_GET_ITEM(getter, 0) : getter);
        if (mode && is_pair && PyObject_IsTrue(mode))
            Py_SETREF(mode, PyObject_CallNoArgs(PyTuple_GET_ITEM(getter, 1)));
        if (!put_identity(writer, mode)) return false;
    }
    return true;
}

PyObject *key_of_call(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs) {
    Writer writer;
    writer.follower = self;
    writer.words = writer.inline_words;
    writer.count = 0;
    writer.capacity = INLINE_WORDS;
    writer.atoms = PyList_New(0);
    PyObject *key = NULL;
    if (writer.atoms && PyList_Append(writer.atoms, function) == 0 && put_modes(&writer) &&
        put_container(&writer, args) && put_dict(&writer, kwargs)) {
        PyObject *words =
            PyBytes_FromStringAndSize((char *)writer.words, (Py_ssize_t)(writer.count * sizeof(int64_t)));
        if (words && PyList_Append(writer.atoms, words) == 0) key = PyList_AsTuple(writer.atoms);
        Py_XDECREF(words);
    }
    Py_XDECREF(writer.atoms);
    if (writer.words != writer.inline_words) PyMem_Free(writer.words);
    return key || PyErr_Occurred() ? key : Py_NewRef(Py_None);
}
