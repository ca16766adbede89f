/* The interval of each element of accum: the reference product, and how far the kernel's sum may be from it. */
#pragma once

#include "check/device_product.h"
#include "check/dot_bounds.h"

typedef struct AccumBounds AccumBounds;

/* Takes the memory that all runs of a check share. `device` computes the products; if it is NULL, the host does. If it
 * `samples`, the host sums each element when it is read. */
AccumBounds *accum_bounds_create(Scope *scope, const Dag *dag, const Budget *budget, const Device *device,
                                 bool samples);

/* The least host memory that they take. */
double accum_bounds_bytes(const Dag *dag, bool samples);

/* For new arguments. `intervals` is the domain in which to walk the operands. */
void accum_bounds_compute(AccumBounds *bounds, const Domain *intervals, const evt_tensor *arguments);

void accum_bounds_read(const AccumBounds *bounds, const int64_t *positions, int count, Certainty certainty,
                       Interval *intervals);
