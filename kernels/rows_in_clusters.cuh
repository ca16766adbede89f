// A team that spans a cluster, for rows that one block cannot hold, or that are too few to fill the GPU. Each block
// sends its state to all, which merge them in one order.
//
// Exchanges use two inboxes in turn. A block cannot be two ahead of another, since it waits for that one's state.
#pragma once

#include "ptx/tma.cuh"
#include "rows.cuh"

template <int THREADS, int BLOCKS, int STATE_BYTES> struct ClusterTeam : RowTeam<THREADS, THREADS, BLOCKS> {
    Shared base = shared_base() + THREADS / 32 * STATE_BYTES; // of two barriers, and then the inboxes
    mutable u32 turn = 0;

    DEVICE ClusterTeam() {
        if (thread_index() < 2)
            barrier_init(base + 8 * thread_index(), 1);
        fence_barrier_init();
        sync_cluster<false>();
    }

    DEVICE void sync() const { sync_cluster(); }

    template <class State> DEVICE void share(State &state) const {
        RowTeam<THREADS, THREADS, BLOCKS>::share(state);
        const Shared barrier = base + turn % 2 * 8, inbox = base + 16 + turn % 2 * BLOCKS * STATE_BYTES;
        if (thread_index() == 0)
            barrier_arrive_expecting(barrier, BLOCKS * sizeof(State));
        if (thread_index() < BLOCKS) {
            const auto words = same_bits<StateWords<State>>(state);
            UNROLL for (u32 j = 0; j < sizeof(State) / 4; j++) store_in_block(
                inbox + u32(block_index()) % BLOCKS * sizeof(State) + 4 * j, words.word[j], barrier, thread_index());
        }
        barrier_wait(barrier, turn++ / 2 % 2);
        state = load_state<State>(inbox + u32(thread_index()) % BLOCKS * sizeof(State));
        merge_lanes<BLOCKS>(state);
    }
};
