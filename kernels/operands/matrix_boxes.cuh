// A GEMM's operands, for the Hopper mainloop.
#pragma once

#include "mainloop/stage.cuh"
#include "operands/layers.cuh"

template <class Config, class Parameters> struct MatrixBoxes {
    static constexpr int STEP = STEP_BYTES / BYTES<Config::A>;
    static constexpr bool EVEN_STEPS = Config::SPLIT_K == SplitK::none, HAS_EMPTY_TILES = false;
    const Parameters &p;
    const Tile &tile;
    int k, a_layer, b_layer;

    DEVICE MatrixBoxes(const Parameters &parameters, const Tile &next)
        : p(parameters), tile(next), k(next.slice * p.geometry.steps * STEP),
          a_layer(int(p.layers.of(true, next.batch))), b_layer(int(p.layers.of(false, next.batch))) {}

    static DEVICE int steps(const Parameters &p, const Tile &tile) {
        return EVEN_STEPS ? p.geometry.steps
                          : least(p.geometry.steps, p.geometry.all_steps - tile.slice * p.geometry.steps);
    }

    DEVICE void load_step(const Stage<Config> &stage) {
        UNROLL for (int plane = 0; plane < Config::PLANES; plane++) {
            stage.load_a(plane, p, tile.top, k, a_layer + plane);
            const int layer = b_layer + plane;
            stage.load_b(plane, p, [&](int column) {
                return Config::B_MN_MAJOR ? Corner{column, k, layer} : Corner{k, column, layer};
            });
        }
        k += STEP;
    }
};
