// The state of each reduction. All start as the reduction of nothing; `add` takes one element, with its position
// among those reduced, and `merge` is commutative, so lanes that exchange states end with the same bits.
#pragma once

#include "formats.cuh"
#include "indexing.cuh"
#include "math.cuh"
#include "ptx/threads.cuh"

template <class To, class From> DEVICE To same_bits(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    const union {
        From from;
        To to;
    } both = {from};
    return both.to;
}

DEVICE float extreme(float, bool highest) { return bits_float(highest ? INFINITY_BITS : SIGN_BIT | INFINITY_BITS); }
DEVICE int extreme(int, bool highest) { return int(highest ? ~SIGN_BIT : SIGN_BIT); }
DEVICE i64 extreme(i64, bool highest) { return i64(highest ? ~0ull >> 1 : 1ull << 63); }

template <class T> struct Sum {
    T total = 0;
    DEVICE void add(T x, int = 0) { total = op_add(total, x); }
    DEVICE void merge(Sum other) { add(other.total); }
    DEVICE T result() const { return total; }
};

template <class T, bool MAXIMUM> struct Extreme {
    T best = extreme(T(), !MAXIMUM);
    DEVICE void add(T x, int = 0) { best = MAXIMUM ? op_maximum(best, x) : op_minimum(best, x); }
    DEVICE void merge(Extreme other) { add(other.best); }
    DEVICE T result() const { return best; }
};
template <class T> using Max = Extreme<T, true>;
template <class T> using Min = Extreme<T, false>;

// NaN is the extreme, and the first of equals wins.
template <class T, bool MAXIMUM> struct ExtremePosition {
    T best = extreme(T(), !MAXIMUM);
    Choose<sizeof(T) == 8, i64, int> position = extreme(0, true); // as wide as `best`, so that there is no padding
    DEVICE void add(T x, int at) {
        bool no_worse = (MAXIMUM ? x >= best : x <= best) | (x != x);
        bool no_better = (MAXIMUM ? x <= best : x >= best) | (best != best);
        bool wins = no_worse & (!no_better | (at < position));
        best = wins ? x : best;
        position = wins ? at : position;
    }
    // The same in half the instructions, for positions that only grow. The bits of `best` change only for a winner,
    // since every NaN comes out of op_minimum alike, and adding zero makes -0 into +0.
    DEVICE void add_in_order(T x, int at, bool is_first) {
        const T next = MAXIMUM ? op_maximum(best, op_add(x, T())) : op_minimum(best, op_add(x, T()));
        position = is_first | (same_bits<Unsigned<T>>(next) != same_bits<Unsigned<T>>(best)) ? at : position;
        best = next;
    }
    DEVICE void merge(ExtremePosition other) { add(other.best, other.position); }
    DEVICE T peak() const { return best; }
    DEVICE int result() const { return position; }
};
template <class T> using ArgMax = ExtremePosition<T, true>;
template <class T> using ArgMin = ExtremePosition<T, false>;

template <int COUNT> DEVICE float highest_of(const float *values) {
    if constexpr (COUNT == 1)
        return values[0];
    else
        return op_maximum(highest_of<COUNT / 2>(values), highest_of<COUNT / 2>(values + COUNT / 2));
}

// The sum of exp(x - best), the highest x. The fast exponential's error grows with the distance from that, but more
// slowly than the term shrinks.
template <bool LOGARITHM> struct Exponentials {
    float best = extreme(0.0f, false), sum = 0;
    DEVICE void merge(Exponentials other) {
        float rise = other.best == best ? 0.0f : op_subtract(other.best, best); // equal infinities would give NaN
        float scale = ex2_approx(op_multiply(op_abs(rise), -maths::LOG2_E));
        bool higher = rise > 0;
        sum = fused_multiply_add(higher ? sum : other.sum, scale, higher ? other.sum : sum);
        best = higher ? other.best : best;
    }
    DEVICE void add(float x) { merge({x, 1.0f}); }
    DEVICE void add(float highest, float partial) {
        merge({highest, op_abs(highest) <= maths::LARGEST ? partial : 1.0f});
    }
    // Half the work of adding them one by one.
    template <int COUNT> static DEVICE Exponentials of(const float (&values)[COUNT]) {
        Exponentials all = {highest_of<COUNT>(values)};
        UNROLL for (float x : values) all.sum =
            op_add(all.sum, ex2_approx(op_multiply(op_subtract(x, all.best), maths::LOG2_E)));
        return {all.best, op_abs(all.best) <= maths::LARGEST ? all.sum : 1.0f};
    }
    DEVICE float peak() const { return sum != sum ? sum : best; }
    DEVICE float result() const {
        return op_add(LOGARITHM ? best : op_subtract(best, best), LOGARITHM ? op_log(sum) : sum);
    }
};
template <class T> using LogSumExp = Exponentials<true>;
template <class T> using SumExp = Exponentials<false>;

// Networks that put COUNT keys, a power of two, in falling order.
template <int COUNT> struct Sorter {
    static DEVICE void order(u64 &first, u64 &second) {
        const u64 low = least(first, second);
        first ^= second ^ low, second = low; // `greatest` would compare them again
    }

    // They fall and then rise, as a bitonic merge needs.
    static DEVICE void sort_valley(u64 *keys) {
        if constexpr (COUNT > 1) {
            UNROLL for (int j = 0; j < COUNT / 2; j++) order(keys[j], keys[j + COUNT / 2]);
            UNROLL for (int first = 0; first < COUNT; first += COUNT / 2) Sorter<COUNT / 2>::sort_valley(keys + first);
        }
    }

    // Batcher's merge of two sorted halves, whose keys lie STEP apart.
    template <int STEP> static DEVICE void merge_halves(u64 *keys) {
        if constexpr (COUNT > 2) {
            UNROLL for (int odd = 0; odd < 2; odd++)
                Sorter<COUNT / 2>::template merge_halves<2 * STEP>(keys + odd * STEP);
        }
        UNROLL for (int j = COUNT > 2; j + 1 < COUNT; j += 2) order(keys[j * STEP], keys[(j + 1) * STEP]);
    }

    static DEVICE void sort(u64 *keys) {
        if constexpr (COUNT > 1) {
            UNROLL for (int first = 0; first < COUNT; first += COUNT / 2) Sorter<COUNT / 2>::sort(keys + first);
            merge_halves<1>(keys);
        }
    }
};

template <int COUNT> constexpr int POWER_OF_TWO_FROM = 2 * POWER_OF_TWO_FROM<(COUNT + 1) / 2>;
template <> constexpr int POWER_OF_TWO_FROM<1> = 1;

// The COUNT greatest elements, as keys that fall: a value's bits in a rising order, and below them its position,
// inverted, and the sign of a zero, which the order ignores.
template <class T, int COUNT> struct Top {
    static constexpr int PADDED = POWER_OF_TWO_FROM<COUNT>;
    u64 keys[COUNT] = {};

    static DEVICE u64 key_of(int x, int at) { return u64(x ^ SIGN_BIT) << 32 | ~(u32(at) << 1); }
    static DEVICE u64 key_of(float x, int at) {
        const u32 bits = x != x ? ~SIGN_BIT : float_bits(op_add(x, 0.0f));
        return key_of(int(bits ^ u32(int(bits) >> 31) >> 1), at) ^ (float_bits(x) == SIGN_BIT);
    }

    DEVICE void insert(u64 key) {
        UNROLL for (int j = COUNT - 1; j > 0; j--) keys[j] = key > keys[j - 1] ? keys[j - 1]
                                                             : key > keys[j]   ? key
                                                                               : keys[j];
        keys[0] = greatest(keys[0], key);
    }
    DEVICE void add(T x, int at) { insert(key_of(x, at)); }

    // The greater of each key and its mirror image among the others are the greatest half of all.
    template <int OTHERS> DEVICE void merge_sorted(const u64 (&others)[OTHERS]) {
        u64 valley[PADDED];
        UNROLL for (int j = 0; j < PADDED; j++) {
            const int mirror = PADDED - 1 - j;
            valley[j] = greatest(j < COUNT ? keys[j] : 0, mirror < OTHERS ? others[mirror] : 0);
        }
        Sorter<PADDED>::sort_valley(valley);
        UNROLL for (int j = 0; j < COUNT; j++) keys[j] = valley[j];
    }
    DEVICE void merge(const Top &other) { merge_sorted(other.keys); }

    DEVICE const Top &result() const { return *this; }
    DEVICE int place_at(int number) const { return ~u32(pick(keys, number)) >> 1; }
    DEVICE T value_at(int number) const { return value_of(pick(keys, number), T()); }

    static DEVICE int value_of(u64 key, int) { return int(u32(key >> 32) ^ SIGN_BIT); }
    static DEVICE float value_of(u64 key, float) {
        const int order = value_of(key, 0);
        return bits_float(key & 1 ? order ^ u32(order >> 31) >> 1 : SIGN_BIT);
    }
};

// A state as plain words, for shuffles and shared memory.
template <class State> using StateWords = Words<sizeof(State) / 4>;

template <class State> DEVICE State state_from_lane_xor(State state, int lane_mask) {
    auto words = same_bits<StateWords<State>>(state);
    UNROLL for (u32 &word : words.word) word = shuffle_xor(word, lane_mask);
    return same_bits<State>(words);
}

template <class T, int COUNT> DEVICE Top<T, COUNT> state_from_lane_xor(Top<T, COUNT> state, int lane_mask) {
    UNROLL for (u64 &key : state.keys) key = state_from_lane_xor(key, lane_mask);
    return state;
}

// Every lane of each aligned group of LANES ends with the whole group's state.
template <int LANES, class State> DEVICE void merge_lanes(State &state) {
    UNROLL for (int mask = 1; mask < LANES; mask *= 2) state.merge(state_from_lane_xor(state, mask));
}

template <class State> constexpr bool IS_TOP = false;
template <class T, int COUNT> constexpr bool IS_TOP<Top<T, COUNT>> = true;

template <class State> DEVICE void store_state(Shared to, State state) {
    if constexpr (IS_TOP<State>)
        UNROLL for (u32 j = 0; j < sizeof state / 8; j++) store_shared(to + 8 * j, state.keys[j]);
    else
        store_shared(to, same_bits<StateWords<State>>(state));
}
template <class State> DEVICE State load_state(Shared from) {
    if constexpr (IS_TOP<State>) {
        State state;
        UNROLL for (u32 j = 0; j < sizeof state / 8; j++) state.keys[j] = load_shared<u64>(from + 8 * j);
        return state;
    } else {
        return same_bits<State>(load_shared<StateWords<State>>(from));
    }
}

// Word by word, since a choice between whole structs would move them to local memory.
template <class State> DEVICE State select_state(bool first, State a, State b) {
    auto chosen = same_bits<StateWords<State>>(a), other = same_bits<StateWords<State>>(b);
    UNROLL for (u32 j = 0; j < sizeof(State) / 4; j++) chosen.word[j] = first ? chosen.word[j] : other.word[j];
    return same_bits<State>(chosen);
}

// Selects and does not branch, since a branch for each element would keep neighbours from overlapping.
template <class State, class... Element> DEVICE void add_if(bool inside, State &state, Element... element) {
    State added = state;
    added.add(element...);
    state = select_state(inside, added, state);
}

template <class T, int COUNT> DEVICE void add_if(bool inside, Top<T, COUNT> &state, T x, int at) {
    state.insert(inside ? state.key_of(x, at) : 0);
}
