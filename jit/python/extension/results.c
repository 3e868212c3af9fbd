// Makes the results of a followed call, from the recipes that stepjit/_following/paths.py describes.
//
// Making a tensor costs more than all else that following does. So a small one that Python has dropped by the
// end of its path goes back to its recipe, for the next call.
#include "jit/python/extension/follower.h"

enum { FRESH_ROOT, FRESH_SIZES, FRESH_STRIDES, FRESH_DTYPE, FRESH_REQUIRES_GRAD, FRESH_SPARES, FRESH_FIELDS };
enum { ITEMS_KIND, ITEMS_RECIPES, ITEMS_FIELDS };

static PyObject *make_fresh(Follower *self, PyObject *recipe) {
    static PyObject *keywords;
    if (!keywords && !(keywords = PyTuple_Pack(2, NAME("dtype"), NAME("requires_grad")))) return NULL;
    PyObject **fields = PySequence_Fast_ITEMS(recipe), *spares = fields[FRESH_SPARES], *tensor;
    if (spares != Py_None && PyList_GET_SIZE(spares)) {
        Py_SET_SIZE(spares, PyList_GET_SIZE(spares) - 1);
        tensor = PySequence_Fast_ITEMS(spares)[PyList_GET_SIZE(spares)];
    } else {
        PyObject *args[] = {fill_terms(self, fields[FRESH_SIZES]), fill_terms(self, fields[FRESH_STRIDES]),
                            fields[FRESH_DTYPE], fields[FRESH_REQUIRES_GRAD]};
        tensor = args[0] && args[1] ? PyObject_Vectorcall(following.allocate, args, 2, keywords) : NULL;
        Py_XDECREF(args[0]);
        Py_XDECREF(args[1]);
    }
    if (tensor && (PyDict_SetItem(self->made, fields[FRESH_ROOT], tensor) < 0 ||
                   (spares != Py_None && PyList_Append(self->loans, recipe) < 0)))
        Py_CLEAR(tensor);
    return tensor;
}

static PyObject *make_items(Follower *self, PyObject *recipe) {
    PyObject *kind = PyTuple_GET_ITEM(recipe, ITEMS_KIND), *recipes = PyTuple_GET_ITEM(recipe, ITEMS_RECIPES);
    PyObject *items = PyList_New(PyList_GET_SIZE(recipes));
    for (Py_ssize_t i = 0; items && i < PyList_GET_SIZE(recipes); i++) {
        PyObject *item = make_results(self, PyList_GET_ITEM(recipes, i));
        PyList_SET_ITEM(items, i, item);
        if (!item) Py_CLEAR(items);
    }
    if (items && kind != (PyObject *)&PyList_Type) Py_SETREF(items, PyObject_CallOneArg(kind, items));
    return items;
}

PyObject *make_results(Follower *self, PyObject *recipe) {
    if (recipe == Py_None) return Py_NewRef(recipe);
    if (PyLong_Check(recipe)) return Py_NewRef(tensor_in(self, PyLong_AsSsize_t(recipe)));
    if (PyTuple_GET_SIZE(recipe) == FRESH_FIELDS) return make_fresh(self, recipe);
    if (PyTuple_GET_SIZE(recipe) == ITEMS_FIELDS) return make_items(self, recipe);
    PyObject *part = fill_terms(self, recipe), *tensor = part ? PyObject_CallOneArg(part, self->made) : NULL;
    Py_XDECREF(part);
    return tensor;
}

bool is_dropped(PyObject *tensor) {
    return Py_REFCNT(tensor) == 1 && storage_users(tensor) == 1;
}

static bool has_attribute(PyObject *tensor, PyObject *name, PyObject *expected) {
    PyObject *value = PyObject_GetAttr(tensor, name);
    Py_XDECREF(value);
    return value == expected;
}

// All else that could change a tensor is a call that leaves the path.
static bool is_as_new(PyObject *tensor, PyObject *requires_grad) {
    PyObject **attributes = _PyObject_GetDictPtr(tensor);
    PyObject *weak_references = *(PyObject **)((char *)tensor + Py_TYPE(tensor)->tp_weaklistoffset);
    return (!attributes || !*attributes || !PyDict_GET_SIZE(*attributes)) && !weak_references &&
           has_attribute(tensor, NAME("requires_grad"), requires_grad) &&
           has_attribute(tensor, NAME("grad"), Py_None);
}

bool return_loans(Follower *self) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(self->loans); i++) {
        PyObject **fields = PySequence_Fast_ITEMS(PyList_GET_ITEM(self->loans, i));
        PyObject *tensor = PyDict_GetItem(self->made, fields[FRESH_ROOT]);
        if (tensor && is_dropped(tensor) && is_as_new(tensor, fields[FRESH_REQUIRES_GRAD]))
            PyList_Append(fields[FRESH_SPARES], tensor);
        if (PyErr_Occurred()) return false;
    }
    return true;
}
