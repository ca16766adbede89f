// Hopper's mainloop for a packed operand. Its producer and its ring are hopper.cuh's, and its consumers decode some
// fragments while the tensor cores multiply those before.
//
// Config adds LOADS_EARLY, if the packed operand is constant, so that it can load while the kernel ahead finishes.
#pragma once

#include "mainloop/hopper.cuh"
#include "mainloop/swapped.cuh"

template <class Config> using PackedMemory = HopperMemory<Config, Swapped<Config>::RING_BYTES>;

template <class Config, class Walk, class Parameters> DEVICE void produce_packed(const Parameters &p, u32 survey) {
    using Swapped = ::Swapped<Config>;
    constexpr bool GATHERS = Config::A_GATHERED, IN_GROUP = Config::RAGGED == Ragged::rows;
    constexpr bool READS_ONCE = Config::TILE_M < 64; // such a tile has all the rows
    const PackedMemory<Config> memory;
    const Walk walk(p, survey);
    RingCursor ring{u32(p.geometry.ring)};
    for (u32 item = walk.first(); item < walk.count; item += walk.stride()) {
        const Tile tile = walk.tile(item);
        if (!elect_one())
            continue;
        const int steps = Swapped::steps(p, tile), layer = int(p.layers.of(true, tile.batch));
        const int rows = GATHERS ? 0 : rows_to_load<Config::TILE_M, IN_GROUP>(tile.top, p.geometry.rows);
        PackedBoxes<Config> boxes(p, walk, tile);
        StoredCodes<Config> codes(p, walk, tile);
        const int bytes =
            2 * rows * STEP_BYTES + boxes.bytes + (FIRST_PACKED<Config> ? codes.step_bytes(p.packed.columns) : 0);
        const auto load_b = [&](u32 stage) {
            barrier_arrive_expecting(memory.full(stage), bytes);
            if constexpr (FIRST_PACKED<Config>)
                codes.load_step(Swapped::b(stage), p.packed.columns, [&](Shared to, int byte, int line) {
                    tma_load(to, p.codes, u32(byte) / 4, line, codes.layer, memory.full(stage));
                });
            boxes.load_step(Swapped::b(stage), [&](Shared to, const char *from, int bytes, int) {
                bulk_load<Config::LOADS_EARLY, READS_ONCE>(to, from, bytes, memory.full(stage));
            });
        };
        const int early = Config::LOADS_EARLY && item == walk.first() ? least<int>(steps, ring.length) : 0;
        NO_UNROLL for (int step = 0; step < early; step++) load_b(step);
        wait_for_previous_kernel();
        if (item + walk.stride() >= walk.count)
            let_next_kernel_start();
        int k = tile.slice * p.geometry.steps * PACKED_STEP;
        NO_UNROLL for (int step = 0; step < steps; step++, ring.advance()) {
            if (step >= early) {
                barrier_wait(memory.empty(ring.stage), ring.phase ^ 1);
                load_b(ring.stage);
            }
            if constexpr (!GATHERS) {
                UNROLL for (int box = 0; box < 2; box++, k += PACKED_STEP / 2) {
                    tma_load(Swapped::a(ring.stage) + box * Swapped::BOX_BYTES, rows < Config::TILE_M ? p.a_edge : p.a,
                             k, tile.top, layer, memory.full(ring.stage));
                }
            }
        }
    }
}

template <class Config, class Walk, class Parameters>
DEVICE void gather_beside_packed(const Parameters &p, u32 survey) {
    using Swapped = ::Swapped<Config>;
    const PackedMemory<Config> memory;
    const Walk walk(p, survey);
    RingCursor ring{u32(p.geometry.ring)};
    wait_for_previous_kernel();
    for (u32 item = walk.first(); item < walk.count; item += walk.stride()) {
        const Tile tile = walk.tile(item);
        GatheredRows<Config> rows;
        rows.find(p, tile.top, Config::RAGGED == Ragged::rows ? tile.end : p.a.rows,
                  int(p.layers.of(true, tile.batch)));
        int k = tile.slice * p.geometry.steps * PACKED_STEP;
        NO_UNROLL for (int left = Swapped::steps(p, tile); left > 0; left--, ring.advance()) {
            barrier_wait(memory.empty(ring.stage), ring.phase ^ 1);
            UNROLL for (int box = 0; box < 2; box++, k += PACKED_STEP / 2)
                rows.copy(p.a, Swapped::a(ring.stage) + box * Swapped::BOX_BYTES, k);
            barrier_arrive_after_copies(memory.full(ring.stage));
        }
    }
}

template <class Config> struct PackedConsumer {
    using Swapped = ::Swapped<Config>;
    static constexpr int SLABS = Swapped::SLABS, DEPTHS = 4 / SLABS, BATCHES = 8 / DEPTHS; // 16 k are a depth
    PackedMemory<Config> memory;
    RingCursor ring;
    int warp;
    u32 fragments[2][DEPTHS][SLABS][4], previous_stage;

    DEVICE void release_previous() const {
        if (lane_index() == 0)
            barrier_arrive(memory.empty(previous_stage));
    }

    // With SMALL_POWERS it leaves a stage that has others, and returns false.
    template <bool IS_TAIL, bool SMALL_POWERS = false, class Parameters, class Decoder>
    DEVICE bool run_step(typename Swapped::Sums &sums, const Parameters &p, const Decoder &decoder, bool is_first,
                         int left) {
        PackedFragments<Config> packed;
        const Descriptor<false> a(Swapped::a(ring.stage));
        barrier_wait(memory.full(ring.stage), ring.phase);
        packed.load(Swapped::b(ring.stage), warp);
        if constexpr (SMALL_POWERS) {
            if (!packed.template has_small_powers<Decoder::POWERS>(Swapped::b(ring.stage), warp))
                return false;
        }
        fence_async_proxy(); // for TMA to overwrite the lines, and for wgmma to read gathered rows
        UNROLL for (int batch = 0; batch < BATCHES; batch++) {
            auto &own = fragments[batch % 2];
            packed.template decode<IS_TAIL, SMALL_POWERS>(own, p, decoder, batch * DEPTHS, left);
            UNROLL for (int i = 0; i < 16; i++) pin_register(own[i / (4 * SLABS)][i / 4 % SLABS][i % 4]);
            wgmma_fence();
            UNROLL for (int i = 0; i < DEPTHS * SLABS; i++) {
                const int depth = batch * DEPTHS + i / SLABS;
                wgmma_from_registers<Config::TILE_M, Config::B, false>(
                    sums[i % SLABS], own[i / SLABS][i % SLABS], a.at(depth / 4 * Config::TILE_M, depth % 4), true);
            }
            wgmma_commit();
            wgmma_wait<1>();
            if (batch == 0 && !is_first)
                release_previous();
        }
        previous_stage = ring.stage;
        ring.advance();
        return true;
    }

    // `left` is the k from the first step on. A step that passes its end stands apart, or all would pay for the masks.
    template <class Parameters, class Decoder>
    DEVICE void run(typename Swapped::Sums &sums, const Parameters &p, const Decoder &decoder, int steps, int left) {
        const int whole_steps = Config::HAS_TAIL ? least<int>(steps, u32(left) / PACKED_STEP) : steps;
        int step = 0;
        if constexpr (Decoder::POWERS > 0) {
            NO_UNROLL while (step < whole_steps && run_step<false, true>(sums, p, decoder, step == 0, 0)) step++;
            wgmma_wait<0>(); // or ptxas would serialise both loops
            UNROLL for (auto &slab : sums) { UNROLL for (float &sum : slab) pin_register(sum); }
        }
        NO_UNROLL for (; step < whole_steps; step++) run_step<false>(sums, p, decoder, step == 0, 0);
        if (whole_steps < steps)
            run_step<true>(sums, p, decoder, whole_steps == 0, u32(left) % PACKED_STEP);
        wgmma_wait<0>();
        if (steps > 0)
            release_previous();
        UNROLL for (auto &slab : sums) { UNROLL for (float &sum : slab) pin_register(sum); }
    }
};

template <class Config, class Walk, class Decoder, class Visitor, class Parameters>
DEVICE void consume_packed(const Parameters &p, u32 survey, int warp) {
    using Swapped = ::Swapped<Config>;
    const PackedMemory<Config> memory;
    const int group = warp / 4;
    const Walk walk(p, survey);
    PackedConsumer<Config> consumer{memory, {u32(p.geometry.ring)}, warp};
    Visitor visitor{p, {warp}, {memory.staging(warp), memory.warp_barriers(warp)}};
    wait_for_previous_kernel();
    const Decoder decoder(p);
    for (u32 item = walk.first(); item < walk.count; item += walk.stride()) {
        const Tile tile = Swapped::share(walk.tile(item), group);
        typename Swapped::Sums sums = {};
        consumer.run(sums, p, decoder, Swapped::steps(p, tile),
                     p.packed.depth - tile.slice * p.geometry.steps * PACKED_STEP);
        if constexpr (Config::SPLIT_K == SplitK::cluster) {
            if (p.geometry.slices > 1 && !sum_in_cluster<true>(sums, p.geometry.slices, tile.slice, group))
                continue;
        }
        if (tile.left >= p.geometry.columns)
            continue;
        visitor.place.move_to(tile, 0, p.geometry);
        const auto prefetch = [&] {
            visitor.staging.prefetch_all_inputs(visitor);
            visitor.prefetch();
        };
        if constexpr (Config::SPLIT_K != SplitK::serial)
            prefetch();
        Accumulators<Config> accumulators;
        Swapped::turn(sums, accumulators, memory.exchange(0) + group * Swapped::TURNING_BYTES, warp);
        if constexpr (Config::SPLIT_K == SplitK::serial) {
            if (!gather_slices(accumulators, p.slices, p.geometry.slices, tile.slice, 2 * i64(tile.number) + group,
                               group, memory.flag(group)))
                continue;
            prefetch();
        }
        visitor.visit(accumulators);
    }
    visitor.staging.drain();
}

template <class Config, class Visitor, template <class> class Walk, class Decoder, class Parameters>
DEVICE void run_packed_wgmma(const Parameters &p) {
    using Tiles = Walk<BothGroups<Config>>;
    constexpr bool GATHERS = Config::A_GATHERED;
    const int warp = uniform_warp();
    if constexpr (!GATHERS) {
        if (thread_index() == 0)
            tma_prefetch_map(p.geometry.rows < Config::TILE_M ? p.a_edge : p.a);
    }
    if (warp == 1)
        init_barriers<Config::STAGES>(PackedMemory<Config>(), 8, 1 + GATHERS * GATHERERS);
    sync_block();

    const u32 survey = Tiles::survey(p);
    specialise<true>(
        warp,
        [&] {
            if (warp == 0)
                produce_packed<Config, Tiles>(p, survey);
            else if constexpr (GATHERS)
                if (32 * warp >= 128 - GATHERERS)
                    gather_beside_packed<Config, Tiles>(p, survey);
        },
        [&](int consumer) { consume_packed<Config, Tiles, Decoder, Visitor>(p, survey, consumer); });
}
