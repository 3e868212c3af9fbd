// stepjit._native: what the Python package needs from C. stepjit/_native.pyi describes it from outside.
//
// It reaches PyTorch through Python objects and DLPack alone, so one build serves any PyTorch. Functions here
// hold the GIL and report failure as CPython does, unless they say that they fail as the library does.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "lib/trace/trace.h"

// module.c

typedef struct Shared {
    sj_context *context;
    PyObject *error, *data_error, *unsupported; // exception classes
    PyObject *missing;                          // a sentinel
    PyObject *dtypes;                           // torch's, in the order of sj_dtype
    int64_t compiles, evictions;
    double compile_seconds;
} Shared;

extern Shared shared;

// Raises the library's latest failure, unless a callback has left an exception of its own. Gives NULL.
PyObject *raise_failure(sj_status status);
PyObject *integer_tuple(const int64_t *values, int count);

// Holds the GIL to the end of the block, however that is left.
#define HOLDING_GIL() DEFER(release_gil, &(PyGILState_STATE){PyGILState_Ensure()})
void release_gil(const PyGILState_STATE *state);

// tensors.c

bool tensors_connect(PyObject *tensor_type);
bool is_torch_tensor(PyObject *object);
// Fails for all but strided CPU tensors of the library's dtypes.
bool array_from_torch(PyObject *tensor, Array *array);
// A torch.Tensor on the array's elements. It keeps a reference to `memory`, which may be NULL.
PyObject *array_to_torch(const Array *array, Memory *memory);

// internals.c

PyObject *find_internals(PyObject *module, PyObject *args);
PyObject *observe_method(PyObject *module, PyObject *args);
// Whether it is dense, on the CPU, and neither a wrapper nor lazily conjugated or negated.
bool is_plain(PyObject *tensor);
uint64_t dispatch_keys(PyObject *tensor);
bool is_trapped(PyObject *tensor);
void set_trap(PyObject *tensor, bool is_set);
// Its Python object, and whatever in C++ holds it.
int tensor_users(PyObject *tensor);
const char *storage_address(PyObject *tensor);
// The tensors on its storage, and one more if that has a Python object.
int storage_users(PyObject *tensor);

// follower.c

extern PyTypeObject follower_type;

PyObject *configure_following(PyObject *module, PyObject *args);
PyObject *open_entrances(PyObject *module, PyObject *args);

// path.c

extern PyTypeObject path_type;

// (kind, a, b) -> the value of a term
PyObject *apply_term(PyObject *module, PyObject *args);

// tracer.c

extern PyTypeObject tracer_type, value_type;

// Calls `lower(tracer, arguments)` and gives its result. Takes the GIL, and fails as the library does.
Value trace_with_python(Trace *t, PyObject *lower, Value arguments);
// (function) -> None. Calls `function(tracer, ())` in a trace that is then dropped.
PyObject *trace_aside(PyObject *module, PyObject *function);

// function.c

typedef struct Compiled Compiled;
extern PyTypeObject function_type;

// Runs without the GIL. `lower` records the graph if the function needs a new variant. Without a
// `result`, it compiles that variant and does not run it.
sj_status function_call(Compiled *self, PyObject *lower, const sj_data *args, int count, sj_data *result);

// export.c

PyObject *export_step(PyObject *module, PyObject *args);
PyObject *save_graph(PyObject *module, PyObject *args);

// optimizers.c

PyObject *list_optimizers(PyObject *module, PyObject *unused);

// intercept.c

PyObject *intercept(PyObject *module, PyObject *args);
PyObject *stop_intercepting(PyObject *module, PyObject *function);

// watch.c

// A digest of the places that the thread's frames have got to.
PyObject *callers(PyObject *module, PyObject *unused);

// introspection.c

// Whether this is a CPython whose frames and dicts are known. No Python is skipped on any other.
#if PY_VERSION_HEX < 0x03100000 && !defined(Py_GIL_DISABLED)
#define KNOWS_INTERPRETER 1
#else
#define KNOWS_INTERPRETER 0
#endif

bool introspection_add(PyObject *module);

// buffer.c

extern PyTypeObject buffer_type;

// script.c

// A register if it is not negative, and else the constant ~operand.
typedef int Operand;
enum { NO_OPERAND = INT_MIN };

typedef enum ScriptOpcode {
    VALUE,
    CALL,
    ITEM,
    FIELD,
    DICT,
    TYPE,
    LENGTH,
    KEYS,
    VERSION,
    FUNCTION,
    TENSOR,
    OUTPUT,
    DISTINCT,
    STORE,
} ScriptOpcode;

typedef struct ScriptInstruction {
    ScriptOpcode opcode;
    int target;       // the register that takes the value; of TENSOR, the argument that it fills
    Operand expected; // what the value must be
    int count;
    Operand *operands;
    int64_t *detail; // of TENSOR and OUTPUT: dispatch keys or 0, dtype, rank, sizes, strides
} ScriptInstruction;

typedef struct Script {
    ScriptInstruction *items;
    int count;
} Script;

// A tensor argument of compiled code, on memory that PyTorch owns.
typedef struct Borrowed {
    sj_tensor tensor;
    Memory memory;
} Borrowed;

// What the scripts of one call work on.
typedef struct Frame {
    PyObject *const *constants;
    PyObject **registers;
    Borrowed *tensors; // by argument
    bool has_met_copy; // set when a value is not the very object that was expected
} Frame;

static inline PyObject *operand_value(const Frame *frame, Operand operand) {
    return operand < 0 ? frame->constants[~operand] : frame->registers[operand];
}

// Whether no program could tell them apart, save by identity.
bool is_same(PyObject *a, PyObject *b);
// These two fail as the library does.
Operand operand_parse(PyObject *operand);
Script script_parse(Arena *arena, PyObject *instructions);
// The number of instructions that passed. The next one, if any, found a difference or raised.
int script_run(const Script *script, Frame *frame);

// facts.c

typedef struct Witness {
    const uintptr_t *address;
    uintptr_t value;
} Witness;

// Checks whose operands are all constants, and whose first operand is the same.
typedef struct Fact {
    Script checks;
    int first_check, first_witness, witness_count;
} Fact;

typedef struct Facts {
    Fact *items;
    int count, check_count, witness_count;
    Witness *witnesses;
    const Fact **owners; // of each witness
} Facts;

// Fails as the library does.
Facts facts_parse(Arena *arena, PyObject *scripts, PyObject *const *constants);
// As script_run, for the checks of all facts in turn.
int facts_check(const Facts *facts, Frame *frame);

// entry.c

extern PyTypeObject entry_type, dispatcher_type;

// A hash of the sizes of the tensors among a call's arguments. Never 0.
uint64_t signature_of(PyObject *args, PyObject *kwargs);

// masks.c

// (state, mask, p) -> None. Fills the mask as bernoulli_(p) would, and advances the generator's state.
PyObject *draw_mask(PyObject *module, PyObject *args);
