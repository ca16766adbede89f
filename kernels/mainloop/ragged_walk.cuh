// The walk of a ragged product. Its batches are groups, of the rows or of k, which end at offsets that only the device
// knows. A group has whole clusters of tiles, so none straddles two. The rows past the last offset are one more group,
// which sums nothing.
//
// A pair of blocks that share B would leave most of a second tile empty at each group's end. So they take any two tiles
// that follow each other, and share nothing where those lie side by side.
#pragma once

#include "mainloop/tiles.cuh"
#include "operands/segments.cuh"

template <class Config> struct RaggedWalk : TileWalk<Config> {
    using Dense = TileWalk<Config>;
    static constexpr bool BY_ROWS = Config::RAGGED == Ragged::rows;
    static constexpr bool IN_PAIRS = BY_ROWS && Cluster<Config>::DOWN == 2 && Cluster<Config>::ACROSS == 1;
    static constexpr int HEIGHT = Config::TILE_M * (IN_PAIRS ? 1 : Cluster<Config>::DOWN);

    struct Cursor {
        int group, begin;
        u32 first_item;
    };

    const Gather<Config::OFFSETS> &offsets;
    mutable Cursor at = {};

    // The whole warp calls it.
    template <class Parameters> static DEVICE u32 survey(const Parameters &p) {
        wait_for_previous_kernel();
        return BY_ROWS ? RaggedWalk(p, 0).seek(~0u).first_item : Dense(p.geometry).count;
    }

    template <class Parameters>
    DEVICE RaggedWalk(const Parameters &p, u32 items) : Dense(p.geometry), offsets(p.offsets) {
        this->count = items;
    }

    // The whole warp calls it, in a block that takes one item at most. Returns whether there is one.
    DEVICE bool find_first() {
        wait_for_previous_kernel();
        at = seek(this->first());
        return at.group < this->geometry.batches + BY_ROWS;
    }

    // Items must be asked for in rising order.
    DEVICE Tile tile(u32 item) const {
        int end;
        NO_UNROLL for (;; at = {at.group + 1, end, at.first_item + items_between(at.begin, end)}) {
            end = greatest(offset_of(at.group), at.begin);
            if (item - at.first_item < items_between(at.begin, end))
                break;
        }
        const u32 place = item - at.first_item, rows = tiles_down(at.begin, end);
        Tile tile = IN_PAIRS ? tile_of_pair(place, rows) : this->tile_in_layer(place, rows);
        tile.top += BY_ROWS ? at.begin : 0;
        tile.batch = least(at.group, this->geometry.batches - 1);
        tile.begin = at.begin, tile.end = end;
        tile.sums_nothing = at.group == this->geometry.batches;
        return tile;
    }

    // Every other column of an odd band is walked upwards, so that the pair which turns has the same rows of A.
    DEVICE Tile tile_of_pair(u32 pair, u32 rows) const {
        const u32 band = 2 * this->geometry.band, place = 2 * pair + Cluster<Config>::rank();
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

    // The group that has the item, or a place past all. A warp passes 32 groups at a time.
    DEVICE Cursor seek(u32 item) const {
        const auto add = [](u32 a, u32 b) { return a + b; };
        const int lane = u32(thread_index()) % 32, groups = this->geometry.batches + BY_ROWS;
        Cursor found = {};
        NO_UNROLL for (int passed = 32; passed == 32 && found.group < groups;) {
            const int group = found.group + lane;
            const u32 end = scan(greatest(offset_of(group), found.begin), [](u32 a, u32 b) { return greatest(a, b); });
            const u32 before = shuffle_from(end, greatest(lane - 1, 0));
            const u32 next_item =
                found.first_item + scan(group < groups ? items_between(lane ? before : found.begin, end) : 0, add);
            passed = item == ~0u ? 32 : shuffle_from(scan(next_item <= item, add), 31);
            if (passed)
                found = {found.group + passed, int(shuffle_from(end, passed - 1)), shuffle_from(next_item, passed - 1)};
        }
        return found;
    }
};
