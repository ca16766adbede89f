// Gathered operands of the Hopper mainloop. TMA cannot gather, so the whole producing warpgroup copies one, eight
// threads to a line of 128 bytes.
#pragma once

#include "mainloop/stage.cuh"
#include "operands/segments.cuh"

// Ordinary stores must be seen by wgmma too, and the arrival that follows orders only the copies.
DEVICE void fence_filled_lines() {
    fence_async_proxy();
    fence_device();
}

// Rows of A, whose places hold for a whole tile.
template <class Config> struct GatheredRows {
    static constexpr int AT_ONCE = 16, PASSES = Config::TILE_M / AT_ONCE, SIZE = BYTES<Config::A>;
    int places[PASSES];
    bool lacks_rows;
    const char *first; // this thread's 16 bytes of the first row

    static DEVICE int along() { return u32(thread_index()) % 8 * 16; }

    template <class Parameters> DEVICE void find(const Parameters &p, int top, int bottom, int layer) {
        first = p.a.data + layer * p.a.layer_stride * SIZE + along();
        lacks_rows = false;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            places[pass] = p.a_gather.row(top + pass * AT_ONCE + u32(thread_index()) / 8, bottom);
            lacks_rows |= places[pass] == MISSING_ROW;
        }
    }

    DEVICE void copy(const Operand &a, Shared stage, int k) const {
        const Shared to = stage + swizzled(thread_index() * 16);
        const char *from = first + i64(k) * SIZE;
        u32 pitch = u32(a.row_stride) * SIZE;
        pin_register(pitch); // or each row's offset is kept, in two registers
        const auto copy_row = [&](int pass, int valid_bytes) {
            copy_async(to + pass * AT_ONCE * STEP_BYTES, from + u64(u32(places[pass])) * pitch, valid_bytes);
        };
        if (!lacks_rows && a.depth - k >= STEP_BYTES / SIZE) {
            UNROLL for (int pass = 0; pass < PASSES; pass++) copy_row(pass, 16);
            return;
        }
        const int valid_bytes = least(greatest(least(a.depth - k, STEP_BYTES) * SIZE - along(), 0), 16);
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            if (places[pass] == MISSING_ROW)
                fill_missing<Config::A>(to + pass * AT_ONCE * STEP_BYTES);
            else
                copy_row(pass, valid_bytes);
        }
        if (lacks_rows)
            fence_filled_lines();
    }
};

// An MN-major operand that is gathered along k. A step's places are loaded during the step before it.
template <class Config> struct GatheredDepths {
    static constexpr int AT_ONCE = 16, STEP = 64, PASSES = STEP / AT_ONCE, SIZE = 2, BOX_BYTES = STEP * STEP_BYTES;
    Value<Config::PLACES> places[PASSES];
    u32 present; // by pass: whether the product sums that line

    // For the step that starts at `k`, of which only what lies from `begin` to `end` is summed.
    DEVICE void find(const Gather<Config::PLACES> &gather, int k, int begin, int end) {
        present = 0;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const int own = k + pass * AT_ONCE + u32(thread_index()) / 8;
            present |= (own >= begin && own < end) << pass;
            places[pass] = load<Config::PLACES>(gather.places, own * gather.stride, own >= begin && own < end);
        }
    }

    // `start_of(box)` is that box's first row or column.
    template <int BOXES, class Start>
    DEVICE void copy(const Operand &operand, int layer, int extent, Shared stage, Start start_of) const {
        const Shared to = stage + swizzled(thread_index() * 16);
        const int along = u32(thread_index()) % 8 * 8;
        const char *first = operand.data + (layer * operand.layer_stride + along) * SIZE;
        const bool is_whole = start_of(BOXES - 1) + 64 <= operand.rows;
        bool lacks_lines = false;
        UNROLL for (int pass = 0; pass < PASSES; pass++) {
            const bool exists = is_place(places[pass], extent), is_summed = present >> pass & 1;
            const char *line = first + u64(u32(places[pass])) * (u32(operand.k_stride) * SIZE);
            const Shared own = to + pass * AT_ONCE * STEP_BYTES;
            if (is_whole && exists && is_summed) {
                UNROLL for (int box = 0; box < BOXES; box++)
                    copy_async(own + box * BOX_BYTES, line + start_of(box) * i64(SIZE), 16);
                continue;
            }
            lacks_lines |= is_summed && !exists;
            UNROLL for (int box = 0; box < BOXES; box++) {
                const int left = is_summed ? least(greatest(operand.rows - start_of(box) - along, 0), 8) : 0;
                if (is_summed && !exists)
                    fill_missing<Config::A>(own + box * BOX_BYTES);
                else
                    copy_async(own + box * BOX_BYTES, left ? line + start_of(box) * i64(SIZE) : operand.data,
                               left * SIZE);
            }
        }
        if (lacks_lines)
            fence_filled_lines();
    }
};
