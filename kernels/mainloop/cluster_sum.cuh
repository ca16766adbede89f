// Split-K within a cluster, whose blocks take one slice each of one tile, and nothing else. Each leaves its sums where
// its stages were, and one block for each warpgroup's share adds them all, in the order of the slices.
#pragma once

#include "mainloop/tiles.cuh"
#include "ptx/tma.cuh"

// Every consumer that has not exited calls it, and with BOTH_GROUPS those are two. True for the one that has the total.
template <bool BOTH_GROUPS, class Sum, int BLOCKS, int COUNT>
DEVICE bool sum_in_cluster(Sum (&sums)[BLOCKS][COUNT], int slices, int slice, int group) {
    constexpr Type SUM = Sum(0.5) != 0 ? Type::f32 : Type::i32;
    constexpr int QUADS = BLOCKS * COUNT / 4, AT_ONCE = least(QUADS, 8);
    const auto sum = [&](int quad, int j) -> Sum & { return sums[quad * 4 / COUNT][quad * 4 % COUNT + j]; };
    const Shared mine = shared_base() + (group * QUADS * 128 + u32(thread_index()) % 128) * 16;
    sync_named(BOTH_CONSUMERS_BARRIER, BOTH_GROUPS ? 256 : 128); // none reads the ring any more
    UNROLL for (int quad = 0; quad < QUADS; quad++) {
        Words<4> words;
        UNROLL for (int j = 0; j < 4; j++) words.word[j] = encode<SUM>(sum(quad, j)), sum(quad, j) = 0;
        store_shared(mine + quad * 128 * 16, words);
    }
    sync_cluster();
    const bool adds = slice == group % slices;
    NO_UNROLL for (int from = 0; adds && from < slices; from++) {
        UNROLL for (int first = 0; first < QUADS; first += AT_ONCE) {
            Words<4> words[AT_ONCE];
            UNROLL for (int i = 0; i < AT_ONCE; i++) words[i] = load_in_block(mine + (first + i) * 128 * 16, from);
            UNROLL for (int i = 0; i < 4 * AT_ONCE; i++) sum(first + i / 4, i % 4) +=
                decode<SUM>(words[i / 4].word[i % 4]);
        }
    }
    sync_cluster();
    return adds;
}
