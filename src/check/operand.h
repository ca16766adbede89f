/* A or B as the product sees it, after any transform; or its scales. */
#pragma once

#include "check/interval.h"

typedef struct Factor {
    const Node *node;
    float *values; // dense
    float *radii;  // how far the kernel's values may be from these. Untouched memory unless `uncertain`
    int uncertain;
    int64_t count;
} Factor;

/* Writes `values`, which the caller provides. The radii go in `scope`. */
void operand_evaluate(Scope *scope, Factor *operand, const Dag *dag, const Domain *intervals,
                      const evt_tensor *arguments);

/* An operand's scales, one for each block of each of its lines, in `scope`. Without any, `values` is NULL. */
Factor scales_evaluate(Scope *scope, const Dag *dag, int operand, const Domain *intervals, const evt_tensor *arguments);

static inline double operand_radius(const Factor *operand, int64_t position) {
    return operand->uncertain ? operand->radii[position] : 0;
}

static inline float rounded_up(double value) {
    float nearest = (float)value;
    return nearest < value ? nextafterf(nearest, INFINITY) : nearest;
}
