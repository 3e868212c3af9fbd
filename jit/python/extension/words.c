// Describes the calls into torch as one sequence of words.
//
// A tensor is described when it is first seen, and counts by its register from then on, so equal words mean
// an equal flow of data. Sizes, strides and numbers each have a word of their own, which a path may leave
// open. Whatever PyTorch is known to branch on, such as a size of 1, also goes into a fixed word.
#include "jit/python/extension/follower.h"

#include <math.h>

enum { FIRST_WORD_CAPACITY = 1024 };
#define LARGEST_HALF 65504.0 // some kernels refuse a number that their dtype cannot hold

typedef enum Tag {
    TAG_SINGLETON,
    TAG_INTEGER,
    TAG_REAL,
    TAG_COMPLEX,
    TAG_TUPLE,
    TAG_LIST,
    TAG_DICT,
    TAG_SLICE,
    TAG_ATOM,
    TAG_KNOWN_TENSOR,
    TAG_NEW_TENSOR,
    TAG_BITS = 4
} Tag;

static bool grow_words(Words *words) {
    Py_ssize_t capacity = MAX(FIRST_WORD_CAPACITY, 2 * words->capacity);
    int64_t *values = PyMem_Realloc(words->values, capacity * sizeof *values);
    if (values) words->values = values;
    char *kinds = values ? PyMem_Realloc(words->kinds, capacity) : NULL;
    if (!kinds) return PyErr_NoMemory() != NULL;
    words->kinds = kinds;
    words->capacity = capacity;
    return true;
}

bool put_word(Follower *self, WordKind kind, int64_t value) {
    Words *words = &self->words;
    if (words->count == words->capacity && !grow_words(words)) return false;
    words->kinds[words->count] = (char)kind;
    words->values[words->count++] = value;
    return true;
}

static bool put_tag(Follower *self, Tag tag, uint64_t detail) {
    return put_word(self, WORD_FIXED, (int64_t)(detail << TAG_BITS | tag));
}

// A path keeps its atoms alive, so none that is hashed by its address can be taken for another.
static bool put_atom(Follower *self, PyObject *atom) {
    Py_hash_t hash = PyObject_Hash(atom);
    if (hash == -1) return PyErr_Clear(), false;
    return put_tag(self, TAG_ATOM, (uintptr_t)Py_TYPE(atom)) && put_word(self, WORD_FIXED, hash);
}

// The order of the dimensions in memory, where they are dense, and the sizes and strides of 0 and 1.
static uint64_t pattern_of(const Array *array) {
    uint64_t pattern = hash_word(array->dtype, array->rank);
    for (int d = 0; d < array->rank; d++) {
        int64_t stride = array->strides[d];
        uint64_t bits = MIN(array->sizes[d], 2) * 4 + MIN(stride, 2);
        for (int other = 0; other < array->rank; other++)
            bits = bits * 4 + (stride < array->strides[other]) * 2 +
                   (stride == array->strides[other] * array->sizes[other]);
        pattern = hash_word(pattern, bits);
    }
    return pattern;
}

// A tensor counts by the first register on its storage too: a write through one alias may spoil what
// autograd has saved of another.
static bool put_layout(Follower *self, PyObject *tensor, const Array *array) {
    const StorageUse *use = storage_use(self, tensor);
    bool is_put = put_tag(self, TAG_NEW_TENSOR, use ? use->first_register + 1 : 0) &&
                  put_word(self, WORD_FIXED, (int64_t)pattern_of(array));
    for (int d = 0; d < array->rank; d++) is_put = is_put && put_word(self, WORD_SIZE, array->sizes[d]);
    for (int d = 0; d < array->rank; d++) is_put = is_put && put_word(self, WORD_STRIDE, array->strides[d]);
    return is_put;
}

static bool read_array(PyObject *tensor, Array *array) {
    return array_from_torch(tensor, array) || (PyErr_Clear(), false);
}

// Shifts an answer of True or False into `bits`, and takes over the reference to it.
static bool add_bit(uint64_t *bits, PyObject *answer) {
    *bits = *bits * 2 + (answer == Py_True);
    return succeeded(answer);
}

// A storage that cannot be resized may be NumPy's too, and one with attributes has been lent.
static bool add_sharing(uint64_t *bits, PyObject *tensor) {
    PyObject *storage = PyObject_CallMethodNoArgs(tensor, NAME("untyped_storage"));
    if (!storage) return false;
    PyObject **marks = _PyObject_GetDictPtr(storage);
    *bits = *bits * 2 + (marks && *marks && PyDict_GET_SIZE(*marks));
    bool is_added = add_bit(bits, PyObject_CallMethodNoArgs(storage, NAME("resizable")));
    Py_DECREF(storage);
    return is_added;
}

static bool add_history(Follower *self, uint64_t *bits, PyObject *tensor) {
    if (!add_bit(bits, PyObject_GetAttr(tensor, NAME("requires_grad")))) return false;
    if (!(*bits & 1)) return *bits *= 4, true;
    bool is_known = add_bit(bits, PyObject_GetAttr(tensor, NAME("is_leaf")));
    if (!is_known && !PyErr_ExceptionMatches(PyExc_RuntimeError)) return false;
    PyErr_Clear(); // it is a stale view (see _tensors.py)
    if (*bits & 1 && PyList_Append(self->leaves, tensor) < 0) return false;
    *bits = *bits * 2 + is_known;
    return true;
}

// One that is in a trap has pending work that no register accounts for.
static bool put_input(Follower *self, PyObject *tensor) {
    Array array;
    uint64_t bits = 0;
    return !is_trapped(tensor) && is_plain(tensor) && read_array(tensor, &array) &&
           put_layout(self, tensor, &array) && add_register(self, tensor, true) >= 0 &&
           add_sharing(&bits, tensor) &&
           add_bit(&bits, PyObject_CallMethodNoArgs(tensor, NAME("is_inference"))) &&
           add_history(self, &bits, tensor) && put_word(self, WORD_FIXED, (int64_t)bits) &&
           put_word(self, WORD_FIXED, (intptr_t)Py_TYPE(tensor));
}

// Autograd takes short cuts for 0 and 1.
static uint64_t class_of_number(double value) {
    return (value == 0) + 2 * (value == 1) + 4 * (fabs(value) > LARGEST_HALF);
}

static bool put_number(Follower *self, PyObject *number) {
    bool is_put;
    if (PyFloat_Check(number)) {
        Number value = {.real = PyFloat_AS_DOUBLE(number)};
        is_put = !isnan(value.real) &&
                 put_tag(self, TAG_REAL, 2 * class_of_number(value.real) + (value.integer == INT64_MIN)) &&
                 put_word(self, WORD_REAL, value.integer);
    } else {
        int overflows;
        int64_t value = PyLong_AsLongLongAndOverflow(number, &overflows);
        is_put = !overflows && put_tag(self, TAG_INTEGER, 2 * class_of_number((double)value) + (value < 0)) &&
                 put_word(self, WORD_INTEGER, value);
    }
    return is_put && PyList_Append(self->numbers, number) == 0;
}

static bool put_complex(Follower *self, Py_complex value) {
    return put_tag(self, TAG_COMPLEX, 0) &&
           put_word(self, WORD_FIXED, (Number){.real = value.real}.integer) &&
           put_word(self, WORD_FIXED, (Number){.real = value.imag}.integer);
}

static bool put_value(Follower *self, PyObject *value);

static bool put_items(Follower *self, Tag tag, PyObject *const *items, Py_ssize_t count) {
    bool is_put = put_tag(self, tag, count);
    for (Py_ssize_t i = 0; is_put && i < count; i++) is_put = put_value(self, items[i]);
    return is_put;
}

static bool put_dict(Follower *self, PyObject *dict) {
    bool is_put = put_tag(self, TAG_DICT, dict ? PyDict_GET_SIZE(dict) : 0);
    PyObject *name, *item;
    for (Py_ssize_t at = 0; is_put && dict && PyDict_Next(dict, &at, &name, &item);)
        is_put = PyUnicode_CheckExact(name) && put_atom(self, name) && put_value(self, item);
    return is_put;
}

static bool put_container(Follower *self, PyObject *value) {
    if (PySlice_Check(value)) {
        const PySliceObject *slice = (PySliceObject *)value;
        return put_items(self, TAG_SLICE, (PyObject *[]){slice->start, slice->stop, slice->step}, 3);
    }
    if (PyDict_CheckExact(value)) return put_dict(self, value);
    return (PyTuple_Check(value) || PyList_CheckExact(value)) &&
           put_items(self, PyTuple_Check(value) ? TAG_TUPLE : TAG_LIST, PySequence_Fast_ITEMS(value),
                     PySequence_Fast_GET_SIZE(value));
}

static bool put_value(Follower *self, PyObject *value) {
    if (value == Py_None || value == Py_Ellipsis || PyBool_Check(value))
        return put_tag(self, TAG_SINGLETON, (uintptr_t)value);
    if (PyLong_CheckExact(value) || PyFloat_Check(value)) return put_number(self, value);
    if (PyComplex_CheckExact(value)) return put_complex(self, PyComplex_AsCComplex(value));
    if (is_torch_tensor(value)) {
        Py_ssize_t index = register_of(self, value);
        return index < 0 ? put_input(self, value) : put_tag(self, TAG_KNOWN_TENSOR, index);
    }
    if (is_atom(value)) return put_atom(self, value);
    if (Py_EnterRecursiveCall(" in an argument")) return false;
    bool is_put = put_container(self, value);
    Py_LeaveRecursiveCall();
    return is_put;
}

static bool put_modes(Follower *self) {
    uint64_t modes = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(following.modes); i++) {
        PyObject *getter = PyTuple_GET_ITEM(following.modes, i);
        bool is_pair = PyTuple_Check(getter);
        PyObject *mode = PyObject_CallNoArgs(is_pair ? PyTuple_GET_ITEM(getter, 0) : getter);
        if (mode && is_pair && PyObject_IsTrue(mode))
            Py_SETREF(mode, PyObject_CallNoArgs(PyTuple_GET_ITEM(getter, 1)));
        modes = hash_word(modes, (uintptr_t)mode);
        if (!succeeded(mode)) return false;
    }
    return put_word(self, WORD_FIXED, (int64_t)modes);
}

bool describe_call(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs) {
    return put_atom(self, function) && put_modes(self) && put_container(self, args) && put_dict(self, kwargs);
}

static bool is_conjugate(PyObject *tensor) {
    PyObject *answer = PyObject_CallMethodNoArgs(tensor, NAME("is_conj"));
    return succeeded(answer) && answer == Py_True;
}

bool describe_result(Follower *self, PyObject *result) {
    if (is_torch_tensor(result)) {
        Array array;
        Py_ssize_t index = register_of(self, result);
        return index >= 0 ? put_tag(self, TAG_KNOWN_TENSOR, index)
                          : (is_plain(result) || is_conjugate(result)) && read_array(result, &array) &&
                                put_layout(self, result, &array);
    }
    if (!PyTuple_Check(result) && !PyList_Check(result)) return true;
    bool is_put = true;
    for (Py_ssize_t i = 0; is_put && i < PySequence_Fast_GET_SIZE(result); i++) {
        PyObject *item = PySequence_Fast_GET_ITEM(result, i);
        if (!is_torch_tensor(item)) break; // these are values that have been read
        is_put = describe_result(self, item);
    }
    return is_put;
}
