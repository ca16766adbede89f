// A GEMM's operands, for the Hopper mainloop.
//
// With groups along k, a box must hold nothing of another group, not even times zero. The maps of MN-major
// operands are one step deep, with a layer that starts at every k. A group's first step is the short one: it starts
// before its layer, where TMA gives zeros. The consumers clip other operands.
#pragma once

#include "operands/gathered.cuh"
#include "operands/layers.cuh"

// One segment's part of the parameters, under the names that a Stage reads.
struct SegmentMaps {
    const TensorMap &a, &a_edge, &b, &b_edge;
    Overrun a_overrun, b_overrun;
};

template <class Config, class Parameters> struct MatrixBoxes {
    static constexpr int STEP = STEP_BYTES / BYTES<Config::A>;
    static constexpr bool HAS_EMPTY_TILES = Config::RAGGED != Ragged::none,
                          IN_GROUP = Config::RAGGED == Ragged::depth && !CLIPS_GROUPS<Config>;
    static constexpr bool EVEN_STEPS = Config::SPLIT_K == SplitK::none && !HAS_EMPTY_TILES;
    static constexpr bool GATHERS_A = Config::A_GATHERED, GATHERS_B = Config::B_GATHERED;
    static constexpr bool GATHERS = GATHERS_A || GATHERS_B, ALONG_K = GATHERS_B || (GATHERS_A && Config::A_MN_MAJOR);
    const Parameters &p;
    const Tile &tile;
    int k, a_layer, b_layer;
    GatheredRows<Config> rows;
    GatheredDepths<Config> depths;

    DEVICE MatrixBoxes(const Parameters &parameters, const Tile &next)
        : p(parameters), tile(next), k(next.slice * p.geometry.steps * STEP),
          a_layer(int(p.layers.of(true, next.batch))), b_layer(int(p.layers.of(false, next.batch))) {
        if constexpr (IN_GROUP)
            k = tile.end - tile.begin - steps(p, tile) * STEP, a_layer = b_layer = tile.begin;
        if constexpr (CLIPS_GROUPS<Config>)
            k = tile.begin & -STEP;
    }

    static DEVICE int steps(const Parameters &p, const Tile &tile) {
        if constexpr (CLIPS_GROUPS<Config>)
            return tile.end > tile.begin ? u32(tile.end - (tile.begin & -STEP) + STEP - 1) / STEP : 0;
        if constexpr (HAS_EMPTY_TILES)
            return IN_GROUP ? (u32(tile.end - tile.begin) + STEP - 1) / STEP : tile.sums_nothing ? 0 : p.geometry.steps;
        return EVEN_STEPS ? p.geometry.steps
                          : least(p.geometry.steps, p.geometry.all_steps - tile.slice * p.geometry.steps);
    }

    DEVICE const auto &gather() const {
        if constexpr (GATHERS_A)
            return p.a_gather;
        else
            return p.b_gather;
    }

    // Of the k that a gather along it sums.
    DEVICE int begin() const { return IN_GROUP ? tile.begin : 0; }
    DEVICE int end() const {
        if constexpr (GATHERS_A)
            return IN_GROUP ? tile.end : p.a.depth;
        else
            return IN_GROUP ? tile.end : p.b.depth;
    }

    DEVICE void find_places() {
        if constexpr (ALONG_K)
            depths.load_places(gather(), begin() + k + Gatherer::held_line(), begin(), end());
        else
            rows.find(p, tile.top, Config::RAGGED == Ragged::rows ? tile.end : p.a.rows, a_layer);
    }

    DEVICE void gather_step(const Stage<Config> &stage) {
        if constexpr (ALONG_K)
            depths.next_step(gather(), begin(), end());
        if constexpr (!ALONG_K)
            rows.copy(p.a, stage.a(0), k);
        else if constexpr (GATHERS_A)
            depths.template copy<Config::TILE_M / 64, true>(p.a, IN_GROUP ? 0 : a_layer, stage.a(0),
                                                            [&](int box) { return tile.top + 64 * box; });
        else
            depths.template copy<Config::TILE_N / 64, !PARTS_ARE_BOXES<Config>>(
                p.b, IN_GROUP ? 0 : b_layer, stage.b(0, 0), [&](int box) { return stage.columns[box]; });
        advance();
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
            if constexpr (!GATHERS_A)
                stage.load_a(plane, maps, tile.top, depth, a_layer + plane);
            const int layer = b_layer + plane;
            const auto corner = [&](int column) {
                return Config::B_MN_MAJOR ? Corner{column, depth, layer} : Corner{depth, column, layer};
            };
            if constexpr (GATHERS_B) {
                continue;
            } else if constexpr (Config::COLUMN_SEGMENTS == 1) {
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

    DEVICE void load_step(const Stage<Config> &stage) {
        if constexpr (Config::DEPTH_SEGMENTS > 1) {
            const int segment = p.joins.segment_at(u32(k) / STEP);
            load_from(maps_of(segment), stage, k - p.joins.begins[segment] * STEP);
        } else {
            load_from(p, stage, k);
        }
        advance();
    }

    DEVICE void advance() {
        if constexpr (IN_GROUP)
            a_layer = b_layer += k + STEP, k = 0;
        else
            k += STEP;
    }
};
