// Errors, logging and the context that everything else lives in.
//
// Conventions of the whole API:
// - A function that can fail returns an sj_status, or NULL in place of a new object, and leaves a message in
//   sj_last_error(). It never aborts or exits.
// - A function whose name ends in _at takes the caller's place. The macro without the suffix passes it.
// - Names that end in an underscore are private.
#ifndef STEPJIT_CORE_H
#define STEPJIT_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SJ_VERSION "0.1.0"

#ifdef __cplusplus
#define SJ_API extern "C" __attribute__((visibility("default")))
#else
#define SJ_API __attribute__((visibility("default")))
#endif

// The version of the library that is linked, in the form of SJ_VERSION.
SJ_API const char *sj_version(void);

// Later versions may add codes: treat any code but SJ_OK as a failure.
typedef enum sj_status {
    SJ_OK = 0,
    SJ_ERROR_ARGUMENT,    // the API was misused, or an operator got an argument that it cannot take
    SJ_ERROR_SHAPE,       // sizes or strides do not fit
    SJ_ERROR_DTYPE,       // an element type does not fit
    SJ_ERROR_VALUE,       // the data is at fault: an index out of range, an integer division by zero
    SJ_ERROR_IO,          // a file cannot be read or written, or is malformed
    SJ_ERROR_MEMORY,      // an allocation failed
    SJ_ERROR_UNSUPPORTED, // valid, but beyond what stepjit does or past one of its limits
    SJ_ERROR_INTERNAL,    // a fault in stepjit
} sj_status;

// The message of the calling thread's latest failure, such as
// "train.c:41: mm: inner sizes differ: f32[s0, 784] and f32[512, 10]". Valid until the thread's next failure.
SJ_API const char *sj_last_error(void);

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

// Owns the compiler's state. Any number of threads may use a context; destroy it after all that was made in
// it.
typedef struct sj_context sj_context;

SJ_API sj_context *sj_context_create(void);
SJ_API void sj_context_destroy(sj_context *context);

// Receives one message, without a final newline, on the thread that caused it.
typedef void sj_log_fn(const char *topic, const char *message, void *user);

// Chooses the topics to log (comma-separated, or "all") and where they go (NULL for standard error). The
// default topics are those of the environment variable STEPJIT_LOG; "warnings" is always on. Call it before
// other threads use the context.
SJ_API sj_status sj_context_set_log(sj_context *context, const char *topics, sj_log_fn *log, void *user);

#endif
