#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Later versions may add codes: treat any code but SJX_OK as a failure.
typedef enum sjx_status {
    SJX_OK = 0,
    SJX_ERROR_SIZE,       // a size or a number is out of range, or breaks an assumption of the step
    SJX_ERROR_BUFFER,     // a pointer is NULL or misaligned, or memory that is written overlaps other memory
    SJX_ERROR_WORKSPACE,  // the workspace is too short
    SJX_ERROR_VALUE,      // the data is at fault: an index out of range, an integer division by zero
    SJX_ERROR_CPU,        // this CPU cannot run the object's code
    SJX_ERROR_IO,         // a file cannot be read or written, is malformed, or holds another state
    SJX_ERROR_LEAF,       // for a leaf function to return
    SJX_ERROR_INTERRUPTED // a while_loop was told to stop
} sjx_status;

// Gets the message of a failure. Every function accepts NULL in its place.
typedef struct sjx_error {
    char message[256];
} sjx_error;

// SJX_F16 and SJX_BF16 are held in uint16_t. An SJX_BOOL is a byte that must be 0 or 1.
typedef enum sjx_dtype {
    SJX_BOOL,
    SJX_U8,
    SJX_I8,
    SJX_I16,
    SJX_I32,
    SJX_I64,
    SJX_F16,
    SJX_BF16,
    SJX_F32,
    SJX_F64,
    SJX_C64,
    SJX_C128
} sjx_dtype;

// These are laid out as the complex types of C and C++.
typedef struct sjx_c64 {
    float real, imag;
} sjx_c64;

typedef struct sjx_c128 {
    double real, imag;
} sjx_c128;

// One tensor of a state. Strides count elements.
typedef struct sjx_entry {
    const char *name; // in files
    size_t offset;    // of its member in the state
    sjx_dtype dtype;
    int rank;
    const int64_t *sizes, *strides;
    int slot_;
} sjx_entry;

typedef enum sjx_kind {
    SJX_KIND_NONE,
    SJX_KIND_TENSOR,
    SJX_KIND_INT,
    SJX_KIND_FLOAT,
    SJX_KIND_BOOL,
    SJX_KIND_HANDLE,
    SJX_KIND_LIST
} sjx_kind;

// An argument or a result of a leaf function. All but SJX_KIND_NONE and SJX_KIND_LIST have their elements at
// `data`: a number or a handle is like a tensor of rank 0.
typedef struct sjx_value {
    sjx_kind kind;
    void *data;
    sjx_dtype dtype;
    int rank;
    const int64_t *sizes, *strides;
    int64_t integer; // of an argument that is an SJX_KIND_INT or an SJX_KIND_BOOL
    double real;     // of an argument that is any number
    void *handle;    // of an argument that is an SJX_KIND_HANDLE; a string is a handle to its characters
    int count;       // of a list
    const struct sjx_value *items;
} sjx_value;

// Runs on the thread that called the step. `args` follows the schema, with defaults filled in. `results` has
// nests flattened: write the elements of each to its `data`, where they are contiguous. Any status but SJX_OK
// ends the call, with the message that is left in `error`, which is never NULL here.
typedef sjx_status sjx_leaf_fn(const sjx_value *args, const sjx_value *results, void *user, sjx_error *error);

// A state works at any address that malloc gives, and is fastest at one like this.
#define SJX_ALIGNED __attribute__((aligned(64)))

// Define it as nothing in one file, to give the functions of a step external linkage.
#ifndef SJX_API
#define SJX_API static inline
#endif
