/* A or B as the product sees it, after any transform. */
#pragma once

#include "check/interval.h"

typedef struct Factor {
    const Node *node;
    float *values; // dense
    float *radii;  // how far the kernel's values may be from these. Untouched memory unless `uncertain`
    int uncertain;
} Factor;

/* Writes `values`, which the caller provides. The radii go in `scope`. */
void operand_evaluate(Scope *scope, Factor *operand, const Dag *dag, const Domain *intervals,
                      const evt_tensor *arguments);

static inline double operand_radius(const Factor *operand, int64_t position) {
    return operand->uncertain ? operand->radii[position] : 0;
}

static inline float rounded_up(double value) {
    float nearest = (float)value;
    return nearest < value ? nextafterf(nearest, INFINITY) : nearest;
}
