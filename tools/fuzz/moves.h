// What actions are written with.
#pragma once

#include "tools/fuzz/fuzz.h"

// No call may have two arguments that roll: C leaves their order open, and a seed must mean one program.
#define ROLL(sides) roll(&m->dice, sides)
#define ANY_OF(...) PICK(&m->dice, const char *, __VA_ARGS__)

typedef struct Shape {
    int rank;
    sj_value sizes[SJ_MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){SJ_COUNT_(__VA_ARGS__), {SJ_MAP_(SJ_VALUE, __VA_ARGS__)}})

Shape shape_of(sj_value x);
sj_value list_of(const Shape *shape);
sj_value count_of(const Shape *shape);
sj_value repeated(int value, int count);
sj_value any_size(Move *m);
// Of `a`. It multiplies `terms` by their sizes.
sj_value some_dims(Move *m);

// A piece of the pool. In a differentiated program, `cut` makes a leaf of it.
sj_value cut_constant(Move *m, Shape shape, sj_dtype dtype);
sj_value cut(Move *m, Shape shape, sj_dtype dtype);
// Something that broadcasts with `a`.
sj_value partner(Move *m);
sj_value partner_of_same_dtype(Move *m);
// `a` in f32 or f64 and within INPUT_BOUND, as a leaf that is none of the program's.
sj_value small_real_leaf(Move *m);
// In [0, limit), with repeats.
sj_value indices(Move *m, Shape shape, sj_value limit);

// `x` without some of its rows, or with zeros there. The rows of `source`, which it shares, say which: none,
// all or any.
sj_value hide_rows(Move *m, sj_value x, sj_value source);

// rounding.c

sj_value smooth(Move *m), statistic(Move *m), normalize(Move *m), attend(Move *m), classify(Move *m);

// algebra.c

// `y`, or the gradient for `leaf` of a weighted sum of it.
sj_value value_or_gradient(Move *m, sj_value y, sj_value leaf);
sj_value factorise(Move *m), solve(Move *m), transform(Move *m), align(Move *m);

// complex.c

sj_value complex_arithmetic(Move *m);

// host.c

sj_value host_value(Move *m), host_effect(Move *m);

// loops.c

sj_value recur(Move *m);

// network.c

sj_value train(Move *m);

// sizes.c

sj_value sum_selected(Move *m), multiply_selected(Move *m), multiply_groups(Move *m), pass_messages(Move *m);
