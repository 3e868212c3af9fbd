// The path of a call whose Python is skipped. An entry is one proof made runnable: a script that checks its
// guards and fetches its arguments, the compiled function, and a script that repeats its effects. The
// dispatcher tries the entries in turn.
#include "jit/python/extension/extension.h"

enum { ARGS_REGISTER, KWARGS_REGISTER };

// The memory of one call. An entry keeps one, so that only concurrent calls allocate.
typedef struct Workspace {
    Arena arena;
    Frame frame;
    sj_data *arguments;
} Workspace;

typedef struct Operands {
    Operand *items;
    int count;
} Operands;

typedef struct Entry {
    PyObject_HEAD PyObject *constants, *function, *lower;
    Arena arena;
    Facts facts;
    Script before, after, undo;
    Operands arguments;
    Operand result;
    int register_count;
    int failed_at; // where in `facts` and then `before` the latest call that did not fit stopped
    unsigned long long signature;
    long long calls;
    Workspace *spare;
} Entry;

static void workspace_destroy(Workspace *workspace) {
    if (!workspace) return;
    arena_free(&workspace->arena);
    free(workspace);
}

static Workspace *workspace_create(const Entry *entry) {
    TRY((raise_failure(sj_last_status()), NULL));
    Workspace *workspace = allocate_zeroed(sizeof *workspace);
    ON_FAILURE(workspace_destroy, workspace);
    Arena *arena = &workspace->arena;
    workspace->arguments = NEW_ARRAY(arena, sj_data, entry->arguments.count);
    workspace->frame =
        (Frame){PySequence_Fast_ITEMS(entry->constants), NEW_ARRAY(arena, PyObject *, entry->register_count),
                NEW_ARRAY(arena, Borrowed, entry->arguments.count)};
    FOR_EACH (instruction, entry->before) {
        bool is_tensor = instruction->opcode == TENSOR || instruction->opcode == OUTPUT;
        if (!is_tensor || instruction->target == NO_OPERAND) continue;
        Borrowed *borrowed = &workspace->frame.tensors[instruction->target];
        borrowed->tensor.references = borrowed->memory.references = 1;
        borrowed->tensor.memory = &borrowed->memory;
        workspace->arguments[instruction->target] = sj_data_tensor(&borrowed->tensor);
    }
    return workspace;
}

static Workspace *enter(Entry *entry, PyObject *args, PyObject *kwargs) {
    Workspace *workspace = entry->spare ? entry->spare : workspace_create(entry);
    entry->spare = NULL;
    if (!workspace) return NULL;
    workspace->frame.registers[ARGS_REGISTER] = Py_NewRef(args);
    workspace->frame.registers[KWARGS_REGISTER] = Py_NewRef(kwargs);
    return workspace;
}

static void leave(Entry *entry, Workspace *workspace) {
    for (int i = 0; i < entry->register_count; i++) Py_CLEAR(workspace->frame.registers[i]);
    workspace_destroy(entry->spare);
    entry->spare = workspace;
}

// An exception on the way only means that the entry does not fit: the step's Python will raise it again.
static PyObject *miss(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
    return Py_NewRef(shared.missing);
}

static bool take_numbers(const Entry *entry, Workspace *workspace) {
    for (int i = 0; i < entry->arguments.count; i++) {
        sj_data *argument = &workspace->arguments[i];
        if (argument->kind == SJ_KIND_TENSOR) continue;
        PyObject *number = operand_value(&workspace->frame, entry->arguments.items[i]);
        *argument = PyBool_Check(number)    ? sj_data_bool(number == Py_True)
                    : PyIndex_Check(number) ? sj_data_int(PyLong_AsLongLong(number))
                                            : sj_data_float(PyFloat_AsDouble(number));
    }
    return !PyErr_Occurred();
}

// A tensor comes with the layout in which the code is to see its memory, unless that is its own.
static PyObject *as_argument(PyObject *object, const sj_data *argument) {
    if (argument->kind != SJ_KIND_TENSOR) return Py_NewRef(object);
    const Array *wanted = &argument->tensor->array;
    Array own;
    if (!array_from_torch(object, &own)) return NULL;
    size_t bytes = wanted->rank * sizeof *wanted->sizes;
    if (own.rank == wanted->rank && !memcmp(own.sizes, wanted->sizes, bytes) &&
        !memcmp(own.strides, wanted->strides, bytes))
        return Py_NewRef(object);
    int64_t layout[2 * SJ_MAX_RANK];
    memcpy(layout, wanted->sizes, bytes);
    memcpy(layout + wanted->rank, wanted->strides, bytes);
    return Py_BuildValue("ON", object, integer_tuple(layout, 2 * wanted->rank));
}

// For any callable that stands in for a compiled function, and takes the same arguments.
static bool call_stand_in(const Entry *entry, Workspace *workspace) {
    PyObject *args = PyTuple_New(entry->arguments.count + 1);
    if (args) PyTuple_SET_ITEM(args, 0, Py_NewRef(entry->lower));
    for (int i = 0; args && i < entry->arguments.count; i++) {
        PyObject *item = as_argument(operand_value(&workspace->frame, entry->arguments.items[i]),
                                     &workspace->arguments[i]);
        PyTuple_SET_ITEM(args, i + 1, item);
        if (!item) Py_CLEAR(args);
    }
    PyObject *result = args ? PyObject_CallObject(entry->function, args) : NULL;
    Py_XDECREF(args);
    Py_XDECREF(result);
    return result != NULL;
}

static bool call_function(const Entry *entry, Workspace *workspace) {
    if (entry->function == Py_None) return true;
    if (!Py_IS_TYPE(entry->function, &function_type)) return call_stand_in(entry, workspace);
    sj_data result = {0};
    sj_status status = function_call((Compiled *)entry->function, entry->lower, workspace->arguments,
                                     entry->arguments.count, &result);
    sj_data_release(&result);
    return status == SJ_OK;
}

static PyObject *run_in(Entry *entry, Workspace *workspace) {
    Frame *frame = &workspace->frame;
    int passed = facts_check(&entry->facts, frame), of_facts = entry->facts.check_count;
    if (passed == of_facts) passed += script_run(&entry->before, frame);
    if (passed < of_facts + entry->before.count || !take_numbers(entry, workspace)) {
        entry->failed_at = passed;
        return miss();
    }
    // Code that fails has changed nothing, so the step's Python can take its other branch, or raise.
    if (!call_function(entry, workspace)) {
        entry->failed_at = passed;
        PyObject *outcome = miss();
        if (outcome && script_run(&entry->undo, frame) < entry->undo.count) Py_CLEAR(outcome);
        return outcome;
    }
    if (script_run(&entry->after, frame) < entry->after.count) return NULL;
    entry->calls++;
    return Py_NewRef(operand_value(frame, entry->result));
}

static PyObject *run(Entry *entry, PyObject *args, PyObject *kwargs) {
    Workspace *workspace = enter(entry, args, kwargs);
    if (!workspace) return NULL;
    PyObject *result = run_in(entry, workspace);
    leave(entry, workspace);
    return result;
}

static Operands operands_parse(Arena *arena, PyObject *list) {
    Operands operands = {NEW_ARRAY(arena, Operand, PyList_GET_SIZE(list)), (int)PyList_GET_SIZE(list)};
    for (int i = 0; i < operands.count; i++) operands.items[i] = operand_parse(PyList_GET_ITEM(list, i));
    return operands;
}

static int entry_initialize(Entry *self, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"constants", "facts", "before", "function",  "lower",     "arguments",
                            "undo",      "after", "result", "registers", "signature", NULL};
    PyObject *constants, *facts, *before, *function, *lower, *arguments, *undo, *after;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O!O!OOO!O!O!iiK", names, &PyTuple_Type, &constants,
                                     &PyList_Type, &facts, &PyList_Type, &before, &function, &lower,
                                     &PyList_Type, &arguments, &PyList_Type, &undo, &PyList_Type, &after,
                                     &self->result, &self->register_count, &self->signature))
        return -1;
    TRY((raise_failure(sj_last_status()), -1));
    INVARIANT(!self->constants);
    self->constants = Py_NewRef(constants);
    self->function = Py_NewRef(function);
    self->lower = Py_NewRef(lower);
    self->facts = facts_parse(&self->arena, facts, PySequence_Fast_ITEMS(constants));
    self->before = script_parse(&self->arena, before);
    self->after = script_parse(&self->arena, after);
    self->arguments = operands_parse(&self->arena, arguments);
    self->undo = script_parse(&self->arena, undo);
    return 0;
}

// There is no tp_clear: a cycle through an entry also passes through its dispatcher's list.
static int entry_traverse(Entry *self, visitproc visit, void *arg) {
    Py_VISIT(self->constants);
    Py_VISIT(self->function);
    Py_VISIT(self->lower);
    return 0;
}

static void entry_destroy(Entry *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->function);
    Py_XDECREF(self->lower);
    Py_XDECREF(self->constants);
    workspace_destroy(self->spare);
    arena_free(&self->arena);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject entry_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Entry",
    .tp_basicsize = sizeof(Entry),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)entry_initialize,
    .tp_traverse = (traverseproc)entry_traverse,
    .tp_dealloc = (destructor)entry_destroy,
    .tp_members = (PyMemberDef[]){{"calls", T_LONGLONG, offsetof(Entry, calls), READONLY},
                                  {"failed_at", T_INT, offsetof(Entry, failed_at), 0},
                                  {"signature", T_ULONGLONG, offsetof(Entry, signature), READONLY},
                                  {0}},
};

static uint64_t hash_sizes(uint64_t hash, PyObject *object, int depth) {
    Array array;
    if (is_torch_tensor(object)) {
        if (!array_from_torch(object, &array)) return PyErr_Clear(), hash;
        for (int d = 0; d < array.rank; d++) hash = hash_word(hash, array.sizes[d]);
    } else if (depth > 0 && PyDict_Check(object)) {
        PyObject *value;
        for (Py_ssize_t at = 0; PyDict_Next(object, &at, NULL, &value);)
            hash = hash_sizes(hash, value, depth - 1);
    } else if (depth > 0 && (PyTuple_Check(object) || PyList_Check(object))) {
        for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); i++)
            hash = hash_sizes(hash, PySequence_Fast_GET_ITEM(object, i), depth - 1);
    }
    return hash;
}

uint64_t signature_of(PyObject *args, PyObject *kwargs) {
    enum { DEPTH = 4 };
    return hash_sizes(hash_sizes(1, args, DEPTH), kwargs, DEPTH) | 1;
}

typedef struct Dispatcher {
    PyObject_HEAD PyObject *entries; // a list, with the latest to have run first
} Dispatcher;

// The list may have changed while the GIL was released.
static void move_to_front(PyObject *entries, Py_ssize_t index, PyObject *entry) {
    if (index >= PyList_GET_SIZE(entries) || PyList_GET_ITEM(entries, index) != entry) return;
    PyObject **items = PySequence_Fast_ITEMS(entries);
    memmove(items + 1, items, index * sizeof *items);
    items[0] = entry;
}

static PyObject *dispatcher_call(Dispatcher *self, PyObject *args, PyObject *kwargs) {
    if (!kwargs || !PyDict_GET_SIZE(kwargs)) kwargs = Py_None;
    const PyThreadState *thread = PyThreadState_Get();
    bool is_traced = thread->c_tracefunc || thread->c_profilefunc; // a debugger expects the Python to run
    uint64_t signature = 0;
    for (Py_ssize_t i = 0; !is_traced && i < PyList_GET_SIZE(self->entries); i++) {
        if (i == 1) signature = signature_of(args, kwargs);
        Entry *entry = (Entry *)PyList_GET_ITEM(self->entries, i);
        if (signature && entry->signature != signature) continue;
        Py_INCREF(entry);
        PyObject *result = run(entry, args, kwargs);
        if (i && result != shared.missing) move_to_front(self->entries, i, (PyObject *)entry);
        Py_DECREF(entry);
        if (result != shared.missing) return result;
        Py_DECREF(result);
    }
    return PyObject_CallMethod((PyObject *)self, "_miss", "OO", args, kwargs);
}

static PyObject *dispatcher_create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Dispatcher *self = (Dispatcher *)type->tp_alloc(type, 0);
    if (self && !(self->entries = PyList_New(0))) Py_CLEAR(self);
    return (PyObject *)self;
}

static int dispatcher_traverse(Dispatcher *self, visitproc visit, void *arg) {
    Py_VISIT(self->entries);
    return 0;
}

static void dispatcher_destroy(Dispatcher *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->entries);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject dispatcher_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "stepjit._native.Dispatcher",
    .tp_basicsize = sizeof(Dispatcher),
    .tp_flags = Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = dispatcher_create,
    .tp_call = (ternaryfunc)dispatcher_call,
    .tp_traverse = (traverseproc)dispatcher_traverse,
    .tp_dealloc = (destructor)dispatcher_destroy,
    .tp_members = (PyMemberDef[]){{"_entries", T_OBJECT_EX, offsetof(Dispatcher, entries), READONLY}, {0}},
};
