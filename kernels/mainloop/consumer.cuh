// A warpgroup that multiplies the ring's stages with wgmma.
#pragma once

#include "mainloop/ring.cuh"
#include "ptx/wgmma.cuh"

// A wgmma descriptor of one stage's operand, with the 128-byte swizzle.
template <bool MN_MAJOR> struct Descriptor {
    u64 bits;
    // `further` counts 16 bytes. What depends on the address alone is then worked out once for all stages.
    DEVICE Descriptor(Shared address, u32 further = 0) {
        constexpr u64 SWIZZLE_128 = 1, EIGHT_ROWS = 8 * STEP_BYTES, SLAB = MN_MAJOR ? 64 * STEP_BYTES : 16;
        bits = SWIZZLE_128 << 62 | EIGHT_ROWS >> 4 << 32 | (u32(SLAB >> 4 << 16 | (address & 0x3ffff) >> 4) + further);
    }
    // From row (or column) `first`, a multiple of 64, in quarter `k` of the stage.
    DEVICE u64 at(int first, int k) const {
        return bits + ((first * STEP_BYTES + k * (MN_MAJOR ? 16 * STEP_BYTES : 32)) >> 4);
    }
};

template <class Config, bool HAS_EMPTY_TILES, bool READS_COPIES> struct Consumer {
    using ADescriptor = Descriptor<Config::A_MN_MAJOR>;
    using BDescriptor = Descriptor<Config::B_MN_MAJOR>;
    using Sum = Value<Config::A>;
    static constexpr int PAUSE_BARRIER = 1;
    HopperMemory<Config> memory;
    int first_row;
    RingCursor ring;
    u32 previous_stage;
    int group_begin, group_end; // if it CLIPS, from the stage's first k

    template <int COUNT> static DEVICE void multiply(Sum (&sums)[COUNT], u64 a, u64 b, bool accumulate) {
        wgmma<2 * COUNT, Config::A, Config::B, Config::A_MN_MAJOR, Config::B_MN_MAJOR>(sums, a, b, accumulate);
    }

    DEVICE u32 stage_distance() const { return ring.stage * (Stage<Config>::SIZE / 16); }
    DEVICE ADescriptor a_descriptor() const { return {memory.a(0) + first_row * STEP_BYTES, stage_distance()}; }
    DEVICE BDescriptor b_descriptor() const { return {memory.b(0), stage_distance()}; }

    // A stage is free once every warp that reads it, in every block of the cluster, has said so.
    DEVICE void release(u32 stage) const {
        int lane = thread_index() % 32;
        if constexpr (Config::SCALE_BLOCK > 0)
            sync_warp(); // every lane has then read its scales
        if constexpr (Cluster<Config>::BLOCKS == 1) {
            if (lane == 0)
                barrier_arrive(memory.empty(stage));
        } else if (lane < Cluster<Config>::BLOCKS) {
            barrier_arrive_in_block(memory.empty(stage), lane);
        }
    }

    DEVICE void enter_group(const Tile &tile) {
        constexpr int STEP = STEP_BYTES / BYTES<Config::A>;
        group_begin = u32(tile.begin) % STEP, group_end = tile.end - tile.begin + group_begin;
    }

    // Zeroes what the stage holds of other groups, in both operands, since it may be NaN.
    DEVICE void clip_stage() const {
        constexpr int THREADS = Config::PINGPONG ? 128 : 256, SIZE = BYTES<Config::A>;
        const u32 thread = u32(thread_index() - 128) % THREADS, first = (thread ^ thread / 8) % 8 * (16 / SIZE);
        Words<4> kept = {};
        UNROLL for (int byte = 0; byte < 16; byte++) {
            const int k = first + byte / SIZE;
            kept.word[byte / 4] |= k >= group_begin && k < group_end ? 0xffu << byte % 4 * 8 : 0;
        }
        const bool keeps_all = (kept.word[0] & kept.word[3]) == ~0u;
        NO_UNROLL for (u32 byte = 16 * thread; !keeps_all && byte < Stage<Config>::SIZE; byte += 16 * THREADS) {
            Words<4> words = load_shared<Words<4>>(memory.a(ring.stage) + byte);
            UNROLL for (int j = 0; j < 4; j++) words.word[j] &= kept.word[j];
            store_shared(memory.a(ring.stage) + byte, words);
        }
        fence_async_proxy();
        sync_named(Config::PINGPONG ? 2 + thread_index() / 128 : BOTH_CONSUMERS_BARRIER, THREADS);
    }

    // What threads have copied must be fenced before wgmma reads it, and they do not wait for their copies.
    DEVICE void wait_for_stage() {
        constexpr int STEP = STEP_BYTES / BYTES<Config::A>;
        barrier_wait(memory.full(ring.stage), ring.phase);
        if constexpr (READS_COPIES)
            fence_async_proxy();
        if constexpr (CLIPS_GROUPS<Config>) {
            if (group_begin > 0 || group_end < STEP)
                clip_stage();
            group_begin = 0, group_end -= STEP;
        }
    }

    // Leaves this stage's products running, and releases the stage before.
    DEVICE void accumulate_stage(Accumulators<Config> &accumulators, bool is_first, bool holds_previous) {
        const ADescriptor a = a_descriptor();
        const BDescriptor b = b_descriptor();
        wait_for_stage();
        wgmma_fence();
        UNROLL for (int k = 0; k < 4; k++) {
            UNROLL for (int block = 0; block < Config::BLOCKS; block++) {
                multiply(accumulators.sums[block], a.at(64 * block, k), b.at(0, k), !is_first || k > 0);
            }
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (holds_previous)
            release(previous_stage);
        previous_stage = ring.stage;
    }

    // A promoted stage is summed in pieces, which keep the scratch registers few.
    using Scales = ScaleLayout<Config>;
    static constexpr int WIDTH = Config::TILE_N % 128 ? Config::TILE_N : 128, ACROSS = Config::TILE_N / WIDTH;
    static constexpr int PIECES = Config::BLOCKS * ACROSS * Scales::BLOCKS;

    static DEVICE int block_of(int piece) { return piece / Scales::BLOCKS / ACROSS; }
    static DEVICE int column_of(int piece) { return piece / Scales::BLOCKS % ACROSS * WIDTH; }
    DEVICE ScaledSum<Config, WIDTH> scales_of(int piece) const {
        return {memory.scales(ring.stage), piece % Scales::BLOCKS,
                first_row + 64 * block_of(piece) + int(u32(thread_index()) / 32 % 4 * 16), column_of(piece)};
    }

    struct OpenStage {
        ADescriptor a;
        BDescriptor b;
        ScaledSum<Config, WIDTH> first_scales[2];
    };
    DEVICE OpenStage open_stage() {
        wait_for_stage();
        return {a_descriptor(), b_descriptor(), {scales_of(0), scales_of(1 % PIECES)}};
    }

    DEVICE void multiply_piece(Sum (&sums)[WIDTH / 2], const OpenStage &stage, int piece) const {
        constexpr int PRODUCTS = 2 * Config::PLANES - 1, QUARTERS = 4 / Scales::BLOCKS;
        wgmma_fence();
        UNROLL for (int product = PRODUCTS - 1; product >= 0; product--) { // the small ones first
            const int a_plane = product & 1, b_plane = product >> 1, first = piece % Scales::BLOCKS * QUARTERS;
            UNROLL for (int k = 0; k < QUARTERS; k++) {
                multiply(sums, stage.a.at(a_plane * Config::TILE_M + 64 * block_of(piece), first + k),
                         stage.b.at(b_plane * Config::TILE_N + column_of(piece), first + k),
                         product < PRODUCTS - 1 || k > 0);
            }
        }
        wgmma_commit();
    }

    // While this consumer adds, the other has the tensor cores, but for little longer than the adding takes. So where
    // the ring is long enough, the next stage is opened while the last piece is multiplied.
    DEVICE void promote_stages(Accumulators<Config> &accumulators, int steps) {
        constexpr bool OPENS_EARLY = Config::PLANES == 1 && Config::STAGES >= 4 && !CLIPS_GROUPS<Config>;
        if (steps <= 0)
            return;
        OpenStage next = open_stage();
        NO_UNROLL do {
            const OpenStage own = next;
            const u32 stage = ring.stage;
            UNROLL for (int piece = 0; piece < PIECES; piece++) {
                Sum scratch[WIDTH / 2];
                multiply_piece(scratch, own, piece);
                const ScaledSum<Config, WIDTH> scaled = piece < 2 ? own.first_scales[piece % 2] : scales_of(piece);
                if (piece == PIECES - 1) {
                    ring.advance();
                    if (--steps && OPENS_EARLY)
                        next = open_stage();
                }
                wgmma_wait<0>();
                if (piece == PIECES - 1 && !Scales::BY_COLUMN)
                    release(stage);
                UNROLL for (Sum &sum : scratch) pin_register(sum);
                scaled.add(&accumulators.sums[block_of(piece)][column_of(piece) / 2], scratch);
            }
            if constexpr (Scales::BY_COLUMN)
                release(stage);
            if (steps && !OPENS_EARLY)
                next = open_stage();
        }
        while (steps)
            ;
    }

    // A first step that stands apart tells ptxas that the last tile's sums are dead, so that none is zeroed.
    static constexpr int OPENING_STEPS = !Config::PROMOTE && !HAS_EMPTY_TILES;
    DEVICE void open_tile(Accumulators<Config> &accumulators) {
        if constexpr (OPENING_STEPS) {
            accumulate_stage(accumulators, true, false);
            ring.advance();
        }
    }

    // Before step `pause`, it frees all its stages and waits for the other consumer to call resume_other.
    template <bool MAY_PAUSE = false>
    DEVICE void run_steps(Accumulators<Config> &accumulators, int begin, int end, int pause = -1) {
        if constexpr (Config::PROMOTE) {
            promote_stages(accumulators, end - begin);
        } else {
            NO_UNROLL for (int step = begin; step < end; step++, ring.advance()) {
                const bool pauses = MAY_PAUSE && step == pause;
                if (pauses) {
                    wgmma_wait<0>();
                    release(previous_stage);
                    sync_named(PAUSE_BARRIER, 256);
                }
                accumulate_stage(accumulators, false, !pauses && (OPENING_STEPS || step > 0));
            }
        }
    }
    static DEVICE void resume_other() { arrive_named(PAUSE_BARRIER, 256); }

    // Takes the next stage, which the producer leaves empty, and returns its number.
    DEVICE u32 borrow_stage() {
        const u32 stage = ring.stage;
        barrier_wait(memory.full(stage), ring.phase);
        ring.advance();
        return stage;
    }

    DEVICE void drain(Accumulators<Config> &accumulators, int steps) {
        if constexpr (!Config::PROMOTE) {
            wgmma_wait<0>();
            if (!HAS_EMPTY_TILES || steps > 0)
                release(previous_stage);
            UNROLL for (auto &block : accumulators.sums) { UNROLL for (Sum &sum : block) pin_register(sum); }
        }
    }
};
