// The part of a run that every call into torch passes through. stepjit/_following/paths.py explains the
// terms.
#pragma once

#include "jit/python/extension/extension.h"

typedef struct Follower {
    PyObject_HEAD PyObject *branches; // dict: what may come next on the path; None once the run has left it
    PyObject *registers;              // list: a weak reference to each tensor that a call has taken or given
    PyObject *held;                   // dict: register -> tensor, for those that must stay alive
    PyObject *leaves;                 // list of the held tensors that autograd would accumulate into
    PyObject *numbers;                // list of all that the calls have taken
    PyObject *made;                   // dict: slot -> the tensor that has its memory
    PyObject *log;                    // list of the calls that have been followed
    PyObject *loans;                  // list of the recipes whose results may go back to them
    PyObject *lock;
    int32_t *by_address; // a hash table of registers + 1, at most half full
    size_t table_size;
} Follower;

// What configure_following was given.
typedef struct Following {
    // dict: function -> its handler; None to simply call it, and True to do so while no path has begun
    PyObject *handlers;
    // tuple of functions that each tell a mode by the identity of their result. Of a pair, the second is
    // slow, and is asked only if the first gives something true.
    PyObject *modes;
    PyObject *atoms;     // tuple of the types whose instances are compared as they are
    PyObject *plain;     // tuple of the tensor classes that have no __torch_function__ of their own
    PyObject *allocate;  // torch.empty_strided
    PyObject *skip_trap; // (bool): turns the trap off for this thread
} Following;

extern Following following;

// Takes a name that lives as long as the process.
#define NAME(text)                                                  \
    ({                                                              \
        static PyObject *name_;                                     \
        name_ ? name_ : (name_ = PyUnicode_InternFromString(text)); \
    })

// keys.c

// A call's key, or None if no path can have it. Appends the call's numbers, and holds its new tensors.
PyObject *key_of_call(Follower *self, PyObject *function, PyObject *args, PyObject *kwargs);
// -1 if it has none.
Py_ssize_t register_of(const Follower *self, PyObject *tensor);
// Gives the new register, or -1 with an exception.
Py_ssize_t add_register(Follower *self, PyObject *tensor);
bool hold_register(Follower *self, Py_ssize_t index, PyObject *tensor);
// Borrowed, and NULL if it has died.
PyObject *tensor_in(const Follower *self, Py_ssize_t index);

// results.c

PyObject *make_results(Follower *self, PyObject *recipe);
// Whether nothing but `made` reaches its memory.
bool is_dropped(PyObject *tensor);
// The registers must have been cleared.
bool return_loans(Follower *self);
