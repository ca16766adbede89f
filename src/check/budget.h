/* All the error that a kernel is allowed: ours by its plan's promise, anyone else's by the types alone. */
#pragma once

#include "ir/accuracy.h"

#include <math.h>

typedef struct Budget {
    ProductModel product;
    evt_type accumulator;  // its range limits the partial sums
    double operand_error;  // relative, of each product, from how its operands were cut
    const MathForm *forms; // by node id
    bool scales_parts;     // accum's partial sums may each be multiplied by its scalar factor, as BLAS does with alpha
    bool judges_wholes;    // likely bounds are wanted too; see statistics.h
    bool foreign;          // the kernel may fuse, reorder and rewrite as libraries do
    const bool
        *is_scaled; // by node id, if foreign: a sum whose terms it may scale first, as in a norm or a running mean
} Budget;

typedef struct OpBudget {
    OpError error;
    MathForm form;
    bool foreign, is_scaled;
} OpBudget;

Budget budget_of_model(Scope *scope, const Dag *dag, ErrorModel model);

/* Covers every known tensor core, every order of f32 sums, and evtc's own kernels with these options. */
Budget budget_loosest(Scope *scope, const Dag *dag, const evt_options *options);

OpBudget budget_of_map(const Budget *budget, const Node *map);

static inline bool budget_is_scaled(const Budget *budget, const Node *node) {
    return budget->is_scaled && budget->is_scaled[node->id];
}

/* Whether the kernel must give `result` with no error at all for these very operands. */
bool budget_demands_exact(const OpBudget *budget, Op op, const double *operands, double result);

/* The value of the lowest set bit of a finite number that is not zero. */
double lowest_bit(double value);

/* The distance from a finite value of the type to its next, away from zero. */
double spacing_at(evt_type type, double value);

/* Bounds what many relative errors, which add up to `total`, come to when they compound. */
static inline double compounded(double total) { return total < 1 ? total * (1 + total) : expm1(total); }
