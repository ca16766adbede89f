// The checker's reference for large products: f64 sums in the order of k, straight from global memory.
// It shares nothing with the mainloops that it checks. The source that includes it defines PATCH, SIDE
// and the kinds of convolution.
#pragma once

#include "ptx/maths.cuh"
#include "ptx/memory.cuh"
#include "ptx/threads.cuh"

struct ConvAxis {
    i64 input, filter, output;
    i64 pad, stride, dilation;
};

struct Conv {
    i64 kind, flipped;
    i64 images, groups;
    i64 channels, filters; // of one group
    ConvAxis axes[3];
};

// Dense tensors in C order.
struct ReferenceParameters {
    i64 batches, m, n, k;
    i64 leading[MOST_LEADING], matrix_steps[2][MOST_LEADING];
    Conv conv;
    const float *a, *b;
    double *sums;
    i64 count;              // of the sums
    i64 block, blocks;      // of k, that share a scale; 0 without scales
    i64 first_k;            // where these operands begin in the k that the blocks divide
    const float *scales[2]; // null, or one for each block of each of A's rows or B's columns
};

using Patch = double[PATCH][PATCH];

DEVICE void add_products(const ReferenceParameters &p, const float *const *a, const float *const *b, i64 begin, i64 end,
                         Patch &sums) {
    for (i64 k = begin; k < end; k++) {
        double left[PATCH], right[PATCH];
        UNROLL for (int i = 0; i < PATCH; i++) {
            left[i] = load_global<float>(a[i] + k);
            right[i] = load_global<float>(b[i] + k * p.n);
        }
        UNROLL for (int i = 0; i < PATCH; i++) {
            UNROLL for (int j = 0; j < PATCH; j++) sums[i][j] = fused_multiply_add(left[i], right[j], sums[i][j]);
        }
    }
}

DEVICE double scale_at(const ReferenceParameters &p, const i64 *matrices, i64 row, i64 column, i64 block) {
    const i64 in_a = (matrices[0] * p.m + least(row, p.m - 1)) * p.blocks + block;
    const i64 in_b = (matrices[1] * p.blocks + block) * p.n + least(column, p.n - 1);
    return multiply_rn(p.scales[0] ? load_global<float>(p.scales[0] + in_a) : 1.0f,
                       p.scales[1] ? load_global<float>(p.scales[1] + in_b) : 1.0f);
}

// A thread sums PATCH x PATCH elements, SIDE apart. Those past the edge repeat the last row or column, and are dropped.
template <bool IS_SCALED> DEVICE void sum_patch(const ReferenceParameters &p, i64 batch, i64 row, i64 column) {
    i64 matrices[2] = {}, rest = batch;
    UNROLL for (int i = 0; i < MOST_LEADING; i++) {
        UNROLL for (int operand = 0; operand < 2; operand++) matrices[operand] +=
            rest % p.leading[i] * p.matrix_steps[operand][i];
        rest /= p.leading[i];
    }
    const float *a[PATCH], *b[PATCH];
    UNROLL for (int i = 0; i < PATCH; i++) {
        a[i] = p.a + matrices[0] * p.m * p.k + least(row + i * SIDE, p.m - 1) * p.k;
        b[i] = p.b + matrices[1] * p.k * p.n + least(column + i * SIDE, p.n - 1);
    }
    Patch sums = {};
    if constexpr (!IS_SCALED)
        add_products(p, a, b, 0, p.k, sums);
    for (i64 begin = 0, end; IS_SCALED && begin < p.k; begin = end) {
        const i64 block = (p.first_k + begin) / p.block;
        end = least((block + 1) * p.block - p.first_k, p.k);
        Patch own = {};
        add_products(p, a, b, begin, end, own);
        UNROLL for (int i = 0; i < PATCH; i++) {
            UNROLL for (int j = 0; j < PATCH; j++) sums[i][j] = fused_multiply_add(
                own[i][j], scale_at(p, matrices, row + i * SIDE, column + j * SIDE, block), sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < PATCH; i++) {
        UNROLL for (int j = 0; j < PATCH; j++) {
            if (row + i * SIDE < p.m && column + j * SIDE < p.n)
                store_global(p.sums + (batch * p.m + row + i * SIDE) * p.n + column + j * SIDE, sums[i][j]);
        }
    }
}

template <bool IS_SCALED> DEVICE void sum_tiles(const ReferenceParameters &p) {
    constexpr int TILE = PATCH * SIDE;
    i64 down = (p.m + TILE - 1) / TILE, across = (p.n + TILE - 1) / TILE;
    for (i64 tile = block_index(); tile < p.batches * down * across; tile += block_count()) {
        i64 row = tile / across % down * TILE + thread_index() / SIDE;
        i64 column = tile % across * TILE + thread_index() % SIDE;
        if (row < p.m && column < p.n)
            sum_patch<IS_SCALED>(p, tile / across / down, row, column);
    }
}

KERNEL(reference_product, ReferenceParameters, SIDE *SIDE, 2) { sum_tiles<false>(p); }
KERNEL(reference_scaled_product, ReferenceParameters, SIDE *SIDE, 1) { sum_tiles<true>(p); }

// One axis of the loops of one element, which turn over the taps or, for wgrad, over the output's pixels.
struct Loop {
    ConvAxis axis;
    i64 at, count, met_extent;
};

// Takes the axis's coordinate off the number of a pixel or, for wgrad, of a tap.
DEVICE Loop open_loop(const Conv &conv, const ConvAxis &axis, i64 &site) {
    i64 extent = conv.kind == FPROP ? axis.output : conv.kind == DGRAD ? axis.input : axis.filter;
    i64 at = site % extent;
    site /= extent;
    return {axis, at, conv.kind == WGRAD ? axis.output : axis.filter, conv.kind == DGRAD ? axis.output : axis.input};
}

// Appends the coordinate that a turn meets to the number of a pixel, which is -1 for padding.
DEVICE i64 descend(const Conv &conv, const Loop &loop, i64 turn, i64 outer) {
    const ConvAxis &axis = loop.axis;
    i64 pixel = conv.kind == WGRAD ? turn : loop.at, element = conv.kind == WGRAD ? loop.at : turn;
    i64 shift = (conv.flipped ? axis.filter - 1 - element : element) * axis.dilation - axis.pad;
    i64 met = pixel * axis.stride + shift;
    if (conv.kind == DGRAD)
        met = (pixel - shift) % axis.stride ? -1 : (pixel - shift) / axis.stride;
    return outer < 0 || met < 0 || met >= loop.met_extent ? -1 : outer * loop.met_extent + met;
}

// Calls add(own, met) with the number of each turn, and the pixel that it meets.
template <class Add> DEVICE void visit(const Conv &conv, i64 site, Add add) {
    Loop across = open_loop(conv, conv.axes[2], site), down = open_loop(conv, conv.axes[1], site);
    Loop deep = open_loop(conv, conv.axes[0], site);
    i64 own = 0, end = conv.kind == WGRAD ? conv.images : site + 1;
    for (i64 image = site; image < end; image++)
        for (i64 d = 0; d < deep.count; d++)
            for (i64 h = 0, plane = descend(conv, deep, d, image); h < down.count; h++)
                for (i64 w = 0, row = descend(conv, down, h, plane); w < across.count; w++, own++)
                    if (i64 met = descend(conv, across, w, row); met >= 0)
                        add(own, met);
}

DEVICE double add_product(double sum, const float *a, const float *b) {
    return fused_multiply_add(double(load_global<float>(a)), double(load_global<float>(b)), sum);
}

// fprop's filter comes as (group, channel, tap, filter), the form of dgrad's.
DEVICE double convolved(const ReferenceParameters &p, i64 position) {
    const Conv &conv = p.conv;
    i64 taps = conv.axes[0].filter * conv.axes[1].filter * conv.axes[2].filter;
    i64 columns = conv.kind == FPROP ? conv.filters : conv.channels, column = position % columns,
        row = position / columns;
    double sum = 0;
    if (conv.kind == WGRAD) {
        i64 filter = row / taps, group = filter / conv.filters;
        visit(conv, row % taps, [&](i64 output, i64 input) {
            sum = add_product(sum, p.a + output * conv.groups * conv.filters + filter,
                              p.b + (input * conv.groups + group) * columns + column);
        });
    } else {
        i64 depth = conv.kind == FPROP ? conv.channels : conv.filters, first = row % conv.groups * depth;
        visit(conv, row / conv.groups, [&](i64 tap, i64 pixel) {
            for (i64 i = first; i < first + depth; i++)
                sum =
                    add_product(sum, p.a + pixel * conv.groups * depth + i, p.b + (i * taps + tap) * columns + column);
        });
    }
    return sum;
}

KERNEL(reference_convolution, ReferenceParameters, SIDE *SIDE, 2) {
    constexpr i64 THREADS = SIDE * SIDE;
    for (i64 position = block_index() * THREADS + thread_index(); position < p.count;
         position += block_count() * THREADS)
        store_global(p.sums + position, convolved(p, position));
}
