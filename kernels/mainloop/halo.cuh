// The mainloop for 16-bit convolutions whose groups have too few channels or filters to fill a tile. A block keeps one
// bundle's filter in shared memory. Each warp takes cells by itself, and for a strided dgrad goes through all the
// residues of each, which share its halo. If that needs too much memory, the block RESTAGES a few channels at a time.
//
// A square cell's patch p is its lines p and p + 4. A patch then reads with its next tap down what a later patch read
// with this one, so most products need no new fragment.
//
// Config adds: TAP_STEP, the lines from one tap down to the next; and what terms.cuh reads.
#pragma once

#include "mainloop/halo_wgrad.cuh"
#include "operands/terms.cuh"
#include "ptx/maths.cuh"

template <class Config> struct HaloBlock {
    using Cell = ::Cell<Config>;
    static constexpr int RANK = Config::RANK, WARPS = Config::THREADS / 32, DOWN = Config::TAPS_DOWN;
    static constexpr int PATCHES = CELL_PIXELS / PATCH_ROWS, COUNT = 4 * Config::BUNDLE * Config::GROUP_TILES;
    static constexpr int ZEROS = WARPS * Config::STAGING_BYTES, HALOS = ZEROS + 128;
    using Terms = ::Terms<Config, HALOS + WARPS * Cell::Halo::BYTES>;
    static_assert(Terms::LAST_BYTE == Config::SHARED_BYTES);
    const Convolution &convolution;
    const Cells &cells;
    int first_group;
    Shared halo = shared_base() + HALOS + u32(thread_index()) / 32 * Cell::Halo::BYTES;

    static DEVICE constexpr int x_of(int patch, u32 row) { return RANK == 1 ? PATCH_ROWS * patch + row : row % 8; }
    static DEVICE constexpr int y_of(int patch, u32 row) { return RANK == 1 ? 0 : patch + row / 8 * PATCHES; }
    static DEVICE constexpr int offset_of(int patch, u32 row, int tap) {
        return Cell::pixel_offset(x_of(patch, row), y_of(patch, row)) + tap * Config::TAP_STEP * Cell::Halo::stride(1);
    }
    static DEVICE constexpr int fragment(int patch, int tap) {
        return DOWN == 1 ? patch : patch * Config::step(1) + tap * Config::TAP_STEP;
    }

    DEVICE void start_copy(const View &view, int number, int first_channel) const {
        Cell(cells, number)
            .template copy_halo<32, Config::A_UNIT, Config::A_RAGGED>(halo, convolution, view, first_group,
                                                                      first_channel, lane_index());
    }

    // A lane that makes up a pair has `rows` among the zeros, and does not move.
    static DEVICE void multiply_pair(Shared rows, int moves, Shared weights, float (&sums)[PATCHES][COUNT]) {
        constexpr int FRAGMENTS = fragment(PATCHES - 1, DOWN - 1) + 1;
        u32 b[4];
        UNROLL for (int group = 0; group < Config::BUNDLE; group++) {
            u32 a[FRAGMENTS][4];
            bool is_loaded[FRAGMENTS] = {};
            UNROLL for (int tap = 0; tap < DOWN; tap++) {
                UNROLL for (int patch = 0; patch < PATCHES; patch++) {
                    if (!is_loaded[fragment(patch, tap)])
                        load_matrices<false>(a[fragment(patch, tap)],
                                             rows + moves * offset_of(patch, 0, tap) + 16 * group * Config::OCTETS);
                    is_loaded[fragment(patch, tap)] = true;
                }
                UNROLL for (int tile = 0; tile < Config::GROUP_TILES; tile++) {
                    const int unit = Terms::unit(group, tap, tile);
                    if (unit % 2 == 0)
                        load_matrices<Config::B_ACCESS == Access::mn_major>(
                            b,
                            weights + 256 * unit + 16 * (unit + 1 < Terms::UNITS ? lane_index() : lane_index() % 16));
                    UNROLL for (int patch = 0; patch < PATCHES; patch++)
                        mma<Config::A, Config::B>(&sums[patch][4 * (group * Config::GROUP_TILES + tile)],
                                                  a[fragment(patch, tap)], b + unit % 2 * 2);
                }
            }
        }
    }

    DEVICE void multiply(TermRange range, float (&sums)[PATCHES][COUNT]) const {
        const Shared pixel = halo + offset_of(0, lane_index() % 16, 0);
        const auto term_offset = [&](int term) {
            return load_shared<int>(Terms::entry(least(term, range.end - 2) + lane_index() / 16));
        };
        if (range.first == range.end)
            return;
        int offset = term_offset(range.first);
        NO_UNROLL for (int term = range.first; term < range.end; term += 2) {
            const int next = term_offset(term + 2);
            multiply_pair(offset < 0 ? shared_base() + ZEROS : pixel + offset, offset >= 0, Terms::weights(range, term),
                          sums);
            offset = next;
        }
    }

    // One of a thread's sums, from its own group's channels alone.
    DEVICE float sum_alone(TermRange range, int patch, u32 i) const {
        const int group = i / 4 / Config::GROUP_TILES, tile = i / 4 % Config::GROUP_TILES;
        const int column = lane_index() % 4 * 2 + i % 2,
                  start = (8 * tile + column) / Config::OWN_WIDTH * Config::OWN_DEPTH;
        float sum = 0;
        NO_UNROLL for (u32 n = range.first * DOWN; n < range.end * DOWN && sum == sum; n++) {
            const int number = n / DOWN, tap = n % DOWN;
            const Term term = load_shared<Term>(Terms::entry(number));
            const Shared pixel = halo + offset_of(patch, lane_index() / 4 + i / 2 % 2 * 8, tap) + term.halo_offset +
                                 16 * group * Config::OCTETS;
            const Shared weights = Terms::weights(range, number & ~1) + 256 * Terms::unit(group, tap, tile) +
                                   number % 2 * 128 + 16 * column;
            const int first = start - 8 * term.octet,
                      end = term.halo_offset < 0 ? 0 : least(first + Config::OWN_DEPTH, 8);
            NO_UNROLL for (int place = greatest(first, 0); place < end; place++) sum =
                fused_multiply_add(decode<Config::A>(load_shared<u16>(pixel + 2 * place)),
                                   decode<Config::B>(load_shared<u16>(weights + 2 * place)), sum);
        }
        return sum;
    }

    // The zeros between packed groups make a NaN of a neighbour's infinity or NaN, so every NaN is summed again.
    DEVICE void mend(TermRange range, float (&sums)[PATCHES][COUNT]) const {
        const auto sum = [&](int n) -> float & { return sums[n / COUNT][n % COUNT]; };
        bool has_nan = false;
        UNROLL for (int n = 0; n < PATCHES * COUNT; n += 2) has_nan |= (sum(n) != sum(n)) | (sum(n + 1) != sum(n + 1));
        NO_UNROLL for (u32 n = has_nan ? 0 : PATCHES * COUNT; n < PATCHES * COUNT; n++) {
            const float mended = sum(0) == sum(0) ? sum(0) : sum_alone(range, n / COUNT, n % COUNT);
            UNROLL for (int later = 1; later < PATCHES * COUNT; later++) sum(later - 1) = sum(later);
            sum(PATCHES * COUNT - 1) = mended;
        }
    }

    // Where one residue of a cell lies in accum.
    struct Placement {
        u32 first = 0, steps[3];
        int pixels[3] = {1, 1, 1}; // that accum has, from the cell's first on

        DEVICE Footprint footprint(int patch) const {
            constexpr int ACROSS = Config::FOOTPRINT;
            const u32 line = pixels[2] > 0 ? (1 << least(greatest(pixels[0] - x_of(patch, 0), 0), ACROSS)) - 1 : 0;
            if constexpr (RANK == 1)
                return {int(first + x_of(patch, 0) * steps[0]), {int(steps[0])}, line};
            else
                return {int(first + patch * steps[1]),
                        {int(steps[0]), int(PATCHES * steps[1])},
                        (patch < pixels[1] ? line : 0) | (patch + PATCHES < pixels[1] ? line << ACROSS : 0)};
        }
    };

    DEVICE Placement place(int number, u32 residue) const {
        const Cell cell(cells, number);
        Placement result;
        u32 stride = 1;
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const ConvolutionAxis &along = convolution.axes[axis];
            const int spacing = Config::STRIDED ? along.stride : 1;
            const int first = cell.at[axis] * spacing + (Config::STRIDED ? residue % along.residues : 0);
            result.pixels[axis] = u32(greatest(cells.extents[axis] - first, 0) + spacing - 1) / spacing;
            result.first += first * stride;
            result.steps[axis] = spacing * stride;
            stride *= cells.extents[axis];
            residue /= Config::STRIDED ? along.residues : 1;
        }
        result.first += cell.image * stride;
        result.pixels[2] = cell.image < cells.images ? result.pixels[2] : 0;
        return result;
    }

    template <class Visitor>
    DEVICE void visit(Visitor &visitor, const Placement &placement, u32 first_group_of_rows,
                      float (&sums)[PATCHES][COUNT]) const {
        NO_UNROLL for (int patch = 0; patch < PATCHES; patch++) {
            visitor.place.group_top = (first_group_of_rows + patch) * 64;
            visitor.place.footprint = placement.footprint(patch);
            visitor.prefetch_rows();
            Accumulators<Config> accumulators = {};
            UNROLL for (int i = 0; i < COUNT; i++) accumulators.sums[0][i] = sums[0][i];
            visitor.visit(accumulators);
            bring_forward<PATCHES, COUNT>(sums[0], patch + 1, [&](int later, int i) { return sums[later][i]; });
        }
    }
};

template <class Config, class Visitor, class Parameters> DEVICE void sum_cells(const Parameters &p) {
    using Block = HaloBlock<Config>;
    using Terms = typename Block::Terms;
    constexpr bool RESTAGES = Config::RESTAGES;
    const Cells &cells = p.cells;
    const int warp = uniform_warp(), bundle = u32(block_index()) % cells.bundles;
    // The warps move through the cells as one front, so that neighbours find the pixels that they share in L2.
    const int lead = warp / 4 * 4 * cells.shares + warp % 4, stride = Block::WARPS * cells.shares;
    const int first = u32(block_index()) / cells.bundles * 4 + lead, end = cells.count;
    const int residues = Config::STRIDED ? cells.residues : 1;
    const Block block{p.convolution, cells, bundle * Config::BUNDLE};
    Visitor visitor{p, {warp, bundle}, {shared_base() + warp * Config::STAGING_BYTES}};
    if (warp == 0)
        store_shared(shared_base() + Block::ZEROS + 4 * lane_index(), 0);
    Terms::list(p.convolution, p.b, residues);
    sync_block();
    wait_for_previous_kernel();
    visitor.prefetch_columns();
    if constexpr (!RESTAGES) {
        if (first < end)
            block.start_copy(p.a, first, 0);
        Terms::stage(p.convolution, p.b, {0, Terms::end_of(residues - 1)}, block.first_group, 0);
        copy_async_finish();
        sync_block();
    }

    // The four warps of a group go on together, since reductions merge them.
    NO_UNROLL for (int number = first; number - (RESTAGES ? lead : warp % 4) < end; number += stride) {
        copy_async_finish();
        sync_warp();
        NO_UNROLL for (int residue = 0; residue < residues; residue++) {
            const TermRange range = Terms::of_residue(residue);
            float sums[Block::PATCHES][Block::COUNT] = {};
            NO_UNROLL for (int tile = 0; tile < (RESTAGES ? cells.depth_tiles : 1); tile++) {
                if (RESTAGES && range.first < range.end) {
                    sync_block();
                    if (number < end)
                        block.start_copy(p.a, number, 8 * Config::OCTETS * tile);
                    Terms::stage(p.convolution, p.b, range, block.first_group, 8 * Config::OCTETS * tile);
                    copy_async_finish();
                    sync_block();
                }
                if (number < end)
                    block.multiply(range, sums);
            }
            if constexpr (Config::PACK > 1)
                block.mend(range, sums);
            sync_warp();
            if (!RESTAGES && residue + 1 == residues && number + stride < end)
                block.start_copy(p.a, number + stride, 0);
            if (!RESTAGES || number - warp % 4 < end)
                block.visit(visitor, block.place(number, residue),
                            (u32(number) / 4 * residues + residue) * Block::PATCHES, sums);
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
