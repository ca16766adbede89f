// The walk of a ragged product. Its batches are groups, of the rows or of k, which end at offsets that only the device
// knows. A group has whole clusters of tiles, so none straddles two. The rows past the last offset are one more group,
// which sums nothing.
//
// A pair of blocks that share B would leave most of a second tile empty at each group's end. So they take any two tiles
// that follow each other, and share nothing where those lie side by side.
//
// Whole warps walk, with a window of groups in their lanes. A load for each tile would wait behind a gather's copies.
#pragma once

#include "mainloop/tiles.cuh"
#include "operands/segments.cuh"

template <class Config> struct RaggedWalk : TileWalk<Config> {
    using Dense = TileWalk<Config>;
    static constexpr bool BY_ROWS = Config::RAGGED == Ragged::rows;
    static constexpr bool IN_PAIRS = BY_ROWS && Cluster<Config>::DOWN == 2 && Cluster<Config>::ACROSS == 1;
    static constexpr int HEIGHT = Config::TILE_M * (IN_PAIRS ? 1 : Cluster<Config>::DOWN);

    const Gather<Config::OFFSETS> &offsets;
    mutable int window = -32; // the group in lane 0, which only says where the next begins
    mutable int end = 0;      // of this lane's group
    mutable u32 end_item = 0;

    template <class Parameters> static DEVICE u32 survey(const Parameters &p) {
        wait_for_previous_kernel();
        if constexpr (!BY_ROWS)
            return Dense(p.geometry).count;
        const RaggedWalk walk(p, 0);
        walk.seek(~0u);
        return shuffle_from(walk.end_item, 31);
    }

    template <class Parameters>
    DEVICE RaggedWalk(const Parameters &p, u32 items) : Dense(p.geometry), offsets(p.offsets) {
        this->count = items;
    }

    // For a block that takes one item at most. Returns whether there is one.
    DEVICE bool find_first() {
        wait_for_previous_kernel();
        return seek(this->first()) < 32;
    }

    // Items must be asked for in rising order.
    DEVICE Tile tile(u32 item) const {
        const int lane = seek(item), group = window + lane;
        const int own_begin = shuffle_from(end, lane - 1), own_end = shuffle_from(end, lane);
        const u32 place = item - shuffle_from(end_item, lane - 1), rows = tiles_down(own_begin, own_end);
        Tile tile = IN_PAIRS ? tile_of_pair(place, rows) : this->tile_in_layer(place, rows, band_of(rows));
        tile.top += BY_ROWS ? own_begin : 0;
        tile.batch = least(group, this->geometry.batches - 1);
        tile.begin = own_begin, tile.end = own_end;
        tile.sums_nothing = group == this->geometry.batches;
        return tile;
    }

    // A last band of a few rows would read all of the group's B again, so a group's bands are alike.
    DEVICE u32 band_of(u32 rows) const {
        const u32 usual = this->geometry.band;
        return usual == 1 ? 1 : quotient(rows - 1, greatest(quotient(rows + usual / 2, usual), 1u)) + 1;
    }

    // Every other column of an odd band is walked upwards, so that the pair which turns has the same rows of A.
    DEVICE Tile tile_of_pair(u32 pair, u32 rows) const {
        const u32 band = 2 * band_of((rows + 1) / 2), place = 2 * pair + Cluster<Config>::rank();
        const u32 band_top = quotient(place, band * this->across) * band, in_band = place - band_top * this->across;
        const u32 height = least(band, rows - band_top), column = quotient(in_band, height);
        const u32 step = in_band - column * height;
        Tile tile = {int(band_top + (height & column & 1 ? height - 1 - step : step)) * HEIGHT,
                     int(column) * Dense::COLUMNS};
        tile.is_alone = step == (Cluster<Config>::rank() ? 0 : height - 1);
        return tile;
    }

    DEVICE bool has_columns(const Tile &tile) const {
        return IN_PAIRS ? tile.left < this->geometry.columns : Dense::has_columns(tile);
    }

    DEVICE int offset_of(int group) const {
        const bool is_given = group < this->geometry.batches;
        const i64 offset = load<Config::OFFSETS>(offsets.places, group * offsets.stride, is_given);
        return int(is_given ? least(greatest<i64>(offset, 0), offsets.extent) : offsets.extent);
    }

    DEVICE u32 tiles_down(int begin, int end) const {
        return BY_ROWS ? (u32(end - begin) + HEIGHT - 1) / HEIGHT : this->down;
    }
    DEVICE u32 items_between(int begin, int end) const {
        return (tiles_down(begin, end) * this->across + IN_PAIRS) >> IN_PAIRS;
    }

    // Combines each lane's value with those of the lanes before it.
    template <class Combine> static DEVICE u32 scan(u32 value, Combine combine) {
        const int lane = u32(thread_index()) % 32;
        UNROLL for (int distance = 1; distance < 32; distance *= 2) {
            const u32 earlier = shuffle_from(value, greatest(lane - distance, 0));
            value = lane < distance ? value : combine(value, earlier);
        }
        return value;
    }

    DEVICE void slide() const {
        const int lane = u32(thread_index()) % 32;
        window += 31;
        const int group = window + lane, first = shuffle_from(end, 31);
        end = scan(lane ? greatest(offset_of(greatest(group, 0)), first) : first,
                   [](u32 a, u32 b) { return greatest(a, b); });
        const u32 items = items_between(shuffle_from(end, greatest(lane - 1, 0)), end);
        end_item =
            shuffle_from(end_item, 31) + scan(lane && group < groups() ? items : 0, [](u32 a, u32 b) { return a + b; });
    }

    DEVICE int groups() const { return this->geometry.batches + BY_ROWS; }

    // Returns the lane whose group has the item, or 32 if none has.
    DEVICE int seek(u32 item) const {
        int passed;
        NO_UNROLL while ((passed = count_lanes(end_item <= item)) == 32 && window + 32 < groups()) slide();
        return passed;
    }
};
