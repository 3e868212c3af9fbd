// Tells Python which code runs while a step is recorded. A profile function written in Python would double
// the time that recording takes, as nearly all of its events are of no interest.
#include "jit/python/extension/extension.h"

typedef struct Watcher {
    PyObject_HEAD PyObject
        *on_code;         // (frame) -> whether to report what this code calls; once for each code object
    PyObject *on_builtin; // (frame, function)
    Arena arena;
    Table answers; // code object -> what on_code said
    int paused;
    Py_tracefunc outer;
    PyObject *outer_object;
} Watcher;

static bool remember(Watcher *self, PyCodeObject *code, PyObject *answer) {
    TRY((raise_failure(sj_last_status()), false));
    ARENA_OWN(&self->arena, Py_DecRef, Py_NewRef(code)); // so that no other code gets its address
    map_set(&self->arena, &self->answers, code, answer == Py_True ? Py_True : Py_False);
    return true;
}

static int on_event(PyObject *object, PyFrameObject *frame, int event, PyObject *function) {
    Watcher *self = (Watcher *)object;
    if (self->paused || (event != PyTrace_CALL && event != PyTrace_C_CALL)) return 0;
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code); // the frame holds it
    const PyObject *known = map_get(&self->answers, code);
    if (event == PyTrace_CALL ? known != NULL : known != Py_True) return 0;
    PyObject *answer = known ? PyObject_CallFunctionObjArgs(self->on_builtin, frame, function, NULL)
                             : PyObject_CallOneArg(self->on_code, (PyObject *)frame);
    bool succeeded = answer && (known || remember(self, code, answer));
    Py_XDECREF(answer);
    return succeeded ? 0 : -1;
}

static PyObject *watcher_start(Watcher *self, PyObject *args) {
    PyObject *on_code, *on_builtin;
    if (!PyArg_ParseTuple(args, "OO", &on_code, &on_builtin)) return NULL;
    if (self->on_code) return PyErr_Format(shared.error, "the watcher is running already");
    self->on_code = Py_NewRef(on_code);
    self->on_builtin = Py_NewRef(on_builtin);
    const PyThreadState *thread = PyThreadState_Get();
    self->outer = thread->c_profilefunc;
    self->outer_object = Py_XNewRef(thread->c_profileobj);
    PyEval_SetProfile(on_event, (PyObject *)self);
    Py_RETURN_NONE;
}

static PyObject *watcher_stop(Watcher *self, PyObject *unused) {
    if (!self->on_code) return PyErr_Format(shared.error, "the watcher is not running");
    bool was_undisturbed = PyThreadState_Get()->c_profileobj == (PyObject *)self;
    PyEval_SetProfile(self->outer, self->outer_object);
    Py_CLEAR(self->outer_object);
    Py_CLEAR(self->on_code);
    Py_CLEAR(self->on_builtin);
    arena_free(&self->arena);
    self->arena = (Arena){0};
    self->answers = (Table){0};
    return PyBool_FromLong(was_undisturbed);
}

// A running watcher is held by its thread, so one that is freed owns nothing.
PyTypeObject watcher_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Watcher",
    .tp_basicsize = sizeof(Watcher),
    .tp_new = PyType_GenericNew,
    .tp_methods = (PyMethodDef[]){{"start", (PyCFunction)watcher_start, METH_VARARGS},
                                  {"stop", (PyCFunction)watcher_stop, METH_NOARGS},
                                  {0}},
    .tp_members = (PyMemberDef[]){{"paused", T_INT, offsetof(Watcher, paused)}, {0}},
};
