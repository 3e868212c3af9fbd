// What the firmware and the program that exports its steps agree on.
#pragma once

enum { AXES = 6, SAMPLES = 128, COUNTS_PER_G = 4096, BATCH = 16 };
enum { HEALTHY, UNBALANCED, MISALIGNED, WORN_BEARING, CONDITIONS };
