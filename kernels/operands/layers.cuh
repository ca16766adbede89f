// Which of its matrices a GEMM's operand gives to a batch.
#pragma once

#include "base.cuh"

// Mirrored by the planner. The batch's digits go from the innermost, and the last needs no extent.
template <int DIGITS> struct Layers {
    struct {
        i64 extent, weights[2]; // of A and B
    } digits[DIGITS];

    DEVICE i64 of(bool is_a, u32 batch) const {
        i64 layer = 0;
        UNROLL for (int i = 0; i < DIGITS - 1; i++) {
            layer += batch % u32(digits[i].extent) * digits[i].weights[!is_a];
            batch /= u32(digits[i].extent);
        }
        return layer + batch * digits[DIGITS - 1].weights[!is_a];
    }
};
