// The kernel of a product with k = 0, which only visits zeros. A gradient uses it to pass over its tensors once, with
// the visitor's wide accesses and column sums. A block of four warps takes one tile, and since no registers hold sums,
// many blocks share a multiprocessor and hide each other's waits.
//
// Config adds STAGING_BYTES for each warp.
#pragma once

#include "epilogue/place.cuh"
#if EVT_ARCH == 90
#include "ptx/tma.cuh"
#endif

template <class Config, class Visitor, class Parameters> DEVICE void run_product(const Parameters &p) {
    constexpr int WARPS = 4, WARP_BARRIERS = 4;
    const int warp = shuffle_from(thread_index() / 32, 0); // a shuffle tells the compiler that it is uniform
    const Shared barriers = shared_base() + WARPS * Config::STAGING_BYTES;
#if EVT_ARCH == 90
    if (thread_index() < WARPS * WARP_BARRIERS) {
        barrier_init(barriers + 8 * thread_index(), 1);
        fence_barrier_init();
    }
    sync_block();
#endif
    const TileWalk<Config> walk(p.geometry);
    Visitor visitor{p, {warp}, {shared_base() + warp * Config::STAGING_BYTES, barriers + 8 * WARP_BARRIERS * warp}};
    visitor.place.move_to(walk.tile(walk.first()), 0, p.geometry);
    wait_for_previous_kernel();
    visitor.staging.prefetch_all_inputs(visitor);
    visitor.prefetch();
    Accumulators<Config> zeros = {};
    visitor.visit(zeros);
    let_next_kernel_start();
    visitor.staging.drain();
}
