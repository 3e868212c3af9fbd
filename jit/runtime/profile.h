// Where the time of compiled calls goes, kernel by kernel.
#pragma once

#include "jit/frame.h"

typedef struct Profile Profile;

// The arena owns it. It follows one caller at a time, and starts afresh when another variant runs.
Profile *profile_create(Arena *arena);

// Around one call. The frame is prepared. The profile keeps what it needs of the layout.
void profile_begin(Profile *profile, const Layout *layout, Slot *frame, int threads);
void profile_end(Profile *profile);

// A table of the kernels' mean times, with those of equal code and place as one row, the longest first.
void profile_print(Text *text, const Profile *profile);
// The latest call, as JSON in Chrome's trace format, which Perfetto opens.
void profile_print_trace(Text *text, const Profile *profile);
