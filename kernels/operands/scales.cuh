// matmul's scales. They travel with each stage, as f32, and multiply its sums block by block.
//
// Config adds SCALE_BLOCK, the k that shares a scale, or 0; and A_SCALES and B_SCALES, how many a tile has for one
// block: none, one for each row or column, or one for each 64 columns. The generated scales_of_a(p, batch, row) and
// scales_of_b(p, batch, column) give the first block's address, or null where a gather finds nothing.
#pragma once

#include "epilogue/place.cuh"

// Mirrored by the planner.
struct ScaleStrides {
    i64 a, b; // in bytes, from block to block
    int columns, depth;
};

template <class Config> struct ScaleLayout {
    static constexpr int STEP = STEP_BYTES / BYTES<Config::A>;
    static constexpr int BLOCKS =
        Config::SCALE_BLOCK ? greatest(STEP / greatest(Config::SCALE_BLOCK, 1), 1) : 1; // in a stage
    static constexpr int BLOCK_BYTES = (4 * (Config::A_SCALES + Config::B_SCALES) + 15) / 16 * 16;
    static constexpr int STAGE_BYTES = BLOCKS * BLOCK_BYTES;
    static constexpr bool BY_COLUMN = Config::B_SCALES == Config::TILE_N;

    static DEVICE Shared a(Shared stage, int block, int row) { return stage + block * BLOCK_BYTES + 4 * row; }
    static DEVICE Shared b(Shared stage, int block, int number) { return a(stage, block, Config::A_SCALES + number); }
};

template <class Config, int THREADS> struct ScaleCopier {
    using Layout = ScaleLayout<Config>;
    static constexpr int A_PASSES = (Config::A_SCALES + THREADS - 1) / THREADS;
    static constexpr int PASSES = A_PASSES + (Config::B_SCALES + THREADS - 1) / THREADS;
    const char *lines[greatest(PASSES, 1)];
    int begin, end; // of the k that the tile sums

    static DEVICE int number(int pass) {
        return (pass < A_PASSES ? pass : pass - A_PASSES) * THREADS + u32(thread_index()) % THREADS;
    }

    template <class Parameters, class Walk> DEVICE void find(const Parameters &p, const Walk &walk, const Tile &tile) {
        constexpr bool IN_GROUP = Config::RAGGED == Ragged::depth;
        begin = IN_GROUP ? tile.begin : 0, end = IN_GROUP ? tile.end : p.scales.depth;
        if constexpr (Config::A_SCALES > 0) {
            UNROLL for (int pass = 0; pass < A_PASSES; pass++) lines[pass] =
                scales_of_a(p, tile.batch, least(tile.top + number(pass), p.geometry.rows - 1));
        }
        if constexpr (Config::B_SCALES > 0) {
            UNROLL for (int pass = A_PASSES; pass < PASSES; pass++) {
                const int offset = least(Layout::BY_COLUMN ? number(pass) : 64 * number(pass), Config::TILE_N - 1);
                lines[pass] = scales_of_b(p, tile.batch,
                                          least(walk.b_column(tile, offset & -64) + offset % 64, p.scales.columns - 1));
            }
        }
    }

    // For the step that starts at `k`. A block that the tile does not sum gets zeros. Returns whether it has stored
    // anything by itself.
    DEVICE bool copy(const ScaleStrides &strides, Shared stage, int k) const {
        bool has_stored = false;
        UNROLL for (int i = 0; i < Layout::BLOCKS * PASSES; i++) {
            const int block = i / PASSES, pass = i % PASSES, first = k + block * Config::SCALE_BLOCK;
            const bool is_a = pass < A_PASSES, is_summed = first < end && first + Config::SCALE_BLOCK > begin;
            if (number(pass) >= (is_a ? Config::A_SCALES : Config::B_SCALES))
                continue;
            const Shared to = is_a ? Layout::a(stage, block, number(pass)) : Layout::b(stage, block, number(pass));
            const char *from =
                lines[pass] + (is_summed ? u32(first) / Config::SCALE_BLOCK : 0) * (is_a ? strides.a : strides.b);
            if (Config::SCALES_MAY_LACK && !lines[pass]) {
                store_shared(to, is_summed ? CANONICAL_NAN_BITS : 0);
                has_stored = true;
                continue;
            }
#if EVT_ARCH >= 80
            copy_async<4>(to, from, is_summed ? 4 : 0);
#else
            store_shared(to, is_summed ? load_global<u32>(from) : 0);
#endif
        }
        return has_stored;
    }
};

// Adds one block's sums, for the warp's 16 rows from `row` and WIDTH columns from `column`. It reads the stage when it
// is made, and if BY_COLUMN also as it adds.
template <class Config, int WIDTH> struct ScaledSum {
    using Layout = ScaleLayout<Config>;
    static constexpr int BOXES = Config::B_SCALES && !Layout::BY_COLUMN ? (WIDTH + 63) / 64 : 1;
    float factors[BOXES][2];
    Shared columns;

    DEVICE ScaledSum(Shared stage, int block, int row, int column)
        : columns(Layout::b(stage, block, column + lane_index() % 4 * 2)) {
        UNROLL for (int i = 0; i < 2 * BOXES; i++) {
            const float a =
                Config::A_SCALES ? load_shared<float>(Layout::a(stage, block, row + lane_index() / 4 + i % 2 * 8)) : 1;
            const bool has_b = Config::B_SCALES && !Layout::BY_COLUMN;
            factors[i / 2][i % 2] = has_b ? a * load_shared<float>(Layout::b(stage, block, column / 64 + i / 2)) : a;
        }
    }

    // Row by row, since a multiply-add takes a clock less if it has the factor of the one before.
    DEVICE void add(float *totals, const float *sums) const {
        constexpr int ROWS_APART = Config::SCALE_BLOCK && !Layout::BY_COLUMN ? 2 : 1, IN_OCTET = 4 / ROWS_APART;
        UNROLL for (int turn = 0; turn < ROWS_APART * WIDTH / 8; turn++) {
            const int octet = turn % (WIDTH / 8), first = 4 * octet + turn / (WIDTH / 8) * IN_OCTET;
            const Words<2> b = Layout::BY_COLUMN ? load_shared<Words<2>>(columns + 32 * octet) : Words<2>{};
            UNROLL for (int i = first; i < first + IN_OCTET; i++) {
                const float factor = factors[octet / 8 % BOXES][i / 2 % 2];
                if constexpr (!Config::SCALE_BLOCK)
                    totals[i] += sums[i];
                else
                    totals[i] = fused_multiply_add(
                        sums[i], Layout::BY_COLUMN ? factor * bits_float(b.word[i % 2]) : factor, totals[i]);
            }
        }
    }
};
