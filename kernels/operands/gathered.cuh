// Gathered operands of the Hopper mainloops. TMA cannot gather, so the producer's last two warps copy one, eight
// threads to a line of 128 bytes. Between them, those eight hold in one register the places for eight passes.
#pragma once

#include "mainloop/stage.cuh"
#include "operands/segments.cuh"

constexpr int GATHERERS = 64, LINES_IN_PASS = GATHERERS / 8, UNUSED_LINE = MISSING_ROW - 1;

struct Gatherer {
    static DEVICE u32 thread() { return u32(thread_index()) % GATHERERS; }
    static DEVICE int along() { return thread() % 8 * 16; } // in bytes

    // Among 64 lines: the one whose place this thread holds.
    static DEVICE int held_line() { return thread() % 8 * LINES_IN_PASS + thread() / 8; }
    static DEVICE Shared destination(Shared lines, int pass) {
        return lines + swizzled(thread() * 16) + pass * LINES_IN_PASS * STEP_BYTES;
    }

    // Ordinary stores must be seen by wgmma too, and the arrival that follows orders only the copies.
    static DEVICE void fence_filled_lines() {
        fence_async_proxy();
        fence_device();
    }
};

// Rows of A, whose places hold for a whole tile. Those past the product's are left as they are.
template <class Config> struct GatheredRows : Gatherer {
    static constexpr int PASSES = Config::TILE_M / LINES_IN_PASS, SIZE = BYTES<Config::A>;
    static constexpr int HELD = (PASSES + 7) / 8;
    int held[HELD];
    bool lacks_rows, has_all;
    const char *first; // this thread's 16 bytes of the first row

    template <class Parameters> DEVICE void find(const Parameters &p, int top, int bottom, int layer) {
        first = p.a.data + layer * p.a.layer_stride * SIZE + along();
        bool is_missing = false;
        UNROLL for (int i = 0; i < HELD; i++) {
            const int row = top + 64 * i + held_line();
            const int place = p.a_gather.row(row, bottom);
            held[i] = row < bottom ? place : UNUSED_LINE;
            is_missing |= held[i] == MISSING_ROW;
        }
        lacks_rows = count_lanes(is_missing);
        has_all = !lacks_rows && top + Config::TILE_M <= bottom;
    }

    DEVICE int place(int pass) const { return shuffle_in_octet(held[pass / 8], pass % 8); }

    DEVICE void copy(const Operand &a, Shared stage, int k) const {
        const char *from = line_at(first, k, SIZE);
        const auto copy_rows = [&](bool tests, int valid_bytes) {
            UNROLL for (int pass = 0; pass < PASSES; pass++) {
                const int row = place(pass);
                const char *line = line_at(from, row, u32(a.row_stride) * SIZE);
                if (!tests || row >= 0)
                    copy_async(destination(stage, pass), line, valid_bytes);
            }
        };
        if (a.depth - k < STEP_BYTES / SIZE)
            copy_rows(true, least(greatest((a.depth - k) * SIZE - along(), 0), 16));
        else if (has_all)
            copy_rows(false, 16);
        else
            copy_rows(true, 16);
        if (!lacks_rows)
            return;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            if (place(pass) == MISSING_ROW)
                fill_missing<Config::A>(destination(stage, pass));
        }
        fence_filled_lines();
    }
};

// An MN-major operand that is gathered along k. A load waits for the copies ahead of it, so the places of two steps
// are loaded before the copies of the two steps before.
template <class Config> struct GatheredDepths : Gatherer {
    static constexpr int STEP = 64, PASSES = STEP / LINES_IN_PASS, SIZE = 2, BOX_BYTES = STEP * STEP_BYTES;
    using Places = Gather<Config::PLACES>;
    Value<Config::PLACES> coming[2];
    int held[2], own_k; // which is that of coming[0]
    bool is_second = true;

    // For the steps from `k` on, of which only what lies from `begin` to `end` is summed.
    DEVICE void load_places(const Places &gather, int k, int begin, int end) {
        own_k = k;
        UNROLL for (int i = 0; i < 2; i++, k += STEP) coming[i] =
            load<Config::PLACES>(gather.places, k * gather.stride, k >= begin && k < end);
    }

    DEVICE void next_step(const Places &gather, int begin, int end) {
        held[0] = held[1];
        if ((is_second = !is_second))
            return;
        UNROLL for (int i = 0; i < 2; i++, own_k += STEP) {
            held[i] = own_k < begin || own_k >= end             ? UNUSED_LINE
                      : is_place(coming[i], int(gather.extent)) ? int(coming[i])
                                                                : MISSING_ROW;
        }
        // The test is always true. Without it, ptxas loads to other registers early, and then waits to move them.
        load_places(gather, own_k, begin, least(held[0], held[1]) >= UNUSED_LINE ? end : 0);
    }

    // `start_of(box)` is that box's first row or column, and follows the last's if they are ADJACENT.
    template <int BOXES, bool ADJACENT, class Start>
    DEVICE void copy(const Operand &operand, int layer, Shared stage, Start start_of) const {
        const char *first = operand.data + (layer * operand.layer_stride + start_of(0)) * SIZE + along();
        const auto copy_lines = [&](bool is_whole) {
            int valid_bytes[BOXES];
            UNROLL for (int box = 0; box < BOXES; box++) valid_bytes[box] =
                is_whole ? 16 : least(greatest(operand.rows - start_of(box) - along() / SIZE, 0), 8) * SIZE;
            UNROLL for (int pass = 0; pass < PASSES; pass++) {
                const int place = shuffle_in_octet(held[0], pass);
                const char *line = line_at(first, greatest(place, 0), u32(operand.k_stride) * SIZE);
                UNROLL for (int box = 0; box < BOXES; box++) {
                    const Shared to = destination(stage + box * BOX_BYTES, pass);
                    if (is_whole || (valid_bytes[box] && place != MISSING_ROW))
                        copy_async(to, line + (ADJACENT ? 64 * box : start_of(box) - start_of(0)) * i64(SIZE),
                                   place < 0 ? 0 : valid_bytes[box]);
                }
            }
        };
        const bool lacks_lines = count_lanes(held[0] == MISSING_ROW);
        if (!lacks_lines && start_of(BOXES - 1) + 64 <= operand.rows)
            return copy_lines(true);
        copy_lines(false);
        if (!lacks_lines)
            return;
        NO_UNROLL for (int i = 0; i < PASSES * BOXES; i++) {
            if (int(shuffle_in_octet(held[0], i % PASSES)) == MISSING_ROW)
                fill_missing<Config::A>(destination(stage + i / PASSES * BOX_BYTES, i % PASSES));
        }
        fence_filled_lines();
    }
};
