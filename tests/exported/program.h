// What the programs here share. Each is built by a test, around steps that the test has exported.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition))

static sjx_error error;

static inline void give_up(int line, const char *condition) {
    fprintf(stderr, "line %d: %s does not hold; the last error: %s\n", line, condition, error.message);
    exit(1);
}

// In memory of just its size, so that a sanitizer sees any read beyond it.
static inline void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    EXPECT(file && fseek(file, 0, SEEK_END) == 0);
    *size = (size_t)ftell(file);
    rewind(file);
    void *bytes = malloc(*size);
    EXPECT(fread(bytes, 1, *size, file) == *size && fclose(file) == 0);
    return bytes;
}
