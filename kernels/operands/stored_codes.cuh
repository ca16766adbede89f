// Codes that nobody has packed, read where the caller stores them: in rising k, with the lowest bits first. A stage has
// boxes of 64 columns, and each thread picks its pairs from those into the order of packed.cuh.
#pragma once

#include "mainloop/tiles.cuh"
#include "ptx/pairs.cuh"

// Config::CODES. Mirrored by the planner, as is the struct.
enum class Codes {
    packed,
    along_k, // a box has a swizzled line for each column
    across,  // words of adjacent k are contiguous along n, and a box has a line of 64 for each
};

struct CodeMatrix {
    const char *data;
    i64 layer_stride, pitch; // in bytes, as is the length
    int length, lines;
};

template <class Config> struct StoredCodes {
    static constexpr int LINE = Config::LINE_BYTES[0], BOX_BYTES = 64 * LINE, BOXES = 2 * Config::TILE_N / 64;
    static constexpr bool ALONG_K = Config::CODES == Codes::along_k;
    int columns[BOXES], layer, step;

    template <class Parameters, class Walk>
    DEVICE StoredCodes(const Parameters &p, const Walk &walk, const Tile &tile)
        : layer(int(p.layers.of(false, tile.batch))), step(tile.slice * p.geometry.steps) {
        UNROLL for (int box = 0; box < BOXES; box++) columns[box] = walk.b_column(tile, 64 * box);
    }

    // Calls load(to, byte, line) with the corner of each of the next step's boxes that has any of the columns.
    template <class Load> DEVICE void load_step(Shared stage, int all_columns, Load load) {
        UNROLL for (int box = 0; box < BOXES; box++) {
            if (columns[box] < all_columns)
                load(stage + box * BOX_BYTES, ALONG_K ? step * LINE : 4 * columns[box],
                     ALONG_K ? columns[box] : step * (LINE / 4));
        }
        step++;
    }

    DEVICE int step_bytes(int all_columns) const {
        int bytes = 0;
        UNROLL for (int column : columns) bytes += column < all_columns ? BOX_BYTES : 0;
        return bytes;
    }

    static DEVICE Shared word_at(Shared stage, u32 column, u32 word) {
        return stage + column / 64 * BOX_BYTES +
               (ALONG_K ? swizzled<LINE>(column % 64 * LINE + 4 * word) : 256 * word + 4 * (column % 64));
    }

    // The thread has one byte of each word, and its nibbles go to the two halves of the result.
    static DEVICE u32 pick_nibbles(Shared stage, u32 column, int number) {
        const u32 own = 0x4040 + u32(thread_index()) % 4 * 0x1111;
        Words<4> four;
        if constexpr (ALONG_K)
            four = load_shared<Words<4>>(word_at(stage, column, 4 * number));
        else
            UNROLL for (int j = 0; j < 4; j++) four.word[j] = load_shared<u32>(word_at(stage, column, 4 * number + j));
        const u32 even = permute_bytes(four.word[0], four.word[2], own),
                  odd = permute_bytes(four.word[1], four.word[3], own);
        const u32 traded = (even >> 4 ^ odd) & 0x0f0f;
        return permute_bytes(even ^ traded << 4, odd ^ traded, 0x5410);
    }

    // It has half of every second word.
    static DEVICE u32 pick_bytes(Shared stage, u32 column, int number) {
        const u32 own = u32(thread_index()) % 4;
        return permute_bytes(load_shared<u32>(word_at(stage, column, 4 * number + own / 2)),
                             load_shared<u32>(word_at(stage, column, 4 * number + 2 + own / 2)),
                             0x5410 + own % 2 * 0x2222);
    }

    static DEVICE void pick(u32 *words, Shared stage, u32 column) {
        UNROLL for (int number = 0; number < LINE / 16; number++) words[number] =
            LINE == 64 ? pick_nibbles(stage, column, number) : pick_bytes(stage, column, number);
    }
};
