// The halo mainloop's wgrad. A block sums part of the filter over one slice of the cells, every so many, which pass
// through a RING of stages. The products' rows are two terms, their columns are filters, and their k is pixels. The
// warps of one group have PAIRS pairs of terms each. The result is small and always in slices, so a general kernel
// visits it.
//
// ldmatrix cannot transpose 32 bits, so a thread loads those itself, and its two rows are adjacent channels of one
// term.
//
// Of packed groups it stores only the sums within each. A stem's row of FOLDED_TAPS is one tap, in which each has
// TAP_PITCH channels, of which OWN_DEPTH are real.
#pragma once

#include "operands/cells.cuh"

template <class Config> struct FilterOfCells {
    static constexpr int RANK = Config::RANK, THREADS = Config::THREADS, GROUP_WARPS = THREADS / 32 / Config::BUNDLE;
    static constexpr int TILES = Config::GROUP_TILES, PAIRS = Config::PAIRS;
    static constexpr bool IN_WORDS = BYTES<Config::A> == 4;
    using Cell = ::Cell<Config>;
    using Gradients = PixelBox<Config, Cell::WIDTH, Cell::HEIGHT, 1, TILES>;
    static constexpr int STAGE_BYTES = Cell::Halo::BYTES + Gradients::BYTES, ZERO_ROW = Config::RING * STAGE_BYTES;
    static_assert(ZERO_ROW + 16 == Config::SHARED_BYTES);
    const Convolution &convolution;
    const Cells &cells;
    const View &gradient, &input;
    int first_group, first_filter, first_channel, first_pair; // the last is the warp's
    int group = u32(uniform_warp()) / GROUP_WARPS;

    DEVICE int all_taps() const { return filter_taps<RANK>(convolution); }

    DEVICE void start_copies(Shared stage, const Cell &cell) const {
        cell.template copy_halo<THREADS, Config::B_UNIT, Config::B_RAGGED>(stage, convolution, input, first_group,
                                                                           first_channel, thread_index());
        // Other threads go first, since the halo may have left them idle.
        Gradients::template start_copy<THREADS, Config::A_UNIT, Config::A_RAGGED>(
            stage + Cell::Halo::BYTES, gradient, cell.image, first_group, convolution.groups, first_filter, cell.at,
            (thread_index() + THREADS / 2) % u32(THREADS));
    }

    // Terms past the last repeat it, and are not stored.
    DEVICE int term_offset(int term) const {
        term = least(term, all_taps() * Config::STRANDS - 1);
        return Cell::term_offset(Taps<Config>(convolution, u32(term) / Config::STRANDS), {},
                                 group * Config::STRANDS + u32(term) % Config::STRANDS);
    }

    DEVICE int pair_offset(int pair) const {
        const int lane = lane_index();
        return term_offset(2 * (first_pair + pair) + (IN_WORDS ? lane / 16 : lane / 8 % 2)) +
               (IN_WORDS ? lane / 4 % 4 * 8 : 0);
    }

    // A pixel past the edge reads zeros on both sides, or an infinity that its taps meet would become a NaN.
    DEVICE void multiply(Shared stage, const Cell &cell, const int (&offsets)[PAIRS],
                         float (&sums)[PAIRS][4 * TILES]) const {
        const int lane = lane_index(), x = lane % 8 + (RANK == 1 ? lane / 16 * 8 : 0), y = RANK == 1 ? 0 : lane / 16;
        const int across = gradient.extents[0] - cell.at[0] - x,
                  down = RANK == 1 ? 1 : gradient.extents[1] - cell.at[1] - y;
        UNROLL for (int first = 0; first < CELL_PIXELS; first += 16) {
            const int right = first % Cell::WIDTH, below = first / Cell::WIDTH;
            const Shared row = stage + Cell::pixel_offset(x, y) + Cell::pixel_offset(right, below);
            const bool exists = right < across && below < down;
            u32 b[(TILES + 1) / 2][4];
            UNROLL for (int tile = 0; tile < TILES; tile += 2) {
                const int octet = group * TILES + tile + (tile + 1 < TILES ? lane / 16 : 0);
                load_matrices<true>(b[tile / 2], stage + Cell::Halo::BYTES +
                                                     (first + lane % 16) * Gradients::PIXEL_BYTES + 16 * octet);
            }
            UNROLL for (int pair = 0; pair < PAIRS; pair++) {
                u32 a[4];
                load_matrices<true>(a, exists ? row + offsets[pair] : shared_base() + ZERO_ROW);
                UNROLL for (int tile = 0; tile < TILES; tile++)
                    mma<Config::B, Config::A>(&sums[pair][4 * tile], a, b[tile / 2] + tile % 2 * 2);
            }
        }
    }

    // The tensor cores truncate, so split products are summed from zero for 16 pixels, the small first, and then added.
    template <bool CAREFUL>
    DEVICE void multiply_words(Shared stage, const Cell &cell, const int (&offsets)[PAIRS],
                               float (&sums)[PAIRS][4 * TILES]) const {
        constexpr bool SPLITS = Config::MULTIPLY == Multiply::split;
        const auto prepare = [](u32 *high, u32 *low) {
            SPLITS ? split_words<CAREFUL>(high, low) : round_if_tf32<Config::A>(high);
        };
        NO_UNROLL for (u32 first = lane_index() % 4; first < CELL_PIXELS; first += 16) {
            const Shared filters =
                stage + Cell::Halo::BYTES + first * Gradients::PIXEL_BYTES + 32 * group * TILES + lane_index() / 4 * 4;
            u32 b[TILES][4], b_low[TILES][4];
            UNROLL for (int tile = 0; tile < TILES; tile++) {
                UNROLL for (int j = 0; j < 4; j++) b[tile][j] =
                    load_shared<u32>(filters + 4 * j * Gradients::PIXEL_BYTES + 32 * tile);
                prepare(b[tile], b_low[tile]);
            }
            UNROLL for (int pair = 0; pair < PAIRS; pair++) {
                u32 a[8], a_low[8];
                UNROLL for (int j = 0; j < 4; j++) {
                    const int x = (first + 4 * j) % Cell::WIDTH, y = (first + 4 * j) / Cell::WIDTH;
                    const bool exists =
                        cell.at[0] + x < gradient.extents[0] && (RANK == 1 || cell.at[1] + y < gradient.extents[1]);
                    const Words<2> two = load_shared<Words<2>>(exists ? stage + Cell::pixel_offset(x, y) + offsets[pair]
                                                                      : shared_base() + ZERO_ROW);
                    a[2 * j] = two.word[0], a[2 * j + 1] = two.word[1];
                }
                prepare(a, a_low), prepare(a + 4, a_low + 4);
                UNROLL for (int tile = 0; tile < TILES; tile++) {
                    float run[4] = {}, *totals = &sums[pair][4 * tile];
                    UNROLL for (int k = 0; SPLITS && k < 2; k++)
                        multiply_small_parts(run, a + 4 * k, a_low + 4 * k, b[tile] + 2 * k, b_low[tile] + 2 * k);
                    UNROLL for (int k = 0; k < 2; k++)
                        mma<Type::tf32, Type::tf32>(SPLITS ? run : totals, a + 4 * k, b[tile] + 2 * k);
                    UNROLL for (int i = 0; SPLITS && i < 4; i++) totals[i] += run[i];
                }
            }
        }
    }

    DEVICE void store(char *slices, int slice, const float (&sums)[PAIRS][4 * TILES]) const {
        constexpr int FOLDED = Config::FOLDED_TAPS, PITCH = FOLDED > 1 ? Config::TAP_PITCH : Config::OWN_DEPTH;
        constexpr bool IN_PARTS = FOLDED > 1 || Config::PACK > 1;
        const int taps = all_taps(), lane = lane_index(), depth = IN_PARTS ? Config::OWN_DEPTH : input.channels;
        const i64 filter_stride = i64(taps) * FOLDED * depth;
        const i64 group_start =
            (i64(slice) * convolution.groups + first_group + group) * gradient.channels * filter_stride;
        UNROLL for (int half = 0; half < 2 * PAIRS; half++) {
            const u32 term = 2 * first_pair + (IN_WORDS ? half / 2 * 2 + lane / 16 : half),
                      tap = term / Config::STRANDS;
            const u32 channel =
                first_channel + term % Config::STRANDS * 8 + (IN_WORDS ? lane / 4 % 4 * 2 + half % 2 : lane / 4);
            const int part = IN_PARTS ? channel / PITCH : 0, own = channel - part * PITCH;
            const int along = FOLDED == 1 ? 0 : convolution.flipped ? FOLDED - 1 - part : part;
            const bool exists = tap < u32(taps) && channel < u32(input.channels) && own < depth;
            char *first = slices + 4 * (group_start + (i64(tap) * FOLDED + along) * depth + own);
            UNROLL for (int i = 0; i < 2 * TILES; i++) {
                const int filter = first_filter + i / 2 * 8 + lane % 4 * 2 + i % 2;
                store_global_if(
                    exists && filter < gradient.channels && (Config::PACK == 1 || filter / Config::OWN_WIDTH == part),
                    first + filter * (4 * filter_stride), float_bits(sums[half / 2][i / 2 * 4 + half % 2 * 2 + i % 2]));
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
    const int first_pair = (slab * Block::GROUP_WARPS + u32(uniform_warp()) % Block::GROUP_WARPS) * Config::PAIRS;
    const Block block{p.convolution,
                      cells,
                      p.a,
                      p.b,
                      bundle * Config::BUNDLE,
                      column_tile * 8 * Block::TILES,
                      depth_tile * 8 * Config::STRANDS,
                      first_pair};
    const int count = u32(cells.count - slice - 1) / cells.shares + 1;
    const bool has_terms =
        2 * first_pair < block.all_taps() * Config::STRANDS && block.first_group + block.group < p.convolution.groups;
    int offsets[Config::PAIRS];
    UNROLL for (int pair = 0; pair < Config::PAIRS; pair++) offsets[pair] = block.pair_offset(pair);
    float sums[Config::PAIRS][4 * Block::TILES];
    if (thread_index() == 0)
        store_shared(shared_base() + Block::ZERO_ROW, Words<4>{});
    const auto stage = [](u32 turn) { return shared_base() + turn % Config::RING * Block::STAGE_BYTES; };
    constexpr bool SPLITS = Config::MULTIPLY == Multiply::split;
    NO_UNROLL for (bool is_careful = false;; is_careful = true) {
        UNROLL for (auto &pair : sums) { UNROLL for (float &sum : pair) sum = 0; }
        Cell<Config> copied(cells, slice), summed = copied;
        wait_for_previous_kernel();
        NO_UNROLL for (int turn = 1 - Config::RING; turn < count; turn++) {
            if (turn >= 0) {
                copy_async_wait<Config::RING - 2>();
                sync_block();
            }
            const int ahead = turn + Config::RING - 1;
            if (ahead < count) {
                block.start_copies(stage(ahead), copied);
                copied.advance(cells);
            }
            copy_async_commit();
            if (turn < 0 || !has_terms)
                continue;
            if constexpr (!Block::IN_WORDS)
                block.multiply(stage(turn), summed, offsets, sums);
            else if (SPLITS && is_careful)
                block.template multiply_words<true>(stage(turn), summed, offsets, sums);
            else
                block.template multiply_words<false>(stage(turn), summed, offsets, sums);
            summed.advance(cells);
        }
        // The stage after the last is free, and no copy is on its way there.
        if (!SPLITS || is_careful ||
            !any_warp<Block::THREADS / 32>(warp_has_nan<Config::PAIRS * 4 * Block::TILES>(sums), stage(count)))
            break;
        sync_block();
    }
    let_next_kernel_start();
    if (has_terms)
        block.store(p.slices, slice, sums);
}
