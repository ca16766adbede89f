// One stage of the Hopper mainloop's ring, as the producer fills it.
//
// The kernel's Boxes, made for each tile, say where the operands are: load_step(stage) asks for all of a stage's bytes,
// and steps(p, tile) says how many steps the tile takes, which is geometry.steps for all tiles if EVEN_STEPS, and is 0
// only if HAS_EMPTY_TILES. If it GATHERS_A or GATHERS_B, load_step leaves that one to the threads that call
// find_places and gather_step.
//
// TMA takes several times as long to fill a row with zeros as to load one. So a box that lies past m or n is not asked
// for, and one that straddles the edge comes through a map with a shorter box. The rest of the stage keeps what it
// held, which reaches only sums that the visitor ignores.
//
// An MN-major box cannot be shortened, since its rows run along the edge. Its usual map has whole rows, which read on
// into whatever follows, and the exact map serves only where that would pass the tensor's end.
#pragma once

#include "mainloop/tiles.cuh"
#include "ptx/tma.cuh"

// With groups along k, operands that are contiguous along it come in the dense product's steps.
template <class Config> constexpr bool CLIPS_GROUPS = Config::RAGGED == Ragged::depth && !Config::A_MN_MAJOR;

constexpr int L2_BYTES = 50 << 20;

struct Corner {
    int x, y, z;
};

// Mirrored by the planner.
struct Overrun {
    int last_whole;     // the last x at which a box ends within the operand
    int last_y, last_z; // up to either, a box that does not still ends within the tensor

    DEVICE bool leaves_tensor(Corner at) const { return at.x > last_whole && at.y > last_y && at.z > last_z; }
};

// How many rows to load of a box that starts at `first`.
template <int BOX, bool WHOLE> DEVICE int rows_to_load(int first, int extent) {
    return first >= extent ? 0 : WHOLE ? BOX : least(extent - first, BOX);
}

template <class Config> struct Stage {
    using Cluster = ::Cluster<Config>;
    static constexpr int A_BYTES = Config::TILE_M * STEP_BYTES, B_BYTES = Config::TILE_N * STEP_BYTES;
    static constexpr int SIZE = Config::PLANES * (A_BYTES + B_BYTES);
    static constexpr int A_BOX = Config::A_BOX, A_BOXES = Config::TILE_M / A_BOX;
    static constexpr int B_BOX = Config::B_BOX, B_BOXES = Config::TILE_N / B_BOX;
    Shared base, full;
    int a_rows[A_BOXES], b_rows[B_BOXES]; // to load of each box
    int columns[B_BOXES];                 // of B, at which each box starts
    int bytes;                            // that land in it
    bool is_alone;                        // as the tile is
    bool streams_b;                       // which one row of tiles reads, and which L2 could not keep anyway

    template <bool LOADS_A = true, bool LOADS_B = true, class Walk>
    DEVICE void start_tile(const Walk &walk, const Tile &tile) {
        const Geometry &geometry = walk.geometry;
        int rows = 0;
        UNROLL for (int box = 0; LOADS_A && box < A_BOXES; box++) {
            constexpr bool IN_GROUP = Config::RAGGED == Ragged::rows; // whose last box reads on into the next
            rows += a_rows[box] = rows_to_load<A_BOX, (Config::A_MN_MAJOR || IN_GROUP)>(
                tile.top + box * A_BOX, IN_GROUP ? tile.end : geometry.rows);
        }
        UNROLL for (int box = 0; box < B_BOXES; box++) {
            columns[box] = walk.b_column(tile, box * B_BOX);
            // The boxes of parts need not start on a multiple of their size, so the shorter one would not fit them.
            rows += b_rows[box] =
                !LOADS_B ? 0
                : PARTS_ARE_BOXES<Config>
                    ? B_BOX
                    : rows_to_load<B_BOX, Config::B_MN_MAJOR>(columns[box], geometry.columns * Config::PARTS);
        }
        bytes = Config::PLANES * rows * STEP_BYTES;
        is_alone = tile.is_alone;
        streams_b = Config::TILE_M == 64 && Cluster::DOWN == 1 && geometry.rows <= Config::TILE_M &&
                    i64(geometry.columns) * geometry.all_steps > L2_BYTES / STEP_BYTES / Config::PARTS;
    }

    DEVICE Shared a(int plane, int box = 0) const { return base + plane * A_BYTES + box * A_BOX * STEP_BYTES; }
    DEVICE Shared b(int plane, int box) const { return a(Config::PLANES) + plane * B_BYTES + box * B_BOX * STEP_BYTES; }

    template <class Parameters> DEVICE const TensorMap &a_map(const Parameters &p, int box, Corner at) const {
        if constexpr (Config::A_MN_MAJOR)
            return p.a_overrun.leaves_tensor(at) ? p.a_edge : p.a;
        else
            return a_rows[box] < A_BOX ? p.a_edge : p.a;
    }
    template <class Parameters> DEVICE const TensorMap &b_map(const Parameters &p, int box, Corner at) const {
        if constexpr (Config::B_MN_MAJOR)
            return p.b_overrun.leaves_tensor(at) ? p.b_edge : p.b;
        else
            return b_rows[box] < B_BOX ? p.b_edge : p.b;
    }

    // The SHARERS, of which this block is the `nth`, take turns to load a box for all.
    template <int SHARERS>
    DEVICE void load_box(Shared to, const TensorMap &map, Corner at, int box, u32 nth, u32 sharers) const {
        if (SHARERS == 1 || is_alone)
            tma_load(to, map, at.x, at.y, at.z, full);
        else if (box % SHARERS == nth)
            tma_load_multicast(to, map, at.x, at.y, at.z, full, sharers);
    }

    template <class Parameters> DEVICE void load_a(int plane, const Parameters &p, int top, int k, int layer) const {
        UNROLL for (int box = 0; box < A_BOXES; box++) {
            const int row = top + box * A_BOX;
            const Corner at = {Config::A_MN_MAJOR ? row : k, Config::A_MN_MAJOR ? k : row, layer};
            if (a_rows[box])
                load_box<Cluster::ACROSS>(a(plane, box), a_map(p, box, at), at, box, Cluster::column(),
                                          Cluster::same_rows());
        }
    }

    template <class Parameters> DEVICE void load_b_box(int plane, const Parameters &p, int box, Corner at) const {
        if (b_rows[box] && streams_b)
            tma_load<true>(b(plane, box), b_map(p, box, at), at.x, at.y, at.z, full);
        else if (b_rows[box])
            load_box<Cluster::DOWN>(b(plane, box), b_map(p, box, at), at, box, Cluster::row(), Cluster::same_columns());
    }

    // `locate(column)` gives a box's Corner.
    template <class Parameters, class Locate> DEVICE void load_b(int plane, const Parameters &p, Locate locate) const {
        UNROLL for (int box = 0; box < B_BOXES; box++) load_b_box(plane, p, box, locate(columns[box]));
    }
};
