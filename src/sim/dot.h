/* The arithmetic of tensor cores. One step adds a few exact products to an accumulator: it cuts each term to a fixed
 * number of bits below the largest exponent, adds them exactly, and cuts the sum toward zero. A product's exponent is
 * the sum of its factors', without normalising. (Fasi, Higham, Mikaitis and Pranesh 2021; Microsoft's MMA-Sim.) */
#pragma once

#include "sim/twins/machine_calls.h"
#include "support/scope.h"

enum { DOT_BYTES = 32, DOT_WORDS = DOT_BYTES / 4, DOT_MAX_LINES = 256, DOT_WARP_ROWS = 16 };

/* A's rows, or B's columns, over 32 bytes of k. Arrays are [k][line], so that loops over lines vectorise. */
typedef struct DotOperand {
    uint32_t words[DOT_WORDS][DOT_MAX_LINES];    // as stored; dot_decode fills the rest from them
    float significand[DOT_BYTES][DOT_MAX_LINES]; // signed and below 2; of an integer, its value
    int32_t exponent[DOT_BYTES][DOT_MAX_LINES];
} DotOperand;

/* `lines` is a multiple of 8. */
void dot_decode(DotOperand *operand, evt_type type, int lines);

/* Adds the products of A's 16 rows from `first_row` to one warp's f32 or i32 accumulators, in the layout that mma and
 * wgmma share. `sums` points to each lane's, which start from zero unless `accumulate`. */
void dot_warp(const SimProduct *product, int arch, const DotOperand *a, int first_row, const DotOperand *b,
              void *const *sums, bool accumulate);
