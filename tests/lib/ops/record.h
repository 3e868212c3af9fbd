// What PyTorch gave for one variant of an example, and how our outcome differs from it.
//
// tools/operators/oracle.py writes the record, and describes its notation.
#pragma once

#include "tests/support/examples.h"

// A result, or the memory of an argument that was written.
typedef struct RecordedWord {
    const char *type, *strides; // "f32[2,3]" or "wrote"; "/1,2" or ""
    const char *elements;       // NULL if they are random
} RecordedWord;

typedef struct RecordedOutcome {
    const char *variant;
    bool is_refused, lacks_kernel;
    Vec(RecordedWord) words;
} RecordedOutcome;

typedef Vec(RecordedOutcome) RecordedOutcomes;

// Reads a line of the fixture, up to its end or a NUL.
RecordedOutcomes record_read(Arena *arena, const char *line);

typedef enum DeviationKind {
    DEVIATES_BY_REFUSING,
    DEVIATES_BY_ACCEPTING,
    DEVIATES_IN_TYPES, // or in the number of words
    DEVIATES_IN_STRIDES,
    DEVIATES_IN_VALUES,
    DEVIATION_KIND_COUNT,
} DeviationKind;

typedef struct Deviation {
    DeviationKind kind;
    const char *text;
    int word;
    double error; // of values: the largest, as a share of 1 + the element
} Deviation;

typedef Vec(Deviation) Deviations;

// Evaluates the case, and lists every way in which it differs.
Deviations deviations_from(Arena *arena, Case *c, const RecordedOutcome *recorded);
