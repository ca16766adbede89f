// A GEMM's operands where they are not one matrix each. Config gives DEPTH_SEGMENTS, the pairs of matrices that follow
// each other along k; COLUMN_SEGMENTS, the matrices that lie side by side in B; and A_GATHERED and B_GATHERED.
#pragma once

#include "formats.cuh"
#include "indexing.cuh"

// These are mirrored by the planner. Strides count elements.
struct Operand {
    const char *data;
    i64 layer_stride, row_stride, k_stride;
    int rows, depth;
};

template <int COUNT> struct Joins {
    int begins[COUNT]; // in steps of k, or in columns

    DEVICE int segment_at(int position) const {
        int segment = 0;
        UNROLL for (int i = 1; i < COUNT; i++) segment += position >= begins[i];
        return segment;
    }
};

constexpr int MISSING_ROW = -1;

template <Type T> struct Gather {
    const char *places;
    i64 stride, extent;

    // A row past the product's is never used, and is taken to be the first.
    DEVICE int row(int number, int rows) const {
        const Value<T> place = load<T>(places, number * stride, number < rows);
        return is_place(place, int(extent)) ? int(place) : MISSING_ROW;
    }
};

// 16 bytes of a row that its tensor lacks. All ones are a NaN in every float type.
template <Type T> DEVICE void fill_missing(Shared to) {
    constexpr u32 BITS = IS_FLOAT<T> ? ~0u : 0;
    store_shared(to, Words<4>{{BITS, BITS, BITS, BITS}});
}
