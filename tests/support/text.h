// Graphs from and to text, all living to the end of the test.
#pragma once

#include "tests/support/graphs.h"

// Messages call the text "g.fx".
sj_graph *parsed(const char *text);
const char *text_of(const sj_graph *graph);
