// The mainloop for 16-bit convolutions whose groups have too few channels to fill a tile, but enough for mma.sync. A
// block keeps one bundle's filter in shared memory. Each warp takes cells by itself, and for a strided dgrad goes
// through all the residues of each, which share its halo.
//
// Config adds: THREADS; GROUP_TILES, the octets of columns in a group; and TERMS, the most that all residues have. A
// product takes two at once, so a residue's odd one out is paired with a row of zeros.
#pragma once

#include "mainloop/halo_wgrad.cuh"

template <class Config> struct HaloBlock {
    static constexpr int RANK = Config::RANK, WARPS = Config::THREADS / 32,
                         TILES = Config::BUNDLE * Config::GROUP_TILES;
    static constexpr int PATCHES = CELL_PIXELS / PATCH_ROWS, TERM_BYTES = TILES * 128, MOST_RESIDUES = 64;
    static constexpr int ZERO_ROW = WARPS * Config::STAGING_BYTES, HALOS = ZERO_ROW + 16;
    static constexpr int FILTER = HALOS + WARPS * Cell<Config>::HALO_BYTES;
    static constexpr int OFFSETS = FILTER + Config::TERMS * TERM_BYTES, ENDS = OFFSETS + 4 * Config::TERMS;
    static_assert(ENDS + 4 * MOST_RESIDUES == Config::SHARED_BYTES);
    const Convolution &convolution;
    const Cells &cells;
    int first_group;
    Shared halo = shared_base() + HALOS + u32(thread_index()) / 32 * Cell<Config>::HALO_BYTES;

    // Lists a residue's terms from `first` on, and returns where they end. The filter has 16 bytes for each term and
    // column.
    DEVICE int stage_residue(const View &filter, int residue, int first) const {
        const Taps<Config> taps(convolution, residue * convolution.groups);
        const int terms = taps.total * Config::OCTETS, even = (terms + 1) & ~1;
        NO_UNROLL for (u32 piece = thread_index(); piece < u32(even) * TILES * 8; piece += Config::THREADS) {
            const int term = piece / (TILES * 8), place = piece % (TILES * 8), octet = u32(term) % Config::OCTETS;
            const int column = u32(place) % (Config::GROUP_TILES * 8),
                      group = first_group + u32(place) / (Config::GROUP_TILES * 8);
            int nth[RANK];
            taps.split(u32(term) / Config::OCTETS, nth);
            i64 offset = group * filter.group_stride + column * filter.outer_stride + 8 * octet * filter.channel_stride;
            UNROLL for (int axis = 0; axis < RANK; axis++) offset +=
                taps.element(axis, nth[axis]) * filter.strides[axis];
            const int valid = term < terms && column < filter.outer ? filter.channels - 8 * octet : 0;
            Words<4> words = {};
            UNROLL for (int i = 0; i < 8; i++) {
                words.word[i / 2] |=
                    load_global_if<2>(i < valid, filter.data + 2 * (offset + i * filter.channel_stride), 0, 0).word[0]
                    << i % 2 * 16;
            }
            store_shared(shared_base() + FILTER + first * TERM_BYTES + 16 * piece, words);
            if (place == 0)
                store_shared(shared_base() + OFFSETS + 4 * (first + term),
                             term < terms ? Cell<Config>::term_offset(taps, nth, octet) : -1);
        }
        if (thread_index() == 0)
            store_shared(shared_base() + ENDS + 4 * residue, first + even);
        return first + even;
    }

    DEVICE void start_copy(const View &view, int number) const {
        if (number < cells.count)
            Cell<Config>(cells, number)
                .template copy_halo<32, Config::A_UNIT>(halo, convolution, view,
                                                        view.data + 2 * first_group * view.group_stride, view.channels,
                                                        lane_index());
        copy_async_commit();
    }

    DEVICE void multiply(int residue, float (&sums)[PATCHES][4 * TILES]) const {
        const int first = residue ? load_shared<int>(shared_base() + ENDS + 4 * residue - 4) : 0;
        const int end = load_shared<int>(shared_base() + ENDS + 4 * residue);
        const Shared pixel = halo + Cell<Config>::pixel_offset(convolution, lane_index() % 16);
        const int patch_bytes = Cell<Config>::pixel_offset(convolution, PATCH_ROWS);
        const auto offset_of = [&](int term) {
            return load_shared<int>(shared_base() + OFFSETS + 4 * (least(term, Config::TERMS - 2) + lane_index() / 16));
        };
        int offset = offset_of(first);
        NO_UNROLL for (int term = first; term < end; term += 2) {
            const Shared weights = shared_base() + FILTER + term * TERM_BYTES + 4 * lane_index();
            u32 a[Config::BUNDLE][PATCHES][4];
            UNROLL for (int group = 0; group < Config::BUNDLE; group++) {
                UNROLL for (int patch = 0; patch < PATCHES; patch++) {
                    load_matrices<false>(a[group][patch], offset < 0 ? shared_base() + ZERO_ROW
                                                                     : pixel + offset + patch * patch_bytes +
                                                                           16 * group * Config::OCTETS);
                }
            }
            offset = offset_of(term + 2);
            UNROLL for (int tile = 0; tile < TILES; tile++) {
                const u32 b[] = {load_shared<u32>(weights + 128 * tile),
                                 load_shared<u32>(weights + 128 * tile + TERM_BYTES)};
                UNROLL for (int patch = 0; patch < PATCHES; patch++) {
                    mma<Config::A, Config::B>(&sums[patch][4 * tile], a[tile / Config::GROUP_TILES][patch], b);
                }
            }
        }
    }

    // Where one residue's patch of a cell lies in accum.
    DEVICE Footprint footprint(const Cell<Config> &cell, u32 residue, int patch) const {
        constexpr int ACROSS = Config::FOOTPRINT;
        Footprint result = {0, {}, cell.image < cells.images ? 0xffffu : 0};
        int stride = 1;
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const ConvolutionAxis &along = convolution.axes[axis];
            const int spacing = Config::STRIDED ? along.stride : 1,
                      own = Config::STRIDED ? residue % along.residues : 0;
            const int first = (cell.at[axis] + Cell<Config>::coordinate(patch * PATCH_ROWS, axis)) * spacing + own;
            const int left = greatest(cells.extents[axis] - first, 0);
            const int pixels = Config::STRIDED ? u32(left + spacing - 1) / spacing : left;
            const u32 line = (1 << least(pixels, ACROSS)) - 1;
            result.present &= axis == 0 ? line | line << ACROSS : axis == 1 && pixels == 1 ? 0xff : pixels ? 0xffff : 0;
            result.first += u32(first) * stride;
            if (axis < 2)
                result.steps[axis] = u32(spacing) * stride;
            stride *= cells.extents[axis];
            residue /= Config::STRIDED ? along.residues : 1;
        }
        result.first += u32(cell.image) * stride;
        return result;
    }
};

template <class Config, class Visitor, class Parameters> DEVICE void sum_cells(const Parameters &p) {
    using Block = HaloBlock<Config>;
    const Cells &cells = p.cells;
    const int warp = u32(thread_index()) / 32, bundle = u32(block_index()) % cells.bundles;
    const int first = u32(block_index()) / cells.bundles * cells.in_block,
              end = least(first + cells.in_block, cells.count);
    const int residues = Config::STRIDED ? cells.residues : 1;
    const Block block{p.convolution, cells, bundle * Config::BUNDLE};
    Visitor visitor{p, {warp, bundle}, {shared_base() + warp * Config::STAGING_BYTES}};
    if (thread_index() == 0)
        store_shared(shared_base() + Block::ZERO_ROW, Words<4>{});
    wait_for_previous_kernel();
    block.start_copy(p.a, first + warp < end ? first + warp : cells.count);
    NO_UNROLL for (int residue = 0, terms = 0; residue < residues; residue++) terms =
        block.stage_residue(p.b, residue, terms);
    sync_block();

    // The four warps of a group go on together, since reductions merge them.
    NO_UNROLL for (int number = first + warp; number - warp % 4 < end; number += Block::WARPS) {
        const Cell<Config> cell(cells, number);
        copy_async_wait<0>();
        sync_warp();
        NO_UNROLL for (int residue = 0; residue < residues; residue++) {
            float sums[Block::PATCHES][4 * Block::TILES] = {};
            if (number < end)
                block.multiply(residue, sums);
            if (residue + 1 == residues) {
                sync_warp();
                block.start_copy(p.a, number + Block::WARPS < end ? number + Block::WARPS : cells.count);
            }
            NO_UNROLL for (int patch = 0; patch < Block::PATCHES; patch++) {
                visitor.place.group_top = ((u32(number) / 4 * residues + residue) * Block::PATCHES + patch) * 64;
                visitor.place.footprint = block.footprint(cell, residue, patch);
                visitor.prefetch();
                Accumulators<Config> accumulators = {};
                UNROLL for (int i = 0; i < 4 * Block::TILES; i++) {
                    accumulators.sums[0][i] = sums[0][i];
                    UNROLL for (int later = 1; later < Block::PATCHES; later++) sums[later - 1][i] = sums[later][i];
                }
                visitor.visit(accumulators);
            }
        }
    }
    let_next_kernel_start();
}

template <class Config, class Visitor, class Parameters> DEVICE void run_halo(const Parameters &p) {
    if constexpr (Config::KIND == Kind::wgrad)
        sum_filter_of_cells<Config>(p);
    else
        sum_cells<Config, Visitor>(p);
}
