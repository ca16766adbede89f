// The mma.sync mainloop, for every GPU from Turing on. A block takes one tile: all its threads copy stages ahead, and
// each warp multiplies the same rows that it would under wgmma, so the same visitors serve.
//
// Config adds: A_ACCESS and B_ACCESS; MULTIPLY; and STAGING_BYTES for each warp, which reuse the stages' memory.
#pragma once

#include "epilogue/place.cuh"
#include "mainloop/split_k.cuh"
#include "mainloop/warp_multiply.cuh"

template <class Config, class Parameters>
DEVICE void multiply_tile(const Parameters &p, const TileWalk<Config> &walk, const Tile &tile, int first_row,
                          Accumulators<Config> &accumulators) {
    constexpr int THREADS = 2 * Config::TILE_M / Config::BLOCKS, STAGES = Config::STAGES;
    constexpr int A_BYTES = Config::TILE_M * STEP_BYTES, STAGE_BYTES = A_BYTES + Config::TILE_N * STEP_BYTES;
    constexpr int SIZE = BYTES<Config::A>, STEP = STEP_BYTES / SIZE;
    Loader<Config::A, Config::A_ACCESS, Config::TILE_M, THREADS> a{p.a,
                                                                   p.a.data + tile.batch * p.a.batch_stride * SIZE};
    Loader<Config::B, Config::B_ACCESS, Config::TILE_N, THREADS> b{p.b,
                                                                   p.b.data + tile.batch * p.b.batch_stride * SIZE};
    UNROLL for (int box = 0; box < Config::TILE_M / 64; box++) a.box_rows[box] = tile.top + 64 * box;
    UNROLL for (int box = 0; box < Config::TILE_N / 64; box++) b.box_rows[box] = walk.b_column(tile, 64 * box);

    const int steps = p.geometry.steps;
    NO_UNROLL for (int loading = 0; loading < steps + STAGES - 1; loading++) {
        const int multiplying = loading - (STAGES - 1), k = (tile.slice * steps + loading) * STEP;
        const Shared filled = shared_base() + u32(loading) % STAGES * STAGE_BYTES;
#if EVT_ARCH >= 80
        copy_async_wait<STAGES - 2>();
#endif
        sync_block(); // the stage to multiply has landed, and the one to fill is free
        if (loading < steps) {
            a.start(filled, k);
            b.start(filled + A_BYTES, k);
        }
#if EVT_ARCH >= 80
        copy_async_commit();
#endif
        if (multiplying >= 0) {
            const Shared stage = shared_base() + u32(multiplying) % STAGES * STAGE_BYTES;
            WarpMultiply<Config>{stage + first_row * STEP_BYTES, stage + A_BYTES}.add_to(accumulators);
        }
        if (loading < steps) {
            a.finish(filled, k);
            b.finish(filled + A_BYTES, k);
        }
    }
    sync_block();
}

template <class Config, class Visitor, class Parameters> DEVICE void run_product(const Parameters &p) {
    constexpr int GROUPS = Config::TILE_M / (64 * Config::BLOCKS);
    const int warp = thread_index() / 32, group = warp / 4, first_row = group * Config::BLOCKS * 64;
    const TileWalk<Config> walk(p.geometry);
    const Tile tile = walk.tile(walk.first());
    wait_for_previous_kernel();
    Accumulators<Config> accumulators = {};
    multiply_tile(p, walk, tile, first_row, accumulators);
    let_next_kernel_start();

    if constexpr (Config::SPLIT_K == SplitK::serial) {
        const Shared flag = shared_base() + 4 * GROUPS * Config::STAGING_BYTES + 4 * group;
        const i64 share = i64(tile.number) * GROUPS + group;
        if (!gather_slices(accumulators, p.slices, p.geometry.slices, tile.slice, share, group, flag))
            return;
    }
    Visitor visitor{p, {warp}, {shared_base() + warp * Config::STAGING_BYTES}};
    visitor.place.move_to(tile, first_row, p.geometry);
    visitor.prefetch();
    visitor.visit(accumulators);
}
