// The Hopper mainloop: persistent and warp-specialised. One producer thread fills a ring of stages by TMA, and two
// consumer warpgroups multiply them with wgmma and run the visitor.
//
// PINGPONG consumers take alternate tiles and turns on the tensor cores, so that one's epilogue hides behind the
// other's mainloop. Cooperative consumers split each tile's rows, which loads the fewest bytes. They hide a part of the
// epilogue by taking a tile's last few steps one after the other, each at the tensor cores' full rate.
//
// Config adds: PINGPONG; A_MN_MAJOR and B_MN_MAJOR; A_BOX and B_BOX, the rows and columns in one copy; STAGING_BYTES
// and EXCHANGE_BYTES for each warp; PLANES, which is 2 for f32 operands split into high and low tf32 matrices; and
// PROMOTE, to sum each stage from zero and add it with ordinary f32 adds, where the tensor cores' own sum keeps too few
// bits, or has scales.
#pragma once

#include "epilogue/exchange.cuh"
#include "mainloop/cluster_sum.cuh"
#include "mainloop/consumer.cuh"
#include "mainloop/split_k.cuh"
#include "operands/gathered.cuh"

// A tile's last steps, which hide the visitor's loads, and which cooperative consumers take in turn.
constexpr int CLOSING_STEPS = 4;

// Each of the producer's jobs has warps of its own, since one warp would fall behind with two. The first warp's one
// thread asks TMA for boxes, the next warps copy scales, and the last gather.
enum class Job { boxes, scales, gather };
template <class Config, class Boxes> constexpr int SCALE_COPIERS = !Config::SCALE_BLOCK ? 0 : Boxes::GATHERS ? 32 : 64;
template <class Config, class Boxes>
constexpr int COPIERS = SCALE_COPIERS<Config, Boxes> + (Boxes::GATHERS ? GATHERERS : 0);

template <class Config, class Walk, class Boxes, Job JOB, class Parameters>
DEVICE void produce(const Parameters &p, HopperMemory<Config> memory, u32 survey) {
    const Walk walk(p, survey);
    RingCursor ring{u32(p.geometry.ring)};
    if (JOB == Job::boxes && !Walk::TAKES_WARPS && !elect_one())
        return;
    for (u32 item = walk.first(); item < walk.count; item += walk.stride()) {
        const Tile tile = walk.tile(item);
        if (JOB == Job::boxes && Walk::TAKES_WARPS && !elect_one())
            continue;
        Boxes boxes(p, tile);
        Stage<Config> stage;
        stage.template start_tile<!Boxes::GATHERS_A, !Boxes::GATHERS_B>(walk, tile);
        wait_for_previous_kernel(); // only now, so that the work above overlaps with it
        ScaleCopier<Config, greatest(SCALE_COPIERS<Config, Boxes>, 1)> scales;
        if constexpr (JOB == Job::gather)
            boxes.find_places();
        else if constexpr (JOB == Job::scales)
            scales.find(p, walk, tile);
        else if (item + walk.stride() >= walk.count)
            let_next_kernel_start();
        NO_UNROLL for (int left = boxes.steps(p, tile); left > 0; left--, ring.advance()) {
            stage.base = memory.a(ring.stage), stage.full = memory.full(ring.stage);
            barrier_wait(memory.empty(ring.stage), ring.phase ^ 1);
            if constexpr (JOB == Job::boxes) {
                barrier_arrive_expecting(stage.full, stage.bytes);
                boxes.load_step(stage);
            } else if constexpr (JOB == Job::gather) {
                boxes.gather_step(stage);
            } else {
                if (scales.copy(p.scales, memory.scales(ring.stage), boxes.k))
                    fence_device(); // the arrival orders only copies
                boxes.advance();
            }
            if constexpr (JOB != Job::boxes)
                barrier_arrive_after_copies(stage.full);
        }
        if constexpr (Config::BORROWED_SLOTS > 0) {
            barrier_wait(memory.empty(ring.stage), ring.phase ^ 1);
            barrier_arrive(memory.full(ring.stage));
            ring.advance();
        }
    }
    // A block must outlive the others' arrivals on its barriers. The stage that was lent last is never released.
    if (JOB == Job::boxes && Cluster<Config>::BLOCKS > 1 && (!Walk::TAKES_WARPS || elect_one())) {
        NO_UNROLL for (int left = ring.length - (Config::BORROWED_SLOTS > 0); left > 0; left--, ring.advance())
            barrier_wait(memory.empty(ring.stage), ring.phase ^ 1);
    }
}

template <class Config, class Walk, class Boxes, class Parameters>
DEVICE void produce_as(int warp, const Parameters &p, HopperMemory<Config> memory, u32 survey) {
    if (warp == 0)
        return produce<Config, Walk, Boxes, Job::boxes>(p, memory, survey);
    if constexpr (Config::SCALE_BLOCK > 0)
        if (32 * warp <= SCALE_COPIERS<Config, Boxes>)
            return produce<Config, Walk, Boxes, Job::scales>(p, memory, survey);
    if constexpr (Boxes::GATHERS)
        if (32 * warp >= 128 - GATHERERS)
            produce<Config, Walk, Boxes, Job::gather>(p, memory, survey);
}

// Runs the steps up to `end`, and asks for the visitor's inputs meanwhile. All blocks reach these steps together, so
// the patches are spaced out: in a burst, they would keep the operands waiting for memory.
template <class Consumer, class Config, class Visitor>
DEVICE void run_and_prefetch(Consumer &consumer, Accumulators<Config> &accumulators, Visitor &visitor, int end,
                             bool visits) {
    constexpr int PATCHES = decltype(visitor.staging)::HAS_INPUTS ? Place<Config>::PATCHES : 1, WIDEST_GAP = 2;
    int step = Consumer::OPENING_STEPS;
    const int gap = PATCHES > 1 ? least<u32>(u32(end - step) / greatest(PATCHES - 1, 1), WIDEST_GAP) : 0;
    NO_UNROLL for (int number = 0; number < PATCHES; number++) {
        const int due = end - (PATCHES - 1 - number) * gap;
        consumer.run_steps(accumulators, step, due);
        step = due;
        if (visits)
            visitor.staging.prefetch_inputs(visitor, number);
    }
    if (visits)
        visitor.prefetch();
}

// Runs the remaining steps. A tile with no more steps than stages is not taken in turn: the first consumer could then
// end the next one, and signal again, before the other had paused in this.
template <class Consumer, class Config>
DEVICE void close_tile(Consumer &consumer, Accumulators<Config> &accumulators, int begin, int steps, int group) {
    const bool takes_turns = !Config::PINGPONG && !Config::PROMOTE && !CLIPS_GROUPS<Config> &&
                             steps > greatest(Config::STAGES, CLOSING_STEPS);
    const int turn = least<int>(consumer.ring.length - (Config::BORROWED_SLOTS > 0), CLOSING_STEPS);
    consumer.template run_steps<!Config::PINGPONG>(accumulators, begin, steps,
                                                   takes_turns && group == 1 ? steps - turn : -1);
    if (takes_turns && group == 0)
        consumer.resume_other();
}

template <class Config, class Walk, class Boxes, class Visitor, class Parameters>
DEVICE void consume(const Parameters &p, HopperMemory<Config> memory, u32 survey, int warp) {
    constexpr bool PINGPONG = Config::PINGPONG, SERIAL = Config::SPLIT_K == SplitK::serial;
    constexpr bool SUMS_SLICES = SERIAL || Config::SPLIT_K == SplitK::cluster;
    constexpr bool BORROWS = Config::BORROWED_SLOTS > 0;
    const int group = warp / 4;
    const Walk walk(p, survey);
    Consumer<Config, Boxes::HAS_EMPTY_TILES, Boxes::GATHERS> consumer{
        memory, PINGPONG ? 0 : group * Config::BLOCKS * 64, {u32(p.geometry.ring)}};
    Visitor visitor{p, {warp}, {memory.staging(warp), memory.warp_barriers(warp)}};
    if constexpr (Config::EXCHANGE_BYTES > 0)
        visitor.exchange.base = memory.exchange(warp);
    u32 borrowed_stage = 0;

    for (u32 item = walk.first() + (PINGPONG ? group * walk.stride() : 0); item < walk.count;
         item += (PINGPONG ? 2 : 1) * walk.stride()) {
        if (PINGPONG && item != walk.first()) // the other consumer's stages
            consumer.ring.skip(Boxes::steps(p, walk.tile(item - walk.stride())));
        const Tile tile = walk.tile(item);
        const int steps = Boxes::steps(p, tile);
        visitor.place.move_to(tile, consumer.first_row, p.geometry);
        if constexpr (CLIPS_GROUPS<Config>)
            consumer.enter_group(tile);
        Accumulators<Config> accumulators = {};
        wait_for_previous_kernel();
        if (PINGPONG && item != walk.first())
            sync_named(1 + group, 256);
        consumer.open_tile(accumulators);
        if (BORROWS && item != walk.first()) { // only now, so that the step above hides the wait
            visitor.staging.drain();
            consumer.release(borrowed_stage);
        }
        int step = consumer.OPENING_STEPS;
        const bool visits = walk.has_columns(tile);
        if constexpr (Visitor::PREFETCHES && !SUMS_SLICES) {
            step = greatest(steps - CLOSING_STEPS, step);
            run_and_prefetch(consumer, accumulators, visitor, step, visits);
        }
        close_tile(consumer, accumulators, step, steps, group);
        if (PINGPONG && item + walk.stride() < walk.count)
            arrive_named(2 - group, 256);
        if constexpr (BORROWS) {
            borrowed_stage = consumer.borrow_stage();
            if (visits)
                visitor.staging.borrow(visitor, memory.a(borrowed_stage), warp);
        }
        // Nothing long may come before this: ptxas 13.0 then loses track of the products, and reads their sums early.
        consumer.drain(accumulators, steps);
        if (!visits)
            continue;
        if constexpr (SERIAL) {
            i64 share = PINGPONG ? tile.number : 2 * i64(tile.number) + group;
            if (!gather_slices(accumulators, p.slices, p.geometry.slices, tile.slice, share, group, memory.flag(group)))
                continue;
        } else if constexpr (SUMS_SLICES) {
            if (!sum_in_cluster<!PINGPONG>(accumulators.sums, p.geometry.slices, tile.slice, group))
                continue;
        }
        if constexpr (SUMS_SLICES) {
            visitor.staging.prefetch_all_inputs(visitor);
            visitor.prefetch();
        }
        visitor.visit(accumulators);
    }
    visitor.staging.drain();
}

// The first warpgroup gives its registers to the two that consume. Each of its warps calls `produce`.
template <bool NEEDS_REGISTERS = false, class Produce, class Consume>
DEVICE void specialise(int warp, Produce produce, Consume consume) {
    constexpr int CONSUMER_REGISTERS = NEEDS_REGISTERS ? 232 : 240,
                  PRODUCER_REGISTERS = 3 * 168 - 2 * CONSUMER_REGISTERS;
    if (warp < 4) {
        registers_shrink<PRODUCER_REGISTERS>();
        produce();
    } else {
        registers_grow<CONSUMER_REGISTERS>();
        consume(warp - 4);
    }
}

template <class Config, class Visitor, template <class> class Walk, template <class, class> class Boxes,
          class Parameters>
DEVICE void run_wgmma(const Parameters &p) {
    const HopperMemory<Config> memory;
    const int warp = uniform_warp();
    constexpr int COPIERS = ::COPIERS<Config, Boxes<Config, Parameters>>;
    if (thread_index() == 0) {
        constexpr bool MAPS_A = !Boxes<Config, Parameters>::GATHERS_A, MAPS_B = !Boxes<Config, Parameters>::GATHERS_B;
        if constexpr (MAPS_A)
            tma_prefetch_map(p.a);
        if constexpr (MAPS_B)
            tma_prefetch_map(p.b);
        if constexpr (MAPS_A)
            tma_prefetch_map(p.a_edge);
        if constexpr (MAPS_B)
            tma_prefetch_map(p.b_edge);
    }
    if (warp == 1)
        init_barriers<Config::STAGES>(memory, Cluster<Config>::BLOCKS * (Config::PINGPONG ? 4 : 8), 1 + COPIERS);
    if constexpr (Config::EXCHANGE_BYTES > 0) {
        if (warp >= 4)
            Exchange<Config>{memory.exchange(warp - 4)}.init();
    }
    if constexpr (Cluster<Config>::BLOCKS > 1)
        sync_cluster<false>();
    else
        sync_block();

    const u32 survey = Walk<Config>::survey(p);
    specialise<(COPIERS > 0) || Walk<Config>::TAKES_WARPS>(
        warp, [&] { produce_as<Config, Walk<Config>, Boxes<Config, Parameters>>(warp, p, memory, survey); },
        [&](int consumer) {
            consume<Config, Walk<Config>, Boxes<Config, Parameters>, Visitor>(p, memory, survey, consumer);
        });
}
