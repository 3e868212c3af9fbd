// The .pt2 archives. Few mutations of a member keep its checksum, so each is also tried with those mended.
#include <zlib.h>

#include "tools/fuzz/readers/graphs.h"

// Places in the zip format's headers: a member's own, and its entry in the directory.
enum { LOCAL_CRC = 14, LOCAL_NAME_LENGTH = 26, LOCAL_EXTRA_LENGTH = 28, LOCAL_BYTES = 30 };
enum { ENTRY_CRC = 16, ENTRY_SIZE = 20, ENTRY_LOCAL = 42, ENTRY_BYTES = 46 };

static size_t field(const char *at, size_t bytes) {
    size_t value = 0;
    memcpy(&value, at, bytes);
    return value;
}

static void mend_checksums(Bytes zip) {
    for (size_t at = 0; at + ENTRY_BYTES <= zip.size; at++) {
        char *entry = zip.data + at;
        size_t local = field(entry + ENTRY_LOCAL, 4), size = field(entry + ENTRY_SIZE, 4);
        if (memcmp(entry, "PK\1\2", 4) != 0 || local + LOCAL_BYTES > zip.size) continue;
        size_t start = local + LOCAL_BYTES + field(zip.data + local + LOCAL_NAME_LENGTH, 2) +
                       field(zip.data + local + LOCAL_EXTRA_LENGTH, 2);
        if (start + size > zip.size) continue;
        uint32_t checksum = crc32(0, (const Bytef *)zip.data + start, size);
        memcpy(entry + ENTRY_CRC, &checksum, sizeof checksum);
        memcpy(zip.data + local + LOCAL_CRC, &checksum, sizeof checksum);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    SCRATCH_ARENA(scratch);
    Bytes zip = copy_input(scratch, data, size);
    check_graph(data, size, NULL);
    mend_checksums(zip);
    if (memcmp(zip.data, data, size) != 0) check_graph(zip.data, size, NULL);
    return 0;
}
