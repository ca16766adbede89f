// The Hopper mainloop for convolutions of few filters, which hopper.cuh would leave waiting for L2: it loads every
// pixel once for each tap, and the filter once for each tile. Here the whole filter stays in shared memory, and a pixel
// is loaded once for each row of the filter. operands/runs.cuh has the layout.
//
// Windows overlap in a way that no descriptor can express, so consumers fetch A by ldmatrix, each lane from its own
// window, and multiply from registers. They take alternate tiles, each of which spans all the columns.
//
// Config adds: STAGE_RUNS, the runs in one stage; B_MN_MAJOR, B_BOX and STAGING_BYTES as in hopper.cuh; and what
// runs.cuh lists.
#pragma once

#include "mainloop/hopper.cuh"
#include "operands/runs.cuh"

// Shared memory holds the filter, the stages, the warps' staging buffers, and 512 bytes of barriers.
template <class Config> struct NarrowMemory {
    static constexpr int SLAB_BYTES = Config::TILE_N * Config::SLAB_ROW_BYTES;
    static constexpr int FILTER_BYTES = Config::RUNS * Config::TAPS * SLAB_BYTES;
    static constexpr int RUN_BYTES = Config::RUN_UNITS * Config::UNIT_BYTES,
                         STAGE_BYTES = Config::STAGE_RUNS * RUN_BYTES;
    static constexpr int TILE_STAGES = Config::RUNS / Config::STAGE_RUNS, WARP_BARRIERS = 4;
    static_assert(8 * (2 * Config::STAGES + 8 * WARP_BARRIERS + 1) <= 512);
    Shared base = shared_base();

    DEVICE Shared slab(int number) const { return base + number * SLAB_BYTES; }
    DEVICE Shared run(int stage, int number) const {
        return base + FILTER_BYTES + stage * STAGE_BYTES + number * RUN_BYTES;
    }
    DEVICE Shared staging(int warp) const {
        return base + FILTER_BYTES + (Config::STAGES * STAGE_BYTES + 1023) / 1024 * 1024 + warp * Config::STAGING_BYTES;
    }
    DEVICE Shared full(int stage) const { return staging(8) + 8 * stage; }
    DEVICE Shared empty(int stage) const { return full(Config::STAGES + stage); }
    DEVICE Shared warp_barriers(int warp) const { return empty(Config::STAGES + warp * WARP_BARRIERS); }
    DEVICE Shared filter_full() const { return warp_barriers(8); }
};

template <class Config> DEVICE Tile narrow_tile(u32 item) { return {int(item) * Config::TILE_M, 0, 0, 0, int(item)}; }
template <class Config> DEVICE u32 narrow_tile_count(const Geometry &geometry) {
    return u32(geometry.rows - 1) / Config::TILE_M + 1;
}

template <class Config, class Parameters> DEVICE void load_filter(const Parameters &p, NarrowMemory<Config> memory) {
    const TileWalk<Config> walk(p.geometry);
    RunCursor<Config> cursor(p.convolution);
    barrier_arrive_expecting(memory.filter_full(), memory.FILTER_BYTES);
    NO_UNROLL for (int run = 0; run < Config::RUNS; run++, cursor.advance()) {
        NO_UNROLL for (int tap = 0; tap < Config::TAPS; tap++) {
            UNROLL for (int offset = 0; offset < Config::TILE_N; offset += Config::B_BOX) {
                const Shared to = memory.slab(run * Config::TAPS + tap) + offset * Config::SLAB_ROW_BYTES;
                cursor.load_slab(to, p.b, tap, walk.b_column(narrow_tile<Config>(0), offset), memory.filter_full());
            }
        }
    }
}

template <class Config, class Parameters> DEVICE void produce_runs(const Parameters &p, NarrowMemory<Config> memory) {
    RingCursor ring{Config::STAGES};
    load_filter(p, memory);
    for (u32 item = block_index(); item < narrow_tile_count<Config>(p.geometry); item += block_count()) {
        const Pixel<Config::RANK> first(p.convolution, narrow_tile<Config>(item).top);
        RunCursor<Config> cursor(p.convolution);
        NO_UNROLL for (int stage = 0; stage < memory.TILE_STAGES; stage++, ring.advance()) {
            barrier_wait(memory.empty(ring.stage), ring.phase ^ 1);
            barrier_arrive_expecting(memory.full(ring.stage), memory.STAGE_BYTES);
            NO_UNROLL for (int run = 0; run < Config::STAGE_RUNS; run++, cursor.advance()) {
                cursor.load_run(memory.run(ring.stage, run), p.a, first, memory.full(ring.stage));
            }
        }
    }
    let_next_kernel_start();
}

// One tile's products. A step is 32 bytes of k, and those of a stage are unrolled.
template <class Config> struct NarrowProduct {
    static constexpr int RUN_STEPS = Config::TAPS * Config::TAP_STEPS, STEPS = Config::STAGE_RUNS * RUN_STEPS;
    // A is fetched AHEAD steps early, and its registers stay busy while their step is among the RUNNING.
    static constexpr int AHEAD = 2, RUNNING = 2;
    NarrowMemory<Config> memory;
    RingCursor &ring;
    Windows<Config> windows;
    u32 fragments[STEPS][Config::BLOCKS][4];

    DEVICE u64 filter_descriptor(int stage, int step) const {
        constexpr u32 ROW_BYTES = Config::B_MN_MAJOR ? 128 : Config::SLAB_ROW_BYTES;
        constexpr u64 SWIZZLE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3, EIGHT_ROWS = 8 * ROW_BYTES;
        constexpr u32 NEXT_BOX = Config::B_MN_MAJOR ? 64 * Config::SLAB_ROW_BYTES : 16;
        const u32 first = (memory.slab(stage * Config::STAGE_RUNS * Config::TAPS) & 0x3ffff) >> 4;
        const u32 further = step / Config::TAP_STEPS * memory.SLAB_BYTES +
                            step % Config::TAP_STEPS * (Config::B_MN_MAJOR ? 16 * ROW_BYTES : 32);
        return SWIZZLE << 62 | EIGHT_ROWS >> 4 << 32 | ((NEXT_BOX >> 4 << 16) + first + (further >> 4));
    }

    DEVICE void fetch(int step) {
        const Shared run = memory.run(ring.stage, step / RUN_STEPS);
        UNROLL for (int block = 0; block < Config::BLOCKS; block++) {
            load_matrices<false>(fragments[step][block], run + windows.offset(block, step % RUN_STEPS));
        }
    }

    DEVICE void multiply(Accumulators<Config> &accumulators, int stage, int step) {
        UNROLL for (auto &fragment : fragments[step]) {
            windows.trim(fragment, step % Config::TAP_STEPS);
            UNROLL for (u32 &word : fragment) pin_register(word);
        }
        wgmma_fence();
        UNROLL for (int block = 0; block < Config::BLOCKS; block++) {
            wgmma_from_registers<Config::TILE_N, Config::A, Config::B_MN_MAJOR>(
                accumulators.sums[block], fragments[step][block], filter_descriptor(stage, step), stage || step);
        }
        wgmma_commit();
    }

    DEVICE void release_stage() {
        fence_async_proxy();
        sync_warp();
        if (lane_index() == 0)
            barrier_arrive(memory.empty(ring.stage));
        ring.advance();
    }

    // Leaves the last steps running, unless the next stage's first fetches need their registers.
    DEVICE void accumulate_stage(Accumulators<Config> &accumulators, int stage) {
        UNROLL for (int next = 0; next < STEPS + AHEAD; next++) {
            if (next < STEPS)
                fetch(next);
            if (next >= AHEAD)
                multiply(accumulators, stage, next - AHEAD);
            if (next == STEPS - 1)
                release_stage();
            if (next >= AHEAD)
                wgmma_wait<RUNNING>();
        }
        if constexpr (STEPS <= AHEAD + RUNNING)
            wgmma_wait<0>();
    }

    // `hand_over` is called once the tile's last stage has landed. Until then, the other consumer's wait for a later
    // stage could pass a lap early.
    template <class HandOver> DEVICE void run(Accumulators<Config> &accumulators, HandOver hand_over) {
        NO_UNROLL for (int stage = 0; stage < memory.TILE_STAGES; stage++) {
            barrier_wait(memory.full(ring.stage), ring.phase);
            if (stage == memory.TILE_STAGES - 1)
                hand_over();
            accumulate_stage(accumulators, stage);
        }
        wgmma_wait<0>();
        UNROLL for (auto &block : accumulators.sums) { UNROLL for (float &sum : block) pin_register(sum); }
    }
};

template <class Config, class Visitor, class Parameters>
DEVICE void consume_runs(const Parameters &p, NarrowMemory<Config> memory, int warp) {
    const int group = warp / 4;
    const u32 first = block_index(), stride = block_count(), count = narrow_tile_count<Config>(p.geometry);
    RingCursor ring{Config::STAGES};
    Visitor visitor{p, {warp}, {memory.staging(warp), memory.warp_barriers(warp)}};
    barrier_wait(memory.filter_full(), 0);

    for (u32 item = first + group * stride; item < count; item += 2 * stride) {
        const Tile tile = narrow_tile<Config>(item);
        visitor.place.move_to(tile, 0, p.geometry);
        visitor.staging.prefetch_all_inputs(visitor);
        visitor.prefetch();
        NarrowProduct<Config> product{memory, ring, {p.convolution, p.line_gap, tile.top, warp % 4}};
        // wgmma ignores these zeros, but they tell ptxas that the last tile's sums are dead.
        Accumulators<Config> accumulators = {};
        if (item != first) {
            ring.skip(memory.TILE_STAGES); // the other consumer's
            sync_named(1 + group, 256);
        }
        product.run(accumulators, [&] {
            if (item + stride < count)
                arrive_named(2 - group, 256);
        });
        visitor.visit(accumulators);
    }
    visitor.staging.drain();
}

template <class Config, class Visitor, class Parameters> DEVICE void run_narrow_product(const Parameters &p) {
    const NarrowMemory<Config> memory;
    const int warp = uniform_warp();
    if (thread_index() == 0) {
        tma_prefetch_map(p.a);
        tma_prefetch_map(p.b);
    }
    if (warp == 1) {
        if (lane_index() == 0)
            barrier_init(memory.filter_full(), 1);
        init_barriers<Config::STAGES>(memory, 4);
    }
    sync_block();
    wait_for_previous_kernel();
    specialise(
        warp,
        [&] {
            if (warp == 0 && elect_one())
                produce_runs(p, memory);
        },
        [&](int consumer) { consume_runs<Config, Visitor>(p, memory, consumer); });
}
