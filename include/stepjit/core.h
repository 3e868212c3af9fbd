// Errors, logging and the context that everything else lives in.
//
// These rules hold throughout the API, unless a declaration says otherwise.
//
// Errors. A function that can fail returns an sj_status, or NULL in place of a pointer, and leaves the cause
// in sj_last_error(). Nothing aborts or exits. NULL in place of an object is such a failure, so one check at
// the end of a chain of calls is enough. Callbacks must return: no longjmp or exception may leave them.
//
// Ownership. Arguments are borrowed for the length of a call: the library copies the strings, arrays and
// structs that it keeps, and takes a reference to a tensor. Only a `user` pointer must outlive what it is
// given to. A new object is the caller's, to be ended with its _destroy or _release function, which accepts
// NULL. A `char *` result is the caller's, to be released with free(); a `const` one is borrowed.
//
// Threads. Different objects may be used by different threads at once, and any number of threads may read
// one. A function that changes an object needs it to itself.
//
// Growth. Later versions add functions, enumerators, and fields at the end of the structs that begin with
// `size`. Fill those with their macros, in which zero means a field's default, and expect enumerators that
// you do not know. No other struct changes. See docs/compatibility.md.
//
// Names. A function whose name ends in _at takes the caller's place, which the macro without the suffix
// passes. Names that end in an underscore are private.
#ifndef STEPJIT_CORE_H
#define STEPJIT_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SJ_VERSION_MAJOR 0
#define SJ_VERSION_MINOR 1
#define SJ_VERSION_PATCH 0
#define SJ_VERSION "0.1.0"

// SJ_ENUM_ lets an enum hold the enumerators of later versions, as it can in C anyway. SJ_SIZED_ gives the
// address of a struct that begins with its size. In C++ that lasts to the end of the statement.
#ifdef __cplusplus
#define SJ_API extern "C" __attribute__((visibility("default")))
#define SJ_ENUM_(name) enum name : unsigned
#define SJ_SIZED_(Type, ...) sj_address_(Type{.size = sizeof(Type), __VA_ARGS__})
template <typename Type> inline const Type *sj_address_(const Type &object) {
    return &object;
}
#else
#define SJ_API __attribute__((visibility("default")))
#define SJ_ENUM_(name) enum name
#define SJ_SIZED_(Type, ...) (&(const Type){.size = sizeof(Type), __VA_ARGS__})
#endif

// The version of the library that is linked, in the form of SJ_VERSION.
SJ_API const char *sj_version(void);

// Any code but SJ_OK is a failure.
typedef SJ_ENUM_(sj_status) {
    SJ_OK = 0,
    SJ_ERROR_ARGUMENT,    // the API was misused, or an operator got an argument that it cannot take
    SJ_ERROR_SHAPE,       // sizes or strides do not fit
    SJ_ERROR_DTYPE,       // an element type does not fit
    SJ_ERROR_VALUE,       // the data is at fault: an index out of range, an integer division by zero
    SJ_ERROR_IO,          // a file cannot be read or written, or is malformed
    SJ_ERROR_MEMORY,      // an allocation failed
    SJ_ERROR_UNSUPPORTED, // valid, but beyond what stepjit does or past one of its limits
    SJ_ERROR_INTERNAL,    // a fault in stepjit
    SJ_ERROR_INTERRUPTED, // by sj_context_interrupt
} sj_status;

// The message of the calling thread's latest failure, such as
// "train.c:41: mm: inner sizes differ: f32[s0, 784] and f32[512, 10]". Valid until the thread's next failure.
SJ_API const char *sj_last_error(void);
// Its code, for the functions that return none.
SJ_API sj_status sj_last_status(void);

// For a callback to say why it fails: `return sj_fail(SJ_ERROR_IO, "the pipe is closed");`. Gives `status`.
// In a traced function, it fails the trace.
SJ_API sj_status sj_fail(sj_status status, const char *message);

// A place in the user's program. `file` must outlive what is made there; it is NULL when unknown.
typedef struct sj_site {
    const char *file;
    int line;
} sj_site;

static inline sj_site sj_site_at(const char *file, int line) {
    sj_site site = {file, line};
    return site;
}

#define SJ_HERE sj_site_at(__FILE__, __LINE__)

// Owns the compiler's state. Any number of threads may use a context at once. Destroy it after the functions,
// graphs and models that were made in it; tensors belong to none.
typedef struct sj_context sj_context;

SJ_API sj_context *sj_context_create(void);
SJ_API void sj_context_destroy(sj_context *context);

// Makes the loops that are running in this context fail after their present turn, with SJ_ERROR_INTERRUPTED.
// Any thread may call it, and so may a signal handler.
SJ_API void sj_context_interrupt(sj_context *context);

// Receives one message, without a final newline, on the thread that caused it.
typedef void sj_log_fn(const char *topic, const char *message, void *user);

// Chooses the topics to log (comma-separated, or "all") and where they go (NULL for standard error). NULL
// keeps the topics, at first those of the environment variable STEPJIT_LOG; "warnings" is always on. Call it
// before other threads use the context.
SJ_API sj_status sj_context_set_log(sj_context *context, const char *topics, sj_log_fn *log, void *user);

#endif
