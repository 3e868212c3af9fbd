// Killing a process at each point where it could have left a mark: between any two of its system calls.
#pragma once

#include <stdbool.h>

// Runs `work` in a child, and kills that as it is about to make system call number `call`, from 0. False if
// it had finished before. The work must assert nothing.
bool killed_at(int call, void work(void *user), void *user);
