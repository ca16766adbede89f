// The halo mainloop's wgrad. A block sums part of the filter over one slice of the cells, which pass through a RING of
// stages. The products' rows are two terms, their columns are filters, and their k is pixels. The warps of one group
// have PAIRS pairs of terms each. The result is small and always in slices, so a general kernel visits it.
#pragma once

#include "operands/cells.cuh"

template <class Config> struct FilterOfCells {
    static constexpr int RANK = Config::RANK, THREADS = Config::THREADS, GROUP_WARPS = THREADS / 32 / Config::BUNDLE;
    static constexpr int TILES = Config::GROUP_TILES, ALL_TILES = Config::BUNDLE * TILES, PAIRS = Config::PAIRS;
    static constexpr int GRADIENT_PITCH = 16 * (ALL_TILES | 1), GRADIENTS = Cell<Config>::HALO_BYTES;
    static constexpr int STAGE_BYTES = GRADIENTS + CELL_PIXELS * GRADIENT_PITCH, ZERO_ROW = Config::RING * STAGE_BYTES;
    static_assert(ZERO_ROW + 16 == Config::SHARED_BYTES);
    const Convolution &convolution;
    const Cells &cells;
    const View &gradient, &input;
    int first_group, first_filter, first_channel, first_pair; // the last is the warp's
    int group = u32(thread_index()) / 32 / GROUP_WARPS;

    DEVICE int all_taps() const {
        int taps = 1;
        UNROLL for (int axis = 0; axis < RANK; axis++) taps *= convolution.axes[axis].filter;
        return taps;
    }

    DEVICE bool has(const Cell<Config> &cell, int pixel) const {
        bool exists = true;
        UNROLL for (int axis = 0; axis < RANK; axis++) exists &=
            cell.at[axis] + cell.coordinate(pixel, axis) < convolution.axes[axis].grid;
        return exists;
    }

    DEVICE void start_copies(Shared stage, int number) const {
        const Cell<Config> cell(cells, number);
        cell.template copy_halo<THREADS, Config::B_UNIT>(
            stage, convolution, input, input.data + 2 * (first_group * input.group_stride + first_channel),
            input.channels - first_channel, thread_index());
        NO_UNROLL for (u32 piece = thread_index(); piece < CELL_PIXELS * ALL_TILES; piece += THREADS) {
            const int pixel = piece / ALL_TILES, tile = piece % ALL_TILES,
                      filter = first_filter + u32(tile) % TILES * 8;
            i64 offset =
                cell.image * gradient.outer_stride + (first_group + u32(tile) / TILES) * gradient.group_stride + filter;
            UNROLL for (int axis = 0; axis < RANK; axis++) offset +=
                (cell.at[axis] + cell.coordinate(pixel, axis)) * gradient.strides[axis];
            copy_in_units<Config::A_UNIT>(stage + GRADIENTS + pixel * GRADIENT_PITCH + 16 * tile,
                                          gradient.data + 2 * offset,
                                          has(cell, pixel) ? 2 * least(greatest(gradient.channels - filter, 0), 8) : 0);
        }
    }

    // Terms past the last repeat it, and are not stored.
    DEVICE int term_offset(int term) const {
        term = least(term, all_taps() * Config::OCTETS - 1);
        return Cell<Config>::term_offset(Taps<Config>(convolution, u32(term) / Config::OCTETS), {},
                                         group * Config::OCTETS + u32(term) % Config::OCTETS);
    }

    // A pixel past the edge reads zeros on both sides, or an infinity that its taps meet would become a NaN.
    DEVICE void multiply(Shared stage, int number, const int (&offsets)[PAIRS], float (&sums)[PAIRS][4 * TILES]) const {
        const Cell<Config> cell(cells, number);
        const int lane = lane_index();
        UNROLL for (int first = 0; first < CELL_PIXELS; first += 16) {
            const int pixel = first + lane / 16 * 8 + lane % 8;
            const Shared row = stage + Cell<Config>::pixel_offset(convolution, pixel);
            const bool exists = has(cell, pixel);
            u32 b[(TILES + 1) / 2][4];
            UNROLL for (int tile = 0; tile < TILES; tile += 2) {
                const int octet = group * TILES + tile + (tile + 1 < TILES ? lane / 16 : 0);
                load_matrices<true>(b[tile / 2], stage + GRADIENTS + (first + lane % 16) * GRADIENT_PITCH + 16 * octet);
            }
            UNROLL for (int pair = 0; pair < PAIRS; pair++) {
                u32 a[4];
                load_matrices<true>(a, exists ? row + offsets[pair] : shared_base() + ZERO_ROW);
                UNROLL for (int tile = 0; tile < TILES; tile++)
                    mma<Config::B, Config::A>(&sums[pair][4 * tile], a, b[tile / 2] + tile % 2 * 2);
            }
        }
    }

    DEVICE void store(char *slices, int slice, const float (&sums)[PAIRS][4 * TILES]) const {
        const int taps = all_taps(), lane = lane_index();
        const i64 filter_stride = i64(taps) * input.channels;
        const i64 group_start =
            (i64(slice) * convolution.groups + first_group + group) * gradient.channels * filter_stride;
        UNROLL for (int half = 0; half < 2 * PAIRS; half++) {
            const u32 term = 2 * first_pair + half, tap = term / Config::OCTETS;
            const int channel = first_channel + term % Config::OCTETS * 8 + lane / 4;
            UNROLL for (int i = 0; i < 2 * TILES; i++) {
                const int filter = first_filter + i / 2 * 8 + lane % 4 * 2 + i % 2;
                store_global_if(tap < u32(taps) && channel < input.channels && filter < gradient.channels,
                                slices +
                                    4 * (group_start + filter * filter_stride + i64(tap) * input.channels + channel),
                                float_bits(sums[half / 2][i / 2 * 4 + half % 2 * 2 + i % 2]));
            }
        }
    }
};

template <class Config, class Parameters> DEVICE void sum_filter_of_cells(const Parameters &p) {
    using Block = FilterOfCells<Config>;
    const Cells &cells = p.cells;
    u32 slice = block_index();
    const auto take_digit = [&](u32 radix) {
        const u32 digit = slice % radix;
        slice /= radix;
        return int(digit);
    };
    const int slab = take_digit(cells.slabs), column_tile = take_digit(cells.column_tiles);
    const int depth_tile = take_digit(cells.depth_tiles), bundle = take_digit(cells.bundles);
    const int first_pair = (slab * Block::GROUP_WARPS + u32(thread_index()) / 32 % Block::GROUP_WARPS) * Config::PAIRS;
    const Block block{p.convolution,
                      cells,
                      p.a,
                      p.b,
                      bundle * Config::BUNDLE,
                      column_tile * 8 * Block::TILES,
                      depth_tile * 8 * Config::OCTETS,
                      first_pair};
    const int first = slice * cells.in_block, count = least(cells.in_block, cells.count - first);
    const bool has_terms = 2 * first_pair < block.all_taps() * Config::OCTETS;
    int offsets[Config::PAIRS];
    UNROLL for (int pair = 0; pair < Config::PAIRS; pair++) offsets[pair] =
        block.term_offset(2 * (first_pair + pair) + lane_index() / 8 % 2);
    float sums[Config::PAIRS][4 * Block::TILES] = {};
    if (thread_index() == 0)
        store_shared(shared_base() + Block::ZERO_ROW, Words<4>{});
    const auto stage = [](u32 turn) { return shared_base() + turn % Config::RING * Block::STAGE_BYTES; };
    wait_for_previous_kernel();
    NO_UNROLL for (int turn = 1 - Config::RING; turn < count; turn++) {
        if (turn >= 0) {
            copy_async_wait<Config::RING - 2>();
            sync_block();
        }
        const int ahead = turn + Config::RING - 1;
        if (ahead < count)
            block.start_copies(stage(ahead), first + ahead);
        copy_async_commit();
        if (turn >= 0 && has_terms)
            block.multiply(stage(turn), first + turn, offsets, sums);
    }
    let_next_kernel_start();
    block.store(p.slices, slice, sums);
}
