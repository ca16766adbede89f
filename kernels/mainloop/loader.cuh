// Copies one operand's part of a stage to shared memory for the mma.sync mainloop, in the layout that TMA would give:
// swizzled lines of 128 bytes, each a row's k, or, if MN-major, one k of 64 or 32 rows. "Rows" are m for A and n for
// B. A thread moves 16 bytes at a time, in loads of UNIT bytes, to which the operand's lines are aligned.
//
// The kernel's Points say where elements are. row(r) and depth(k) each give a point, with its `offset` in elements from
// `data` and how many rows or k are `left` from there on, and meet(row, depth) says whether their element exists.
// find_row(p, r) is row(r) for an operand that may be GATHERED or have segments, and along_row(row, depth) is then the
// offset of that k. If they HAVE_ONE_PITCH, row_below(row, count) is a later row.
#pragma once

#include "mainloop/tiles.cuh"
#include "operands/copies.cuh"
#include "operands/segments.cuh"

// ldmatrix cannot transpose 32 bits, so such MN-major lines are read word by word, four lines at once.
DEVICE u32 swizzled_for_words(u32 offset) { return offset ^ (offset >> 2 & 0x60); }

template <Type T, Access ACCESS, int UNIT, int ROWS, int THREADS, class Points> struct Loader {
    static constexpr int SIZE = BYTES<T>, STEP = STEP_BYTES / SIZE, LINES_AT_ONCE = THREADS / 8;
    static constexpr int COPIES = ROWS / LINES_AT_ONCE, BOXES = ROWS / 64;
    static constexpr bool K_MAJOR = ACCESS == Access::k_major, THROUGH_REGISTERS = EVT_ARCH < 80 || UNIT < 4;
    static constexpr int UNITS = 16 / UNIT;
    static constexpr bool IN_HALVES = ACCESS == Access::mn_major && SIZE == 4; // a box is two of 32 rows
    // L1 takes a clock for each line that an instruction touches. So words go a line at a time, and not a word of each.
    static constexpr bool BY_LINES = UNIT == 4 && !THROUGH_REGISTERS && Points::HAVE_ONE_PITCH;
    static constexpr int RUN = (BY_LINES ? UNIT : 16) / SIZE; // of a thread's elements in one line
    Points source;
    int box_rows[BOXES]; // where each 64 rows of the tile start in the operand
    typename Points::Point rows[COPIES];
    const char *row_data[COPIES];
    Bytes<UNIT> held[THROUGH_REGISTERS ? COPIES : 1][UNITS];

    struct Piece {
        const char *from;
        int valid_bytes;
    };

    // Each copy moves 16 bytes for each thread: its first line within a box, and how far along that line.
    static DEVICE int line(int copy) {
        return copy * LINES_AT_ONCE % 64 + (BY_LINES ? u32(thread_index()) / 32 * 4 : u32(thread_index()) / 8);
    }
    static DEVICE int along() { return u32(thread_index()) % (STEP / RUN) * RUN; }

    template <class Parameters, class BoxRow> DEVICE void find_rows(const Parameters &p, BoxRow box_row) {
        UNROLL for (int box = 0; box < BOXES; box++) box_rows[box] = box_row(64 * box);
        UNROLL for (int copy = 0; copy < (ACCESS == Access::elements ? 0 : COPIES); copy++) {
            rows[copy] = source.find_row(p, box_rows[copy * LINES_AT_ONCE / 64] +
                                                (K_MAJOR ? line(copy) : along() + (IN_HALVES ? line(copy) & 32 : 0)));
            row_data[copy] = source.data + rows[copy].offset * SIZE;
        }
    }

    DEVICE bool is_missing(int copy) const {
        if constexpr (Points::GATHERED)
            return rows[copy].is_missing;
        else
            return false;
    }

    template <class Parameters> DEVICE bool has_whole_rows(const Parameters &p) const {
        bool whole = true;
        UNROLL for (int box_row : box_rows) whole &= source.find_row(p, box_row).left >= 64;
        return whole;
    }

    // WHOLE says that the stage which starts at `k` has no edge.
    template <bool WHOLE> DEVICE Piece piece(int copy, int k, int further_lines = 0) const {
        auto row = rows[copy];
        const auto depth =
            source.depth(k + (K_MAJOR ? along() : (IN_HALVES ? line(copy) % 32 : line(copy)) + further_lines));
        const char *from = row_data[copy] + source.along_row(row, depth) * SIZE;
        if constexpr (BY_LINES && K_MAJOR) {
            row = source.row_below(row, further_lines);
            from += (row.offset - rows[copy].offset) * SIZE;
        }
        if constexpr (WHOLE)
            return {from, RUN * SIZE};
        return {from, source.meet(row, depth) ? least(K_MAJOR ? depth.left : row.left, RUN) * SIZE : 0};
    }

    static DEVICE Shared destination(Shared stage, int copy, int further_lines = 0) {
        const u32 offset = BY_LINES ? (line(0) + further_lines) * STEP_BYTES + along() * SIZE : thread_index() * 16;
        return stage + (IN_HALVES ? swizzled_for_words(offset) : swizzled(offset)) + copy * LINES_AT_ONCE * STEP_BYTES;
    }

    // For a stage with 8 k at most, in which most lanes would have nothing to load.
    DEVICE void copy_few_elements(Shared stage, int k) const {
        const int column = u32(thread_index()) % 8;
        const auto depth = source.depth(k + column);
        u32 bits[COPIES];
        UNROLL for (int copy = 0; copy < COPIES; copy++) {
            const auto row = source.row(box_rows[copy * LINES_AT_ONCE / 64] + line(copy));
            bits[copy] = load_bits<T>(source.data, row.offset + depth.offset, source.meet(row, depth));
        }
        UNROLL for (int copy = 0; copy < COPIES; copy++) {
            const int first = (copy * LINES_AT_ONCE + u32(thread_index()) / 8) * STEP_BYTES;
            store_shared(stage + swizzled(first + column * SIZE), Bytes<SIZE>(bits[copy]));
            if (column)
                store_shared(stage + swizzled(first + column * 16), Words<4>{});
        }
    }

    DEVICE void copy_elements(Shared stage, int k) const {
        if (SIZE == 2 && !BY_LINES && source.total_depth() - k <= 8)
            return copy_few_elements(stage, k);
        constexpr int ROWS_AT_ONCE = THREADS / STEP, BATCH = 4; // a few loads are in flight together
        const int column = u32(thread_index()) % STEP;
        const auto depth = source.depth(k + column);
        UNROLL for (int box = 0; box < BOXES; box++) {
            NO_UNROLL for (int first = u32(thread_index()) / STEP; first < 64; first += BATCH * ROWS_AT_ONCE) {
                u32 bits[BATCH];
                UNROLL for (int j = 0; j < BATCH; j++) {
                    const auto row = source.row(box_rows[box] + first + j * ROWS_AT_ONCE);
                    bits[j] = load_bits<T>(source.data, row.offset + depth.offset, source.meet(row, depth));
                }
                UNROLL for (int j = 0; j < BATCH; j++) {
                    const int in_stage = (64 * box + first + j * ROWS_AT_ONCE) * STEP_BYTES + column * SIZE;
                    store_shared(stage + swizzled(in_stage), Bytes<SIZE>(bits[j]));
                }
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
                if (copy * SHARES / COPIES != share || is_missing(copy))
                    continue;
                const Piece part = piece<WHOLE>(copy, k);
                UNROLL for (int unit = 0; THROUGH_REGISTERS && unit < UNITS; unit++) {
                    held[copy][unit] = part.valid_bytes >= (unit + 1) * UNIT
                                           ? load_global<Bytes<UNIT>>(part.from + unit * UNIT)
                                           : Bytes<UNIT>{};
                }
#if EVT_ARCH >= 80
                if constexpr (BY_LINES) {
                    UNROLL for (int further = 0; further < UNITS; further++) {
                        const Piece word = piece<WHOLE>(copy, k, further);
                        copy_async<UNIT>(destination(stage, copy, further), word.from, word.valid_bytes);
                    }
                } else if constexpr (!THROUGH_REGISTERS) {
                    copy_in_units<UNIT>(destination(stage, copy), part.from, part.valid_bytes);
                }
#endif
            }
        }
    }

    DEVICE u32 held_word(int copy, int word) const {
        if constexpr (UNIT == 2)
            return held[copy][2 * word] | u32(held[copy][2 * word + 1]) << 16;
        else if constexpr (UNIT == 4)
            return held[copy][word];
        else
            return held[copy][4 * word / UNIT].word[word % (UNIT / 4)];
    }

    // Without cp.async, what `start` read waits in registers while a stage is multiplied.
    template <bool WHOLE> DEVICE void finish(Shared stage, int k) const {
        UNROLL for (int copy = 0; copy < COPIES; copy++) {
            if (is_missing(copy))
                fill_missing<T>(destination(stage, copy));
        }
        if constexpr (THROUGH_REGISTERS && ACCESS != Access::elements) {
            UNROLL for (int copy = 0; copy < COPIES; copy++) {
                if (is_missing(copy))
                    continue;
                store_shared(destination(stage, copy), Words<4>{{held_word(copy, 0), held_word(copy, 1),
                                                                 held_word(copy, 2), held_word(copy, 3)}});
                if constexpr (UNIT > SIZE) {
                    const Piece part = piece<WHOLE>(copy, k);
                    NO_UNROLL for (int byte = part.valid_bytes & -UNIT; byte < part.valid_bytes; byte++) {
                        store_shared(destination(stage, copy) + byte, load_global<u8>(part.from + byte));
                    }
                }
            }
        }
    }
};
