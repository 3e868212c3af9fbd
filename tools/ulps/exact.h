// The elementary functions in long double, and how near to those compiled code must come.
#pragma once

#include <stepjit/stepjit.h>

typedef struct Elementary {
    const char *name;
    long double (*unary)(long double);
    long double (*binary)(long double, long double);
    double ulps;
    double reach; // of the interval around 0 where most happens
} Elementary;

extern const Elementary elementaries[];
extern const int elementary_count;

sj_traced_fn elementary_apply; // its `user` is an Elementary

// 0 for the nearest number of that dtype. Infinite for a wrong sign, or where just one is a NaN.
double ulps_between(double actual, long double exact, sj_dtype dtype);
