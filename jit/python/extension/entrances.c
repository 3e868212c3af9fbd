// Lets the calls of PyTorch's native functions reach a run directly.
//
// PyTorch's own way to a torch function mode parses the arguments and looks up several names, which costs
// more than a small operator does. An *entrance* takes the calls of one function or attribute, which stays
// the same object. If a run is the top mode, and no argument can have a `__torch_function__` of its own, it
// does what PyTorch would: it takes the run off the stack, and gives it the call. Any other call goes
// PyTorch's way, and so does one that the interpreter makes past the entrance.
#include "jit/python/extension/follower.h"

static struct {
    PyObject *is_enabled, *pop, *push; // for the stack of modes
    PyObject *size_type;
    PyObject *functions; // dict: what has an entrance -> the function that PyTorch would name to a mode
    PyObject *get_item, *set_item;
    PyMappingMethods indexing; // PyTorch's own
    vectorcallfunc stock_handler;
} entrances;

enum { CONVENTIONS = METH_VARARGS | METH_KEYWORDS | METH_NOARGS | METH_O };
static vectorcallfunc stock_methods[CONVENTIONS + 1];

static bool is_plain_type(PyObject *value) {
    return (PyObject *)Py_TYPE(value) == PyTuple_GET_ITEM(following.plain, 0) ||
           (PyObject *)Py_TYPE(value) == PyTuple_GET_ITEM(following.plain, 1);
}

static bool is_operand(PyObject *value) {
    return is_plain_type(value) || PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
           PyBool_Check(value);
}

static bool are_plain_values(PyObject *const *values, Py_ssize_t count, int depth);

static bool is_plain_value(PyObject *value, int depth) {
    if (is_operand(value) || value == Py_None || value == Py_Ellipsis) return true;
    if (PySlice_Check(value)) {
        const PySliceObject *slice = (PySliceObject *)value;
        return are_plain_values((PyObject *[]){slice->start, slice->stop, slice->step}, 3, depth + 1);
    }
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value) ||
        (PyObject *)Py_TYPE(value) == entrances.size_type)
        return are_plain_values(PySequence_Fast_ITEMS(value), PySequence_Fast_GET_SIZE(value), depth + 1);
    return is_atom(value) && !PyFunction_Check(value);
}

static bool are_plain_values(PyObject *const *values, Py_ssize_t count, int depth) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (depth > ARGUMENT_NESTING || !is_plain_value(values[i], depth)) return false;
    return true;
}

static bool has_mode(void) {
    PyObject *answer = PyObject_CallNoArgs(entrances.is_enabled);
    return succeeded(answer) && answer == Py_True;
}

static PyObject *put_back(void *mode, PyObject *result) {
    call_regardless(entrances.push, mode);
    Py_DECREF(mode);
    return result;
}

// Leaves the stack as it is, and gives NULL, if the top mode is another.
static Follower *pop_run(void) {
    PyObject *mode = PyObject_CallNoArgs(entrances.pop);
    return (Follower *)(!mode || PyObject_TypeCheck(mode, &follower_type) ? mode : put_back(mode, NULL));
}

static PyObject *call_with_tuple(Follower *run, PyObject *function, PyObject *const *values, Py_ssize_t count,
                                 PyObject *names) {
    PyObject *args = PyTuple_New(count), *kwargs = names ? PyDict_New() : NULL, *result = NULL;
    bool is_packed = args && (kwargs || !names);
    for (Py_ssize_t i = 0; is_packed && i < count; i++) PyTuple_SET_ITEM(args, i, Py_NewRef(values[i]));
    for (Py_ssize_t i = 0; is_packed && names && i < PyTuple_GET_SIZE(names); i++)
        is_packed = PyDict_SetItem(kwargs, PyTuple_GET_ITEM(names, i), values[count + i]) == 0;
    if (is_packed)
        result =
            run ? take_call(run, function, args, kwargs) : Py_TYPE(function)->tp_call(function, args, kwargs);
    Py_XDECREF(args);
    Py_XDECREF(kwargs);
    return result;
}

// Gives MISSING, borrowed, if the call must go PyTorch's way. There must be a mode.
static PyObject *enter(PyObject *function, PyObject *const *values, Py_ssize_t count, PyObject *names) {
    bool is_plain = are_plain_values(values, count + (names ? PyTuple_GET_SIZE(names) : 0), 0);
    Follower *run = is_plain ? pop_run() : NULL;
    return run ? put_back(run, call_with_tuple(run, function, values, count, names)) : shared.missing;
}

static PyObject *enter_function(PyObject *function, PyObject *const *values, size_t flagged,
                                PyObject *names) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged);
    PyObject *result = has_mode() ? enter(function, values, count, names) : shared.missing;
    return result == shared.missing ? call_with_tuple(NULL, function, values, count, names) : result;
}

// For an operand that it does not know, an operator gives NotImplemented and asks no mode.
static bool may_decline(PyObject *method, PyObject *const *values, Py_ssize_t count) {
    const char *name = ((PyMethodDescrObject *)method)->d_method->ml_name;
    return name[0] == '_' && name[1] == '_' && count > 1 && !is_operand(values[1]);
}

static PyObject *enter_method(PyObject *method, PyObject *const *values, size_t flagged, PyObject *names) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged);
    PyObject *result = shared.missing;
    if (has_mode() && count && is_plain_type(values[0]) && !may_decline(method, values, count))
        result = enter(PyDict_GetItem(entrances.functions, method), values, count, names);
    if (result != shared.missing) return result;
    int convention = ((PyMethodDescrObject *)method)->d_method->ml_flags & CONVENTIONS;
    return stock_methods[convention](method, values, flagged, names);
}

static PyObject *enter_get_item(PyObject *tensor, PyObject *index) {
    PyObject *result =
        has_mode() ? enter(entrances.get_item, (PyObject *[]){tensor, index}, 2, NULL) : shared.missing;
    return result == shared.missing ? entrances.indexing.mp_subscript(tensor, index) : result;
}

static int enter_set_item(PyObject *tensor, PyObject *index, PyObject *value) {
    PyObject *result = value && has_mode()
                           ? enter(entrances.set_item, (PyObject *[]){tensor, index, value}, 3, NULL)
                           : shared.missing;
    if (result == shared.missing) return entrances.indexing.mp_ass_subscript(tensor, index, value);
    return succeeded(result) ? 0 : -1;
}

// PyTorch's functions in Python call `handle_torch_function(function, its tensors, *args, **kwargs)`. A run
// that has left its paths may be under a proof, which expects to see that frame.
static PyObject *enter_handler(PyObject *handler, PyObject *const *values, size_t flagged, PyObject *names) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged);
    Follower *run = count > 1 && has_mode() && is_plain_value(values[1], 0) ? pop_run() : NULL;
    if (run && (run->is_idle || run->paths != Py_None))
        return put_back(run, call_with_tuple(run, values[0], values + 2, count - 2, names));
    if (run) put_back(run, NULL);
    return entrances.stock_handler(handler, values, flagged, names);
}

// A run has no interest in such an attribute.
static PyObject *enter_getter(PyObject *tensor, void *closure) {
    const PyGetSetDef *stock = closure;
    Follower *run = is_plain_type(tensor) && has_mode() ? pop_run() : NULL;
    PyObject *result = stock->get(tensor, stock->closure);
    return run ? put_back(run, result) : result;
}

static int pass_on_setter(PyObject *tensor, PyObject *value, void *closure) {
    const PyGetSetDef *stock = closure;
    return stock->set(tensor, value, stock->closure);
}

static bool open_attribute(PyGetSetDescrObject *attribute) {
    PyGetSetDef *stock = attribute->d_getset, *own = PyMem_Malloc(sizeof *own);
    if (!own) return PyErr_NoMemory() != NULL;
    *own = (PyGetSetDef){stock->name, enter_getter, stock->set ? pass_on_setter : NULL, stock->doc, stock};
    attribute->d_getset = own;
    return true;
}

// The interpreter calls past the entrance of a method whose flags are its convention and no more.
static bool open_method(PyMethodDescrObject *method, PyObject *function) {
    int flags = method->d_method->ml_flags;
    if (method->vectorcall == enter_method || flags & ~CONVENTIONS) return true;
    if (PyDict_SetItem(entrances.functions, (PyObject *)method, function) < 0) return false;
    stock_methods[flags] = method->vectorcall;
    method->vectorcall = enter_method;
    method->d_method->ml_flags |= METH_COEXIST;
    return true;
}

// A program may name any function to a mode, by `handle_torch_function`.
static bool is_of_torch(const PyCFunctionObject *function) {
    PyObject *module = function->m_module;
    return module && PyUnicode_Check(module) &&
           (!PyUnicode_CompareWithASCIIString(module, "torch") ||
            PyUnicode_Tailmatch(module, NAME("torch._C"), 0, PY_SSIZE_T_MAX, -1) > 0);
}

bool open_entrance(PyObject *function) {
    if (Py_IS_TYPE(function, &PyMethodDescr_Type) &&
        PyType_IsSubtype((PyTypeObject *)PyTuple_GET_ITEM(following.plain, 0), PyDescr_TYPE(function)))
        return open_method((PyMethodDescrObject *)function, function);
    PyCFunctionObject *native = (PyCFunctionObject *)function;
    if (PyCFunction_CheckExact(function) && !native->vectorcall && is_of_torch(native))
        native->vectorcall = enter_function;
    return true;
}

static bool open_indexing(void) {
    PyObject *tensor_type = PyTuple_GET_ITEM(following.plain, 0);
    if (!(entrances.get_item = PyObject_GetAttrString(tensor_type, "__getitem__")) ||
        !(entrances.set_item = PyObject_GetAttrString(tensor_type, "__setitem__")))
        return false;
    PyMappingMethods *methods = ((PyTypeObject *)tensor_type)->tp_as_mapping;
    entrances.indexing = *methods;
    // One that a program has replaced in Python would find itself in what is kept here.
    if (Py_IS_TYPE(entrances.get_item, &PyWrapperDescr_Type)) methods->mp_subscript = enter_get_item;
    if (Py_IS_TYPE(entrances.set_item, &PyWrapperDescr_Type)) methods->mp_ass_subscript = enter_set_item;
    return true;
}

// Before Python 3.12, the interpreter calls past it.
static void open_handler(PyFunctionObject *handler) {
    entrances.stock_handler = handler->vectorcall;
#if PY_VERSION_HEX >= 0x030c0000
    PyFunction_SetVectorcall(handler, enter_handler);
#else
    handler->vectorcall = enter_handler;
#endif
}

PyObject *open_entrances(PyObject *module, PyObject *args) {
    PyObject *attributes, *operators, *handler, *method, *function;
    if (!PyArg_ParseTuple(args, "(OOO)OO!O!O!", &entrances.is_enabled, &entrances.pop, &entrances.push,
                          &entrances.size_type, &PyTuple_Type, &attributes, &PyDict_Type, &operators,
                          &PyFunction_Type, &handler))
        return NULL;
    Py_INCREF(args); // which keeps them all
    open_handler((PyFunctionObject *)handler);
    bool is_open = (entrances.functions = PyDict_New()) && open_indexing();
    for (Py_ssize_t i = 0; is_open && i < PyTuple_GET_SIZE(attributes); i++)
        if (Py_IS_TYPE(PyTuple_GET_ITEM(attributes, i), &PyGetSetDescr_Type))
            is_open = open_attribute((PyGetSetDescrObject *)PyTuple_GET_ITEM(attributes, i));
    for (Py_ssize_t at = 0; is_open && PyDict_Next(operators, &at, &method, &function);)
        if (Py_IS_TYPE(method, &PyMethodDescr_Type))
            is_open = open_method((PyMethodDescrObject *)method, function);
    return is_open ? Py_NewRef(Py_None) : NULL;
}
