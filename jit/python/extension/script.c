// Scripts: the straight-line programs over Python objects that run before and after compiled code.
// stepjit/_skipping/script.py writes them, and sources.py there says what each instruction does.
#include "jit/python/extension/extension.h"

Operand operand_parse(PyObject *operand) {
    if (operand == Py_None) return NO_OPERAND;
    REQUIRE(PyLong_Check(operand), SJ_ERROR_ARGUMENT, "an operand must be an integer");
    return (Operand)PyLong_AsLong(operand);
}

static ScriptInstruction instruction_parse(Arena *arena, PyObject *fields) {
    int opcode;
    PyObject *operands, *target, *expected, *detail;
    REQUIRE(PyArg_ParseTuple(fields, "iO!OOO!", &opcode, &PyTuple_Type, &operands, &target, &expected,
                             &PyTuple_Type, &detail),
            SJ_ERROR_ARGUMENT, "a malformed instruction");
    int count = (int)PyTuple_GET_SIZE(operands);
    ScriptInstruction instruction = {opcode, operand_parse(target), operand_parse(expected), count,
                                     NEW_ARRAY(arena, Operand, count)};
    for (int i = 0; i < count; i++) instruction.operands[i] = operand_parse(PyTuple_GET_ITEM(operands, i));
    instruction.detail = NEW_ARRAY(arena, int64_t, PyTuple_GET_SIZE(detail));
    for (int i = 0; i < PyTuple_GET_SIZE(detail); i++)
        instruction.detail[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(detail, i));
    return instruction;
}

Script script_parse(Arena *arena, PyObject *instructions) {
    int count = (int)PyList_GET_SIZE(instructions);
    Script script = {NEW_ARRAY(arena, ScriptInstruction, count), count};
    for (int i = 0; i < count; i++)
        script.items[i] = instruction_parse(arena, PyList_GET_ITEM(instructions, i));
    return script;
}

bool is_same(PyObject *a, PyObject *b) {
    if (a == b) return true;
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    if (PyFloat_CheckExact(a))
        return (Number){.real = PyFloat_AS_DOUBLE(a)}.integer ==
               (Number){.real = PyFloat_AS_DOUBLE(b)}.integer;
    // A class written in Python may give its tuples attributes.
    if (PyTuple_Check(a) && PyType_HasFeature(Py_TYPE(a), Py_TPFLAGS_IMMUTABLETYPE)) {
        if (PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b)) return false;
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(a); i++)
            if (!is_same(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i))) return false;
        return true;
    }
    bool is_plain = PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a);
    return is_plain && PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

static bool has_layout(const Array *array, const int64_t *layout) {
    if (array->dtype != layout[0] || array->rank != layout[1]) return false;
    const int64_t *sizes = layout + 2, *strides = sizes + array->rank;
    for (int d = 0; d < array->rank; d++)
        if (sizes[d] != array->sizes[d] || strides[d] != array->strides[d]) return false;
    return true;
}

static bool take_tensor(const ScriptInstruction *instruction, PyObject *tensor, Frame *frame) {
    Array unused;
    Borrowed *borrowed = instruction->target == NO_OPERAND ? NULL : &frame->tensors[instruction->target];
    Array *array = borrowed ? &borrowed->tensor.array : &unused;
    uint64_t keys = instruction->detail[0];
    if (!is_torch_tensor(tensor) || (keys && dispatch_keys(tensor) != keys)) return false;
    if (!array_from_torch(tensor, array) || !has_layout(array, instruction->detail + 1)) return false;
    if (borrowed) {
        borrowed->memory.bytes = array->data;
        borrowed->memory.size = array_span(array);
    }
    return true;
}

static bool take_output(const ScriptInstruction *instruction, PyObject *tensor, Frame *frame) {
    Borrowed *borrowed = &frame->tensors[instruction->target];
    Array *array = &borrowed->tensor.array;
    if (!array_from_torch(tensor, array)) return false;
    const int64_t *layout = instruction->detail + 1;
    array->rank = (int)layout[1];
    memcpy(array->sizes, layout + 2, array->rank * sizeof *layout);
    memcpy(array->strides, layout + 2 + array->rank, array->rank * sizeof *layout);
    borrowed->memory.bytes = array->data;
    borrowed->memory.size = array_span(array);
    return true;
}

static int compare_addresses(const void *a, const void *b) {
    uintptr_t first = *(const uintptr_t *)a, second = *(const uintptr_t *)b;
    return (first > second) - (first < second);
}

static bool are_distinct_by_sorting(const ScriptInstruction *instruction, const Frame *frame) {
    uintptr_t *addresses = PyMem_New(uintptr_t, instruction->count);
    if (!addresses) return false;
    for (int i = 0; i < instruction->count; i++)
        addresses[i] = (uintptr_t)operand_value(frame, instruction->operands[i]);
    qsort(addresses, instruction->count, sizeof *addresses, compare_addresses);
    bool are_distinct = true;
    for (int i = 1; i < instruction->count; i++) are_distinct &= addresses[i - 1] != addresses[i];
    PyMem_Free(addresses);
    return are_distinct;
}

// A register is compared with every later operand. Constants come last, and are known to differ.
static bool are_distinct(const ScriptInstruction *instruction, const Frame *frame) {
    enum { MANY_REGISTERS = 128 };
    const Operand *operands = instruction->operands;
    if (instruction->count > MANY_REGISTERS && operands[MANY_REGISTERS] >= 0)
        return are_distinct_by_sorting(instruction, frame);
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

static PyObject *or_missing(PyObject *borrowed) {
    return borrowed ? Py_NewRef(borrowed) : PyErr_Occurred() ? NULL : Py_NewRef(shared.missing);
}

// Here and below, an earlier guard has checked the container's class.
static PyObject *item_of(PyObject *container, PyObject *key) {
    if (PyDict_Check(container)) return or_missing(PyDict_GetItemWithError(container, key));
    Py_ssize_t index = PyLong_AsSsize_t(key);
    bool is_there = index >= 0 && index < PySequence_Fast_GET_SIZE(container);
    return or_missing(is_there ? PySequence_Fast_GET_ITEM(container, index) : NULL);
}

static PyObject *field_of(PyObject *object, PyObject *descriptor) {
    PyObject *value = Py_TYPE(descriptor)->tp_descr_get(descriptor, object, (PyObject *)Py_TYPE(object));
    if (value || !PyErr_ExceptionMatches(PyExc_AttributeError)) return value;
    PyErr_Clear();
    return Py_NewRef(shared.missing);
}

static Py_ssize_t length_of(PyObject *container) {
    return PyDict_Check(container)     ? PyDict_GET_SIZE(container)
           : PyAnySet_Check(container) ? PySet_GET_SIZE(container)
                                       : Py_SIZE(container);
}

static bool has_keys(PyObject *container, PyObject *keys) {
    if (length_of(container) != PyTuple_GET_SIZE(keys)) return false;
    PyTypeObject *class = PyODict_Check(container)  ? &PyODict_Type
                          : PyDict_Check(container) ? &PyDict_Type
                                                    : &PySet_Type;
    PyObject *iterator = class->tp_iter(container);
    bool agrees = iterator;
    for (Py_ssize_t i = 0; agrees && i < PyTuple_GET_SIZE(keys); i++) {
        PyObject *key = PyIter_Next(iterator);
        agrees = key && is_same(key, PyTuple_GET_ITEM(keys, i));
        Py_XDECREF(key);
    }
    Py_XDECREF(iterator);
    return agrees;
}

static bool is_function(const ScriptInstruction *instruction, PyObject *function, const Frame *frame) {
    PyObject *parts[] = {PyFunction_GET_CODE(function), PyFunction_GET_DEFAULTS(function),
                         PyFunction_GET_KW_DEFAULTS(function)};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if ((parts[i] ? parts[i] : Py_None) != operand_value(frame, instruction->operands[i + 1]))
            return false;
    return true;
}

static bool store(const ScriptInstruction *instruction, const Frame *frame) {
    PyObject *object = operand_value(frame, instruction->operands[0]);
    PyObject *descriptor = operand_value(frame, instruction->operands[1]);
    PyObject *value = operand_value(frame, instruction->operands[2]);
    if (instruction->count > 3 && value == operand_value(frame, instruction->operands[3])) return true;
    return Py_TYPE(descriptor)->tp_descr_set(descriptor, object, value) == 0;
}

static bool execute(const ScriptInstruction *instruction, Frame *frame) {
    PyObject *first = operand_value(frame, instruction->operands[0]), *value = NULL;
    PyObject *second = instruction->count > 1 ? operand_value(frame, instruction->operands[1]) : NULL;
    switch (instruction->opcode) {
    case VALUE: value = Py_NewRef(first); break;
    case CALL: value = call(instruction, frame); break;
    case ITEM: value = item_of(first, second); break;
    case FIELD: value = field_of(first, second); break;
    case DICT: value = PyObject_GenericGetDict(first, NULL); break;
    case TYPE: return (PyObject *)Py_TYPE(first) == second;
    case LENGTH: return length_of(first) == instruction->detail[0];
    case KEYS: return has_keys(first, second);
    case VERSION: return ((PyTypeObject *)first)->tp_version_tag == instruction->detail[0];
    case FUNCTION: return is_function(instruction, first, frame);
    case TENSOR: return take_tensor(instruction, first, frame);
    case OUTPUT: return take_output(instruction, first, frame);
    case STORE: return store(instruction, frame);
    case DISTINCT: return are_distinct(instruction, frame);
    }
    if (!value) return false;
    PyObject *expected =
        instruction->expected == NO_OPERAND ? value : operand_value(frame, instruction->expected);
    frame->has_met_copy |= value != expected;
    bool passes = value == expected || is_same(value, expected);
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
