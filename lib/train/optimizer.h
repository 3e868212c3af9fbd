// Optimizers and their schedulers, as checkpoints see them.
//
// An optimizer keeps hyperparameters in cells and state in tensors, and hands both to an operator of
// lib/ops/optimizers.c. State is made when it is first needed and never moves, since compiled steps point
// at it.
#pragma once

#include "lib/train/module.h"

// Something that is kept for each parameter.
typedef struct StateKind {
    const char *key;       // torch.optim's
    const char *needed_by; // the setting that turns it on; NULL if it always is
    enum { STATE_ZEROS, STATE_ACCUMULATOR, STATE_PRODUCT, STATE_STEP } start;
} StateKind;

enum { MAX_STATE_KINDS = 4 };

typedef struct OptimizerKind {
    const char *name, *op;
    StateKind states[MAX_STATE_KINDS + 1]; // in the order of the operator's lists, up to a NULL key
    // Those that the operator's schema lacks, or has another default for. The learning rate comes first.
    const Setting *own_settings;
} OptimizerKind;

extern const OptimizerKind optimizer_kinds[];
extern const int optimizer_kind_count;

// Its own, and then the numbers and switches of its operator's schema.
const Setting *optimizer_settings(Arena *arena, const OptimizerKind *kind);

typedef struct Group {
    Cell **cells;      // one for each of the kind's settings
    double initial_lr; // what schedulers start from
} Group;

typedef struct Member {
    Entry entry;
    int group;
    sj_tensor *states[MAX_STATE_KINDS];
} Member;

struct sj_optimizer {
    Arena arena;
    sj_module *module;
    const OptimizerKind *kind;
    Settings defaults;
    Vec(Group) groups;
    Vec(Member) members;
    Table member_of; // Weight -> its index in `members`
    Vec(sj_scheduler *) schedulers;
    Cell *revision; // rises when groups change
};

// The setting of this name, which means the same in every optimizer that has it, or NULL.
const Setting *hyperparameter_named(Arena *arena, const char *name);

double group_get(const sj_optimizer *optimizer, const Group *group, const char *name);
void group_set(const sj_optimizer *optimizer, const Group *group, const char *name, double value);
bool optimizer_takes(const sj_optimizer *optimizer, const char *name);

int state_count(const sj_optimizer *optimizer);
bool state_is_needed(const sj_optimizer *optimizer, const Member *member, int state);
double state_start(const sj_optimizer *optimizer, const Member *member, int state);
Array state_geometry(const sj_optimizer *optimizer, const Member *member, int state);
// Makes it if need be.
sj_tensor *member_state(sj_optimizer *optimizer, Member *member, int state);

// scheduler.c

// All that a scheduler changes in itself, as it is stored.
typedef struct SchedulerState {
    double steps;
    double best, bad_steps, cooldown; // of a plateau
    // By group: the initial rates when it was made, once a later one_cycle has replaced them; else NULL.
    double *base_rates;
} SchedulerState;

SchedulerState *scheduler_state(sj_scheduler *scheduler);
const char *scheduler_kind(const sj_scheduler *scheduler);
