// Copies one operand's part of a stage to shared memory for the mma.sync mainloop, in the layout that TMA would give:
// swizzled lines of 128 bytes, each a row's k, or, if MN-major, one k of 64 rows.
#pragma once

#include "mainloop/tiles.cuh"

enum class Access {
    k_major,  // 16-byte aligned, and contiguous along k
    mn_major, // the same along m or n; for 16-bit types
    elements, // any strides, one element at a time
};

// Mirrored by the planner. "Rows" are m for A and n for B, and strides count elements.
struct Operand {
    const char *data;
    i64 batch_stride, row_stride, k_stride;
    int rows, depth;
};

template <Type T, Access ACCESS, int ROWS, int THREADS> struct Loader {
    static constexpr int SIZE = BYTES<T>, STEP = STEP_BYTES / SIZE, LINES_AT_ONCE = THREADS / 8;
    static constexpr int COPIES = ROWS / LINES_AT_ONCE;
    static constexpr bool THROUGH_REGISTERS = EVT_ARCH < 80;
    const Operand &operand;
    const char *matrix;
    int box_rows[ROWS / 64]; // where each 64 rows of the tile start in the operand
    Words<4> held[THROUGH_REGISTERS ? COPIES : 1];

    struct Piece {
        const char *from;
        int valid_bytes;
    };

    DEVICE bool has_whole_rows() const {
        bool whole = true;
        UNROLL for (int box_row : box_rows) whole &= box_row <= operand.rows - 64;
        return whole;
    }

    // This thread's 16 bytes number `copy` of the stage that starts at `k`. WHOLE says that the stage has no edge.
    template <bool WHOLE> DEVICE Piece piece(int copy, int k) const {
        constexpr bool K_MAJOR = ACCESS == Access::k_major;
        const int line = u32(thread_index()) / 8, along = u32(thread_index()) % 8 * (16 / SIZE);
        const int box_row = box_rows[copy * LINES_AT_ONCE / 64];
        const int outer = (K_MAJOR ? box_row : k) + copy * LINES_AT_ONCE % 64, inner = K_MAJOR ? k : box_row;
        const i64 pitch = (K_MAJOR ? operand.row_stride : operand.k_stride) * SIZE;
        const char *from = matrix + (line * pitch + along * SIZE) + (outer * pitch + i64(inner) * SIZE);
        if constexpr (WHOLE)
            return {from, 16};
        const int left = least(greatest((K_MAJOR ? operand.depth : operand.rows) - inner - along, 0), 16 / SIZE);
        return {from, outer + line < (K_MAJOR ? operand.rows : operand.depth) ? left * SIZE : 0};
    }

    static DEVICE Shared destination(Shared stage, int copy) {
        return stage + swizzled(thread_index() * 16) + copy * LINES_AT_ONCE * STEP_BYTES;
    }

    DEVICE void copy_elements(Shared stage, int k) const {
        UNROLL for (int box = 0; box < ROWS / 64; box++) {
            NO_UNROLL for (int element = thread_index(); element < 64 * STEP; element += THREADS) {
                const int row = box_rows[box] + element / STEP, at = k + element % STEP;
                const bool inside = row < operand.rows && at < operand.depth;
                u32 bits = load_bits<T>(matrix, row * operand.row_stride + at * operand.k_stride, inside);
                store_shared(stage + box * 64 * STEP_BYTES + swizzled(element * SIZE), Bytes<SIZE>(bits));
            }
        }
    }

    // Starts one of the stage's SHARES, so that copies can be spread among the products.
    template <bool WHOLE, int SHARES> DEVICE void start(Shared stage, int k, int share) {
        if constexpr (ACCESS == Access::elements) {
            if (share == 0)
                copy_elements(stage, k);
        } else {
            UNROLL for (int copy = 0; copy < COPIES; copy++) {
                if (copy * SHARES / COPIES != share)
                    continue;
                const Piece source = piece<WHOLE>(copy, k);
#if EVT_ARCH >= 80
                copy_async(destination(stage, copy), source.from, source.valid_bytes);
#else
                held[copy] = source.valid_bytes == 16 ? load_global<Words<4>>(source.from) : Words<4>{};
#endif
            }
        }
    }

    // Without cp.async, what `start` read waits in registers while a stage is multiplied.
    template <bool WHOLE> DEVICE void finish(Shared stage, int k) const {
        if constexpr (THROUGH_REGISTERS && ACCESS != Access::elements) {
            UNROLL for (int copy = 0; copy < COPIES; copy++) {
                const Piece source = piece<WHOLE>(copy, k);
                store_shared(destination(stage, copy), held[copy]);
                NO_UNROLL for (int byte = 0; byte < source.valid_bytes % 16; byte++) {
                    store_shared(destination(stage, copy) + byte, load_global<u8>(source.from + byte));
                }
            }
        }
    }
};
