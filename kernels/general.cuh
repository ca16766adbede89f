// The general kernel: a loop over the elements of its outputs, which runs whatever the product's kernel cannot.
#pragma once

#include "indexing.cuh"
#include "random.cuh"
#include "reducers.cuh"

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

    // Leaves the whole team's state, merged in a fixed order, with member 0. The whole block must call it.
    template <class State> DEVICE void merge(State &state) const {
        Shared mine = shared_base() + thread_index() * 8;
        NO_UNROLL for (int half = size / 2; half > 0; half /= 2) {
            store_state(mine, state);
            sync_block();
            if (member < half)
                state.merge(load_state<State>(mine + half * spacing * 8));
            sync_block();
        }
    }

    // compute(element) is called in every thread alike, and returns a function that stores its results. All loads thus
    // come before any store, which may be in place, and those of WAYS elements are in flight together.
    template <class Index, int WAYS, class Compute> DEVICE void for_each(Index count, Compute compute) const {
        wait_for_previous_kernel();
        const Index span = WAYS * teams;
        NO_UNROLL for (Index first = block_index() * span; first < count; first += block_count() * span) {
            visit<WAYS>(first + number, count, compute);
        }
        let_next_kernel_start();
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
