// The fixed parts of an exported header, from the files in templates/, and how they are filled in.
#pragma once

#include "lib/base/containers.h"

const char *step_template(void);

// What the interface of a step needs, and the private code that runs it. All steps in a file share both.
const char *shared_types(void);
const char *shared_runtime(Arena *arena, const char *probe); // the architecture's, or NULL

typedef struct Hole {
    const char *key, *text; // the latter may be NULL
} Hole;

// Puts each hole's text for "$KEY", the longest key that fits, and drops a line that this leaves empty. Lines
// from "@if KEY" to "@end" are kept only if that hole has a text. `holes` ends with a NULL key.
const char *template_fill(Arena *arena, const char *template, const Hole *holes);
