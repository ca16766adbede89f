// A GEMM's operands, for the Hopper mainloop.
//
// With groups along k, a box must hold nothing of another group, not even times zero. Their maps are one step deep,
// with a layer that starts at every k. A group's first step is the short one: it starts before its layer, where TMA
// gives zeros.
#pragma once

#include "mainloop/stage.cuh"
#include "operands/layers.cuh"
#include "operands/segments.cuh"

// One segment's part of the parameters, under the names that a Stage reads.
struct SegmentMaps {
    const TensorMap &a, &a_edge, &b, &b_edge;
    Overrun a_overrun, b_overrun;
};

// TMA cannot gather, so the whole producing warpgroup copies such an A, eight threads to a row.
template <class Config> struct GatheredRows {
    static constexpr int AT_ONCE = 16, PASSES = Config::TILE_M / AT_ONCE, SIZE = BYTES<Config::A>;
    int places[PASSES];
    bool lacks_rows;
    const char *first; // this thread's 16 bytes of the first row

    static DEVICE int along() { return u32(thread_index()) % 8 * 16; }

    template <class Parameters> DEVICE void find(const Parameters &p, int top, int bottom, int layer) {
        first = p.a.data + layer * p.a.layer_stride * SIZE + along();
        lacks_rows = false;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            places[pass] = p.a_gather.row(top + pass * AT_ONCE + u32(thread_index()) / 8, bottom);
            lacks_rows |= places[pass] == MISSING_ROW;
        }
    }

    DEVICE void copy(const Operand &a, Shared stage, int k) const {
        const Shared to = stage + swizzled(thread_index() * 16);
        const char *from = first + i64(k) * SIZE;
        u32 pitch = u32(a.row_stride) * SIZE;
        pin_register(pitch); // or each row's offset is kept, in two registers
        const auto copy_row = [&](int pass, int valid_bytes) {
            copy_async(to + pass * AT_ONCE * STEP_BYTES, from + u64(u32(places[pass])) * pitch, valid_bytes);
        };
        if (!lacks_rows && a.depth - k >= STEP_BYTES / SIZE) {
            UNROLL for (int pass = 0; pass < PASSES; pass++) copy_row(pass, 16);
            return;
        }
        const int valid_bytes = least(greatest(least(a.depth - k, STEP_BYTES) * SIZE - along(), 0), 16);
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            if (places[pass] == MISSING_ROW)
                fill_missing<Config::A>(to + pass * AT_ONCE * STEP_BYTES);
            else
                copy_row(pass, valid_bytes);
        }
        if (lacks_rows) {
            fence_async_proxy();
            fence_device(); // the arrival that follows orders only the copies
        }
    }
};

template <class Config, class Parameters> struct MatrixBoxes {
    static constexpr int STEP = STEP_BYTES / BYTES<Config::A>;
    static constexpr bool HAS_EMPTY_TILES = Config::RAGGED != Ragged::none, IN_GROUP = Config::RAGGED == Ragged::depth;
    static constexpr bool EVEN_STEPS = Config::SPLIT_K == SplitK::none && !HAS_EMPTY_TILES;
    static constexpr bool GATHERS = Config::A_GATHERED;
    const Parameters &p;
    const Tile &tile;
    int k, a_layer, b_layer;
    GatheredRows<Config> gathered;

    DEVICE MatrixBoxes(const Parameters &parameters, const Tile &next)
        : p(parameters), tile(next), k(next.slice * p.geometry.steps * STEP),
          a_layer(int(p.layers.of(true, next.batch))), b_layer(int(p.layers.of(false, next.batch))) {
        if constexpr (IN_GROUP)
            k = tile.end - tile.begin - steps(p, tile) * STEP, a_layer = b_layer = tile.begin;
    }

    static DEVICE int steps(const Parameters &p, const Tile &tile) {
        if constexpr (HAS_EMPTY_TILES)
            return IN_GROUP ? (u32(tile.end - tile.begin) + STEP - 1) / STEP : tile.sums_nothing ? 0 : p.geometry.steps;
        return EVEN_STEPS ? p.geometry.steps
                          : least(p.geometry.steps, p.geometry.all_steps - tile.slice * p.geometry.steps);
    }

    DEVICE void find_rows() {
        gathered.find(p, tile.top, Config::RAGGED == Ragged::rows ? tile.end : p.a.rows, a_layer);
    }

    DEVICE SegmentMaps maps_of(int segment) const {
        constexpr bool OF_A = Config::DEPTH_SEGMENTS > 1;
        const int more = segment - 1;
        const TensorMap *a = &p.b, *a_edge = a; // if A has no segments, these go unread
        Overrun a_overrun = {}, b_overrun = {};
        if constexpr (OF_A)
            a = segment ? &p.a_more[more][0] : &p.a, a_edge = segment ? &p.a_more[more][1] : &p.a_edge;
        if constexpr (OF_A && Config::A_MN_MAJOR)
            a_overrun = segment ? p.a_overrun_more[more] : p.a_overrun;
        if constexpr (Config::B_MN_MAJOR)
            b_overrun = segment ? p.b_overrun_more[more] : p.b_overrun;
        return {*a,        *a_edge,  segment ? p.b_more[more][0] : p.b, segment ? p.b_more[more][1] : p.b_edge,
                a_overrun, b_overrun};
    }

    template <class Maps> DEVICE void load_from(const Maps &maps, const Stage<Config> &stage, int depth) const {
        UNROLL for (int plane = 0; plane < Config::PLANES; plane++) {
            if constexpr (!GATHERS)
                stage.load_a(plane, maps, tile.top, depth, a_layer + plane);
            const int layer = b_layer + plane;
            const auto corner = [&](int column) {
                return Config::B_MN_MAJOR ? Corner{column, depth, layer} : Corner{depth, column, layer};
            };
            if constexpr (Config::COLUMN_SEGMENTS == 1) {
                stage.load_b(plane, maps, corner);
            } else {
                UNROLL for (int box = 0; box < Stage<Config>::B_BOXES; box++) {
                    const int segment = p.joins.segment_at(stage.columns[box]);
                    stage.load_b_box(plane, maps_of(segment), box,
                                     corner(stage.columns[box] - p.joins.begins[segment]));
                }
            }
        }
    }

    // Only the leader asks TMA for anything.
    DEVICE void load_step(const Stage<Config> &stage, bool leads = true) {
        if constexpr (Config::DEPTH_SEGMENTS > 1) {
            const int segment = p.joins.segment_at(u32(k) / STEP);
            load_from(maps_of(segment), stage, k - p.joins.begins[segment] * STEP);
        } else if (leads) {
            load_from(p, stage, k);
        }
        if constexpr (GATHERS)
            gathered.copy(p.a, stage.a(0), k);
        if constexpr (IN_GROUP)
            a_layer = b_layer += k + STEP, k = 0;
        else
            k += STEP;
    }
};
