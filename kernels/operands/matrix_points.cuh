// A GEMM's operands, for the mma.sync mainloop. A group's k counts from its own start, unless it has scales, whose
// blocks count from the operands'.
#pragma once

#include "mainloop/loader.cuh"
#include "operands/layers.cuh"

template <class Config, bool IS_A> struct MatrixPoints {
    static constexpr Access ACCESS = IS_A ? Config::A_ACCESS : Config::B_ACCESS;
    static constexpr bool HAS_WHOLE_STAGES = ACCESS != Access::elements;
    static constexpr bool GATHERED = IS_A ? Config::A_GATHERED : Config::B_GATHERED;
    static constexpr int DEPTH_SEGMENTS = Config::DEPTH_SEGMENTS, ROW_SEGMENTS = IS_A ? 1 : Config::COLUMN_SEGMENTS;
    static constexpr bool HAVE_ONE_PITCH = HAS_WHOLE_STAGES && !GATHERED && ROW_SEGMENTS == 1;
    const Operand &operand;
    const char *data;
    i64 layer;
    int group_begin, group_depth;

    struct Point {
        i64 offset;
        int left;
        bool is_missing;
        i64 k_stride; // of a row's own segment
    };

    template <class Parameters> static DEVICE const Operand &segment_of(const Parameters &p, int segment) {
        if constexpr (DEPTH_SEGMENTS * ROW_SEGMENTS == 1)
            return IS_A ? p.a : p.b;
        else if constexpr (IS_A)
            return segment ? p.a_more[segment - 1] : p.a;
        else
            return segment ? p.b_more[segment - 1] : p.b;
    }

    DEVICE const char *layer_of(const Operand &segment) const {
        return segment.data + layer * segment.layer_stride * BYTES<Config::A>;
    }

    template <class Parameters>
    DEVICE MatrixPoints(const Parameters &p, const Tile &tile, int segment)
        : operand(segment_of(p, segment)), layer(p.layers.of(IS_A, tile.batch)),
          group_begin(Config::SCALE_BLOCK ? tile.begin : 0), group_depth(tile.end - tile.begin + group_begin) {
        data = layer_of(operand);
        if constexpr (Config::RAGGED == Ragged::depth)
            data += (tile.begin - group_begin) * operand.k_stride * BYTES<Config::A>;
    }

    static DEVICE Point row_in(const Operand &segment, int r) {
        return {ACCESS == Access::mn_major ? r : r * segment.row_stride, segment.rows - r};
    }

    DEVICE int total_depth() const { return Config::RAGGED == Ragged::depth ? group_depth : operand.depth; }
    DEVICE Point row(int r) const { return row_in(operand, r); }
    DEVICE Point row_below(Point row, int count) const {
        return {row.offset + count * operand.row_stride, row.left - count};
    }
    DEVICE Point depth(int k) const {
        return {ACCESS == Access::k_major ? k : k * operand.k_stride,
                Config::RAGGED == Ragged::depth && Config::SCALE_BLOCK && k < group_begin ? 0 : total_depth() - k};
    }
    DEVICE i64 along_row(Point row, Point depth) const {
        return ROW_SEGMENTS > 1 && ACCESS == Access::mn_major ? (operand.depth - depth.left) * row.k_stride
                                                              : depth.offset;
    }
    DEVICE bool meet(Point row, Point depth) const { return row.left > 0 && depth.left > 0; }

    // The same as `row`, for the rows that a tile copies, wherever they lie.
    template <class Parameters> DEVICE Point find_row(const Parameters &p, int r) const {
        if constexpr (GATHERED) {
            int place;
            if constexpr (IS_A)
                place = p.a_gather.row(r, operand.rows);
            else
                place = p.b_gather.row(r, operand.rows);
            return {greatest(place, 0) * operand.row_stride, operand.rows - r, place == MISSING_ROW};
        } else if constexpr (ROW_SEGMENTS > 1) {
            const int number = p.joins.segment_at(r);
            const Operand &segment = segment_of(p, number);
            const Point point = row_in(segment, r - p.joins.begins[number]);
            return {point.offset + (i64(layer_of(segment)) - i64(data)) / BYTES<Config::A>, point.left, false,
                    segment.k_stride};
        } else {
            return row(r);
        }
    }
};
