#include "state.h"

#ifndef SJX_NO_FILES
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

// What differs among systems.
#ifdef _WIN32
#include <io.h>
#ifdef __cplusplus
extern "C"
#endif
    // Not <windows.h>, whose macros would take names from the step's fields.
    __declspec(dllimport) int __stdcall MoveFileExA(const char *, const char *, unsigned long);

#define SJX_BINARY_ O_BINARY
#define SJX_SEPARATORS_ "/\\:"
#define sjx_sync_ _commit

// Here `rename` refuses to replace a file.
static inline int sjx_rename_(const char *from, const char *to) {
    enum { SJX_REPLACE_ = 1, SJX_WRITE_THROUGH_ = 8 };
    errno = EACCES;
    return MoveFileExA(from, to, SJX_REPLACE_ | SJX_WRITE_THROUGH_) ? 0 : -1;
}
#else
#define SJX_BINARY_ 0
#define SJX_SEPARATORS_ "/"
#define sjx_sync_ fsync
#define sjx_rename_ rename
#endif

#ifdef __wasi__
#define sjx_process_() 0
#else
#define sjx_process_() (int)getpid()
#endif

// All of a file, or NULL. Where it can be mapped, checking it before the state changes needs no memory.
#if defined(_WIN32) || defined(__wasi__)
#include <stdlib.h>

static inline void *sjx_map_(int file, size_t size) {
    char *bytes = (char *)malloc(size);
    for (size_t done = 0; bytes && done < size;) {
        errno = EIO; // if the file has shrunk
        ssize_t got = read(file, bytes + done, (unsigned)(size - done < 1 << 30 ? size - done : 1 << 30));
        if (got <= 0) return free(bytes), (void *)NULL;
        done += (size_t)got;
    }
    return bytes;
}
#define sjx_unmap_(bytes, size) free(bytes)
#else
#include <sys/mman.h>

static inline void *sjx_map_(int file, size_t size) {
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    return bytes == MAP_FAILED ? NULL : bytes;
}
#define sjx_unmap_ munmap
#endif

static inline sjx_status sjx_system_failure_(const char *action, const char *path, sjx_error *error) {
    return sjx_fail_(error, SJX_ERROR_IO, "cannot %s %s: %s", action, path, strerror(errno));
}

static inline sjx_status sjx_load_(const sjx_format_ *format, void *state, const char *path, bool is_strict,
                                   const char **sources, sjx_error *error) {
    if (!state || !path) return sjx_fail_(error, SJX_ERROR_BUFFER, "%s is NULL", state ? "path" : "state");
    struct stat facts;
    if (stat(path, &facts) != 0) return sjx_system_failure_("read", path, error);
    if (!S_ISREG(facts.st_mode) || facts.st_size == 0)
        return sjx_fail_(error, SJX_ERROR_IO, "%s is %s", path,
                         S_ISREG(facts.st_mode) ? "empty" : "no plain file");
    int file = open(path, O_RDONLY | SJX_BINARY_);
    if (file < 0) return sjx_system_failure_("read", path, error);
    void *bytes = fstat(file, &facts) == 0 ? sjx_map_(file, (size_t)facts.st_size) : NULL;
    sjx_status status = bytes ? SJX_OK : sjx_system_failure_("read", path, error);
    close(file);
    if (status != SJX_OK) return status;
    sjx_error cause;
    status = sjx_load_bytes_(format, state, bytes, (size_t)facts.st_size, is_strict, sources, &cause);
    sjx_unmap_(bytes, (size_t)facts.st_size);
    return status == SJX_OK ? status : sjx_fail_(error, status, "%s: %s", path, cause.message);
}

typedef struct sjx_writer_ {
    int file;
    size_t used;
    char buffer[16384];
} sjx_writer_;

static inline bool sjx_write_(int file, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
    return true;
}

static inline bool sjx_write_tensor_(sjx_writer_ *writer, const sjx_value *tensor, const char *at, int dim) {
    size_t bytes = sjx_packed_bytes_(tensor, dim);
    if (bytes > sizeof writer->buffer) {
        size_t step = (size_t)tensor->strides[dim] * sjx_dtype_size_(tensor->dtype);
        for (size_t i = 0; i < (size_t)tensor->sizes[dim]; i++)
            if (!sjx_write_tensor_(writer, tensor, at + i * step, dim + 1)) return false;
        return true;
    }
    if (writer->used + bytes > sizeof writer->buffer) {
        if (!sjx_write_(writer->file, writer->buffer, writer->used)) return false;
        writer->used = 0;
    }
    sjx_pack_(writer->buffer + writer->used, tensor, at, dim);
    writer->used += bytes;
    return true;
}

static inline bool sjx_write_state_(const sjx_format_ *format, const void *state, int file) {
    sjx_writer_ writer = {file, 0, {0}};
    bool is_written = sjx_write_(file, format->heading, format->heading_bytes);
    for (int i = 0; is_written && i < format->count; i++) {
        sjx_value tensor = sjx_tensor_of_(&format->entries[i], state);
        is_written = sjx_write_tensor_(&writer, &tensor, (const char *)tensor.data, 0);
    }
    return is_written && sjx_write_(file, writer.buffer, writer.used);
}

// Writes a draft beside the path, which then takes its place. A device or a pipe is written directly.
static inline sjx_status sjx_save_(const sjx_format_ *format, const void *state, const char *path,
                                   sjx_error *error) {
    if (!state || !path) return sjx_fail_(error, SJX_ERROR_BUFFER, "%s is NULL", state ? "path" : "state");
    struct stat old;
    bool exists = stat(path, &old) == 0, is_direct = exists && !S_ISREG(old.st_mode);
    if (exists && access(path, W_OK) != 0) return sjx_system_failure_("write", path, error);
    int folder = (int)strlen(path);
    while (folder && !strchr(SJX_SEPARATORS_, path[folder - 1])) folder--;
    char draft[4200];
    int file = is_direct ? open(path, O_WRONLY | SJX_BINARY_) : -1;
    for (unsigned attempt = 0; !is_direct && file < 0 && (attempt == 0 || errno == EEXIST); attempt++) {
        int length =
            snprintf(draft, sizeof draft, "%.*s.stepjit-%d-%u", folder, path, sjx_process_(), attempt);
        errno = ENAMETOOLONG;
        if (length < (int)sizeof draft)
            file = open(draft, O_WRONLY | O_CREAT | O_EXCL | SJX_BINARY_, exists ? old.st_mode & 0777 : 0666);
    }
    if (file < 0) return sjx_system_failure_("write", path, error);
    sjx_status status = SJX_OK;
    if (!sjx_write_state_(format, state, file) || (!is_direct && sjx_sync_(file) != 0))
        status = sjx_system_failure_("write", path, error);
    if (close(file) != 0 && status == SJX_OK) status = sjx_system_failure_("write", path, error);
    if (is_direct) return status;
    if (status == SJX_OK && sjx_rename_(draft, path) != 0) status = sjx_system_failure_("write", path, error);
    if (status != SJX_OK) unlink(draft);
    return status;
}
#endif
