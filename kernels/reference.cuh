// The checker's reference for large products: f64 sums in the order of k, straight from global memory.
// It shares nothing with the mainloops that it checks. The source that includes it defines PATCH and SIDE.
#pragma once

#include "ptx/maths.cuh"
#include "ptx/memory.cuh"
#include "ptx/threads.cuh"

// Dense matrices in C order.
struct ReferenceParameters {
    i64 batches, m, n, k;
    i64 a_batch_step, b_batch_step;
    const float *a, *b;
    double *sums;
};

// A thread sums PATCH x PATCH elements, SIDE apart. Those past the edge repeat the last row or column, and are dropped.
DEVICE void sum_patch(const ReferenceParameters &p, i64 batch, i64 row, i64 column) {
    const float *a[PATCH], *b[PATCH];
    UNROLL for (int i = 0; i < PATCH; i++) {
        a[i] = p.a + batch * p.a_batch_step + least(row + i * SIDE, p.m - 1) * p.k;
        b[i] = p.b + batch * p.b_batch_step + least(column + i * SIDE, p.n - 1);
    }
    double sums[PATCH][PATCH] = {};
    for (i64 k = 0; k < p.k; k++) {
        double left[PATCH], right[PATCH];
        UNROLL for (int i = 0; i < PATCH; i++) {
            left[i] = load_global<float>(a[i] + k);
            right[i] = load_global<float>(b[i] + k * p.n);
        }
        UNROLL for (int i = 0; i < PATCH; i++) {
            UNROLL for (int j = 0; j < PATCH; j++) sums[i][j] = fused_multiply_add(left[i], right[j], sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < PATCH; i++) {
        UNROLL for (int j = 0; j < PATCH; j++) {
            if (row + i * SIDE < p.m && column + j * SIDE < p.n)
                store_global(p.sums + (batch * p.m + row + i * SIDE) * p.n + column + j * SIDE, sums[i][j]);
        }
    }
}

KERNEL(reference_product, ReferenceParameters, SIDE *SIDE, 2) {
    constexpr int TILE = PATCH * SIDE;
    i64 down = (p.m + TILE - 1) / TILE, across = (p.n + TILE - 1) / TILE;
    for (i64 tile = block_index(); tile < p.batches * down * across; tile += block_count()) {
        i64 row = tile / across % down * TILE + thread_index() / SIDE;
        i64 column = tile % across * TILE + thread_index() % SIDE;
        if (row < p.m && column < p.n)
            sum_patch(p, tile / across / down, row, column);
    }
}
