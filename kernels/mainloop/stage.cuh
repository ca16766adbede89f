// One stage of the Hopper mainloop's ring, as the producer fills it.
//
// A Feeder, made for each tile, says where the operands are: load_step(stage) asks for all of a stage's bytes, and
// steps(p, tile) says how many steps the tile takes, which is geometry.steps for all tiles if EVEN_STEPS.
#pragma once

#include "mainloop/tiles.cuh"
#include "ptx/tma.cuh"

template <class Config, class Parameters> struct Feeder;

struct Corner {
    int x, y, z;
};

template <class Config> struct Stage {
    static constexpr int A_BYTES = Config::TILE_M * STEP_BYTES, B_BYTES = Config::TILE_N * STEP_BYTES;
    static constexpr int SIZE = Config::PLANES * (A_BYTES + B_BYTES), B_BOXES = Config::TILE_N / Config::B_BOX;
    Shared base, full;
    int columns[B_BOXES]; // of B, at which each box starts

    DEVICE Shared a(int plane) const { return base + plane * A_BYTES; }
    DEVICE Shared b(int plane, int box) const {
        return a(Config::PLANES) + plane * B_BYTES + box * Config::B_BOX * STEP_BYTES;
    }

    DEVICE void load_a(int plane, const TensorMap &map, int top, int k, int layer) const {
        if constexpr (Config::A_MN_MAJOR) {
            UNROLL for (int row = 0; row < Config::TILE_M; row += 64) {
                tma_load(a(plane) + row * STEP_BYTES, map, top + row, k, layer, full);
            }
        } else {
            tma_load(a(plane), map, k, top, layer, full);
        }
    }

    // `locate(column)` gives a box's Corner. The blocks of a cluster take turns to load a box for all.
    template <class Locate> DEVICE void load_b(int plane, const TensorMap &map, Locate locate) const {
        UNROLL for (int box = 0; box < B_BOXES; box++) {
            const auto [x, y, z] = locate(columns[box]);
            if constexpr (Config::CLUSTER == 1)
                tma_load(b(plane, box), map, x, y, z, full);
            else if (box % Config::CLUSTER == block_index() % Config::CLUSTER)
                tma_load_multicast(b(plane, box), map, x, y, z, full, (1 << Config::CLUSTER) - 1);
        }
    }
};
