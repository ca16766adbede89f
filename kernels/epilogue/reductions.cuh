// Reductions within a tile: in registers, then across a warp's lanes, then across a warpgroup's warps, always in the
// same order. The visitor adds only elements that lie inside the tensor.
#pragma once

#include "epilogue/place.cuh"
#include "reducers.cuh"

// One result for each row and each GROUP columns, a multiple of 8. A row lives in four lanes, and all get the result.
template <class Config, class State, int GROUP> struct RowReduction {
    State states[Config::BLOCKS][2][Place<Config>::COLUMNS / GROUP];

    DEVICE State &at(const Patch<Config> &patch, int i) {
        return states[patch.block][patch.half(i)][(patch.chunk * PATCH_COLUMNS + i / 4 * 8) / GROUP];
    }

    // A rolled loop, which has whole rows as its groups, keeps the states of its present block first.
    DEVICE State &running(const Patch<Config> &patch, int i) {
        return Config::ROLLED ? states[0][patch.half(i)][0] : at(patch, i);
    }

    DEVICE void finish_patch(const Patch<Config> &) {
        UNROLL for (int half = 0; Config::ROLLED && half < 2; half++) {
            const State first = states[0][half][0];
            states[0][half][0] = states[Config::BLOCKS - 1][half][0];
            states[Config::BLOCKS - 1][half][0] = first;
        }
    }

    DEVICE void finish() {
        UNROLL for (auto &block : states) {
            UNROLL for (auto &row : block) { UNROLL for (State &state : row) merge_lanes<4>(state); }
        }
    }
};

// logsumexp or sumexp along the rows, which gathers a thread's elements so as to find their peak first.
template <class Config, class State> struct RowExponentials : RowReduction<Config, State, Place<Config>::COLUMNS> {
    // The widest tiles leave few registers.
    static constexpr int AT_ONCE =
        Config::INVARIANT || Place<Config>::PATCHES * Config::PARTS > 4 ? 16 : PATCH_ELEMENTS;
    float pending[2][AT_ONCE / 2];

    DEVICE void add(const Patch<Config> &patch, int i, bool inside, float value) {
        pending[patch.half(i)][i % AT_ONCE / 4 * 2 + i % 2] = inside ? value : extreme(value, false);
        UNROLL for (int half = 0; (i + 1) % AT_ONCE == 0 && half < 2; half++) {
            this->running(patch, 2 * half).merge(State::of(pending[half]));
        }
    }
};

// topk along the rows, which sorts a few of a thread's elements and merges them: half the work of inserting each.
template <class Config, class State> struct RowTops : RowReduction<Config, State, Place<Config>::COLUMNS> {
    static constexpr int AT_ONCE = least(greatest(State::PADDED, 2), 8);
    u64 pending[2][AT_ONCE];

    template <class T> DEVICE void add(const Patch<Config> &patch, int i, bool inside, T value, int position) {
        pending[patch.half(i)][i % (2 * AT_ONCE) / 4 * 2 + i % 2] = inside ? State::key_of(value, position) : 0;
        UNROLL for (int half = 0; (i + 1) % (2 * AT_ONCE) == 0 && half < 2; half++) {
            Sorter<AT_ONCE>::sort(pending[half]);
            this->running(patch, 2 * half).merge_sorted(pending[half]);
        }
    }
};

// Calls body(patch, i) for the first element of each row and GROUP columns, in the one lane that holds it.
template <int GROUP, bool ONCE_IN_CLUSTER = false, class Config, class Body>
DEVICE void for_each_group(const Place<Config> &place, Body body) {
    if (lane_index() % 4 == 0 && (!ONCE_IN_CLUSTER || Cluster<Config>::column() == 0)) {
        UNROLL for (int column = 0; column < Place<Config>::COLUMNS; column += GROUP) {
            UNROLL for (int row = 0; row < 2 * Config::BLOCKS; row++) {
                body(place.patch(column / PATCH_COLUMNS * Config::BLOCKS + row / 2),
                     column % PATCH_COLUMNS / 2 + row % 2 * 2);
            }
        }
    }
    sync_warp();
}

// Merges the four warps' states, lane by lane, through their staging buffers. They share the work of calling
// emit(index, state) for each.
template <class Config, class State, int COUNT, class Staging, class Emit>
DEVICE void merge_warps(const State (&states)[COUNT], int warp, Staging &staging, Emit emit) {
    static_assert(32 * sizeof states <= Config::STAGING_BYTES);
    const Shared mine = staging.base + lane_index() * sizeof(State), first = mine - warp % 4 * Config::STAGING_BYTES;
    staging.drain();
    UNROLL for (int index = 0; index < COUNT; index++) store_state(mine + index * 32 * sizeof(State), states[index]);
    sync_warpgroup(warp / 4);
    for (int index = warp % 4; index < COUNT; index += 4) {
        State total;
        UNROLL for (int from = 0; from < 4; from++) {
            total.merge(load_state<State>(first + from * Config::STAGING_BYTES + index * 32 * sizeof(State)));
        }
        emit(index, total);
    }
    staging.fence();
    sync_warpgroup(warp / 4);
}

// One result for each column of a warpgroup's rows.
template <class Config, class State> struct ColumnReduction {
    State states[16], kept[2 * Place<Config>::CHUNKS];

    DEVICE State &running(const Patch<Config> &, int i) { return states[i / 4 * 2 + i % 2]; }

    // A column lives in eight lanes. Each exchange halves the columns that a lane carries, down to the two it keeps.
    template <int HALF> DEVICE void exchange() {
        const bool upper = lane_index() & 2 * HALF;
        UNROLL for (int j = 0; j < HALF; j++) {
            const State low = states[j], high = states[j + HALF];
            states[j] = select_state(upper, high, low);
            states[j].merge(state_from_lane_xor(select_state(upper, low, high), 2 * HALF));
        }
    }

    DEVICE void finish_patch(const Patch<Config> &patch) {
        if (patch.block < Config::BLOCKS - 1)
            return;
        exchange<8>();
        exchange<4>();
        exchange<2>();
        UNROLL for (int j = 0; j < 2 * Place<Config>::CHUNKS; j++) {
            kept[j] = select_state(j / 2 == patch.chunk, states[j % 2], kept[j]);
        }
        UNROLL for (State &state : states) state = State();
    }

    template <class Staging, class Emit> DEVICE void finish(const Place<Config> &place, Staging &staging, Emit emit) {
        merge_warps<Config>(kept, place.warp, staging,
                            [&](int index, State total) { emit(place.kept_column(index / 2, index % 2), total); });
    }
};

// One result for all of a warpgroup's share of a tile.
template <class Config, class State> struct TileReduction {
    State states[1];

    DEVICE State &running(const Patch<Config> &, int) { return states[0]; }
    DEVICE void finish_patch(const Patch<Config> &) {}

    template <class Staging, class Emit> DEVICE void finish(const Place<Config> &place, Staging &staging, Emit emit) {
        merge_lanes<32>(states[0]);
        merge_warps<Config>(states, place.warp, staging, [&](int, State total) {
            if (lane_index() == 0)
                emit(place.left, total);
        });
    }
};
