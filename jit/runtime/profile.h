// Where the time of compiled calls goes, kernel by kernel.
#pragma once

#include "jit/frame.h"

typedef struct Profile Profile;

// The arena owns the profile. It times one call at a time, and starts afresh when another variant runs. With
// `samples` it times only an ever smaller share of the calls, down to one in 1,024, and so can be left on.
// Thread-safe.
Profile *profile_create(Arena *arena, bool samples);

// Before a call whose frame is prepared. Gives the profile if it follows this call, or else NULL. Both accept
// NULL.
Profile *profile_begin(Profile *profile, const FrameLayout *layout, Slot *frame, int threads);
void profile_end(Profile *profile);

// A table of the kernels' mean times, with those of equal code and place as one row, the longest first.
void profile_print(Text *text, Profile *profile);
// The latest call, as JSON in Chrome's trace format, which Perfetto opens.
void profile_print_trace(Text *text, Profile *profile);
