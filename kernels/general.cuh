// The general kernel: a loop over the elements of its outputs, which runs whatever the product's kernel cannot.
#pragma once

#include "indexing.cuh"
#include "random.cuh"
#include "reducers.cuh"
#include "rows.cuh"
#if EVT_ARCH == 90
#include "rows_in_clusters.cuh"
#endif

// The threads that share one element's reductions.
template <int THREADS> struct Team {
    int size, teams;
    int spacing; // of the members' threads
    int number, member;

    // Members are adjacent where the reduced axis is contiguous, and teams are where the outputs' is.
    DEVICE Team(int size_log2, bool adjacent) : size(1 << size_log2), teams(THREADS >> size_log2) {
        spacing = adjacent ? 1 : teams;
        number = adjacent ? thread_index() >> size_log2 : thread_index() & (teams - 1);
        member = adjacent ? thread_index() & (size - 1) : u32(thread_index() << size_log2) / THREADS;
    }

    static DEVICE Team alone() { return {0, false}; }

    // Leaves the whole team's state, merged in a fixed order, with member 0. The whole block must call it.
    template <class State> DEVICE void merge(State &state) const {
        constexpr int ROOM = greatest<int>(sizeof(State), 8);
        Shared mine = shared_base() + thread_index() * ROOM;
        store_state(mine, state);
        NO_UNROLL for (int half = size / 2; half > 0; half /= 2) {
            sync_block();
            if (member < half) {
                state.merge(load_state<State>(mine + half * spacing * ROOM));
                store_state(mine, state);
            }
        }
        sync_block();
    }

    // Calls body(step, inside) for this member's steps, in order and several at once, so that their loads are in flight
    // together. The last step stands in for those past the end, which are not `inside`.
    template <bool SEVERAL, class Index, class Body> DEVICE void for_each_step(Index count, Body body) const {
        Index step = member;
        if constexpr (SEVERAL) {
            NO_UNROLL for (; step + 4 * size < count; step += 8 * size) take_steps<8>(step, count, body);
            if (step < count)
                take_steps<4>(step, count, body);
        } else {
            NO_UNROLL for (; step < count; step += size) body(step, true);
        }
    }

    template <int STEPS, class Index, class Body> DEVICE void take_steps(Index first, Index count, Body body) const {
        UNROLL for (int j = 0; j < STEPS; j++)
            body(least<Index>(first + j * size, count - 1), first + j * size < count);
    }

    // compute(element) is called in every thread alike, and returns a function that stores its results. All loads thus
    // come before any store, which may be in place, and those of WAYS elements are in flight together.
    template <class Index, int WAYS, class Compute> DEVICE void for_each(Index count, Compute compute) const {
        wait_for_previous_kernel();
        const Index span = WAYS * teams;
        let_next_kernel_start_if_brief(count, span);
        NO_UNROLL for (Index first = block_index() * span; first < count; first += block_count() * span) {
            visit<WAYS>(first + number, count, compute);
        }
    }

    template <int WAYS, class Index, class Compute>
    DEVICE void visit(Index element, Index count, Compute compute) const {
        const auto store_results = compute(least(element, count - 1));
        if constexpr (WAYS > 1)
            visit<WAYS - 1>(element + teams, count, compute);
        if (member == 0 && element < count)
            store_results();
    }
};

// How many of the `length` elements from `start` on, which fall, come before the key. NaN is the greatest.
template <Type T, class Index>
DEVICE int count_ahead(const char *run, Index start, Value<T> key, int length, bool counts_equals) {
    int low = 0;
    NO_UNROLL while (low < length) {
        const int middle = low + (length - low) / 2;
        const Value<T> x = load<T>(run, start + middle);
        if (counts_equals ? (x >= key) | (x != x) : !(x <= key) & (key == key))
            low = middle + 1;
        else
            length = middle;
    }
    return low;
}
