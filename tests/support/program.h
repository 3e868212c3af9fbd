// Runs the programs that the build makes, as a user's shell does.
#pragma once

#include "tests/support/files.h"

// PyTorch's print of each NAME.fx, and for NAME.K.inputs.safetensors what PyTorch gave.
#define GRAPHS TESTS_DIRECTORY "/graphs"

typedef struct Outcome {
    int status;
    const char *out, *err;
} Outcome;

// Runs a command line in the test's folder, with the programs on the PATH and $GRAPHS set. $EXPORTED has
// the sources of programs that use exported steps.
PRINTF_LIKE(1) Outcome shell(const char *format, ...);

// Gives its standard output.
const char *assert_succeeds(Outcome outcome);
// The status, and a piece of its standard error.
void assert_exits(Outcome outcome, int status, const char *piece);
void assert_contains(const char *text, const char *piece);
