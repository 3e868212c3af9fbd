// Named numbers, checked against a table of those that a layer, an optimizer or a scheduler takes.
#pragma once

#include <math.h>
#include <stepjit/module.h>

#include "lib/base/containers.h"

typedef enum Domain {
    DOMAIN_FLAG,
    DOMAIN_REAL,
    DOMAIN_NOT_NEGATIVE,
    DOMAIN_POSITIVE,
    DOMAIN_FRACTION,  // [0, 1]
    DOMAIN_BELOW_ONE, // [0, 1)
    DOMAIN_INTEGER,
    DOMAIN_INDEX, // 0, 1, 2, ...
    DOMAIN_COUNT, // 1, 2, 3, ...
} Domain;

// What a domain allows. An infinite bound is never included.
typedef struct Interval {
    double low, high;
    bool has_low, has_high, is_whole;
    const char *phrase;
} Interval;

const Interval *domain_interval(Domain domain);

#define NO_DEFAULT NAN

// A table of these ends with a NULL name.
typedef struct Setting {
    const char *name;
    Domain domain;
    double fallback;
    bool is_list;
} Setting;

#define SETTING_TABLE(...) ((const Setting[]){__VA_ARGS__, {NULL}})

typedef struct Settings {
    const Setting *known;
    Vec(sj_setting) given;
} Settings;

// The position of a name in a table. Failing that, the message lists the names.
int setting_index(const Setting *known, const char *name);
void setting_check(const Setting *setting, double value);

// Checks and copies the user's array.
Settings settings_read(Arena *arena, const Setting *known, const sj_setting *given);
// How often it was given.
int setting_count(const Settings *settings, const char *name);
// An item of a list. One value, or the default, stands for every item.
double setting_at(const Settings *settings, const char *name, int index);
double setting(const Settings *settings, const char *name);
// Fails unless a list has `count` items, or one that stands for all. `noun` is what it has one item for.
void setting_require_count(const Settings *settings, const char *name, int count, const char *noun);

// The position of a name among `count` structs of `size` bytes that start with one. Fails likewise.
int find_named(const void *table, int count, size_t size, const char *name, const char *noun);
#define FIND_NAMED(table, name, noun) \
    (&(table)[find_named(table, COUNT_OF(table), sizeof *(table), name, noun)])
