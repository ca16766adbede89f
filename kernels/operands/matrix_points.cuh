// A GEMM's operands, for the mma.sync mainloop.
#pragma once

#include "mainloop/loader.cuh"
#include "operands/layers.cuh"

// Mirrored by the planner. Strides count elements.
struct Operand {
    const char *data;
    i64 layer_stride, row_stride, k_stride;
    int rows, depth;
};

template <class Config, bool IS_A> struct MatrixPoints {
    static constexpr Access ACCESS = IS_A ? Config::A_ACCESS : Config::B_ACCESS;
    static constexpr bool HAS_WHOLE_STAGES = ACCESS != Access::elements;
    const Operand &operand;
    const char *data;

    struct Point {
        i64 offset;
        int left;
    };

    template <class Parameters>
    DEVICE MatrixPoints(const Parameters &p, const Tile &tile)
        : operand(IS_A ? p.a : p.b),
          data(operand.data + p.layers.of(IS_A, tile.batch) * operand.layer_stride * BYTES<Config::A>) {}

    DEVICE int total_depth() const { return operand.depth; }
    DEVICE Point row(int r) const {
        return {ACCESS == Access::mn_major ? r : r * operand.row_stride, operand.rows - r};
    }
    DEVICE Point depth(int k) const {
        return {ACCESS == Access::k_major ? k : k * operand.k_stride, operand.depth - k};
    }
    DEVICE bool meet(Point row, Point depth) const { return row.left > 0 && depth.left > 0; }
};
