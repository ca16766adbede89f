/* Single elements of accum, each summed when it is asked for, for problems too large to compute whole. */
#pragma once

#include "check/dot_bounds.h"
#include "check/operand.h"
#include "interp/strides.h"

/* How a wrong kernel may have read an operand. Zero is none. */
typedef struct Distortion {
    evt_type type; // it rounded each element to this
    bool truncates;
    int64_t lost; // it left out the last so many elements of each of these lines
    LineLayout lines;
} Distortion;

/* Where one operand's values are read: in the argument itself, unless it is transformed. */
typedef struct Factors {
    Factor operand;
    evt_type type;
    const void *data;
    Strides strides;
    double denormal_limit;
    Factor scales;
    Distortion distortion;
    bool sums_only; // of A's: nothing but the sum is wanted
} Factors;

Factors factors_in_hand(Factor operand, Factor scales, const Budget *budget);

/* Holds nothing but a transformed operand and scales, which go in `scope`. */
Factors factors_of(Scope *scope, const Dag *dag, int operand, const Budget *budget, const Domain *intervals,
                   const evt_tensor *arguments);

/* `factors` has A's and B's. */
Dot lone_dot(const Product *product, const Factors *factors, int64_t position);
