// The training steps that `stepjit stress` drives when it is given no graph.
#pragma once

#include "tools/cli/cli.h"

typedef struct Subject {
    const char *name;
    sj_traced_fn *fn;
    void *user; // also of `change`, which may be NULL
    const sj_data *examples;
    int count;
    sj_storm_change_fn *change;
} Subject;

typedef Vec(Subject) Subjects;

// The arena owns them.
Subjects built_in_subjects(Cli *cli);
