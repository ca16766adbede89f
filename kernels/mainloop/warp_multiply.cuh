// One warp's products, stage by stage, for the mma.sync mainloop.
//
// While it multiplies a stage it calls fill(share) for each of FILL_SHARES, and then hand_over(), which returns the
// next stage once that has landed and no warp reads this one any more.
//
// A split product with few rows has Config::SHARERS warps for each 16 of them, which take a share of the columns each.
// One of few steps leaves out all but the LAST_QUARTERS of the last, which may be its ONE_STEP.
#pragma once

#include "mainloop/loader.cuh"
#include "mainloop/three_products.cuh"
#include "operands/scales.cuh"
#include "ptx/maths.cuh"
#include "ptx/mma.cuh"

template <class Config> struct WarpMultiply {
    static constexpr int BLOCKS = Config::BLOCKS, TILE_N = Config::TILE_N;
    static constexpr int ACROSS = TILE_N / 16, TURNS = 4 * ACROSS, AHEAD = 3; // a turn is 16 columns by 32 bytes of k
    static constexpr bool LOADS_AHEAD = Config::MULTIPLY == Multiply::direct && !Config::SCALE_BLOCK;
    static constexpr int FILL_SHARES = LOADS_AHEAD && EVT_ARCH >= 80 ? TURNS / 2 : 1;
    static constexpr int ROW_WARPS = 4 / Config::SHARERS,
                         SHARE = (TILE_N - PATCH_COLUMNS + Config::USED_COLUMNS) / Config::SHARERS;
    int first_row;   // the warpgroup's
    bool is_careful; // to split infinities and the greatest numbers too
    Shared a, b;
    u32 a_words[2][BLOCKS][4], b_words[AHEAD + 1][4];
    int lane = u32(thread_index()) % 32, warp_row = u32(thread_index()) / 32 % ROW_WARPS * 16;
    int first_column = u32(thread_index()) / 32 / ROW_WARPS % Config::SHARERS * SHARE;

    DEVICE void move_to(Shared stage) {
        a = stage + first_row * STEP_BYTES;
        b = stage + Config::TILE_M * STEP_BYTES;
    }

    // 16 rows by quarter `k` of the stage. A's four matrices go down the rows first, and B's along k first.
    template <Access ACCESS, bool ROWS_FIRST> DEVICE void load_fragment(u32 *words, Shared tile, int row, int k) const {
        const int row_half = lane >> (ROWS_FIRST ? 3 : 4) & 1, k_half = lane >> (ROWS_FIRST ? 4 : 3) & 1;
        if constexpr (ACCESS == Access::mn_major && BYTES<Config::A> == 4) {
            const u32 first = swizzled_for_words(lane % 4 * STEP_BYTES + lane / 4 * 4) ^ u32(row) % 32 * 4;
            UNROLL for (int j = 0; j < 4; j++) {
                const int line = (row & -32) + 8 * k + 4 * (ROWS_FIRST ? j / 2 : j % 2);
                words[j] = load_shared<u32>(tile + (first ^ 32 * (ROWS_FIRST ? j % 2 : j / 2)) + line * STEP_BYTES);
            }
        } else if constexpr (ACCESS == Access::mn_major) {
            u32 first = swizzled((8 * k_half + lane % 8) * STEP_BYTES + 16 * row_half);
            load_matrices<true>(words, tile + (first ^ row % 64 * 2) + (row / 64 * 64 + 16 * k) * STEP_BYTES);
        } else {
            u32 first = swizzled((8 * row_half + lane % 8) * STEP_BYTES + 16 * k_half);
            load_matrices<false>(words, tile + (first ^ 32 * k) + row * STEP_BYTES);
        }
        round_if_tf32<Config::A>(words);
    }
    DEVICE void load_a(u32 *words, int block, int k) const {
        load_fragment<Config::A_ACCESS, true>(words, a + block * 64 * STEP_BYTES, warp_row, k);
    }
    DEVICE void load_b(u32 *words, int column, int k) const {
        load_fragment<Config::B_ACCESS, false>(words, b, column, k);
    }

    DEVICE void load_turn(int turn) {
        UNROLL for (int block = 0; block < (turn % ACROSS ? 0 : BLOCKS); block++) {
            load_a(a_words[turn / ACROSS % 2][block], block, turn / ACROSS);
        }
        load_b(b_words[turn % (AHEAD + 1)], turn % ACROSS * 16, turn / ACROSS);
    }

    // Fragments are loaded some turns ahead, across stages too, so that products still run during the hand-over.
    template <class Fill, class HandOver>
    DEVICE void direct(Accumulators<Config> &accumulators, Fill fill, HandOver hand_over) {
        UNROLL for (int turn = 0; turn < TURNS; turn++) {
            if (turn + AHEAD == TURNS)
                move_to(hand_over());
            load_turn((turn + AHEAD) % TURNS);
            if (turn < FILL_SHARES)
                fill(turn);
            UNROLL for (int product = 0; product < 2 * BLOCKS; product++) {
                const int block = product / 2, half = product % 2;
                mma<Config::A, Config::B>(&accumulators.sums[block][turn % ACROSS * 8 + 4 * half],
                                          a_words[turn / ACROSS % 2][block], b_words[turn % (AHEAD + 1)] + 2 * half);
            }
        }
    }

    static DEVICE void multiply_parts(float *large, float *small, const u32 *a_high, const u32 *a_low,
                                      const u32 *b_high, const u32 *b_low) {
        UNROLL for (int half = 0; half < 2; half++) {
            multiply_small_parts(small + 4 * half, a_high, a_low, b_high + 2 * half, b_low + 2 * half);
            mma<Type::tf32, Type::tf32>(large + 4 * half, a_high, b_high + 2 * half);
        }
    }

    // The stage is summed from zero, and added with ordinary f32 adds, because the tensor cores truncate.
    template <int QUARTERS> DEVICE void split(Accumulators<Config> &accumulators) const {
        static_assert(BLOCKS == 1);
        u32 a_high[QUARTERS][4], a_low[QUARTERS][4], b_high[4], b_low[4];
        UNROLL for (int k = 0; k < QUARTERS; k++) {
            load_a(a_high[k], 0, k);
            split_words<Config::INVARIANT>(a_high[k], a_low[k]);
        }
        UNROLL for (int column = 0; column < SHARE; column += 16) {
            float large[8] = {}, small[8] = {};
            UNROLL for (int k = 0; k < QUARTERS; k++) {
                load_b(b_high, first_column + column, k);
                split_words<Config::INVARIANT>(b_high, b_low);
                multiply_parts(large, small, a_high[k], a_low[k], b_high, b_low);
            }
            UNROLL for (int i = 0; i < 8; i++) accumulators.sums[0][column / 2 + i] += large[i] + small[i];
        }
    }

    // The same sums, in few instructions and registers, since it seldom runs.
    DEVICE void split_carefully(Accumulators<Config> &accumulators) const {
        NO_UNROLL for (int column = 0; column < SHARE; column += 16) {
            float large[8] = {}, small[8] = {};
            NO_UNROLL for (int k = 0; k < 4; k++) {
                u32 a_high[4], a_low[4], b_high[4], b_low[4];
                load_a(a_high, 0, k);
                load_b(b_high, first_column + column, k);
                split_words<true>(a_high, a_low);
                split_words<true>(b_high, b_low);
                multiply_parts(large, small, a_high, a_low, b_high, b_low);
            }
            UNROLL for (int i = 0; i < SHARE / 2; i++) {
                if (i / 8 == column / 16)
                    accumulators.sums[0][i] += large[i % 8] + small[i % 8];
            }
        }
    }

    DEVICE void scalar(Accumulators<Config> &accumulators, int first_byte = 0, int bytes = STEP_BYTES) const {
        static_assert(BLOCKS == 1);
        NO_UNROLL for (int byte = first_byte; byte < first_byte + bytes; byte += 16) {
            auto four = [&](Shared tile, int row) {
                return load_shared<Words<4>>(tile + swizzled(row % 8 * STEP_BYTES + byte) + row / 8 * 8 * STEP_BYTES);
            };
            const Words<4> rows[2] = {four(a + warp_row * STEP_BYTES, lane / 4),
                                      four(a + (warp_row + 8) * STEP_BYTES, lane / 4)};
            UNROLL for (int site = 0; site < TILE_N / 4; site++) {
                const Words<4> column = four(b + site / 2 * 8 * STEP_BYTES, lane % 4 * 2 + site % 2);
                UNROLL for (int product = 0; product < 8; product++) {
                    const int half = product % 2, k = product / 2;
                    float &sum = accumulators.sums[0][site / 2 * 4 + 2 * half + site % 2];
                    sum = fused_multiply_add(bits_float(rows[half].word[k]), bits_float(column.word[k]), sum);
                }
            }
        }
    }

    // One block of k that has scales of its own, which is so many QUARTERS of the stage.
    template <int QUARTERS> DEVICE void scaled(Accumulators<Config> &accumulators, int block) const {
        static_assert(BLOCKS == 1);
        const Shared scales = b + TILE_N * STEP_BYTES;
        if constexpr (Config::MULTIPLY == Multiply::scalar) {
            Accumulators<Config> own = {};
            scalar(own, 32 * QUARTERS * block, 32 * QUARTERS);
            ScaledSum<Config, TILE_N>(scales, block, first_row + warp_row, 0).add(accumulators.sums[0], own.sums[0]);
        } else {
            constexpr bool SPLITS = Config::MULTIPLY == Multiply::split;
            u32 a_high[QUARTERS][4], a_low[QUARTERS][4], b_high[4], b_low[4];
            UNROLL for (int k = 0; k < QUARTERS; k++) {
                load_a(a_high[k], 0, QUARTERS * block + k);
                if constexpr (SPLITS)
                    split_words<true>(a_high[k], a_low[k]);
            }
            UNROLL for (int column = 0; column < SHARE; column += 16) {
                float sums[8] = {}, small[8] = {};
                UNROLL for (int k = 0; k < QUARTERS; k++) {
                    load_b(b_high, column, QUARTERS * block + k);
                    if constexpr (SPLITS) {
                        split_words<true>(b_high, b_low);
                        multiply_parts(sums, small, a_high[k], a_low[k], b_high, b_low);
                    } else {
                        UNROLL for (int half = 0; half < 2; half++)
                            mma<Config::A, Config::B>(sums + 4 * half, a_high[k], b_high + 2 * half);
                    }
                }
                UNROLL for (int i = 0; SPLITS && i < 8; i++) sums[i] += small[i];
                ScaledSum<Config, 16>(scales, block, first_row + warp_row, column)
                    .add(&accumulators.sums[0][column / 2], sums);
            }
        }
    }

    DEVICE void begin(Shared stage) {
        move_to(stage);
        if constexpr (LOADS_AHEAD) {
            UNROLL for (int turn = 0; turn < AHEAD; turn++) load_turn(turn);
        }
    }

    template <class Fill, class HandOver>
    DEVICE void add_stage(Accumulators<Config> &accumulators, bool is_last, Fill fill, HandOver hand_over) {
        if constexpr (LOADS_AHEAD) {
            direct(accumulators, fill, hand_over);
        } else if constexpr (Config::SCALE_BLOCK > 0) {
            constexpr int COUNT = ScaleLayout<Config>::BLOCKS;
            fill(0);
            NO_UNROLL for (int block = 0; block < COUNT; block++) scaled<4 / COUNT>(accumulators, block);
            move_to(hand_over());
        } else {
            fill(0);
            if constexpr (Config::MULTIPLY == Multiply::scalar)
                scalar(accumulators);
            else if (is_careful)
                split_carefully(accumulators);
            else if (Config::ONE_STEP || Config::LAST_QUARTERS == 4 || is_last)
                split<Config::LAST_QUARTERS>(accumulators);
            else
                split<4>(accumulators);
            move_to(hand_over());
        }
    }
};
