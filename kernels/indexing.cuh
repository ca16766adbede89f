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
