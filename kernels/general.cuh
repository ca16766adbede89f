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

    // Calls body(element, leads) in every thread alike; only a thread that `leads` may store.
    template <class Index, class Body> DEVICE void for_each(Index count, Body body) const {
        wait_for_previous_kernel();

        NO_UNROLL for (Index first = block_index() * teams; first < count; first += block_count() * teams)
            body(least(first + number, count - 1), member == 0 && first + number < count);
        let_next_kernel_start();
    }
};
