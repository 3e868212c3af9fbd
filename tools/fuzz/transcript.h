// A traced function's calls as Python source, so that PyTorch can make them and differentiate them by itself.
//
// Including this header routes the tracing API through it. That changes nothing unless a transcript is open.
#pragma once

#include <stepjit/stepjit.h>

#include "lib/base/containers.h"

// Traces `fn` at the sizes of `args`. The source reads a list `args`, uses `call` of oracle.py, and sets
// `result`.
const char *transcribe(Arena *arena, sj_context *context, sj_traced_fn *fn, void *user, const sj_data *args,
                       int count);
bool is_transcribing(void);

sj_value transcribed_apply(sj_site site, const char *name, const sj_value *args, int count);
sj_value transcribed_nest(sj_site site, sj_kind kind, const sj_value *items, int count);
sj_value transcribed_named(sj_site site, const char *key, sj_value value);
sj_value transcribed_item(sj_site site, sj_value nest, sj_value index);
sj_value transcribed_requires_grad(sj_site site, sj_value tensor);
void transcribed_backward(sj_site site, sj_value loss);
sj_value transcribed_grad(sj_site site, sj_value tensor);
sj_value transcribed_gradient(sj_site site, sj_value output, sj_value input);

#define sj_apply_at(...) transcribed_apply(__VA_ARGS__)
#define sj_nest_at(...) transcribed_nest(__VA_ARGS__)
#define sj_named_at(...) transcribed_named(__VA_ARGS__)
#define sj_item_at(...) transcribed_item(__VA_ARGS__)
#define sj_requires_grad_at(...) transcribed_requires_grad(__VA_ARGS__)
#define sj_backward_at(...) transcribed_backward(__VA_ARGS__)
#define sj_grad_at(...) transcribed_grad(__VA_ARGS__)
#define sj_gradient_at(...) transcribed_gradient(__VA_ARGS__)
