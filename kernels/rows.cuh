// A general kernel in which a team of threads takes each row: it reduces the row, and then uses the results. Its
// members hold their runs of the row in registers meanwhile, if those fit.
#pragma once

#include "indexing.cuh"
#include "reducers.cuh"

// Behind a kernel whose blocks take several turns, the next one's would land wherever room came first, apart from the
// neighbours whose loads they share.
template <class Index> DEVICE void let_next_kernel_start_if_brief(Index count, Index in_turn, int blocks = 1) {
    if (count <= block_count() / blocks * in_turn)
        let_next_kernel_start();
}

// COUNT adjacent elements, undecoded. They move in vectors of up to 16 bytes, to which they are aligned.
template <Type T, int COUNT> struct Run {
    static constexpr int SIZE = COUNT * BYTES<T>, UNIT = SIZE < 16 ? SIZE : 16, UNIT_WORDS = (UNIT + 3) / 4;
    u32 words[(SIZE + 3) / 4];

    template <class Index> static DEVICE Run load(const char *tensor, Index offset) {
        Run run;
        UNROLL for (int unit = 0; unit < SIZE / UNIT; unit++) {
            const auto loaded = load_global<Bytes<UNIT>>(tensor + i64(offset) * BYTES<T> + unit * UNIT);
            if constexpr (UNIT <= 4)
                run.words[0] = loaded;
            else
                UNROLL for (int j = 0; j < UNIT_WORDS; j++) run.words[unit * UNIT_WORDS + j] = loaded.word[j];
        }
        return run;
    }

    DEVICE Value<T> at(int i) const {
        if constexpr (BYTES<T> == 8)
            return words[2 * i] | u64(words[2 * i + 1]) << 32;
        else
            return decode<T>(words[i * BYTES<T> / 4], i * BYTES<T> % 4 / BYTES<T>);
    }
};

template <Type T, class Index, class From, int COUNT>
DEVICE void store_run(char *tensor, Index offset, const From (&values)[COUNT]) {
    using Packed = Run<T, COUNT>;
    constexpr int IN_UNIT = Packed::UNIT / BYTES<T>;
    UNROLL for (int first = 0; first < COUNT; first += IN_UNIT) {
        Words<Packed::UNIT_WORDS> words = {};
        UNROLL for (int j = 0; j < IN_UNIT; j++) {
            if constexpr (BYTES<T> == 8)
                words.word[2 * j] = u32(encode<T>(values[first + j])),
                               words.word[2 * j + 1] = u32(encode<T>(values[first + j]) >> 32);
            else if constexpr (BYTES<T> == 4)
                words.word[j] = encode<T>(values[first + j]);
            else if (j % 2 == 0)
                words.word[j * BYTES<T> / 4] |= encode_pair<T>(values[first + j], values[first + j + 1])
                                                << j * BYTES<T> % 4 * 8;
        }
        store_global(tensor + (i64(offset) + first) * BYTES<T>, words);
    }
}

// A team has so many members IN_BLOCK, in each of its BLOCKS.
template <int THREADS, int IN_BLOCK, int BLOCKS = 1> struct RowTeam {
    static constexpr int MEMBERS = IN_BLOCK * BLOCKS, TEAMS = THREADS / IN_BLOCK, WARPS = (IN_BLOCK + 31) / 32;
    int member = u32(block_index()) % BLOCKS * IN_BLOCK + u32(thread_index()) % IN_BLOCK;

    // Calls body(row, exists) in every thread alike. The last row stands in for those past the end.
    template <class Index, class Body> DEVICE void for_each_row(Index count, Body body) const {
        wait_for_previous_kernel();
        let_next_kernel_start_if_brief(count, Index(TEAMS), BLOCKS);
        NO_UNROLL for (Index first = Index(block_index() / BLOCKS) * TEAMS; first < count;
                       first += Index(block_count() / BLOCKS) * TEAMS) {
            const Index row = first + u32(thread_index()) / IN_BLOCK;
            body(least(row, count - 1), row < count);
        }
    }

    // Calls body(turn, first) for this member's runs of a row. All have TURNS or one fewer, or it is 0 and leaves that
    // open.
    // A test before each keeps the turns APART, so that a long row is not all decoded at once.
    template <int RUN, int TURNS, bool APART, class Index, class Body>
    DEVICE void for_each_run(Index count, Body body) const {
        constexpr int AT_ONCE = TURNS ? TURNS : RUN > 1 ? 2 : 8;
        Index start = member * RUN;
        do {
            UNROLL for (int turn = 0; turn < AT_ONCE; turn++) {
                const Index first = start + turn * MEMBERS * RUN;
                if ((!APART && turn + 1 < TURNS) || first < count)
                    body(turn, first);
            }
        } while (TURNS == 0 && (start += AT_ONCE * MEMBERS * RUN) < count);
    }

    DEVICE void sync() const {
        if constexpr (WARPS > 1)
            sync_block();
        else
            sync_warp();
    }

    // Leaves every member with the state of all those in its block, merged in a fixed order.
    template <class State> DEVICE void share(State &state) const {
        merge_lanes < MEMBERS<32 ? MEMBERS : 32>(state);
        if constexpr (WARPS > 1) {
            const u32 warp = u32(thread_index()) / 32;
            if (member % 32 == 0)
                store_state(shared_base() + warp * sizeof(State), state);
            sync_block();
            state = load_state<State>(shared_base() + (warp / WARPS * WARPS + member % WARPS) * sizeof(State));
            merge_lanes<WARPS>(state);
            sync_block();
        }
    }
};
