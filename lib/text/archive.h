// The .pt2 files of torch.export.save: zip archives with a program in JSON and its tensors as raw bytes.
// Their pickles, which hold the example inputs, are never opened.
#pragma once

#include "lib/base/json.h"
#include "lib/text/text.h"

enum { ARCHIVE_MARK_BYTES = 4 };
#define ARCHIVE_MARK "PK\3\4"

// archive.c: into an empty graph, with the data of its parameters, buffers and constants. `file` can seek.
void archive_read(sj_context *context, Graph *graph, File file, const char *choice);

// program.c: the exported program as a graph's text.
const char *program_text(Arena *arena, const json_t *program);
// The dtype that the archive's number stands for. Fails if we lack it.
sj_dtype program_dtype(const json_t *number);
