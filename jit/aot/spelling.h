// Users' names and values as C source. Nothing that these give can end a comment, a string or a line, or has
// a dollar sign, which marks the holes of templates.
#pragma once

#include "lib/tensor/tensor.h"

// The identifiers of one C scope.
typedef Vec(const char *) Names;

// As like `name` as letters, digits and underscores can be: fit to be the start of identifiers.
const char *c_word(Arena *arena, const char *name);
// Whether it is sj or sjx, or starts with one of them and an underscore, in any case.
bool c_is_ours(const char *word);
// A word that is also no keyword, no macro and none of ours. Programs rely on these, so the rule is frozen.
const char *c_identifier(Arena *arena, const char *name);
// The same, numbered if the scope has it already.
const char *c_declare(Arena *arena, Names *scope, const char *name);

const char *c_comment(Arena *arena, const char *text);
const char *c_string(Arena *arena, const char *text); // with its quotes
const char *c_number(Arena *arena, NumberType type, Number number);

const char *c_element_type(sj_dtype dtype); // "float"
const char *c_dtype(sj_dtype dtype);        // "SJX_F32"
