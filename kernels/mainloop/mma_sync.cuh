// The mma.sync mainloop, for every GPU from Turing on. A block takes one tile: all its threads copy stages ahead, and
// each warp multiplies the same rows that it would under wgmma, so the same visitors serve.
//
// Config adds: A_ACCESS, A_UNIT and B's; MULTIPLY and SHARERS; and STAGING_BYTES for each warp, which reuse the stages'
// memory.
#pragma once

#include "epilogue/place.cuh"
#include "mainloop/split_k.cuh"
#include "mainloop/warp_multiply.cuh"

template <class Config> constexpr int THREADS_OF = 2 * Config::TILE_M / Config::BLOCKS;

template <class Config, template <class, bool> class Points> struct Pipeline {
    static constexpr int THREADS = THREADS_OF<Config>, STAGES = Config::STAGES;
    static constexpr int A_BYTES = Config::TILE_M * STEP_BYTES, OPERAND_BYTES = A_BYTES + Config::TILE_N * STEP_BYTES;
    static constexpr int STAGE_BYTES =
        OPERAND_BYTES + (ScaleLayout<Config>::STAGE_BYTES + STEP_BYTES - 1) / STEP_BYTES * STEP_BYTES;
    static constexpr int STEP = STEP_BYTES / BYTES<Config::A>, SEGMENTS = Points<Config, true>::DEPTH_SEGMENTS;
    Loader<Config::A, Config::A_ACCESS, Config::A_UNIT, Config::TILE_M, THREADS, Points<Config, true>> a;
    Loader<Config::B, Config::B_ACCESS, Config::B_UNIT, Config::TILE_N, THREADS, Points<Config, false>> b;
    int k, end;     // the next step to copy starts at k
    Shared filling; // and goes here
    ScaleCopier<Config, THREADS> scales;
    const ScaleStrides *scale_strides;

    static DEVICE Shared after(Shared stage) {
        return stage == shared_base() + (STAGES - 1) * STAGE_BYTES ? shared_base() : stage + STAGE_BYTES;
    }

    template <bool WHOLE, int SHARES> DEVICE void fill(int share) {
        if (WHOLE || k < end) {
            a.template start<WHOLE, SHARES>(filling, k, share);
            b.template start<WHOLE, SHARES>(filling + A_BYTES, k, share);
            if constexpr (Config::SCALE_BLOCK > 0)
                scales.copy(*scale_strides, filling + OPERAND_BYTES, k);
        }
    }

    template <bool WHOLE> DEVICE void commit() {
        if (WHOLE || k < end) {
            a.template finish<WHOLE>(filling, k);
            b.template finish<WHOLE>(filling + A_BYTES, k);
        }
#if EVT_ARCH >= 80
        copy_async_commit();
#endif
        k += STEP;
        filling = after(filling);
    }

    // The oldest stage in the ring, which follows the one to fill.
    DEVICE Shared wait() const {
#if EVT_ARCH >= 80
        copy_async_wait<STAGES - 2>();
#endif
        sync_block();
        return after(filling);
    }

    template <bool WHOLE> DEVICE void run_until(int stop, WarpMultiply<Config> &warp, Accumulators<Config> &sums) {
        NO_UNROLL while (k < stop) {
            warp.add_stage(
                sums, k - (STAGES - 2) * STEP >= a.source.total_depth(),
                [&](int share) { // copies with tests share their arithmetic, so they stay together
                    if (WHOLE || share == 0)
                        fill<WHOLE, WHOLE ? WarpMultiply<Config>::FILL_SHARES : 1>(share);
                },
                [&] {
                    commit<WHOLE>();
                    return wait();
                });
        }
    }

    template <class Parameters>
    DEVICE void run(const Parameters &p, int first_row, bool is_careful, Accumulators<Config> &sums) {
        NO_UNROLL for (int stage = 0; stage < STAGES - 1; stage++) {
            fill<false, 1>(0);
            commit<false>();
        }
        WarpMultiply<Config> warp{first_row, is_careful};
        warp.begin(wait());
        // Copies that meet no edge need no tests, which is worth a second copy of the loop.
        if constexpr (WarpMultiply<Config>::LOADS_AHEAD && Points<Config, true>::HAS_WHOLE_STAGES)
            run_until<true>(
                a.has_whole_rows(p) && b.has_whole_rows(p) ? least(end, a.source.total_depth() / STEP * STEP) : 0, warp,
                sums);
        run_until<false>(end + (STAGES - 1) * STEP, warp, sums);
        sync_block();
    }
};

// For the tile's steps within one segment of k.
template <class Config, class Pipeline, class Parameters, class Walk>
DEVICE Pipeline pipeline_for(const Parameters &p, const Walk &walk, const Tile &tile, int segment) {
    constexpr int STEP = Pipeline::STEP;
    Pipeline pipeline{{{p, tile, segment}}, {{p, tile, segment}}};
    const int all_steps = tile.sums_nothing ? 0 : u32(pipeline.a.source.total_depth() + STEP - 1) / STEP;
    int first = tile.slice * p.geometry.steps, end = first + p.geometry.steps;
    if constexpr (Config::SCALE_BLOCK > 0) {
        pipeline.scales.find(p, walk, tile), pipeline.scale_strides = &p.scales;
        if constexpr (Config::RAGGED == Ragged::depth) // see matrix_points.cuh
            first = u32(tile.begin) / STEP, end = tile.end > tile.begin ? all_steps : first;
    }
    if constexpr (Pipeline::SEGMENTS > 1)
        first = greatest(first - p.joins.begins[segment], 0), end -= p.joins.begins[segment];
    pipeline.k = first * STEP;
    pipeline.end = greatest(least(end, all_steps), first) * STEP;
    pipeline.filling = shared_base();
    pipeline.a.find_rows(p, [&](int offset) { return tile.top + offset; });
    pipeline.b.find_rows(p, [&](int offset) { return walk.b_column(tile, offset); });
    return pipeline;
}

// Whether any thread has a NaN among its sums. The stages must be free.
template <class Config> DEVICE bool block_has_nan(const Accumulators<Config> &accumulators) {
    const bool found = any_warp<THREADS_OF<Config> / 32>(
        warp_has_nan<WarpMultiply<Config>::SHARE / 2>(accumulators.sums), shared_base());
    sync_block();
    return found;
}

// Brings the sharers' columns to the warp whose rows they are. The other warps' rows lie outside the product.
template <class Config> DEVICE void join_shares(Accumulators<Config> &accumulators) {
    constexpr int COUNT = WarpMultiply<Config>::SHARE / 2, ROW_WARPS = WarpMultiply<Config>::ROW_WARPS;
    const auto place = [](int thread, int i) { return shared_base() + 4 * (128 * i + thread); };
    UNROLL for (int i = 0; i < COUNT; i++) store_shared(place(thread_index(), i), accumulators.sums[0][i]);
    sync_block();
    UNROLL for (int i = COUNT; i < COUNT * Config::SHARERS; i++) {
        accumulators.sums[0][i] =
            load_shared<float>(place(u32(thread_index()) % (32 * ROW_WARPS) + i / COUNT * 32 * ROW_WARPS, i % COUNT));
    }
    sync_block();
}

template <class Config, class Visitor, template <class> class Walk, template <class, bool> class Points,
          class Parameters>
DEVICE void run_mma_sync(const Parameters &p) {
    constexpr int GROUPS = Config::TILE_M / (64 * Config::BLOCKS);
    const int warp = thread_index() / 32, group = warp / 4, first_row = group * Config::BLOCKS * 64;
    Walk<Config> walk(p, 0);
    if (!walk.find_first())
        return;
    const Tile tile = walk.tile(walk.first());
    wait_for_previous_kernel();
    Accumulators<Config> accumulators;
    NO_UNROLL for (bool is_careful = false;; is_careful = true) {
        accumulators = {};
        int segment = 0;
        NO_UNROLL do {
            pipeline_for<Config, Pipeline<Config, Points>>(p, walk, tile, segment)
                .run(p, first_row, is_careful, accumulators);
        }
        while (++segment < Pipeline<Config, Points>::SEGMENTS)
            ;
        constexpr bool MAY_RETRY = Config::MULTIPLY == Multiply::split && !Config::SCALE_BLOCK && !Config::INVARIANT;
        if (!MAY_RETRY || is_careful || !block_has_nan(accumulators))
            break;
    }
    if constexpr (Config::SHARERS > 1)
        join_shares(accumulators);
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
