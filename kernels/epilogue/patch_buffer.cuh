// One patch of a tensor in shared memory, laid out as TMA boxes, and its ways to and from the threads' registers.
// With WAYS = 2, each column holds two adjacent elements of the tensor. Only SPAN columns at a time are adjacent in the
// tensor, as in the halves of narrow heads. If the spans of an input are all the same, it REPEATS, and only one is
// held.
#pragma once

#include "epilogue/place.cuh"

template <class Config, Type T, int WAYS = 1, int SPAN = PATCH_COLUMNS, bool REPEATS = false> struct PatchBuffer {
    static constexpr bool PAIRED = Patch<Config>::PAIRED;
    static constexpr int COLUMNS = REPEATS ? SPAN : PATCH_COLUMNS, COLUMN_BYTES = WAYS * BYTES<T>;
    static constexpr int BOX_ROW_BYTES = SPAN * COLUMN_BYTES < 128 ? SPAN * COLUMN_BYTES : 128;
    static constexpr int BOX_BYTES = PATCH_ROWS * BOX_ROW_BYTES, BOX_COLUMNS = BOX_ROW_BYTES / COLUMN_BYTES;
    static constexpr int BOXES = COLUMNS / BOX_COLUMNS;
    // A run is what a thread holds side by side. Runs go down the two row halves, then along the row.
    static constexpr int RUN_COLUMNS = PAIRED ? 1 : 2, RUN_BYTES = RUN_COLUMNS * COLUMN_BYTES;
    static constexpr int RUNS = PATCH_ELEMENTS / RUN_COLUMNS, RUN_WORDS = (RUN_BYTES + 3) / 4;
    static constexpr int USED_RUNS = RUNS * Config::USED_COLUMNS / PATCH_COLUMNS;
    static constexpr int HELD_RUNS = RUNS * COLUMNS / PATCH_COLUMNS;
    Shared base;

    // `row` and `byte` differ between lanes, and `further` bytes, a constant, share no bit with `byte`.
    DEVICE Shared address(int row, int byte, int further = 0) const {
        const u32 in_box = swizzled<BOX_ROW_BYTES>(row * BOX_ROW_BYTES + u32(byte) % BOX_ROW_BYTES);
        return base + (in_box ^ further % BOX_ROW_BYTES) +
               (u32(byte) / BOX_ROW_BYTES + further / BOX_ROW_BYTES) * BOX_BYTES;
    }
    DEVICE Shared run_address(int run) const {
        return address(lane_index() / 4, lane_index() % 4 * RUN_BYTES, run / 2 * 4 * RUN_BYTES) +
               run % 2 * 8 * BOX_ROW_BYTES;
    }
    // For ldmatrix and stmatrix, which move four 4-byte runs at once.
    DEVICE Shared matrix_address(int run) const { return address(lane_index() % 16, lane_index() / 16 * 16, run * 8); }

    static DEVICE int element_of(int run, int column) {
        return PAIRED ? run / 4 * 4 + run % 2 * 2 + run / 2 % 2 : 2 * run + column;
    }

    // A patch of an input, still packed.
    struct Registers {
        u32 words[HELD_RUNS * RUN_WORDS];
        DEVICE Value<T> at(int i) const {
            const int run = PAIRED ? element_of(i, 0) : i / 2, byte = PAIRED ? 0 : i % 2 * BYTES<T>;
            const u32 *word = words + run % HELD_RUNS * RUN_WORDS + byte / 4;
            if constexpr (BYTES<T> == 8)
                return word[0] | u64(word[1]) << 32;
            else
                return decode<T>(*word, byte % 4 / BYTES<T>);
        }
    };

    DEVICE Registers read() const {
        Registers registers;
        UNROLL for (int run = 0; run < HELD_RUNS; run++) {
            u32 *words = registers.words + run * RUN_WORDS;
            if constexpr (RUN_BYTES == 4) {
                if (run % 4 == 0)
                    load_matrices<false>(words, matrix_address(run));
            } else if constexpr (RUN_BYTES > 4) {
                const auto loaded = load_shared<Words<RUN_WORDS>>(run_address(run));
                UNROLL for (int j = 0; j < RUN_WORDS; j++) words[j] = loaded.word[j];
            } else {
                words[0] = load_shared<Bytes<RUN_BYTES>>(run_address(run));
            }
        }
        return registers;
    }

    template <class From>
    static DEVICE Bytes<RUN_BYTES> encode_run(const From (&values)[PATCH_ELEMENTS][WAYS], int run) {
        constexpr int COUNT = RUN_COLUMNS * WAYS;
        auto value = [&](int place) { return values[element_of(run, place / WAYS)][place % WAYS]; };
        Words<RUN_WORDS> packed = {};
        UNROLL for (int place = 0; place < COUNT; place++) {
            if constexpr (BYTES<T> == 8)
                packed.word[2 * place] = u32(encode<T>(value(place))),
                                packed.word[2 * place + 1] = u32(encode<T>(value(place)) >> 32);
            else if constexpr (BYTES<T> == 4 || COUNT == 1)
                packed.word[place] = encode<T>(value(place));
            else if (place % 2 == 0)
                packed.word[place * BYTES<T> / 4] |= encode_pair<T>(value(place), value(place + 1))
                                                     << place * BYTES<T> % 4 * 8;
        }
        if constexpr (RUN_BYTES > 4)
            return packed;
        else
            return packed.word[0];
    }

    template <class From> DEVICE void write(const From (&values)[PATCH_ELEMENTS][WAYS]) const {
#if EVT_ARCH == 90
        if constexpr (RUN_BYTES == 4) {
            UNROLL for (int run = 0; run < USED_RUNS; run += 4) {
                u32 words[4];
                UNROLL for (int j = 0; j < 4; j++) words[j] = encode_run(values, run + j);
                store_matrices(matrix_address(run), words);
            }
        } else
#endif
        {
            UNROLL for (int run = 0; run < USED_RUNS; run++) store_shared(run_address(run), encode_run(values, run));
        }
    }
};
