// The part of a run that every call into torch passes through. stepjit/_following/paths.py explains the
// terms.
#pragma once

#include "jit/python/extension/extension.h"

// What a word stands for. Only those of the first kind are the same wherever a path is followed.
typedef enum WordKind { WORD_FIXED, WORD_SIZE, WORD_STRIDE, WORD_INTEGER, WORD_REAL } WordKind;

typedef struct Words {
    int64_t *values;
    char *kinds;
    Py_ssize_t count, capacity;
} Words;

typedef struct StorageUse {
    const char *address; // NULL in a free place
    int32_t first_register;
    bool is_written; // or made, by a call on the path
} StorageUse;

typedef struct Path Path;

typedef struct Follower {
    PyObject_HEAD PyObject *paths; // list of those that the run may be on; None once it has left them all
    Path *path;                    // one that fits the calls so far; may be NULL before the first
    Py_ssize_t position;           // the number of those calls
    Words words;                   // that describe them
    Number *terms;                 // of `path`, as far as the words decide them
    Py_ssize_t term_capacity;

    PyObject *registers; // list: a weak reference to each tensor that a call has taken or given
    PyObject *held;      // dict: register -> tensor, for those that must stay alive
    PyObject *leaves;    // list of the held tensors that autograd would accumulate into
    PyObject *numbers;   // list of all that the calls have taken
    PyObject *made;      // dict: slot -> the tensor that has its memory
    PyObject *loans;     // list of the recipes whose results may go back to them
    PyObject *lock;
    int depth; // of the calls that are being deferred
    // Two hash tables, at most half full: of registers + 1 by their tensors, and of those tensors' storages.
    int32_t *by_address;
    StorageUse *storages;
    size_t table_size;

    // For a run that watches a whole program (watch.c)
    char is_idle;    // whether no path has begun, so that calls simply run
    char is_alert;   // whether the next call that takes a parameter may begin one
    char sets_aside; // whether a call that has nothing to do with the path simply runs
    char is_timed;
    char has_had_grad; // whether a call on the path has taken a parameter with gradients on
    char is_watcher;
    const void *anchor[2]; // the addresses of the function and the parameter that were noticed last
    long long patience;    // the idle calls that may still come before `tire` is called
    int calls_since_parameter;
    double plain_seconds;
} Follower;

// What configure_following was given.
typedef struct Following {
    // dict: function -> its handler; None to simply call it, and True to do so while no path has begun
    PyObject *handlers;
    // tuple of functions that each tell a mode by the identity of their result. Of a pair, the second is
    // slow, and is asked only if the first gives something true. The very first is torch.is_grad_enabled.
    PyObject *modes;
    PyObject *atoms;     // tuple of the types whose instances are told apart by their hashes
    PyObject *plain;     // tuple: torch.Tensor and torch.nn.Parameter
    PyObject *allocate;  // torch.empty_strided
    PyObject *skip_trap; // (bool): turns the trap off for this thread
    PyObject *terms;     // tuple: the classes of the references to an integer term and to a real one
    PyObject *traits;    // mapping: function -> its CallTraits
} Following;

typedef enum CallTraits {
    WRITES_NOTHING = 1,
    MAY_END_PATH = 2,  // Python takes a value, so what waits has to run anyway
    ALERTS_WATCHER = 4 // a new stretch of work may come after it
} CallTraits;

extern Following following;

// PyTorch looks for tensors no deeper than this in an argument.
enum { ARGUMENT_NESTING = 4 };

static inline bool is_atom(PyObject *value) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(following.atoms); i++)
        if ((PyObject *)Py_TYPE(value) == PyTuple_GET_ITEM(following.atoms, i)) return true;
    return false;
}

// Takes a name that lives as long as the process.
#define NAME(text)                                                  \
    ({                                                              \
        static PyObject *name_;                                     \
        name_ ? name_ : (name_ = PyUnicode_InternFromString(text)); \
    })

static inline bool succeeded(PyObject *outcome) {
    Py_XDECREF(outcome);
    return outcome != NULL;
}

// follower.c

// For a call that the run is off the stack of modes for.
PyObject *take_call(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs);
PyObject *call_past_trap(PyObject *function, PyObject *args, PyObject *kwargs);
// For what must be done whether or not an exception is on its way. Without an argument, it releases a lock.
void call_regardless(PyObject *function, PyObject *argument);

// entrances.c

// For a function that PyTorch has named to a run. One that cannot have an entrance is left as it is.
bool open_entrance(PyObject *function);

// registers.c

// -1 if it has none.
Py_ssize_t register_of(const Follower *self, PyObject *tensor);
// Borrowed, and NULL if it has died.
PyObject *tensor_in(const Follower *self, Py_ssize_t index);
// NULL if no register has been on the tensor's storage.
StorageUse *storage_use(const Follower *self, PyObject *tensor);
// Gives the new register, or -1 with an exception. An input is held.
Py_ssize_t add_register(Follower *self, PyObject *tensor, bool is_input);
// Gives a register to each new tensor in a call's result, and sets its trap.
bool register_results(Follower *self, PyObject *result);
bool clear_registers(Follower *self);

// words.c: these fail both on an exception and on what no words can describe.

// Also appends the call's numbers, and holds its new tensors.
bool describe_call(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs);
// For a call that has really run. It goes before register_results.
bool describe_result(Follower *self, PyObject *result);
bool put_word(Follower *self, WordKind kind, int64_t value);

// path.c

// A path is compared with the words at two checkpoints a call: after its arguments, and after its result.
typedef struct Checkpoint {
    int64_t words, terms;
} Checkpoint;

typedef struct Term {
    int64_t kind, a, b;
} Term;

struct Path {
    PyObject_HEAD PyObject *calls; // tuple
    PyObject *shortcuts;           // tuple, by call: True if it only runs, its recipe if that is all, or None
    PyObject *tables;              // tuple of the bytes that the rest point into
    const int64_t *words;
    const char *is_fixed; // by word
    const Checkpoint *checkpoints;
    const Term *terms;
    Py_ssize_t term_count;
};

// Makes `path` the run's own if it fits the words up to a checkpoint, which is cheap if it already was.
// Otherwise the run's path is NULL afterwards.
bool take_path(Follower *self, Path *path, Py_ssize_t checkpoint);
// Likewise for whichever of the run's paths fits, from the one at `*next` on, or else for a new one with
// other counts of turns. It may also fail on an exception.
bool take_any_path(Follower *self, Py_ssize_t checkpoint, Py_ssize_t *next);
// A nest of tuples and lists, with each reference to a term replaced by its value.
PyObject *fill_terms(Follower *self, PyObject *nest);

// results.c

PyObject *make_results(Follower *self, PyObject *recipe);
// Whether nothing but `made` reaches its memory.
bool is_dropped(PyObject *tensor);
// The registers must have been cleared.
bool return_loans(Follower *self);

// watch.c

// Runs the call if it is no part of a path, and else gives MISSING. An inert call never begins one.
PyObject *watch_call(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs, bool is_inert);
