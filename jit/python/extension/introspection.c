// What watching a call needs of CPython and Python cannot ask: the operands of a running frame, and lookups
// that run none of the user's code. This is the only file that knows how a frame is laid out.
#include "jit/python/extension/extension.h"

#if KNOWS_INTERPRETER
#define Py_BUILD_CORE 1
#undef _PyGC_FINALIZED // which the internal headers define in their own way
#include <internal/pycore_frame.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#include <internal/pycore_long.h>
#endif
#endif

// No function of CPython's makes a small integer that is not the shared one, so its one digit is copied here.
static PyObject *distinct(PyObject *module, PyObject *value) {
    if (PyFloat_CheckExact(value)) return PyFloat_FromDouble(PyFloat_AS_DOUBLE(value));
    if (!PyLong_CheckExact(value)) return Py_NewRef(value);
    PyObject *equal = PyNumber_Multiply(value, Py_True);
    if (!equal || Py_REFCNT(equal) == 1) return equal;
    PyObject *copy = PyType_GenericAlloc(&PyLong_Type, 1);
    size_t size = PyLong_Type.tp_basicsize + PyLong_Type.tp_itemsize;
    if (copy) memcpy(copy + 1, equal + 1, size - sizeof(PyObject));
#ifdef IMMORTALITY_BIT_MASK // which marks the shared ones, and would keep the copy from being freed
    if (copy) ((PyLongObject *)copy)->long_value.lv_tag &= ~IMMORTALITY_BIT_MASK;
#endif
    Py_DECREF(equal);
    return copy;
}

#if KNOWS_INTERPRETER
#if PY_MINOR_VERSION >= 14
// A frame's references are tagged. Some are borrowed, and some are a loop's index or an instruction's offset.
static PyObject *object_of(_PyStackRef reference) {
    return PyStackRef_IsNullOrInt(reference) ? NULL : PyStackRef_AsPyObjectBorrow(reference);
}

static void replace(_PyStackRef *reference, PyObject *stolen) {
    _PyStackRef old = *reference;
    *reference = PyStackRef_FromPyObjectSteal(stolen);
    PyStackRef_CLOSE(old);
}
#else
static PyObject *object_of(PyObject *reference) {
    return reference;
}

static void replace(PyObject **reference, PyObject *stolen) {
    Py_SETREF(*reference, stolen);
}
#endif

static PyObject *variable_of(PyFrameObject *frame, int index) {
#if PY_MINOR_VERSION >= 15
    _PyStackRef reference = frame->f_frame->localsplus[index];
    if (PyStackRef_IsTaggedInt(reference)) return PyLong_FromSsize_t(PyStackRef_UntagInt(reference));
#endif
    PyObject *value = object_of(frame->f_frame->localsplus[index]);
    return Py_NewRef(value ? value : shared.missing);
}

static int variable_count(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code); // the frame holds it
    return code->co_nlocalsplus;
}

// Where Python keeps the depth while it calls a tracer, the one that the bytecode gave is held to it.
static bool has_depth(PyFrameObject *frame, int depth) {
#if PY_MINOR_VERSION >= 14
    return frame->f_frame->stackpointer == frame->f_frame->localsplus + variable_count(frame) + depth;
#else
    return true;
#endif
}

static PyObject *operands(PyObject *module, PyObject *args) {
    PyFrameObject *frame;
    int depth, count;
    if (!PyArg_ParseTuple(args, "O!ii", &PyFrame_Type, &frame, &depth, &count)) return NULL;
    if (count < 0 || count > depth || !has_depth(frame, depth))
        return PyErr_Format(PyExc_IndexError, "the stack is not that deep");
    int first = variable_count(frame) + depth - count;
    PyObject *values = PyTuple_New(count);
    for (int i = 0; values && i < count; i++) PyTuple_SET_ITEM(values, i, variable_of(frame, first + i));
    return values;
}

static PyObject *distinguish_operand(PyObject *module, PyObject *args) {
    PyFrameObject *frame;
    int depth;
    if (!PyArg_ParseTuple(args, "O!i", &PyFrame_Type, &frame, &depth)) return NULL;
    if (depth < 1 || !has_depth(frame, depth))
        return PyErr_Format(PyExc_IndexError, "the stack is not that deep");
    int top = variable_count(frame) + depth - 1;
    PyObject *copy = distinct(module, object_of(frame->f_frame->localsplus[top]));
    if (!copy) return NULL;
    replace(&frame->f_frame->localsplus[top], copy);
    Py_RETURN_NONE;
}

static PyObject *variable(PyObject *module, PyObject *args) {
    PyFrameObject *frame;
    int index;
    if (!PyArg_ParseTuple(args, "O!i", &PyFrame_Type, &frame, &index)) return NULL;
    if (index < 0 || index >= variable_count(frame))
        return PyErr_Format(PyExc_IndexError, "no such variable");
    return variable_of(frame, index);
}

static PyObject *function_of(PyObject *module, PyObject *args) {
    PyFrameObject *frame;
    if (!PyArg_ParseTuple(args, "O!", &PyFrame_Type, &frame)) return NULL;
#if PY_MINOR_VERSION == 11
    return Py_NewRef(frame->f_frame->f_func);
#else
    return Py_NewRef(object_of(frame->f_frame->f_funcobj));
#endif
}
#endif

static PyObject *class_attribute(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyType_Check(args[0]) || !PyUnicode_CheckExact(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected a class and a name");
    PyObject *member = _PyType_Lookup((PyTypeObject *)args[0], args[1]);
    return Py_NewRef(member ? member : shared.missing);
}

static PyObject *is_mutable_class(PyObject *module, PyObject *class) {
    return PyBool_FromLong(PyType_Check(class) &&
                           !PyType_HasFeature((PyTypeObject *)class, Py_TPFLAGS_IMMUTABLETYPE));
}

static PyObject *class_version(PyObject *module, PyObject *args) {
    PyTypeObject *class;
    if (!PyArg_ParseTuple(args, "O!", &PyType_Type, &class)) return NULL;
    PyObject *name = PyUnicode_InternFromString("__class__");
    if (!name) return NULL;
    _PyType_Lookup(class, name); // gives it a version if it has none
    Py_DECREF(name);
    return PyLong_FromUnsignedLong(class->tp_version_tag);
}

static PyObject *instance_dict(PyObject *module, PyObject *object) {
    bool has_dict = Py_TYPE(object)->tp_dictoffset != 0;
    return has_dict ? PyObject_GenericGetDict(object, NULL) : Py_NewRef(Py_None);
}

static PyObject *is_generic_lookup(PyObject *module, PyObject *method) {
    return PyBool_FromLong(Py_IS_TYPE(method, &PyWrapperDescr_Type) &&
                           ((PyWrapperDescrObject *)method)->d_wrapped == (void *)PyObject_GenericGetAttr);
}

static PyObject *ask_is_same(PyObject *module, PyObject *args) {
    PyObject *a, *b;
    return PyArg_ParseTuple(args, "OO", &a, &b) ? PyBool_FromLong(is_same(a, b)) : NULL;
}

static PyObject *call_untraced(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!count) return PyErr_Format(PyExc_TypeError, "expected a function");
    PyThreadState_EnterTracing(PyThreadState_Get());
    PyObject *result = PyObject_Vectorcall(args[0], args + 1, count - 1, NULL);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    return result;
}

bool introspection_add(PyObject *module) {
    static PyMethodDef functions[] = {
#if KNOWS_INTERPRETER
        {"operands", operands, METH_VARARGS},
        {"distinguish_operand", distinguish_operand, METH_VARARGS},
        {"variable", variable, METH_VARARGS},
        {"function_of", function_of, METH_VARARGS},
#endif
        {"class_attribute", (PyCFunction)(void (*)(void))class_attribute, METH_FASTCALL},
        {"is_mutable_class", is_mutable_class, METH_O},
        {"class_version", class_version, METH_VARARGS},
        {"instance_dict", instance_dict, METH_O},
        {"is_generic_lookup", is_generic_lookup, METH_O},
        {"distinct", distinct, METH_O},
        {"call_untraced", (PyCFunction)(void (*)(void))call_untraced, METH_FASTCALL},
        {"is_same", ask_is_same, METH_VARARGS},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddObjectRef(module, "KNOWS_FRAMES", KNOWS_INTERPRETER ? Py_True : Py_False) == 0;
}
