// Building the results of calls, and the scalars that a step reads from outside.
#pragma once

#include "lib/tensor/tensor.h"

enum { MAX_NESTING = 64 };

static inline bool kind_is_nest(sj_kind kind) {
    return kind == SJ_KIND_LIST || kind == SJ_KIND_TUPLE || kind == SJ_KIND_DICT;
}

// Makes `data` a nest that owns `count` items of SJ_KIND_NONE, and returns them to be filled in. A result
// that is half built is safe to release.
sj_data *data_make_nest(sj_data *data, sj_kind kind, int count);
sj_data data_number(NumberType type, Number value);
// False if `data` is no number.
bool data_as_number(const sj_data *data, NumberType *type, Number *value);

// A named number that may change between calls, such as a learning rate or a train/eval switch. A trace that
// reads it gets a symbol, whose value each call takes from here.
typedef struct Cell {
    atomic_int references;
    NumberType type;
    Number value;
    char name[];
} Cell;

Cell *cell_create(const char *name, NumberType type, Number value);
Cell *cell_retain(Cell *cell);
void cell_release(Cell *cell); // accepts NULL
