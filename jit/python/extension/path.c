// Compares a run's words with a recorded path, and evaluates the path's terms on the way.
//
// The terms are a straight-line program (stepjit/_following/terms.py). A term's kind is a SymKind on the
// values of earlier terms, but a constant holds its value, and a symbol the position of a word. One more
// kind is a condition, on which the path depends.
#include "jit/python/extension/follower.h"

#include "lib/sym/intern.h"

enum { TERM_CONDITION = -1 };

static bool evaluate(const Term *term, const int64_t *words, const Number *values, Number *value) {
    switch (term->kind) {
    case TERM_CONDITION: return values[term->a].integer;
    case SYM_CONSTANT: value->integer = term->a; return true;
    case SYM_SYMBOL: value->integer = words[term->a]; return true;
    default:
        *value = sym_apply((SymKind)term->kind, NUMBER_INT, values[term->a], values[term->b]);
        return true;
    }
}

static bool fits_between(Follower *self, const Path *path, Checkpoint from, Checkpoint to) {
    const int64_t *words = self->words.values;
    for (int64_t i = from.words; i < to.words; i++)
        if (words[i] != path->words[i] && path->is_fixed[i]) return false;
    for (int64_t i = from.terms; i < to.terms; i++)
        if (!evaluate(&path->terms[i], words, self->terms, &self->terms[i])) return false;
    return true;
}

static bool make_room(Follower *self, const Path *path) {
    if (path->term_count <= self->term_capacity) return true;
    Number *terms = PyMem_Realloc(self->terms, path->term_count * sizeof *terms);
    if (!terms) return false;
    self->terms = terms;
    self->term_capacity = path->term_count;
    return true;
}

bool take_path(Follower *self, Path *path, Py_ssize_t checkpoint) {
    bool fits = checkpoint < 2 * PyTuple_GET_SIZE(path->calls) &&
                path->checkpoints[checkpoint].words <= self->words.count && make_room(self, path);
    if (fits) {
        Checkpoint from =
            path == self->path && checkpoint ? path->checkpoints[checkpoint - 1] : (Checkpoint){0};
        fits = fits_between(self, path, from, path->checkpoints[checkpoint]);
    }
    Py_XSETREF(self->path, fits ? (Path *)Py_NewRef(path) : NULL);
    return fits;
}

static bool take_whole_path(Follower *self, Path *path, Py_ssize_t checkpoint) {
    bool is_as_long = checkpoint < 2 * PyTuple_GET_SIZE(path->calls) &&
                      path->checkpoints[checkpoint].words == self->words.count;
    return is_as_long && take_path(self, path, checkpoint);
}

bool take_any_path(Follower *self, Py_ssize_t checkpoint, Py_ssize_t *next) {
    Py_CLEAR(self->path);
    while (*next < PyList_GET_SIZE(self->paths))
        if (take_whole_path(self, (Path *)PyList_GET_ITEM(self->paths, (*next)++), checkpoint)) return true;
    PyObject *path = PyObject_CallMethodNoArgs((PyObject *)self, NAME("_new_path"));
    bool fits = path && path != Py_None && take_whole_path(self, (Path *)path, checkpoint);
    Py_XDECREF(path);
    *next = PyList_GET_SIZE(self->paths);
    return fits;
}

// A nest without terms stays the object that it is.
static PyObject *fill_items(Follower *self, PyObject *nest) {
    Py_ssize_t count = PySequence_Fast_GET_SIZE(nest);
    PyObject **items = PySequence_Fast_ITEMS(nest), *copy = NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = fill_terms(self, items[i]);
        if (item && item != items[i] && !copy) {
            copy = PyList_Check(nest) ? PyList_New(count) : Py_TYPE(nest)->tp_alloc(Py_TYPE(nest), count);
            for (Py_ssize_t j = 0; copy && j < count; j++)
                PySequence_Fast_ITEMS(copy)[j] = Py_NewRef(items[j]);
            if (!copy) Py_CLEAR(item);
        }
        if (!item) return Py_XDECREF(copy), NULL;
        if (copy)
            Py_SETREF(PySequence_Fast_ITEMS(copy)[i], item);
        else
            Py_DECREF(item);
    }
    return copy ? copy : Py_NewRef(nest);
}

PyObject *fill_terms(Follower *self, PyObject *nest) {
    PyObject *type = (PyObject *)Py_TYPE(nest);
    if (type == PyTuple_GET_ITEM(following.terms, 0))
        return PyLong_FromLongLong(self->terms[PyLong_AsSsize_t(nest)].integer);
    if (type == PyTuple_GET_ITEM(following.terms, 1))
        return PyFloat_FromDouble(self->terms[PyLong_AsSsize_t(nest)].real);
    return PyTuple_Check(nest) || PyList_Check(nest) ? fill_items(self, nest) : Py_NewRef(nest);
}

PyObject *apply_term(PyObject *module, PyObject *args) {
    int kind;
    long long a, b;
    if (!PyArg_ParseTuple(args, "iLL", &kind, &a, &b)) return NULL;
    return PyLong_FromLongLong(sym_apply(kind, NUMBER_INT, (Number){a}, (Number){b}).integer);
}

static PyObject *path_create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *calls, *shortcuts, *words, *is_fixed, *checkpoints, *terms;
    if (!PyArg_ParseTuple(args, "O!O!SSSS", &PyTuple_Type, &calls, &PyTuple_Type, &shortcuts, &words,
                          &is_fixed, &checkpoints, &terms))
        return NULL;
    Path *self = (Path *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->calls = Py_NewRef(calls);
    self->shortcuts = Py_NewRef(shortcuts);
    self->tables = Py_NewRef(args);
    self->words = (const int64_t *)PyBytes_AS_STRING(words);
    self->is_fixed = PyBytes_AS_STRING(is_fixed);
    self->checkpoints = (const Checkpoint *)PyBytes_AS_STRING(checkpoints);
    self->terms = (const Term *)PyBytes_AS_STRING(terms);
    self->term_count = PyBytes_GET_SIZE(terms) / (Py_ssize_t)sizeof(Term);
    return (PyObject *)self;
}

static void path_destroy(Path *self) {
    Py_DECREF(self->calls);
    Py_DECREF(self->shortcuts);
    Py_DECREF(self->tables);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject path_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Path",
    .tp_basicsize = sizeof(Path),
    .tp_new = path_create,
    .tp_dealloc = (destructor)path_destroy,
    .tp_members = (PyMemberDef[]){{"calls", T_OBJECT_EX, offsetof(Path, calls), READONLY}, {0}},
};
