// A torch function mode that answers a call from a recorded path, without autograd or the dispatcher.
//
// The two commonest kinds of call end here: one that makes a single new tensor, and one that only takes
// views. All else goes to the methods of stepjit/_deferring/run.py, which derives from this type.
#include "jit/python/extension/follower.h"

Following following;

PyObject *configure_following(PyObject *module, PyObject *args) {
    Following given;
    if (!PyArg_ParseTuple(args, "O!O!O!O!OO", &PyDict_Type, &given.handlers, &PyTuple_Type, &given.modes,
                          &PyTuple_Type, &given.atoms, &PyTuple_Type, &given.plain, &given.allocate,
                          &given.skip_trap))
        return NULL;
    Py_INCREF(args); // which keeps them all
    following = given;
    Py_RETURN_NONE;
}

static bool succeeded(PyObject *outcome) {
    Py_XDECREF(outcome);
    return outcome != NULL;
}

// For what must be done whether or not an exception is on its way.
static void call_regardless(PyObject *function, PyObject *argument) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(argument ? PyObject_CallOneArg(function, argument)
                        : PyObject_CallMethodNoArgs(function, NAME("release")));
    PyErr_Restore(type, value, traceback);
}

static bool register_results(Follower *self, PyObject *result) {
    if (is_torch_tensor(result)) {
        if (register_of(self, result) >= 0) return true;
        set_trap(result, true);
        return add_register(self, result) >= 0;
    }
    bool is_done = true;
    if (PyTuple_Check(result) || PyList_Check(result))
        for (Py_ssize_t i = 0; is_done && i < PySequence_Fast_GET_SIZE(result); i++)
            is_done = register_results(self, PySequence_Fast_GET_ITEM(result, i));
    return is_done;
}

static PyObject *call_past_trap(PyObject *function, PyObject *args, PyObject *kwargs) {
    if (!succeeded(PyObject_CallOneArg(following.skip_trap, Py_True))) return NULL;
    PyObject *result = PyObject_Call(function, args, kwargs);
    call_regardless(following.skip_trap, Py_False);
    return result;
}

// Gives MISSING if the call turns out not to fit.
static PyObject *follow(Follower *self, PyObject *call, PyObject *function, PyObject *args,
                        PyObject *kwargs) {
    PyObject *shortcut = PyObject_GetAttr(call, NAME("shortcut"));
    if (!shortcut) return NULL;
    if (shortcut == Py_None) {
        Py_DECREF(shortcut);
        return PyObject_CallMethodObjArgs((PyObject *)self, NAME("_follow"), call, function, args,
                                          kwargs ? kwargs : Py_None, NULL);
    }
    PyObject *result =
        shortcut == Py_True ? call_past_trap(function, args, kwargs) : make_results(self, shortcut);
    Py_DECREF(shortcut);
    if (!result && PyErr_ExceptionMatches(PyExc_Exception)) return PyErr_Clear(), Py_NewRef(shared.missing);
    PyObject *next = result ? PyObject_GetAttr(call, NAME("branches")) : NULL;
    if (next) Py_SETREF(self->branches, next);
    if (!next || !register_results(self, result) || PyList_Append(self->log, call) < 0) Py_CLEAR(result);
    return result;
}

// Borrowed. Where the numbers decide what a call does, the key leads to a dict that goes by them.
static PyObject *find_call(const Follower *self, PyObject *key, Py_ssize_t first_number) {
    PyObject *call = key == Py_None ? NULL : PyDict_GetItemWithError(self->branches, key);
    if (!call || !PyDict_CheckExact(call)) return call;
    PyObject *list = PyList_GetSlice(self->numbers, first_number, PY_SSIZE_T_MAX);
    PyObject *numbers = list ? PyList_AsTuple(list) : NULL;
    call = numbers ? PyDict_GetItemWithError(call, numbers) : NULL;
    Py_XDECREF(list);
    Py_XDECREF(numbers);
    return call;
}

// Gives the call's result, or else MISSING, and then its key if it has been described.
static PyObject *try_path(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs,
                          PyObject **key) {
    if (self->branches == Py_None) return Py_NewRef(shared.missing);
    Py_ssize_t first_register = PyList_GET_SIZE(self->registers),
               first_number = PyList_GET_SIZE(self->numbers);
    if (!(*key = key_of_call(self, function, args, kwargs))) return NULL;
    PyObject *call = Py_XNewRef(find_call(self, *key, first_number));
    if (!call) return PyErr_Occurred() ? NULL : Py_NewRef(shared.missing);
    for (Py_ssize_t i = first_register; i < PyList_GET_SIZE(self->registers); i++)
        set_trap(tensor_in(self, i), true);
    PyObject *result = follow(self, call, function, args, kwargs);
    Py_DECREF(call);
    return result;
}

static PyObject *call_function(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs) {
    if (!succeeded(PyObject_CallMethodNoArgs(self->lock, NAME("acquire")))) return NULL;
    PyObject *key = NULL, *result = try_path(self, function, args, kwargs, &key);
    call_regardless(self->lock, NULL);
    if (result == shared.missing)
        Py_SETREF(result,
                  PyObject_CallMethodObjArgs((PyObject *)self, NAME("defer"), function, args,
                                             kwargs ? kwargs : Py_None, key ? key : shared.missing, NULL));
    Py_XDECREF(key);
    return result;
}

static bool are_plain(PyObject *types) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(types); i++)
        if (!PySequence_Contains(following.plain, PyTuple_GET_ITEM(types, i))) return false;
    return true;
}

static PyObject *follower_torch_function(Follower *self, PyObject *const *given, Py_ssize_t count) {
    if (count < 3 || !PyTuple_Check(given[1]) || !PyTuple_Check(given[2]))
        return PyErr_Format(PyExc_TypeError, "__torch_function__ takes a function, types and arguments");
    PyObject *function = given[0], *types = given[1], *args = given[2];
    PyObject *kwargs = count > 3 && PyDict_Check(given[3]) ? given[3] : NULL;
    if (!are_plain(types)) {
        PyObject *yields = PyObject_CallMethodOneArg((PyObject *)self, NAME("_yields_to"), types);
        Py_XDECREF(yields);
        if (yields != Py_False) return yields ? Py_NewRef(Py_NotImplemented) : NULL;
    }
    PyObject *handler = PyDict_GetItemWithError(following.handlers, function);
    if (handler == Py_True && (self->branches == Py_None || PyList_GET_SIZE(self->registers))) handler = NULL;
    if (handler == Py_None || handler == Py_True) return PyObject_Call(function, args, kwargs);
    if (handler)
        return PyObject_CallFunctionObjArgs(handler, self, function, args, kwargs ? kwargs : Py_None, NULL);
    return PyErr_Occurred() ? NULL : call_function(self, function, args, kwargs);
}

static PyObject *follower_call(Follower *self, PyObject *call) {
    PyObject *function, *args, *kwargs;
    if (!PyArg_ParseTuple(call, "OO!O", &function, &PyTuple_Type, &args, &kwargs)) return NULL;
    return call_function(self, function, args, PyDict_Check(kwargs) ? kwargs : NULL);
}

static PyObject *follower_describe(Follower *self, PyObject *call) {
    PyObject *function, *args, *kwargs;
    if (!PyArg_ParseTuple(call, "OO!O!", &function, &PyTuple_Type, &args, &PyDict_Type, &kwargs)) return NULL;
    return key_of_call(self, function, args, kwargs);
}

static PyObject *follower_register(Follower *self, PyObject *result) {
    return register_results(self, result) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *follower_register_of(Follower *self, PyObject *tensor) {
    Py_ssize_t index = register_of(self, tensor);
    return index < 0 ? Py_NewRef(Py_None) : PyLong_FromSsize_t(index);
}

static PyObject *follower_has_dropped(Follower *self, PyObject *slots) {
    if (!PyTuple_Check(slots)) return PyErr_Format(PyExc_TypeError, "expected a tuple");
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(slots); i++) {
        PyObject *tensor = PyDict_GetItem(self->made, PyTuple_GET_ITEM(slots, i));
        if (tensor && !is_dropped(tensor)) Py_RETURN_FALSE;
    }
    Py_RETURN_TRUE;
}

static bool empty_list(PyObject *list) {
    return PyList_SetSlice(list, 0, PY_SSIZE_T_MAX, NULL) == 0;
}

static PyObject *follower_forget(Follower *self, PyObject *unused) {
    if (!PyList_GET_SIZE(self->registers) && !PyList_GET_SIZE(self->numbers) && !PyList_GET_SIZE(self->log) &&
        !PyDict_GET_SIZE(self->made))
        Py_RETURN_NONE;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(self->registers); i++)
        if (tensor_in(self, i)) set_trap(tensor_in(self, i), false);
    if (self->by_address) memset(self->by_address, 0, self->table_size * sizeof *self->by_address);
    if (!empty_list(self->registers) || !return_loans(self)) return NULL;
    PyDict_Clear(self->held);
    PyDict_Clear(self->made);
    PyObject *lists[] = {self->leaves, self->numbers, self->log, self->loans};
    for (int i = 0; i < COUNT_OF(lists); i++)
        if (!empty_list(lists[i])) return NULL;
    Py_RETURN_NONE;
}

static PyObject *follower_create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Follower *self = (Follower *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->branches = Py_NewRef(Py_None);
    self->lock = Py_NewRef(Py_None);
    if ((self->registers = PyList_New(0)) && (self->leaves = PyList_New(0)) &&
        (self->numbers = PyList_New(0)) && (self->log = PyList_New(0)) && (self->loans = PyList_New(0)) &&
        (self->held = PyDict_New()) && (self->made = PyDict_New()))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

// A follower lives for one call and is emptied at its end, so it takes no part in cycles.
static void follower_destroy(Follower *self) {
    PyObject *fields[] = {self->branches, self->registers, self->loans, self->held, self->leaves,
                          self->numbers,  self->made,      self->log,   self->lock};
    for (int i = 0; i < COUNT_OF(fields); i++) Py_XDECREF(fields[i]);
    PyMem_Free(self->by_address);
    Py_TYPE(self)->tp_free(self);
}

#define FIELD(name, flags) {#name, T_OBJECT_EX, offsetof(Follower, name), flags}

PyTypeObject follower_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Follower",
    .tp_basicsize = sizeof(Follower),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = follower_create,
    .tp_dealloc = (destructor)follower_destroy,
    .tp_methods = (PyMethodDef[]){{"__torch_function__", (PyCFunction)(void (*)(void))follower_torch_function,
                                   METH_FASTCALL},
                                  {"call", (PyCFunction)follower_call, METH_VARARGS},
                                  {"describe", (PyCFunction)follower_describe, METH_VARARGS},
                                  {"register", (PyCFunction)follower_register, METH_O},
                                  {"make", (PyCFunction)make_results, METH_O},
                                  {"register_of", (PyCFunction)follower_register_of, METH_O},
                                  {"has_dropped", (PyCFunction)follower_has_dropped, METH_O},
                                  {"forget", (PyCFunction)follower_forget, METH_NOARGS},
                                  {0}},
    .tp_members = (PyMemberDef[]){FIELD(branches, 0),
                                  FIELD(lock, 0),
                                  FIELD(registers, READONLY),
                                  FIELD(held, READONLY),
                                  FIELD(leaves, READONLY),
                                  FIELD(numbers, READONLY),
                                  FIELD(made, READONLY),
                                  FIELD(log, READONLY),
                                  {0}},
};
