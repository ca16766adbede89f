// The mma.sync mainloop for a packed operand, for every GPU from Turing on. A block takes one tile, and all its threads
// copy stages ahead. The staging, and the room for turning sums, reuse the stages' memory.
#pragma once

#include "mainloop/split_k.cuh"
#include "mainloop/swapped.cuh"
#include "operands/segments.cuh"
#include "ptx/mma.cuh"

// 16 bytes, of which the first `valid_bytes`, an even number, come from memory, and the rest are zeros.
DEVICE void copy_vector(Shared to, const char *from, int valid_bytes) {
#if EVT_ARCH >= 80
    copy_async(to, from, valid_bytes);
#else
    store_shared(to, valid_bytes == 16 ? load_global<Words<4>>(from) : Words<4>{});
    NO_UNROLL for (int byte = 0; byte < valid_bytes % 16; byte += 2)
        store_shared(to + byte, load_global<u16>(from + byte));
#endif
}

// 16 threads copy a row's step. Rows past the product's are left as they are, since their sums are ignored.
template <class Config> struct RowCopier {
    static constexpr int PASSES = Config::TILE_M / 16, UNUSED_ROW = MISSING_ROW - 1;
    const Operand &a;
    const char *data;
    int places[PASSES], k;

    template <class Parameters> DEVICE RowCopier(const Parameters &p, const Tile &tile) : a(p.a) {
        data = a.data + p.layers.of(true, tile.batch) * a.layer_stride * 2;
        k = tile.slice * p.geometry.steps * PACKED_STEP + u32(thread_index()) % 16 * 8;
        const int bottom = Config::RAGGED == Ragged::rows ? tile.end : a.rows;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const int row = tile.top + 16 * pass + u32(thread_index()) / 16;
            if constexpr (Config::A_GATHERED)
                places[pass] = row < bottom ? p.a_gather.row(row, bottom) : UNUSED_ROW;
            else
                places[pass] = row < bottom ? row : UNUSED_ROW;
        }
    }

    DEVICE void load_step(Shared stage) {
        const u32 thread = thread_index();
        const Shared to =
            stage + thread / 8 % 2 * Swapped<Config>::BOX_BYTES + swizzled(thread / 16 * STEP_BYTES + thread % 8 * 16);
        const int valid_bytes = Config::HAS_TAIL ? 2 * greatest(least(a.depth - k, 8), 0) : 16;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            if (places[pass] >= 0)
                copy_vector(to + pass * 16 * STEP_BYTES,
                            data + (places[pass] * a.row_stride + (valid_bytes ? k : 0)) * 2, valid_bytes);
            else if (Config::A_GATHERED && places[pass] == MISSING_ROW)
                fill_missing<Config::A>(to + pass * 16 * STEP_BYTES);
        }
        k += PACKED_STEP;
    }
};

// What lies outside the matrix is left as it is: the columns' sums are ignored, and the tail of k is masked.
template <class Config>
DEVICE void copy_box_of_codes(const CodeMatrix &codes, int layer, Shared to, int first_byte, int first_line) {
    using Stored = StoredCodes<Config>;
    constexpr u32 LENGTH = Stored::ALONG_K ? Stored::LINE : 256;
    UNROLL for (int pass = 0; pass < Stored::BOX_BYTES / (16 * 256); pass++) {
        const u32 offset = 16 * (256 * pass + thread_index());
        const int byte = first_byte + offset % LENGTH, line = first_line + offset / LENGTH;
        if (byte < codes.length && line < codes.lines)
            copy_vector(to + (Stored::ALONG_K ? swizzled<Stored::LINE>(offset) : offset),
                        codes.data + layer * codes.layer_stride + line * codes.pitch + byte, 16);
    }
}

template <class Config, bool IS_TAIL, class Parameters, class Decoder>
DEVICE void multiply_packed_stage(typename Swapped<Config>::Sums &sums, const Parameters &p, const Decoder &decoder,
                                  u32 stage, int left) {
    using Swapped = ::Swapped<Config>;
    const int lane = lane_index();
    const u32 first = swizzled((lane / 16 * 8 + lane % 8) * STEP_BYTES + lane / 8 % 2 * 16);
    PackedFragments<Config> packed;
    packed.load(Swapped::b(stage), u32(thread_index()) / 32);
    UNROLL for (int depth = 0; depth < 8; depth++) {
        u32 fragments[1][Swapped::SLABS][4], rows[4];
        packed.template decode<IS_TAIL>(fragments, p, decoder, depth, left);
        UNROLL for (int row = 0; row < Config::TILE_M; row += 16) {
            load_matrices<false>(rows, Swapped::a(stage) + depth / 4 * Swapped::BOX_BYTES + row * STEP_BYTES +
                                           (first ^ depth % 4 * 32));
            UNROLL for (int i = 0; i < 2 * Swapped::SLABS; i++)
                mma<Config::B, Config::A>(&sums[i / 2][row / 2 + i % 2 * 4], fragments[0][i / 2], rows + i % 2 * 2);
        }
    }
}

template <class Config, class Decoder, class Parameters, class Walk>
DEVICE void multiply_packed(typename Swapped<Config>::Sums &sums, const Parameters &p, const Walk &walk,
                            const Tile &tile) {
    using Swapped = ::Swapped<Config>;
    constexpr int STAGES = Config::STAGES;
    const int steps = Swapped::steps(p, tile);
    const Decoder decoder(p);
    RowCopier<Config> rows(p, tile);
    PackedBoxes<Config> boxes(p, walk, tile);
    StoredCodes<Config> codes(p, walk, tile);
    int left = p.packed.depth - tile.slice * p.geometry.steps * PACKED_STEP;
    u32 filling = 0;
    NO_UNROLL for (int step = 1 - STAGES; step < steps; step++) {
#if EVT_ARCH >= 80
        copy_async_wait<STAGES - 2>();
#endif
        sync_block();
        if (step + STAGES - 1 < steps) {
            rows.load_step(Swapped::a(filling));
            if constexpr (FIRST_PACKED<Config>)
                codes.load_step(Swapped::b(filling), p.packed.columns, [&](Shared to, int byte, int line) {
                    copy_box_of_codes<Config>(p.codes, codes.layer, to, byte, line);
                });
            boxes.load_step(Swapped::b(filling), [](Shared to, const char *from, int bytes, int most) {
                const int own = 16 * thread_index();
                UNROLL for (int byte = 0; byte < most; byte += 16 * 256) {
                    if (own + byte < bytes)
                        copy_vector(to + own + byte, from + own + byte, 16);
                }
            });
        }
#if EVT_ARCH >= 80
        copy_async_commit();
#endif
        filling = filling + 1 == STAGES ? 0 : filling + 1;
        if (step < 0)
            continue;
        if (Config::HAS_TAIL && left < PACKED_STEP)
            multiply_packed_stage<Config, true>(sums, p, decoder, filling, left);
        else
            multiply_packed_stage<Config, false>(sums, p, decoder, filling, left);
        left -= PACKED_STEP;
    }
    sync_block();
}

template <class Config, class Visitor, template <class> class Walk, class Decoder, class Parameters>
DEVICE void run_packed_sync(const Parameters &p) {
    using Swapped = ::Swapped<Config>;
    const int warp = thread_index() / 32, group = warp / 4;
    Walk<BothGroups<Config>> walk(p, 0);
    if (!walk.find_first())
        return;
    const Tile whole = walk.tile(walk.first()), tile = Swapped::share(whole, group);
    wait_for_previous_kernel();
    typename Swapped::Sums sums = {};
    multiply_packed<Config, Decoder>(sums, p, walk, whole);
    let_next_kernel_start();
    if (tile.left >= p.geometry.columns)
        return;

    const Shared turning = shared_base() + 8 * Config::STAGING_BYTES, flags = turning + 2 * Swapped::TURNING_BYTES;
    Accumulators<Config> accumulators;
    Swapped::turn(sums, accumulators, turning + group * Swapped::TURNING_BYTES, warp);
    if constexpr (Config::SPLIT_K == SplitK::serial) {
        if (!gather_slices(accumulators, p.slices, p.geometry.slices, tile.slice, 2 * i64(tile.number) + group, group,
                           flags + 4 * group))
            return;
    }
    Visitor visitor{p, {warp}, {shared_base() + warp * Config::STAGING_BYTES}};
    visitor.place.move_to(tile, 0, p.geometry);
    visitor.prefetch();
    visitor.visit(accumulators);
}
