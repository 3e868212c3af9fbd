// Scripts: the straight-line programs over Python objects that run before and after compiled code.
// stepjit/_script.py writes them, and says what each instruction does.
#include "jit/python/extension/extension.h"

Operand operand_parse(PyObject *operand) {
    if (operand == Py_None) return NO_OPERAND;
    REQUIRE(PyLong_Check(operand), SJ_ERROR_ARGUMENT, "an operand must be an integer");
    return (Operand)PyLong_AsLong(operand);
}

static ScriptInstruction instruction_parse(Arena *arena, PyObject *fields) {
    int opcode;
    PyObject *operands, *target, *expected, *layout;
    REQUIRE(PyArg_ParseTuple(fields, "iO!OOO!", &opcode, &PyTuple_Type, &operands, &target, &expected,
                             &PyTuple_Type, &layout),
            SJ_ERROR_ARGUMENT, "a malformed instruction");
    int count = (int)PyTuple_GET_SIZE(operands);
    ScriptInstruction instruction = {opcode, operand_parse(target), operand_parse(expected), count,
                                     NEW_ARRAY(arena, Operand, count)};
    for (int i = 0; i < count; i++) instruction.operands[i] = operand_parse(PyTuple_GET_ITEM(operands, i));
    instruction.layout = NEW_ARRAY(arena, int64_t, PyTuple_GET_SIZE(layout));
    for (int i = 0; i < PyTuple_GET_SIZE(layout); i++)
        instruction.layout[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(layout, i));
    return instruction;
}

Script script_parse(Arena *arena, PyObject *instructions) {
    int count = (int)PyList_GET_SIZE(instructions);
    Script script = {NEW_ARRAY(arena, ScriptInstruction, count), count};
    for (int i = 0; i < count; i++)
        script.items[i] = instruction_parse(arena, PyList_GET_ITEM(instructions, i));
    return script;
}

// Whether no program could tell them apart, save by identity.
static bool is_same(PyObject *a, PyObject *b) {
    if (a == b) return true;
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    if (PyFloat_Check(a))
        return (Number){.real = PyFloat_AS_DOUBLE(a)}.integer ==
               (Number){.real = PyFloat_AS_DOUBLE(b)}.integer;
    bool is_plain = PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a);
    return is_plain && PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

static bool fits(PyObject *value, PyObject *pattern) {
    return pattern == shared.anything || is_same(value, pattern);
}

static bool has_contents(PyObject *container, PyObject *patterns) {
    PyObject **pattern = PySequence_Fast_ITEMS(patterns);
    Py_ssize_t count = PyTuple_GET_SIZE(patterns);
    if (PyDict_Check(container)) {
        if (2 * PyDict_GET_SIZE(container) != count) return false;
        PyObject *key, *value;
        for (Py_ssize_t at = 0; count && PyDict_Next(container, &at, &key, &value); pattern += 2)
            if (!fits(key, pattern[0]) || !fits(value, pattern[1])) return false;
        return true;
    }
    bool is_array = PyTuple_Check(container) || PyList_Check(container);
    PyObject *items = is_array ? Py_NewRef(container) : PySequence_Tuple(container);
    bool agrees = items && PySequence_Fast_GET_SIZE(items) == count;
    for (Py_ssize_t i = 0; agrees && i < count; i++)
        agrees = fits(PySequence_Fast_GET_ITEM(items, i), pattern[i]);
    Py_XDECREF(items);
    return agrees;
}

static bool has_layout(const Array *array, const int64_t *layout) {
    if (array->dtype != layout[0] || array->rank != layout[1]) return false;
    const int64_t *sizes = layout + 2, *strides = sizes + array->rank;
    for (int d = 0; d < array->rank; d++)
        if ((sizes[d] >= 0 && sizes[d] != array->sizes[d]) ||
            (strides[d] >= 0 && strides[d] != array->strides[d]))
            return false;
    return true;
}

static bool take_tensor(const ScriptInstruction *instruction, PyObject *tensor, Frame *frame) {
    Array unused;
    Borrowed *borrowed = instruction->target == NO_OPERAND ? NULL : &frame->tensors[instruction->target];
    Array *array = borrowed ? &borrowed->tensor.array : &unused;
    if (!array_from_torch(tensor, array) || !has_layout(array, instruction->layout)) return false;
    if (borrowed) {
        borrowed->memory.bytes = array->data;
        borrowed->memory.size = array_span(array);
    }
    return true;
}

// A register is compared with every later operand. Constants come last, and are known to differ.
static bool are_distinct(const ScriptInstruction *instruction, const Frame *frame) {
    const Operand *operands = instruction->operands;
    for (int i = 0; i < instruction->count && operands[i] >= 0; i++)
        for (int j = i + 1; j < instruction->count; j++)
            if (frame->registers[operands[i]] == operand_value(frame, operands[j])) return false;
    return true;
}

static PyObject *call(const ScriptInstruction *instruction, const Frame *frame) {
    PyObject *few[16],
        **values = instruction->count <= COUNT_OF(few) ? few : PyMem_New(PyObject *, instruction->count);
    if (!values) return PyErr_NoMemory();
    for (int i = 1; i < instruction->count; i++) values[i] = operand_value(frame, instruction->operands[i]);
    PyObject *result = PyObject_Vectorcall(operand_value(frame, instruction->operands[0]), values + 1,
                                           instruction->count - 1, NULL);
    if (values != few) PyMem_Free(values);
    return result;
}

static PyObject *item_of(PyObject *container, PyObject *key) {
    if (!PyDict_Check(container)) return PyObject_GetItem(container, key);
    PyObject *item = PyDict_GetItemWithError(container, key);
    return item ? Py_NewRef(item) : PyErr_Occurred() ? NULL : Py_NewRef(shared.missing);
}

static PyObject *attribute_of(PyObject *object, PyObject *name) {
    PyObject *value = PyObject_GetAttr(object, name);
    if (value || !PyErr_ExceptionMatches(PyExc_AttributeError)) return value;
    PyErr_Clear();
    return Py_NewRef(shared.missing);
}

static PyObject *length_of(PyObject *container) {
    Py_ssize_t length = PyObject_Size(container);
    return length < 0 ? NULL : PyLong_FromSsize_t(length);
}

static bool execute(const ScriptInstruction *instruction, Frame *frame) {
    PyObject *first = operand_value(frame, instruction->operands[0]), *value = NULL;
    PyObject *second = instruction->count > 1 ? operand_value(frame, instruction->operands[1]) : NULL;
    switch (instruction->opcode) {
    case CONTENTS: return has_contents(first, second);
    case TENSOR: return take_tensor(instruction, first, frame);
    case DISTINCT: return are_distinct(instruction, frame);
    case CALL: value = call(instruction, frame); break;
    case ITEM: value = item_of(first, second); break;
    case ATTRIBUTE: value = attribute_of(first, second); break;
    case TYPE: value = Py_NewRef(Py_TYPE(first)); break;
    case LENGTH: value = length_of(first); break;
    case VALUE: value = Py_NewRef(first); break;
    }
    if (!value) return false;
    bool passes =
        instruction->expected == NO_OPERAND || is_same(value, operand_value(frame, instruction->expected));
    if (instruction->target == NO_OPERAND)
        Py_DECREF(value);
    else
        frame->registers[instruction->target] = value;
    return passes;
}

int script_run(const Script *script, Frame *frame) {
    int passed = 0;
    while (passed < script->count && execute(&script->items[passed], frame)) passed++;
    return passed;
}
