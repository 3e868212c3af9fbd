// Tells which calls of a whole program belong on a path, and runs the others at next to no cost.
//
// Only work that follows from parameters is compiled. While no path has begun, calls simply run, and
// stepjit/_automatic/watcher.py hears of the first that takes a parameter. On a path, a call that only
// touches other data, as in collating or in building a mask, is set aside: it runs at once, and the path has
// no trace of it.
#include "jit/python/extension/follower.h"

#include <time.h>

// What a call's tensors are.
typedef struct Survey {
    PyObject *parameter; // the first one; any leaf that requires a gradient counts as one
    bool has_history, is_unusual, is_read, is_written, is_trapped;
} Survey;

static bool is_true(PyObject *tensor, PyObject *name) {
    PyObject *value = PyObject_GetAttr(tensor, name);
    if (!succeeded(value)) PyErr_Clear(); // a stale view is no leaf
    return value == Py_True;
}

static void survey_tensor(const Follower *self, PyObject *tensor, Survey *survey) {
    bool is_parameter = Py_IS_TYPE(tensor, (PyTypeObject *)PyTuple_GET_ITEM(following.plain, 1));
    if (!(is_parameter || Py_IS_TYPE(tensor, (PyTypeObject *)PyTuple_GET_ITEM(following.plain, 0))) ||
        !is_plain(tensor)) {
        survey->is_unusual = true;
        return;
    }
    const StorageUse *use = self->is_idle ? NULL : storage_use(self, tensor);
    survey->is_read |= use != NULL;
    survey->is_trapped |= is_trapped(tensor);
    survey->is_written |= use ? use->is_written : is_trapped(tensor);
    if (!is_parameter && !(use && use->is_written) && is_true(tensor, NAME("requires_grad"))) {
        is_parameter = is_true(tensor, NAME("is_leaf"));
        survey->has_history |= !is_parameter;
    }
    if (is_parameter && !survey->parameter) survey->parameter = tensor;
}

static void survey_value(const Follower *self, PyObject *value, int depth, Survey *survey) {
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || depth > ARGUMENT_NESTING) return;
    if (PyTuple_Check(value) || PyList_Check(value)) {
        for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); i++)
            survey_value(self, PySequence_Fast_GET_ITEM(value, i), depth + 1, survey);
    } else if (PyDict_CheckExact(value)) {
        PyObject *item;
        for (Py_ssize_t at = 0; PyDict_Next(value, &at, NULL, &item);)
            survey_value(self, item, depth + 1, survey);
    } else if (PySlice_Check(value)) {
        survey_value(self, ((PySliceObject *)value)->start, depth + 1, survey);
        survey_value(self, ((PySliceObject *)value)->stop, depth + 1, survey);
    } else if (is_torch_tensor(value)) {
        survey_tensor(self, value, survey);
    }
}

static Survey survey_call(const Follower *self, PyObject *args, PyObject *kwargs) {
    Survey survey = {0};
    survey_value(self, args, 0, &survey);
    if (kwargs) survey_value(self, kwargs, 0, &survey);
    return survey;
}

// A function that cannot be hashed has none.
static long traits_of(PyObject *function) {
    PyObject *number = PyObject_GetItem(following.traits, function);
    if (!number) return PyErr_Clear(), 0;
    long traits = PyLong_AsLong(number);
    Py_DECREF(number);
    return traits;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// A view of one of the path's inputs inherits the trap, which nothing would take off it again.
static void release_views(const Follower *self, PyObject *result) {
    if (is_torch_tensor(result) && register_of(self, result) < 0) set_trap(result, false);
    if (PyTuple_Check(result) || PyList_Check(result))
        for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(result); i++)
            release_views(self, PySequence_Fast_GET_ITEM(result, i));
}

static PyObject *run_plainly(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs,
                             bool meets_trap) {
    double start = self->is_timed ? now() : 0;
    PyObject *result = (meets_trap ? call_past_trap : PyObject_Call)(function, args, kwargs);
    if (result && meets_trap) release_views(self, result);
    if (self->is_timed) self->plain_seconds += now() - start;
    return result;
}

static int tire(void *self) {
    bool is_done = succeeded(PyObject_CallMethodNoArgs(self, NAME("tire")));
    Py_DECREF(self);
    return is_done ? 0 : -1;
}

// A mode cannot leave the stack while it handles a call, so the interpreter is asked to call back after it.
static void lose_patience(Follower *self) {
    if (--self->patience == 0 && Py_AddPendingCall(tire, Py_NewRef(self)) < 0) Py_DECREF(self);
}

static bool is_anchor(const Follower *self, PyObject *function, PyObject *parameter) {
    return function == self->anchor[0] && parameter == self->anchor[1];
}

// A call that has a tensor with a history comes in the middle of a stretch.
static bool look_for_start(Follower *self, PyObject *function, Survey survey) {
    if (!survey.parameter || !(self->is_alert || is_anchor(self, function, survey.parameter))) return true;
    self->is_alert = false;
    if (survey.has_history || survey.is_unusual || traits_of(function) & ALERTS_WATCHER) return true;
    self->anchor[0] = function;
    self->anchor[1] = survey.parameter;
    return succeeded(
        PyObject_CallMethodObjArgs((PyObject *)self, NAME("notice"), function, survey.parameter, NULL));
}

static PyObject *watch_idly(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs,
                            bool is_inert) {
    if (!is_inert && (self->is_alert || function == self->anchor[0])) {
        if (!look_for_start(self, function, survey_call(self, args, kwargs))) return NULL;
        if (!self->is_idle) return Py_NewRef(shared.missing);
    }
    PyObject *result = run_plainly(self, function, args, kwargs, false);
    if (result && !self->is_alert) self->is_alert = (traits_of(function) & ALERTS_WATCHER) != 0;
    lose_patience(self);
    return result;
}

PyObject *callers(PyObject *module, PyObject *unused) {
    uint64_t digest = 0;
    for (PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get()); frame;) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        digest = hash_word(hash_word(digest, (uintptr_t)code), (uint64_t)PyFrame_GetLasti(frame));
        Py_DECREF(code);
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    return PyLong_FromUnsignedLongLong(digest);
}

// So many calls without a parameter are taken for other work that merely uses a model's results.
enum { CALLS_AFTER_A_MODEL = 48 };

// The path's first call has come again, or work with gradients follows work without.
static bool begins_anew(Follower *self, PyObject *function, PyObject *parameter) {
    if (is_anchor(self, function, parameter)) return true;
    if (self->has_had_grad) return false;
    PyObject *has_grad = PyObject_CallNoArgs(PyTuple_GET_ITEM(following.modes, 0));
    self->has_had_grad = succeeded(has_grad) && has_grad == Py_True;
    return self->has_had_grad;
}

PyObject *watch_call(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs, bool is_inert) {
    if (self->is_idle) return watch_idly(self, function, args, kwargs, is_inert);
    if (!self->is_watcher || self->depth) return Py_NewRef(shared.missing);
    Survey survey = survey_call(self, args, kwargs);
    long traits = traits_of(function);
    bool may_write = !(traits & WRITES_NOTHING) || (kwargs && PyDict_GetItem(kwargs, NAME("out")));
    bool is_apart = !survey.parameter && !survey.has_history && !survey.is_unusual && !survey.is_written &&
                    !(survey.is_read && may_write);
    if (is_apart && self->sets_aside) return run_plainly(self, function, args, kwargs, survey.is_trapped);
    self->calls_since_parameter = survey.parameter ? 0 : self->calls_since_parameter + 1;
    bool may_end =
        traits & MAY_END_PATH || (survey.parameter && begins_anew(self, function, survey.parameter));
    if (may_end || self->calls_since_parameter == CALLS_AFTER_A_MODEL) {
        if (!succeeded(PyObject_CallMethodNoArgs((PyObject *)self,
                                                 may_end ? NAME("offer_end") : NAME("leave_model"))))
            return NULL;
        if (self->is_idle) return watch_idly(self, function, args, kwargs, false);
    }
    return Py_NewRef(shared.missing);
}
