// Numbers the tensors that the calls on a path take and give, and keeps track of their storages.
#include "jit/python/extension/follower.h"

enum { FIRST_TABLE_SIZE = 128 };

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

// No storage dies before the path ends, so its address tells it from all others.
static StorageUse *place_of_storage(const Follower *self, const char *address) {
    size_t mask = self->table_size - 1, at = hash_word(0, (intptr_t)address) & mask;
    while (self->storages[at].address && self->storages[at].address != address) at = (at + 1) & mask;
    return &self->storages[at];
}

Py_ssize_t register_of(const Follower *self, PyObject *tensor) {
    return self->table_size ? *place_of(self, tensor) - 1 : -1;
}

StorageUse *storage_use(const Follower *self, PyObject *tensor) {
    StorageUse *use = self->table_size ? place_of_storage(self, storage_address(tensor)) : NULL;
    return use && use->address ? use : NULL;
}

static bool grow_tables(Follower *self) {
    size_t old_size = self->table_size, size = MAX(FIRST_TABLE_SIZE, 4 * old_size);
    int32_t *by_address = PyMem_Calloc(size, sizeof *by_address);
    StorageUse *old = self->storages, *storages = PyMem_Calloc(size, sizeof *storages);
    if (!by_address || !storages) {
        PyMem_Free(by_address);
        PyMem_Free(storages);
        return PyErr_NoMemory() != NULL;
    }
    PyMem_Free(self->by_address);
    self->by_address = by_address;
    self->storages = storages;
    self->table_size = size;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(self->registers); i++)
        if (tensor_in(self, i)) *place_of(self, tensor_in(self, i)) = (int32_t)i + 1;
    for (size_t i = 0; i < old_size; i++)
        if (old[i].address) *place_of_storage(self, old[i].address) = old[i];
    PyMem_Free(old);
    return true;
}

static bool hold(Follower *self, Py_ssize_t index, PyObject *tensor) {
    PyObject *number = PyLong_FromSsize_t(index);
    bool is_held = number && PyDict_SetItem(self->held, number, tensor) == 0;
    Py_XDECREF(number);
    return is_held;
}

Py_ssize_t add_register(Follower *self, PyObject *tensor, bool is_input) {
    Py_ssize_t index = PyList_GET_SIZE(self->registers);
    if (2 * (size_t)index >= self->table_size && !grow_tables(self)) return -1;
    PyObject *reference = PyWeakref_NewRef(tensor, NULL);
    bool is_added = reference && PyList_Append(self->registers, reference) == 0;
    Py_XDECREF(reference);
    if (!is_added) return -1;
    *place_of(self, tensor) = (int32_t)index + 1;
    const char *address = storage_address(tensor);
    StorageUse *use = place_of_storage(self, address);
    if (!use->address) *use = (StorageUse){address, (int32_t)index, !is_input};
    return !is_input || hold(self, index, tensor) ? index : -1;
}

bool register_results(Follower *self, PyObject *result) {
    if (is_torch_tensor(result)) {
        if (register_of(self, result) >= 0) return true;
        set_trap(result, true);
        return add_register(self, result, false) >= 0;
    }
    bool is_done = true;
    if (PyTuple_Check(result) || PyList_Check(result))
        for (Py_ssize_t i = 0; is_done && i < PySequence_Fast_GET_SIZE(result); i++)
            is_done = register_results(self, PySequence_Fast_GET_ITEM(result, i));
    return is_done;
}

// Tables that a long path has needed would be slow to clear after each short one.
bool clear_registers(Follower *self) {
    Py_ssize_t count = PyList_GET_SIZE(self->registers);
    if (!count) return true;
    for (Py_ssize_t i = 0; i < count; i++)
        if (tensor_in(self, i)) set_trap(tensor_in(self, i), false);
    while (self->table_size > FIRST_TABLE_SIZE && self->table_size > 32 * (size_t)count)
        self->table_size /= 4;
    memset(self->by_address, 0, self->table_size * sizeof *self->by_address);
    memset(self->storages, 0, self->table_size * sizeof *self->storages);
    return PyList_SetSlice(self->registers, 0, count, NULL) == 0;
}
