// For tests of exported steps. They build the programs in tests/exported/, in the test's folder.
#pragma once

#include "lib/tensor/safetensors.h"
#include "tests/support/program.h"
#include "tests/support/support.h"

// Commands, to which the sources and objects are added.
#define STRICT "-I. -Wall -Wextra -Wshadow -Werror -pedantic"
#define HOST_CC "gcc -std=c99 " STRICT
#define X86_CC "x86_64-linux-gnu-gcc -static -std=c99 " STRICT
#define ARM_CC "aarch64-linux-gnu-gcc -static -std=c99 " STRICT

// It lasts to the end of the test.
sj_function *function_to_export(sj_traced_fn *fn, void *user);
// The object has no undefined symbol but those in `allowed`, which are separated by spaces.
void assert_needs_only(const char *object, const char *allowed);
// A file in the test's folder.
Safetensors test_safetensors(const char *name);
