// The safetensors headers of tests/fixtures/headers.txt, on which all readers must agree.
#pragma once

#include "tests/support/files.h"

typedef struct Header {
    const char *text;
    const char *fault; // a piece of the library's message; NULL if the file is valid
    Bytes file;
} Header;

typedef Vec(Header) Headers;

Headers read_headers(void);
// `text` is in the fixture's notation. The elements are zeros.
Bytes file_with_header(const char *text, size_t element_bytes);
