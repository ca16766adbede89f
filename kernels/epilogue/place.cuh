// Which row and column each of a thread's accumulators is. This is all that a visitor knows of the mainloop.
//
// A warp visits its share of a tile in patches of 16 rows by 64 columns, of which each thread holds 32 elements.
// Element i is in row lane / 4 + 8 (i / 2 % 2), and in the i / 4-th octet of columns.
//
// A patch's rows are a run of the product's, or with a Config::FOOTPRINT a rectangle of pixels that many across. A
// product narrower than a patch sets Config::USED_COLUMNS, and what lies past those is neither computed nor staged.
//
// If Config::ROLLED, the loop over patches is not unrolled, so a long epilogue compiles quickly and fits the
// instruction cache. Registers cannot be indexed, so each patch's accumulators are then moved to the first patch's in
// turn.
#pragma once

#include "indexing.cuh"
#include "mainloop/tiles.cuh"

constexpr int PATCH_ROWS = 16, PATCH_COLUMNS = 64, PATCH_ELEMENTS = 32;

DEVICE int lane_index() { return u32(thread_index()) % 32; }
DEVICE int uniform_warp() { return shuffle_from(thread_index() / 32, 0); } // the compiler then knows that it is uniform

// Moves patch `number`'s registers, which are value(number, i), to the first's.
template <int PATCHES, int COUNT, int FROM = 1, class T, class Value>
DEVICE void bring_forward(T *first, int number, Value value) {
    if constexpr (FROM < PATCHES) {
        if (number != FROM)
            return bring_forward<PATCHES, COUNT, FROM + 1>(first, number, value);
        UNROLL for (int i = 0; i < COUNT; i++) {
            first[i] = value(FROM, i);
            pin_register(first[i]); // or else the branch would become a select for each
        }
    }
}

struct Footprint {
    int first, steps[2]; // among the product's rows: its first pixel's, and the distances across and down
    u32 present;         // a bit for each pixel that the product has
};

template <class Config> struct Patch {
    // Where parts alternate column by column, a thread's two accumulators are one element.
    static constexpr bool PAIRED = Config::PARTS > 1 && Config::PART_RUN == 1;
    int chunk, block; // across and down the warp's share
    int top, left;
    Footprint footprint;

    // The product's row for the patch's r-th; one outside the product if there is none.
    DEVICE int row_at(u32 r) const {
        if constexpr (Config::FOOTPRINT == 0)
            return top + r;
        else
            return footprint.present >> r & 1 ? int(footprint.first + r % Config::FOOTPRINT * footprint.steps[0] +
                                                    r / Config::FOOTPRINT * footprint.steps[1])
                                              : -1;
    }

    // A thread has two columns in each octet.
    static DEVICE int column_in_octet(int which) {
        return PAIRED ? 4 * which + lane_index() % 4 : 2 * (lane_index() % 4) + which;
    }
    DEVICE bool meets(int first, int count) const { return left + PATCH_COLUMNS > first && left - first < count; }
    static DEVICE int half(int i) { return i / 2 % 2; }
    DEVICE bool starts_row(int i) const { return chunk == 0 && i < 4 && i % 2 == 0; }
    DEVICE int row(int i) const { return row_at(lane_index() / 4 + 8 * half(i)); }
    DEVICE int column(int i) const { return left + i / 4 * 8 + column_in_octet(i % 2); }

    DEVICE Value<Config::A> accumulator(const Accumulators<Config> &accumulators, int i, int part) const {
        constexpr int RUN = PAIRED ? 1 : Config::PART_RUN / 8;
        const auto &sums = accumulators.sums[Config::ROLLED ? 0 : block];
        const int octet = (Config::ROLLED ? 0 : 8 * chunk) + i / 4;
        return PAIRED ? sums[4 * (2 * octet + i % 2) + 2 * half(i) + part]
                      : sums[4 * ((octet / RUN * Config::PARTS + part) * RUN + octet % RUN) + i % 4];
    }
};

template <class Config> struct Place {
    static constexpr int COLUMNS = TileWalk<Config>::COLUMNS, CHUNKS = COLUMNS / PATCH_COLUMNS;
    static constexpr int BLOCKS = Config::BLOCKS, PATCHES = CHUNKS * BLOCKS;
    int warp; // among the consumers
    int batch, group_top, left;
    Footprint footprint;
    int bottom; // where the rows of a ragged product's group end

    // In parallel split-K, each slice is a further set of batches.
    DEVICE void move_to(const Tile &tile, int first_row, const Geometry &geometry) {
        batch = tile.batch + (Config::SPLIT_K == SplitK::parallel ? tile.slice * geometry.batches : 0);
        group_top = tile.top + first_row;
        left = tile.left, bottom = tile.end;
    }

    // Patches go down first, so that a chunk's columns are finished together.
    DEVICE Patch<Config> patch(int number) const {
        const int chunk = number / BLOCKS, block = number % BLOCKS;
        return {chunk, block, group_top + 64 * block + warp % 4 * PATCH_ROWS, left + chunk * PATCH_COLUMNS, footprint};
    }

    static DEVICE void next_patch(Accumulators<Config> &accumulators, int number) {
        constexpr int COUNT = PATCH_ELEMENTS * Config::PARTS;
        bring_forward<PATCHES, COUNT>(accumulators.sums[0], number, [&](int later, int i) {
            return accumulators.sums[later % BLOCKS][later / BLOCKS * COUNT + i];
        });
    }

    // What concerns a whole column is kept by one lane: each has two columns of every chunk.
    DEVICE int kept_column(int chunk, int which) const {
        return left + chunk * PATCH_COLUMNS + lane_index() / 4 * 8 + Patch<Config>::column_in_octet(which);
    }

    // A row that lies inside the product if the warpgroup has results to store. Footprints always have.
    DEVICE int any_row() const { return Config::FOOTPRINT ? 0 : group_top; }

    // These number the partial results of reductions.
    DEVICE int row_group() const { return u32(group_top) / (64 * BLOCKS); }
    DEVICE int column_tile() const { return u32(left) / COLUMNS; }
};
