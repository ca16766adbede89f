// The mainloop for convolutions whose groups have too few channels or filters to fill a tile. A block keeps one
// bundle's filter in shared memory. Each warp takes cells by itself, and for a strided dgrad goes through all the
// residues of each, which share its halo. If that needs too much memory, the block RESTAGES a few channels at a time.
//
// A square cell's patch p is its lines p and p + 4. A patch then reads with its next tap down what a later patch read
// with this one, so most products need no new fragment.
//
// Config adds: MULTIPLY; TAP_STEP, the lines from one tap down to the next; and what terms.cuh reads.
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

    static constexpr int FRAGMENTS =
        (PATCHES - 1) * (DOWN == 1 ? 1 : Config::step(1)) + (DOWN - 1) * Config::TAP_STEP + 1;

    // A lane that makes up a pair has `rows` among the zeros, and does not move.
    static DEVICE void load_pixels(u32 *words, Shared rows, int moves, int group, int patch, int tap) {
        load_matrices<false>(words, rows + moves * offset_of(patch, 0, tap) + 16 * group * Config::STRANDS);
    }

    // Those of a tap and of the next one down, if there is one.
    static DEVICE void load_weights(u32 *words, Shared weights, int group, int tap, int tile) {
        const int own = tap + (tap + 1 < DOWN ? lane_index() / 16 : 0);
        load_matrices<false>(words, weights + 256 * Terms::unit(group, own, tile) + 16 * (lane_index() % 16));
    }

    static DEVICE void multiply_pair(Shared rows, int moves, Shared weights, float (&sums)[PATCHES][COUNT]) {
        u32 b[4];
        UNROLL for (int group = 0; group < Config::BUNDLE; group++) {
            u32 a[FRAGMENTS][4];
            bool is_loaded[FRAGMENTS] = {};
            UNROLL for (int tap = 0; tap < DOWN; tap++) {
                UNROLL for (int patch = 0; patch < PATCHES; patch++) {
                    if (!is_loaded[fragment(patch, tap)]) {
                        load_pixels(a[fragment(patch, tap)], rows, moves, group, patch, tap);
                        round_if_tf32<Config::A>(a[fragment(patch, tap)]);
                    }
                    is_loaded[fragment(patch, tap)] = true;
                }
                UNROLL for (int tile = 0; tile < Config::GROUP_TILES; tile++) {
                    const int unit = Terms::unit(group, tap, tile);
                    if (unit % 2 == 0) {
                        load_matrices<Config::B_ACCESS == Access::mn_major>(
                            b,
                            weights + 256 * unit + 16 * (unit + 1 < Terms::UNITS ? lane_index() : lane_index() % 16));
                        round_if_tf32<Config::B>(b);
                    }
                    UNROLL for (int patch = 0; patch < PATCHES; patch++)
                        mma<Config::A, Config::B>(&sums[patch][4 * (group * Config::GROUP_TILES + tile)],
                                                  a[fragment(patch, tap)], b + unit % 2 * 2);
                }
            }
        }
    }

    // The tensor cores truncate, so each pair is summed from zero, its small products first, and then added.
    static DEVICE void split_pair(Shared rows, int moves, Shared weights, float (&sums)[PATCHES][COUNT]) {
        UNROLL for (int group = 0; group < Config::BUNDLE; group++) {
            u32 a[FRAGMENTS][2][4]; // high and low
            bool is_loaded[FRAGMENTS] = {};
            UNROLL for (int tile = 0; tile < Config::GROUP_TILES; tile++) {
                float run[PATCHES][4] = {};
                u32 b_high[2 * DOWN + 2], b_low[4];
                UNROLL for (int tap = 0; tap < DOWN; tap++) {
                    if (tap % 2 == 0) {
                        load_weights(b_high + 2 * tap, weights, group, tap, tile);
                        split_words<false>(b_high + 2 * tap, b_low);
                    }
                    UNROLL for (int patch = 0; patch < PATCHES; patch++) {
                        auto &own = a[fragment(patch, tap)];
                        if (!is_loaded[fragment(patch, tap)]) {
                            load_pixels(own[0], rows, moves, group, patch, tap);
                            split_words<false>(own[0], own[1]);
                        }
                        is_loaded[fragment(patch, tap)] = true;
                        multiply_small_parts(run[patch], own[0], own[1], b_high + 2 * tap, b_low + tap % 2 * 2);
                    }
                }
                UNROLL for (int n = 0; n < DOWN * PATCHES; n++) mma<Type::tf32, Type::tf32>(
                    run[n % PATCHES], a[fragment(n % PATCHES, n / PATCHES)][0], b_high + n / PATCHES * 2);
                UNROLL for (int n = 0; n < 4 * PATCHES; n++)
                    sums[n / 4][4 * (group * Config::GROUP_TILES + tile) + n % 4] += run[n / 4][n % 4];
            }
        }
    }

    // The same sums, in few instructions and registers, since it seldom runs.
    static DEVICE void split_pair_carefully(Shared rows, int moves, Shared weights, float (&sums)[PATCHES][COUNT]) {
        NO_UNROLL for (u32 number = 0; number < PATCHES * COUNT / 4; number++) {
            const int patch = number / (COUNT / 4), group = number % (COUNT / 4) / Config::GROUP_TILES;
            float run[4] = {};
            NO_UNROLL for (u32 turn = 0; turn < 2 * DOWN; turn++) {
                u32 a_high[4], a_low[4], b_high[4], b_low[4];
                load_pixels(a_high, rows, moves, group, patch, turn % DOWN);
                load_weights(b_high, weights, group, turn % DOWN, number % Config::GROUP_TILES);
                split_words<true>(a_high, a_low);
                split_words<true>(b_high, b_low);
                if (turn < DOWN)
                    multiply_small_parts(run, a_high, a_low, b_high, b_low);
                else
                    mma<Type::tf32, Type::tf32>(run, a_high, b_high);
            }
            UNROLL for (u32 n = 0; n < PATCHES * COUNT; n++) {
                if (n / 4 == number)
                    sums[n / COUNT][n % COUNT] += run[n % 4];
            }
        }
    }

    template <bool CAREFUL> DEVICE void multiply(TermRange range, float (&sums)[PATCHES][COUNT]) const {
        const Shared pixel = halo + offset_of(0, lane_index() % 16, 0);
        const auto term_offset = [&](int term) {
            return load_shared<int>(Terms::entry(least(term, range.end - 2) + lane_index() / 16));
        };
        if (range.first == range.end)
            return;
        int offset = term_offset(range.first);
        NO_UNROLL for (int term = range.first; term < range.end; term += 2) {
            const int next = term_offset(term + 2);
            const Shared rows = offset < 0 ? shared_base() + ZEROS : pixel + offset;
            if constexpr (CAREFUL)
                split_pair_carefully(rows, offset >= 0, Terms::weights(range, term), sums);
            else if constexpr (Config::MULTIPLY == Multiply::split)
                split_pair(rows, offset >= 0, Terms::weights(range, term), sums);
            else
                multiply_pair(rows, offset >= 0, Terms::weights(range, term), sums);
            offset = next;
        }
    }

    // If it RESTAGES, the whole block calls it, whether or not each warp has a cell.
    DEVICE void sum_cell(const View &a, const View &b, int number, TermRange range,
                         float (&sums)[PATCHES][COUNT]) const {
        constexpr bool RESTAGES = Config::RESTAGES, SPLITS = Config::MULTIPLY == Multiply::split;
        NO_UNROLL for (bool is_careful = false;; is_careful = true) {
            UNROLL for (int n = 0; n < PATCHES * COUNT; n++) sums[n / COUNT][n % COUNT] = 0;
            NO_UNROLL for (int tile = 0; tile < (RESTAGES ? cells.depth_tiles : 1); tile++) {
                if (RESTAGES && range.first < range.end) {
                    const int first_channel = STRAND_CHANNELS<Config> * Config::STRANDS * tile;
                    sync_block();
                    if (number < cells.count)
                        start_copy(a, number, first_channel);
                    Terms::stage(convolution, b, range, first_group, first_channel);
                    copy_async_finish();
                    sync_block();
                }
                if (number < cells.count && SPLITS && is_careful)
                    multiply<SPLITS>(range, sums);
                else if (number < cells.count)
                    multiply<false>(range, sums);
            }
            if (!SPLITS || is_careful || range.first == range.end)
                break;
            const bool has_nan = warp_has_nan<PATCHES * COUNT>(sums);
            if (!(RESTAGES ? any_warp<WARPS>(has_nan, shared_base() + HALOS, Cell::Halo::BYTES) : has_nan))
                break;
        }
        if constexpr (Config::PACK > 1)
            mend(range, sums);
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
                                 16 * group * Config::STRANDS;
            const Shared weights = Terms::weights(range, number & ~1) + 256 * Terms::unit(group, tap, tile) +
                                   number % 2 * 128 + 16 * column;
            const int first = start - 8 * term.strand,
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
            float sums[Block::PATCHES][Block::COUNT];
            block.sum_cell(p.a, p.b, number, Terms::of_residue(residue), sums);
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
