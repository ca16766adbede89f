/* How far a kernel's arithmetic may be from the exact result: what the planner promises and the checker assumes. */
#pragma once

#include "ir/dag.h"

/* Which device function serves a primitive. Coarse forms exist for a few only; the others then use their fast one. */
typedef enum MathForm { MATH_PRECISE, MATH_FAST, MATH_COARSE } MathForm;

/* |device - exact| <= relative * |exact| + absolute. Both zero: the result is correctly rounded. */
typedef struct OpError {
    double relative, absolute;
} OpError;

OpError op_error(Op op, MathForm form);

/* What follows op_NAME in the name of the device function: "", "_precise" or "_coarse". */
const char *op_form_suffix(Op op, MathForm form);

/* About how many instructions it adds to an epilogue, for one element. */
int op_cost(Op op, MathForm form);

/* By node id. A node is coarse if every use of it ends in an f16, bf16 or fp8 store, through smooth primitives only,
 * and the coarse form's error is small beside that store's rounding and beside what the way there may make of it. */
const MathForm *dag_math_forms(Scope *scope, const Dag *dag, evt_math math);

/* How the product is summed. One step adds `step_products` exact products to the accumulator, cuts each term to
 * `term_bits` fraction bits below the largest, and cuts the sum to `sum_bits`. Integer products are exact and wrap. */
typedef struct ProductModel {
    int step_products, term_bits, sum_bits;
    int run_length;      // if not 0, each run of this many k is summed from zero, and runs are added in rounded f32
    int slices;          // split-K: sums of consecutive ranges of k, added in rounded f32
    bool split_operands; // f32 as three tf32 products, together within 2^-20 of the true one, relative
    int breaks;          // places along k at which a step and a run may end early
} ProductModel;

/* Our kernels never contract a multiply and an add that the program wrote apart; reductions add in any order. */
typedef struct ErrorModel {
    ProductModel product;
    evt_math math;
} ErrorModel;
