/* How far a sample of an output's elements lie from the interpreter's, beside how far a careful kernel's would. */
#pragma once

#include "check/compare.h"

typedef struct Deviation {
    int64_t position;
    double result, expected;
    double reach; // of its likely interval, from `expected`
    double scale; // what its error is measured in: LIKELY_MARGIN times a careful kernel's
} Deviation;

/* In the order of their positions. Elements that are expected to be NaN or infinite, or may be, are left out. */
typedef struct Deviations {
    Deviation *items;
    int64_t count;
} Deviations;

/* One for each comparison, from the elements that a walk with `sample` visits. */
Deviations *deviations_find(Scope *scope, const Expectation *expectation, Sample sample, const Comparison *comparisons,
                            int count);

/* NULL if that element is not among them. */
const Deviation *deviations_at(const Deviations *deviations, int64_t position);

/* A few elements that are far off, as where a comparison went the other way, must not outweigh the rest. */
#define FARTHEST_ERROR 10.0

/* `error` in the deviation's scale, and no further than FARTHEST_ERROR. */
static inline double scaled_error(const Deviation *deviation, double error) {
    return isnan(error) ? FARTHEST_ERROR : fmax(fmin(error / deviation->scale, FARTHEST_ERROR), -FARTHEST_ERROR);
}
