// Mixed-radix arithmetic for generated addresses. Unsigned division is the cheaper kind, and positions are only
// negative where nothing is accessed.
#pragma once

#include "base.cuh"

template <class Index> using Unsigned = Choose<sizeof(Index) == 8, u64, u32>;

template <class Index> DEVICE Index top_digit(Index position, Unsigned<Index> stride) {
    return Index(Unsigned<Index>(position) / stride);
}

template <class Index> DEVICE Index digit(Index position, Unsigned<Index> stride, Unsigned<Index> radix) {
    return Index(Unsigned<Index>(position) / stride % radix);
}

template <class Index> DEVICE bool within(Index position, Unsigned<Index> extent) {
    return Unsigned<Index>(position) < extent;
}

// For a place that a tensor gives, which may be any integer.
template <class Index, class Integer> DEVICE bool is_place(Integer place, Index extent) {
    using Wide = Choose<sizeof(Index) == 8 || sizeof(Integer) == 8, i64, int>;
    return within(Wide(place), Wide(extent));
}

template <class Index, class Integer> DEVICE Index chosen_place(Integer place, Index extent) {
    return is_place(place, extent) ? Index(place) : 0;
}

// values[index], without indexing registers.
template <class T, int COUNT> DEVICE T pick(const T (&values)[COUNT], int index) {
    T picked = values[0];
    UNROLL for (int j = 1; j < COUNT; j++) picked = index == j ? values[j] : picked;
    return picked;
}
