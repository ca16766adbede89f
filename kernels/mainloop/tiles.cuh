// How a product is cut into tiles, and the order in which blocks take them.
//
// A generated Config gives: the operand types A and B; TILE_M, TILE_N and STAGES; BLOCKS, the 64-row blocks that one
// warpgroup owns; CLUSTER_M and CLUSTER_N; SPLIT_K; RAGGED; and PARTS and PART_RUN.
//
// An epilogue that combines columns (a gate with its value) sees PARTS accumulators at each of n / PARTS columns.
// Within a tile the parts alternate every PART_RUN accumulator columns. Parts that are further apart in B are loaded
// as alternating boxes of 64.
#pragma once

#include "formats.cuh"
#include "ptx/threads.cuh"

enum class SplitK { none, serial, parallel, cluster };
enum class Ragged { none, depth, rows };

constexpr int STEP_BYTES = 128; // of k in one stage: a row of the 128-byte swizzle

// Mirrored by the planner, field by field.
struct Geometry {
    int rows, columns; // as the epilogue sees them
    int batches, slices;
    int steps, all_steps; // of k: in each slice but the last, and in all
    int band;             // tiles are walked down bands this many high, so that a wave covers a squarish patch
    int part_distance;    // in columns of B
    int ring;             // of the STAGES, how many are used
};

struct Tile {
    int top, left, batch, slice;
    int number;        // the same for all slices
    int begin, end;    // in a ragged product, of its group's rows or k
    bool sums_nothing; // its rows lie past all groups
    bool is_alone;     // no other block of its cluster has its columns
};

// A division takes a hundred clocks, which a tile of few steps notices, and most of these are trivial.
DEVICE u32 quotient(u32 dividend, u32 divisor) {
    return dividend < divisor ? 0 : divisor == 1 ? dividend : dividend / divisor;
}

template <class Config> constexpr bool PARTS_ARE_BOXES = Config::PARTS > 1 && Config::PART_RUN == 64;

// Where accumulator column `offset`, which begins a box, starts in B for a tile whose visitor starts at `left`.
template <class Config> DEVICE int column_of_b(int left, int offset, u32 distance) {
    if constexpr (!PARTS_ARE_BOXES<Config>)
        return left * Config::PARTS + offset;
    const u32 column = left + offset / 64 / Config::PARTS * 64;
    return column + (column / distance * (Config::PARTS - 1) + offset / 64 % Config::PARTS) * distance;
}

// A cluster's blocks take the same items, and lay their tiles down and then across. Some may lie past the product.
template <class Config> struct Cluster {
    static constexpr int DOWN = Config::CLUSTER_M, ACROSS = Config::CLUSTER_N, BLOCKS = DOWN * ACROSS;
    static DEVICE u32 rank() { return u32(block_index()) % BLOCKS; }
    static DEVICE u32 row() { return rank() % DOWN; }
    static DEVICE u32 column() { return rank() / DOWN; }

    // The blocks that have this one's columns, or its rows, as bits by rank.
    static DEVICE u32 same_columns() { return ((1 << DOWN) - 1) << column() * DOWN; }
    static DEVICE u32 same_rows() { return ((1 << BLOCKS) - 1) / ((1 << DOWN) - 1) << row(); }
};

template <class Config> struct TileWalk {
    using Cluster = ::Cluster<Config>;
    static constexpr int COLUMNS = Config::TILE_N / Config::PARTS;
    static constexpr bool TAKES_WARPS = Config::RAGGED != Ragged::none; // whose lanes must all ask for each tile
    const Geometry &geometry;
    u32 down, across, count;

    DEVICE TileWalk(const Geometry &g)
        : geometry(g), down(u32(g.rows - 1) / (Config::TILE_M * Cluster::DOWN) + 1),
          across(u32(g.columns - 1) / (COLUMNS * Cluster::ACROSS) + 1), count(down * across * g.batches * g.slices) {}

    // What a ragged walk needs to find out.
    template <class Parameters> static DEVICE u32 survey(const Parameters &) { return 0; }
    template <class Parameters> DEVICE TileWalk(const Parameters &p, u32) : TileWalk(p.geometry) {}
    DEVICE bool find_first() const { return true; }

    DEVICE u32 first() const { return block_index() / Cluster::BLOCKS; }
    DEVICE u32 stride() const { return block_count() / Cluster::BLOCKS; }

    // The layer is `rows` clusters of tiles high.
    DEVICE Tile tile_in_layer(u32 place, u32 rows, u32 band) const {
        const u32 band_top = quotient(place, band * across) * band, in_band = place - band_top * across;
        const u32 height = least(band, rows - band_top), column = quotient(in_band, height);
        return {int((band_top + in_band - column * height) * Cluster::DOWN + Cluster::row()) * Config::TILE_M,
                int(column * Cluster::ACROSS + Cluster::column()) * COLUMNS};
    }

    DEVICE Tile tile(u32 item) const {
        if constexpr (Config::SPLIT_K == SplitK::cluster) // the slices of a tile are neighbours
            item = item / geometry.slices + item % geometry.slices * (down * across * geometry.batches);
        const u32 layer = quotient(item, down * across), place = item - layer * down * across;
        Tile tile = tile_in_layer(place, down, geometry.band);
        tile.slice = Config::SPLIT_K == SplitK::none ? 0 : quotient(layer, geometry.batches);
        tile.batch = layer - u32(tile.slice) * geometry.batches;
        tile.number = (tile.batch * down * across + place) * Cluster::BLOCKS + Cluster::rank();
        return tile;
    }

    DEVICE bool has_columns(const Tile &tile) const { return Cluster::ACROSS == 1 || tile.left < geometry.columns; }

    DEVICE int b_column(const Tile &tile, int offset) const {
        return column_of_b<Config>(tile.left, offset, geometry.part_distance);
    }
};

// One thread's share of a tile, in wgmma's order, which is also mma.sync's.
template <class Config> struct Accumulators {
    static constexpr int COUNT = Config::TILE_N / 2;
    Value<Config::A> sums[Config::BLOCKS][COUNT];
};

// Where the swizzle keeps byte `offset` of an area, aligned to 1024, whose rows are ROW_BYTES long.
template <int ROW_BYTES = 128> DEVICE u32 swizzled(u32 offset) { return offset ^ (offset >> 3 & (ROW_BYTES - 16)); }

// A barrier for the 128 threads of consumer `group`. Barriers 1 and 2 pass turns between the consumers.
DEVICE void sync_warpgroup(int group) { sync_named(3 + group, 128); }
constexpr int BOTH_CONSUMERS_BARRIER = 5;
