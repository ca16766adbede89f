// The mainloop for convolutions whose groups are too narrow for the tensor cores. Each thread sums two columns of 16
// pixels by multiply-adds, and the sums then pass through shared memory into the order that a visitor expects.
//
// A block keeps its columns and their filter, and takes a few tiles one after another. A tile has a patch for each of
// the four warps, or several rounds of those if there are too few columns to occupy the threads.
//
// Config adds KEPT_SLABS, as many as fit in shared memory, and what window.cuh reads.
#pragma once

#include "mainloop/stencil_wgrad.cuh"

template <class Config> struct StencilMemory {
    static constexpr int THREADS = 128, PAIRS = Config::USED_COLUMNS / 2, TILE_PATCHES = THREADS / PAIRS;
    static constexpr int CHUNKS = Config::TILE_N / PATCH_COLUMNS;
    // 16 bytes hold a pair's sums for the pixels r and r + 8. The pitches keep neighbouring lines in different banks.
    static constexpr int SUMS_PITCH = 16 * (PAIRS | 4), SUMS_BYTES = CHUNKS * TILE_PATCHES * 8 * SUMS_PITCH;
    static constexpr int WEIGHT_BYTES = 8 * Slab<Config>::DEPTH, TAP_PITCH = WEIGHT_BYTES * (PAIRS + 1);
    static constexpr int SLAB_BYTES = Slab<Config>::TAPS * TAP_PITCH, ENTRY_BYTES = 32;
    static constexpr int SUMS = 4 * Config::STAGING_BYTES, TABLE = SUMS + SUMS_BYTES;
    static constexpr int FILTER = TABLE + THREADS * ENTRY_BYTES;
    static_assert(FILTER + Config::KEPT_SLABS * SLAB_BYTES == Config::SHARED_BYTES);

    static DEVICE Shared sums(int chunk, int patch, int row, int pair) {
        return shared_base() + SUMS + ((chunk * TILE_PATCHES + patch) * 8 + row) * SUMS_PITCH + 16 * pair;
    }
    static DEVICE Shared entry(int patch) { return shared_base() + TABLE + patch * ENTRY_BYTES; }
    static DEVICE Shared slab(int number) { return shared_base() + FILTER + number * SLAB_BYTES; }
};

template <class Config> struct StencilBlock : StencilMemory<Config> {
    using Memory = StencilMemory<Config>;
    using Sum = Value<Config::A>;
    static constexpr Type SUM = IS_FLOAT<Config::A> ? Type::f32 : Type::i32;
    static constexpr int DEPTH = Slab<Config>::DEPTH, TAPS = Slab<Config>::TAPS;
    const Stencil &stencil;
    int left, first_patch, patches;
    u32 first_turn = u32(block_index()) * 0x9E3779B9 >> 30;

    DEVICE StencilBlock(const Stencil &s)
        : stencil(s), left(u32(block_index()) % s.across * Place<Config>::COLUMNS),
          first_patch(u32(block_index()) / s.across * s.block_patches),
          patches(least(s.block_patches, s.patches - first_patch)) {}

    DEVICE int first_column(int chunk) const {
        return column_of_b<Config>(left, chunk * PATCH_COLUMNS, stencil.part_distance);
    }

    // Each patch's divisions are done once, by one thread.
    DEVICE void locate_patches() const {
        const int patch = thread_index();
        if (patch >= stencil.block_patches)
            return;
        const auto corner = PatchCorner<Config>::of(stencil, first_patch + least(patch, patches - 1));
        store_shared(Memory::entry(patch),
                     Words<4>{{u32(corner.at[0]), u32(corner.at[1]), u32(corner.at[2]), u32(corner.at[3])}});
        store_shared(Memory::entry(patch) + 16,
                     Words<2>{{u32(corner.offset(stencil)), patch < patches ? corner.present(stencil) : 0}});
    }

    DEVICE PatchCorner<Config> corner(int patch) const {
        const auto at = load_shared<Words<4>>(Memory::entry(patch));
        return {{int(at.word[0]), int(at.word[1]), int(at.word[2]), int(at.word[3])}};
    }

    DEVICE Footprint footprint(int patch) const {
        const auto found = load_shared<Words<2>>(Memory::entry(patch) + 16);
        return {int(found.word[0]),
                {int(stencil.axes[0].pixel_stride * Config::reach(0).spacing),
                 int(stencil.axes[1].pixel_stride * Config::reach(1).spacing)},
                found.word[1]};
    }

    // Slabs are numbered through all the chunks. A few threads share each column's weights.
    DEVICE void stage_filter(int first) const {
        constexpr int SHARERS = Memory::THREADS / Config::USED_COLUMNS, TURNS = (DEPTH * TAPS - 1) / SHARERS + 1;
        const u32 column = u32(thread_index()) / SHARERS, sharer = u32(thread_index()) % SHARERS;
        NO_UNROLL for (int kept = 0; kept < least(Config::KEPT_SLABS, Memory::CHUNKS * stencil.slabs - first); kept++) {
            const int chunk = Memory::CHUNKS == 1 ? 0 : u32(first + kept) / stencil.slabs;
            const Slab<Config> slab(stencil, first + kept - chunk * stencil.slabs);
            const char *weights =
                slab.first_weight(stencil, least<int>(first_column(chunk) + column, stencil.columns - 1));
            u32 bits[TURNS];
            UNROLL for (int turn = 0; turn < TURNS; turn++) {
                const u32 weight = turn * SHARERS + sharer;
                bits[turn] =
                    load_global_if<BYTES<Config::B>>(weight < DEPTH * TAPS, weights,
                                                     slab.weight_offset(stencil, weight / DEPTH, weight % DEPTH), 1)
                        .word[0];
            }
            UNROLL for (int turn = 0; turn < TURNS; turn++) {
                const u32 weight = turn * SHARERS + sharer;
                if (weight < DEPTH * TAPS)
                    store_shared(Memory::slab(kept) + weight / DEPTH * Memory::TAP_PITCH +
                                     4 * (column * DEPTH + weight % DEPTH),
                                 encode<SUM>(decode<Config::B>(bits[turn])));
            }
        }
    }

    static DEVICE void add_slab(const Window<Config> &window, Shared weights, Sum (&sums)[PATCH_ROWS][2]) {
        window.walk([&](int pixel, int tap, const Sum(&values)[2]) {
            const auto words = load_shared<Words<2 * DEPTH>>(weights + tap * Memory::TAP_PITCH);
            UNROLL for (int i = 0; i < 2 * DEPTH; i++) {
                multiply_into(sums[pixel][i / DEPTH], values[i % 2], decode<SUM>(words.word[i]));
            }
        });
    }

    DEVICE void sum_chunk(int tile_patch, int chunk) const {
        const int start = first_column(chunk);
        // Few columns leave warps idle. Those take turns, or the same schedulers would have all the work in every
        // block.
        const u32 turn = first_turn + u32(tile_patch) / Memory::TILE_PATCHES;
        const Item<Config, Memory::THREADS> item(stencil.columns - start, Memory::TILE_PATCHES,
                                                 (thread_index() + 32 * turn) % Memory::THREADS);
        const int patch = tile_patch + item.patch, column = start + 2 * item.pair;
        const bool works = item.exists() && patch < patches && column < stencil.columns;
        Sum sums[PATCH_ROWS][2] = {};
        NO_UNROLL for (int number = 0; number < (Config::ONE_SLAB ? 1 : stencil.slabs); number++) {
            const u32 overall = chunk * (Config::ONE_SLAB ? 1 : stencil.slabs) + number,
                      kept = overall % Config::KEPT_SLABS;
            if (Config::RESTAGES && kept == 0 && (overall || tile_patch)) {
                sync_block();
                stage_filter(overall);
                sync_block();
            }
            if (!works)
                continue;
            const Window<Config> window(stencil, corner(patch), Slab<Config>(stencil, number), column);
            if (window.meets)
                add_slab(window, Memory::slab(kept) + item.pair * Memory::WEIGHT_BYTES, sums);
        }
        if (chunk == 0)
            sync_block(); // the last tile's sums have been read
        UNROLL for (int row = 0; row < 8; row++) {
            Words<4> words;
            UNROLL for (int i = 0; i < 4; i++) words.word[i] = encode<SUM>(sums[row + i / 2 * 8][i % 2]);
            if (works)
                store_shared(Memory::sums(chunk, item.patch, row, item.pair), words);
        }
    }

    static DEVICE Accumulators<Config> read_sums(int patch) {
        Accumulators<Config> accumulators = {};
        UNROLL for (int octet = 0; octet < Memory::CHUNKS * Config::USED_COLUMNS / 8; octet++) {
            const auto words = load_shared<Words<4>>(
                Memory::sums(octet / 8, patch, lane_index() / 4, octet % 8 * 4 + lane_index() % 4));
            UNROLL for (int i = 0; i < 4; i++) accumulators.sums[0][4 * octet + i] = decode<SUM>(words.word[i]);
        }
        return accumulators;
    }
};

template <class Config, class Visitor, class Parameters> DEVICE void sum_pixels(const Parameters &p) {
    using Block = StencilBlock<Config>;
    const Block block(p.stencil);
    const int warp = u32(thread_index()) / 32;
    Visitor visitor{p, {warp, 0, 0, block.left}, {shared_base() + warp * Config::STAGING_BYTES}};
    const auto approach = [&](int patch) {
        visitor.place.group_top = (block.first_patch + patch) * PATCH_ROWS;
        visitor.place.footprint = block.footprint(patch + warp);
        visitor.prefetch_rows();
    };
    block.locate_patches();
    wait_for_previous_kernel();
    visitor.prefetch_columns();
    block.stage_filter(0);
    sync_block();
    NO_UNROLL for (int tile_patch = 0; tile_patch < block.patches; tile_patch += Block::TILE_PATCHES) {
        approach(tile_patch);
        NO_UNROLL for (int chunk = 0; chunk < Block::CHUNKS; chunk++) block.sum_chunk(tile_patch, chunk);
        sync_block();
        NO_UNROLL for (int round = 0; round < Block::TILE_PATCHES && tile_patch + round < block.patches; round += 4) {
            if (round)
                approach(tile_patch + round);
            Accumulators<Config> accumulators = Block::read_sums(round + warp);
            visitor.visit(accumulators);
        }
    }
    let_next_kernel_start();
}

template <class Config, class Visitor, class Parameters> DEVICE void run_stencil(const Parameters &p) {
    if constexpr (Config::IS_WGRAD)
        sum_filter<Config>(p.stencil);
    else
        sum_pixels<Config, Visitor>(p);
}
