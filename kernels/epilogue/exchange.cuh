// Rows that are wider than a tile. The blocks of a cluster take the tiles across them, and each warp sends its states
// to the warps that have the same rows in all the blocks, its own too, which merge them in one order.
//
// Exchanges use two inboxes in turn. A warp cannot be two ahead of another, since it waits for that one's states.
#pragma once

#include "epilogue/place.cuh"
#include "ptx/tma.cuh"
#include "reducers.cuh"

template <class Config> struct Exchange {
    using Cluster = ::Cluster<Config>;
    static constexpr int ROWS = PATCH_ROWS * Config::BLOCKS, INBOX_BYTES = (Config::EXCHANGE_BYTES - 16) / 2;
    Shared base; // of two barriers, and then the inboxes
    u32 turn = 0;

    // The whole warp calls it, before the cluster syncs.
    DEVICE void init() const {
        if (lane_index() < 2)
            barrier_init(base + 8 * lane_index(), 1);
        fence_barrier_init();
    }

    // The four lanes of a row have equal states, before and after. They share the sending, and then the merging.
    template <class State> DEVICE void merge(State (&states)[Config::BLOCKS][2][1]) {
        constexpr int WORDS = sizeof(State) / 4;
        static_assert(Cluster::ACROSS * ROWS * sizeof(State) <= INBOX_BYTES);
        struct Plain {
            u32 words[WORDS];
        };
        const Shared barrier = base + turn % 2 * 8, inbox = base + 16 + turn % 2 * INBOX_BYTES;
        const auto place = [&](int sender, int row, int word) {
            return inbox + 4 * (((word * 2 * Config::BLOCKS + row) * Cluster::ACROSS + sender) * 8 + lane_index() / 4);
        };
        sync_warp();
        if (lane_index() == 0)
            barrier_arrive_expecting(barrier, Cluster::ACROSS * ROWS * sizeof(State));
        for_each_peer([&](int peer) {
            UNROLL for (int row = 0; row < 2 * Config::BLOCKS; row++) {
                const Plain plain = same_bits<Plain>(states[row / 2][row % 2][0]);
                UNROLL for (int word = 0; word < WORDS; word++)
                    store_in_block(place(Cluster::column(), row, word), plain.words[word], barrier,
                                   peer * Cluster::DOWN + Cluster::row());
            }
        });
        barrier_wait(barrier, turn++ / 2 % 2);
        UNROLL for (int row = 0; row < 2 * Config::BLOCKS; row++) {
            State &state = states[row / 2][row % 2][0] = State();
            for_each_peer([&](int peer) {
                Plain plain;
                UNROLL for (int word = 0; word < WORDS; word++) plain.words[word] =
                    load_shared<u32>(place(peer, row, word));
                state.merge(same_bits<State>(plain));
            });
            merge_lanes<4>(state);
        }
    }

    template <class Body> static DEVICE void for_each_peer(Body body) {
        UNROLL for (int first = 0; first < Cluster::ACROSS; first += 4) {
            if (first + lane_index() % 4 < Cluster::ACROSS)
                body(first + lane_index() % 4);
        }
    }
};
