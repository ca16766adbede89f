// Values that a visitor gets more cheaply than element by element. Inputs are fetched during the mainloop, and stay
// undecoded until they are used, so that nothing there waits for them.
#pragma once

#include "epilogue/place.cuh"
#include "random.cuh"

// An input that varies only down the rows.
template <class Config, Type T> struct RowVector {
    Bits<T> bits[2][Config::BLOCKS];

    template <class Fetch> DEVICE void prefetch(const Place<Config> &place, Fetch fetch) {
        UNROLL for (int block = 0; block < Config::BLOCKS; block++) {
            UNROLL for (int half = 0; half < 2; half++) bits[half][block] = fetch(place.patch(block).row(2 * half));
        }
    }
    DEVICE Value<T> at(const Patch<Config> &patch, int i) const {
        return decode<T>(pick(bits[patch.half(i)], patch.block));
    }
};

// An input that varies only along the columns. Each is fetched by one lane, and shuffles deal them out.
template <class Config, Type T> struct ColumnVector {
    Bits<T> kept[2][Place<Config>::CHUNKS], dealt[2];

    template <class Fetch> DEVICE void prefetch(const Place<Config> &place, Fetch fetch) {
        UNROLL for (int chunk = 0; chunk < Place<Config>::CHUNKS; chunk++) {
            UNROLL for (int which = 0; which < 2; which++) kept[which][chunk] = fetch(place.kept_column(chunk, which));
        }
    }

    // The whole warp calls it for each i in turn.
    DEVICE Value<T> at(const Patch<Config> &patch, int i) {
        const Bits<T> mine[] = {pick(kept[0], patch.chunk), pick(kept[1], patch.chunk)};
        const int keeper = i / 4 * 4 + lane_index() % 4;
        if constexpr (BYTES<T> < 4) {
            if (i % 4 == 0)
                dealt[0] = shuffle_from(mine[0] | mine[1] << 8 * BYTES<T>, keeper);
            return decode<T>(dealt[0], i % 2);
        } else {
            if (i % 4 < 2) {
                dealt[i % 2] = shuffle_from(u32(mine[i % 2]), keeper);
                if constexpr (BYTES<T> == 8)
                    dealt[i % 2] |= u64(shuffle_from(u32(mine[i % 2] >> 32), keeper)) << 32;
            }
            return decode<T>(dealt[i % 2]);
        }
    }
};

// A patch of an input whose rows are gathered, which TMA cannot stage. A thread loads its two columns at once.
template <Type T> struct Pairs {
    WordsOf<2 * BYTES<T>> pairs[PATCH_ELEMENTS / 2];

    template <class Index> DEVICE void load(int i, const char *tensor, Index offset, bool inside) {
        pairs[i / 2] = {};
        if (inside) {
            const auto bits = load_global<Bytes<2 * BYTES<T>>>(tensor + i64(offset) * BYTES<T>);
            if constexpr (BYTES<T> == 4)
                pairs[i / 2] = bits;
            else
                pairs[i / 2].word[0] = bits;
        }
    }

    DEVICE Value<T> at(int i) const {
        return BYTES<T> == 4 ? decode<T>(pairs[i / 2].word[i % 2 * BYTES<T> / 4])
                             : decode<T>(pairs[i / 2].word[0], i % 2);
    }
};

// Random numbers for rows that start on a Philox counter. Two lanes share four columns of two rows: each draws one
// row's four words, and they swap halves.
template <class Config, class Position> struct RandomQuads {
    Patch<Config> patch;
    i64 seed;
    Position position; // of (row, column) among the random tensor's elements
    u32 words[4];

    // The whole warp calls it for each i in turn.
    DEVICE float at(int i) {
        if (i % 4 == 0) {
            const bool odd = lane_index() & 1;
            const Words<4> drawn =
                philox(seed, u64(position(patch.row_at(lane_index() / 4 + 8 * odd), patch.column(i) & ~3)) / 4);
            UNROLL for (int j = 0; j < 2; j++) {
                const u32 received = shuffle_xor(odd ? drawn.word[j] : drawn.word[2 + j], 1);
                words[j] = odd ? received : drawn.word[j];
                words[2 + j] = odd ? drawn.word[2 + j] : received;
            }
        }
        return unit_interval(words[i % 4]);
    }
};

template <class Config, class Position>
DEVICE RandomQuads<Config, Position> random_quads(const Patch<Config> &patch, i64 seed, Position position) {
    return {patch, seed, position};
}

// Brings a full-size input that TMA cannot address into L2. `touch(row, column)` prefetches one element.
template <class Config, class Touch> DEVICE void prefetch_patches(const Place<Config> &place, Touch touch) {
    UNROLL for (int number = 0; number < Place<Config>::PATCHES; number++) {
        const Patch<Config> patch = place.patch(number);
        touch(patch.row_at(lane_index() % PATCH_ROWS), patch.left + lane_index() / PATCH_ROWS * (PATCH_COLUMNS / 2));
    }
}

template <Type T, class Index> DEVICE void prefetch_element(const char *tensor, Index offset, bool inside) {
    if (inside)
        prefetch_global(tensor + (IS_NIBBLE<T> ? offset >> 1 : i64(offset) * BYTES<T>));
}
