// Serial split-K. Every slice leaves its sums in the workspace, and whichever warpgroup arrives last adds them all, in
// the order of the slices, and goes on to the epilogue. None waits for another.
#pragma once

#include "mainloop/tiles.cuh"

struct SliceWorkspace {
    char *sums;
    char *arrivals; // a counter for each warpgroup's share of a tile, zeroed by an earlier kernel
};

// `share` numbers this warpgroup's rows among all tiles, and `flag` is a shared word of its own. True for the last.
template <class Config>
DEVICE bool gather_slices(Accumulators<Config> &accumulators, const SliceWorkspace &workspace, int slices, int slice,
                          i64 share, int group, Shared flag) {
    constexpr Type SUM = IS_FLOAT<Config::A> ? Type::f32 : Type::i32;
    constexpr int COUNT = Accumulators<Config>::COUNT, QUADS = Config::BLOCKS * COUNT / 4;
    constexpr i64 SLICE_BYTES = QUADS * 128 * 16;
    auto sum = [&](int quad, int j) -> auto & { return accumulators.sums[quad * 4 / COUNT][quad * 4 % COUNT + j]; };
    const int thread = thread_index() % 128;
    char *mine = workspace.sums + share * slices * SLICE_BYTES + thread * 16;

    UNROLL for (int quad = 0; quad < QUADS; quad++) {
        Words<4> words;
        UNROLL for (int j = 0; j < 4; j++) words.word[j] = encode<SUM>(sum(quad, j));
        store_global(mine + slice * SLICE_BYTES + quad * 128 * 16, words);
    }
    fence_device();
    sync_warpgroup(group);
    if (thread == 0) {
        store_shared(flag, atomic_add(workspace.arrivals + 4 * share, 1));
        fence_device();
    }
    sync_warpgroup(group);
    if (load_shared<u32>(flag) != u32(slices - 1))
        return false;

    accumulators = {};
    NO_UNROLL for (int from = 0; from < slices; from++) {
        UNROLL for (int quad = 0; quad < QUADS; quad++) {
            Words<4> words = load_global_fresh(mine + from * SLICE_BYTES + quad * 128 * 16);
            UNROLL for (int j = 0; j < 4; j++) sum(quad, j) += decode<SUM>(words.word[j]);
        }
    }
    return true;
}
