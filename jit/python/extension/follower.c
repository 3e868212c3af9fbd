// A torch function mode that answers a call from a recorded path, without autograd or the dispatcher.
//
// The two commonest kinds of call end here: one that makes a single new tensor, and one that only takes
// views. All else goes to the methods of stepjit/_deferring/run.py, which derives from this type.
#include "jit/python/extension/follower.h"

Following following;

PyObject *configure_following(PyObject *module, PyObject *args) {
    Following given;
    if (!PyArg_ParseTuple(args, "O!O!O!O!OOO!O", &PyDict_Type, &given.handlers, &PyTuple_Type, &given.modes,
                          &PyTuple_Type, &given.atoms, &PyTuple_Type, &given.plain, &given.allocate,
                          &given.skip_trap, &PyTuple_Type, &given.terms, &given.traits))
        return NULL;
    Py_INCREF(args); // which keeps them all
    following = given;
    Py_RETURN_NONE;
}

void call_regardless(PyObject *function, PyObject *argument) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(argument ? PyObject_CallOneArg(function, argument)
                        : PyObject_CallMethodNoArgs(function, NAME("release")));
    PyErr_Restore(type, value, traceback);
}

PyObject *call_past_trap(PyObject *function, PyObject *args, PyObject *kwargs) {
    if (!succeeded(PyObject_CallOneArg(following.skip_trap, Py_True))) return NULL;
    PyObject *result = PyObject_Call(function, args, kwargs);
    call_regardless(following.skip_trap, Py_False);
    return result;
}

// A call's last word stands for all that it did, so a run changes only to a path on which it did the same.
static bool finish_call(Follower *self, PyObject *result, bool has_run) {
    Py_ssize_t checkpoint = 2 * self->position + 1, next = 0;
    const Checkpoint *end = &self->path->checkpoints[checkpoint];
    if ((has_run && !describe_result(self, result)) ||
        !put_word(self, WORD_FIXED, self->path->words[end->words - 1]))
        return false;
    bool fits = end->words == self->words.count && take_path(self, self->path, checkpoint);
    if (!(fits || take_any_path(self, checkpoint, &next)) || !register_results(self, result)) return false;
    self->position++;
    return true;
}

// A read may raise for the value that it finds, and has then been made all the same. Any other failure comes
// again once the path is left.
static PyObject *run_for_real(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs) {
    PyObject *result = call_past_trap(function, args, kwargs), *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (finish_call(self, result ? result : Py_None, true) ||
        (type && !PyErr_GivenExceptionMatches(type, PyExc_Exception)))
        return PyErr_Restore(type, value, traceback), result;
    PyObject *dropped[] = {result, type, value, traceback};
    for (int i = 0; i < COUNT_OF(dropped); i++) Py_XDECREF(dropped[i]);
    return PyErr_Occurred() ? NULL : Py_NewRef(shared.missing);
}

static PyObject *make_by_recipe(Follower *self, PyObject *recipe) {
    PyObject *result = make_results(self, recipe);
    if (result && !finish_call(self, result, false)) Py_CLEAR(result);
    return result;
}

// Makes the next call of the run's path. Gives MISSING if it turns out not to fit.
static PyObject *follow(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs) {
    PyObject *shortcut = PyTuple_GET_ITEM(self->path->shortcuts, self->position);
    if (shortcut == Py_True) return run_for_real(self, function, args, kwargs);
    if (shortcut != Py_None) return make_by_recipe(self, shortcut);
    PyObject *call = Py_NewRef(PyTuple_GET_ITEM(self->path->calls, self->position));
    PyObject *result = PyObject_CallMethodOneArg((PyObject *)self, NAME("_prepare"), call);
    if (result == Py_True)
        Py_SETREF(result, run_for_real(self, function, args, kwargs));
    else if (result && result != shared.missing && !finish_call(self, result, false))
        Py_CLEAR(result);
    if (result && result != shared.missing && result != Py_None &&
        !succeeded(PyObject_CallMethodObjArgs((PyObject *)self, NAME("_hold_leaves"), call, result, NULL)))
        Py_CLEAR(result);
    Py_DECREF(call);
    return result;
}

// Tries each path that fits the call's words, the run's own first.
static PyObject *follow_any(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs) {
    Py_ssize_t checkpoint = 2 * self->position, words = self->words.count, next = 0;
    bool fits = self->path && checkpoint < 2 * PyTuple_GET_SIZE(self->path->calls) &&
                self->path->checkpoints[checkpoint].words == words && take_path(self, self->path, checkpoint);
    for (; fits || take_any_path(self, checkpoint, &next); fits = false) {
        PyObject *result = follow(self, function, args, kwargs);
        if (result != shared.missing) return result;
        Py_DECREF(result);
        self->words.count = words;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(shared.missing);
}

// After a call that has not fitted, the run is on the path that it was on before, for the replay.
static void go_back_to(Follower *self, Path *path) {
    Py_CLEAR(self->path);
    if (path && self->position) take_path(self, path, 2 * self->position - 1);
}

// Gives the call's result, or else MISSING. `*description` tells whether words could describe it, if that
// was tried.
static PyObject *try_paths(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs,
                           PyObject **description) {
    if (self->paths == Py_None) return Py_NewRef(shared.missing);
    Py_ssize_t first_register = PyList_GET_SIZE(self->registers), position = self->position;
    *description = describe_call(self, function, args, kwargs) ? Py_True : Py_False;
    if (*description == Py_False) return PyErr_Occurred() ? NULL : Py_NewRef(shared.missing);
    Py_ssize_t registers = PyList_GET_SIZE(self->registers);
    for (Py_ssize_t i = first_register; i < registers; i++) set_trap(tensor_in(self, i), true);
    Path *before = (Path *)Py_XNewRef(self->path);
    PyObject *result = follow_any(self, function, args, kwargs);
    if (self->position == position) {
        go_back_to(self, before);
        for (Py_ssize_t i = first_register; i < registers; i++) set_trap(tensor_in(self, i), false);
    }
    Py_XDECREF(before);
    return result;
}

static PyObject *call_function(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs,
                               PyObject *otherwise) {
    if (!succeeded(PyObject_CallMethodNoArgs(self->lock, NAME("acquire")))) return NULL;
    PyObject *description = Py_None, *result = try_paths(self, function, args, kwargs, &description);
    call_regardless(self->lock, NULL);
    if (result == shared.missing)
        Py_SETREF(result, PyObject_CallMethodObjArgs((PyObject *)self, otherwise, function, args,
                                                     kwargs ? kwargs : Py_None, description, NULL));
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
    if (!self->is_idle && !are_plain(types)) {
        PyObject *yields = PyObject_CallMethodOneArg((PyObject *)self, NAME("_yields_to"), types);
        Py_XDECREF(yields);
        if (yields != Py_False) return yields ? Py_NewRef(Py_NotImplemented) : NULL;
    }
    return open_entrance(function) ? take_call(self, function, args, kwargs) : NULL;
}

PyObject *take_call(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs) {
    PyObject *handler = PyDict_GetItemWithError(following.handlers, function);
    if (handler == Py_None && !self->is_idle) return PyObject_Call(function, args, kwargs);
    if (!handler && PyErr_Occurred()) return NULL;
    PyObject *result = watch_call(self, function, args, kwargs, handler == Py_None);
    if (result != shared.missing) return result;
    Py_DECREF(result);
    if (handler == Py_True && self->paths != Py_None && !PyList_GET_SIZE(self->registers))
        return PyObject_Call(function, args, kwargs);
    if (handler && handler != Py_True)
        return PyObject_CallFunctionObjArgs(handler, self, function, args, kwargs ? kwargs : Py_None, NULL);
    return call_function(self, function, args, kwargs, NAME("defer"));
}

static PyObject *follower_call(Follower *self, PyObject *call) {
    PyObject *function, *args, *kwargs, *otherwise = NAME("defer");
    if (!PyArg_ParseTuple(call, "OO!O|U", &function, &PyTuple_Type, &args, &kwargs, &otherwise)) return NULL;
    return call_function(self, function, args, PyDict_Check(kwargs) ? kwargs : NULL, otherwise);
}

static PyObject *as_answer(bool is_done) {
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_done);
}

static PyObject *follower_describe(Follower *self, PyObject *call) {
    PyObject *function, *args, *kwargs;
    if (!PyArg_ParseTuple(call, "OO!O!", &function, &PyTuple_Type, &args, &PyDict_Type, &kwargs)) return NULL;
    return as_answer(describe_call(self, function, args, kwargs));
}

static PyObject *follower_finish_recorded(Follower *self, PyObject *call) {
    PyObject *result;
    int has_run;
    if (!PyArg_ParseTuple(call, "Op", &result, &has_run)) return NULL;
    return as_answer((!has_run || describe_result(self, result)) && put_word(self, WORD_FIXED, 0) &&
                     register_results(self, result));
}

static PyObject *follower_words(Follower *self, PyObject *unused) {
    const Words *words = &self->words;
    return Py_BuildValue("y#y#", words->values, words->count * sizeof *words->values, words->kinds,
                         words->count);
}

static PyObject *follower_note_write(Follower *self, PyObject *tensor) {
    StorageUse *use = is_torch_tensor(tensor) ? storage_use(self, tensor) : NULL;
    if (use) use->is_written = true;
    Py_RETURN_NONE;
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

static PyObject *follower_are_gone(Follower *self, PyObject *results) {
    if (!PyList_Check(results)) return PyErr_Format(PyExc_TypeError, "expected a list");
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(results); i++) {
        PyObject **pair = PySequence_Fast_ITEMS(PyList_GET_ITEM(results, i));
        PyObject *tensor = tensor_in(self, PyLong_AsSsize_t(pair[0]));
        if (!tensor) continue;
        int own =
            (PyDict_GetItem(self->held, pair[0]) == tensor) + (PyDict_GetItem(self->made, pair[1]) == tensor);
        if (Py_REFCNT(tensor) != own) Py_RETURN_FALSE;
    }
    Py_RETURN_TRUE;
}

static bool empty_list(PyObject *list) {
    return PyList_SetSlice(list, 0, PY_SSIZE_T_MAX, NULL) == 0;
}

static PyObject *follower_forget(Follower *self, PyObject *unused) {
    Py_CLEAR(self->path);
    self->position = self->words.count = 0;
    if (!clear_registers(self) || !return_loans(self)) return NULL;
    PyDict_Clear(self->held);
    PyDict_Clear(self->made);
    PyObject *lists[] = {self->leaves, self->numbers, self->loans};
    for (int i = 0; i < COUNT_OF(lists); i++)
        if (!empty_list(lists[i])) return NULL;
    Py_RETURN_NONE;
}

static PyObject *follower_create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Follower *self = (Follower *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->paths = Py_NewRef(Py_None);
    self->lock = Py_NewRef(Py_None);
    if ((self->registers = PyList_New(0)) && (self->leaves = PyList_New(0)) &&
        (self->numbers = PyList_New(0)) && (self->loans = PyList_New(0)) && (self->held = PyDict_New()) &&
        (self->made = PyDict_New()))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

// A follower is emptied at the end of each path, so it takes no part in cycles.
static void follower_destroy(Follower *self) {
    PyObject *fields[] = {self->paths,  (PyObject *)self->path, self->registers, self->loans, self->held,
                          self->leaves, self->numbers,          self->made,      self->lock};
    for (int i = 0; i < COUNT_OF(fields); i++) Py_XDECREF(fields[i]);
    void *blocks[] = {self->by_address, self->storages, self->words.values, self->words.kinds, self->terms};
    for (int i = 0; i < COUNT_OF(blocks); i++) PyMem_Free(blocks[i]);
    Py_TYPE(self)->tp_free(self);
}

#define FIELD(name, type, flags) {#name, type, offsetof(Follower, name), flags}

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
                                  {"finish_recorded", (PyCFunction)follower_finish_recorded, METH_VARARGS},
                                  {"words", (PyCFunction)follower_words, METH_NOARGS},
                                  {"note_write", (PyCFunction)follower_note_write, METH_O},
                                  {"fill", (PyCFunction)fill_terms, METH_O},
                                  {"make", (PyCFunction)make_results, METH_O},
                                  {"register_of", (PyCFunction)follower_register_of, METH_O},
                                  {"has_dropped", (PyCFunction)follower_has_dropped, METH_O},
                                  {"are_gone", (PyCFunction)follower_are_gone, METH_O},
                                  {"forget", (PyCFunction)follower_forget, METH_NOARGS},
                                  {0}},
    .tp_members = (PyMemberDef[]){FIELD(paths, T_OBJECT_EX, 0),
                                  FIELD(path, T_OBJECT, READONLY),
                                  FIELD(position, T_PYSSIZET, READONLY),
                                  {"word_count", T_PYSSIZET, offsetof(Follower, words.count), READONLY},
                                  FIELD(lock, T_OBJECT_EX, 0),
                                  FIELD(registers, T_OBJECT_EX, READONLY),
                                  FIELD(held, T_OBJECT_EX, READONLY),
                                  FIELD(leaves, T_OBJECT_EX, READONLY),
                                  FIELD(numbers, T_OBJECT_EX, READONLY),
                                  FIELD(made, T_OBJECT_EX, READONLY),
                                  FIELD(depth, T_INT, 0),
                                  FIELD(is_idle, T_BOOL, 0),
                                  FIELD(is_alert, T_BOOL, 0),
                                  FIELD(sets_aside, T_BOOL, 0),
                                  FIELD(has_had_grad, T_BOOL, 0),
                                  FIELD(is_timed, T_BOOL, 0),
                                  FIELD(is_watcher, T_BOOL, 0),
                                  FIELD(patience, T_LONGLONG, 0),
                                  FIELD(plain_seconds, T_DOUBLE, 0),
                                  {0}},
};
