// The operands of the narrow mainloop.
//
// A line is what one row of the filter meets for one row of the result: a padded row of the input. TMA's im2col mode
// walks lines end to end, across rows and images, in units. A unit is up to 64 channels of a pixel, or for a stem the
// next 128 bytes of its prepared copy. A run is the stretch of that walk which holds the windows of a tile's pixels, so
// a tile takes one run for each row of the filter and each 64 channels. The filter is a slab for each tap of each run.
//
// Config adds:
//   RUNS                        in a tile
//   RUN_UNITS, UNIT_BYTES       the size of one
//   RUN_SWIZZLE                 in bytes; 16 for none
//   WINDOW_STEP, TAP_DISTANCE   bytes of a run from one window to the next, and from one tap to the next
//   TAPS, TAP_STEPS             in a window; and steps, of 32 bytes, in a tap
//   TAP_BYTES                   how much of those steps belongs to the tap, if the rest is not zero already
//   SLAB_ROW_BYTES              of k in a slab
#pragma once

#include "epilogue/place.cuh"
#include "operands/taps.cuh"
#include "ptx/tma.cuh"

// Which of a tile's runs the producer has come to.
template <class Config> struct RunCursor {
    static constexpr int RANK = Config::RANK;
    const Convolution &convolution;
    const Taps<Config> taps;
    int channel = 0, nth[RANK] = {}; // nth[0] stays 0: a run serves all the taps along w

    DEVICE RunCursor(const Convolution &c) : convolution(c), taps(c, 0) {}

    DEVICE void advance() { taps.template advance<1>(channel, Config::SLAB_ROW_BYTES / BYTES<Config::A>, nth); }

    DEVICE void load_run(Shared to, const TensorMap &map, const Pixel<RANK> &first, Shared barrier) const {
        int corner[RANK], offsets[RANK] = {};
        corner[0] = int(u64(first.at[0]) * Config::WINDOW_STEP / Config::UNIT_BYTES) + convolution.axes[0].lower;
        UNROLL for (int axis = 1; axis < RANK; axis++) {
            const ConvolutionAxis &along = convolution.axes[axis];
            corner[axis] = first.at[axis] * along.pixel_step + along.lower;
            offsets[axis] = taps.shift(axis, nth[axis]) - along.lower;
        }
        tma_load_pixels(to, map, channel, corner, first.image, offsets, barrier);
    }

    DEVICE void load_slab(Shared to, const TensorMap &map, int nth_along_w, int column, Shared barrier) const {
        int tap = 0;
        UNROLL for (int axis = RANK - 1; axis >= 0; axis--) {
            tap = tap * convolution.axes[axis].filter + taps.element(axis, axis ? nth[axis] : nth_along_w);
        }
        tma_load(to, map, Config::B_MN_MAJOR ? column : channel, tap, Config::B_MN_MAJOR ? channel : column, barrier);
    }
};

// Where, in any of a tile's runs, a lane finds the 16 bytes that it names to ldmatrix.
template <class Config> struct Windows {
    u32 starts[Config::BLOCKS];

    // `line_gap` is how much further than WINDOW_STEP a line's first window lies from the last of the line before.
    DEVICE Windows(const Convolution &convolution, int line_gap, int top, int warp) {
        const u32 in_line = convolution.axes[0].grid, first = top % in_line;
        UNROLL for (int block = 0; block < Config::BLOCKS; block++) {
            const u32 row = 64 * block + PATCH_ROWS * warp + lane_index() % PATCH_ROWS;
            starts[block] = first * Config::WINDOW_STEP % Config::UNIT_BYTES + row * Config::WINDOW_STEP +
                            (first + row) / in_line * line_gap + lane_index() / PATCH_ROWS * 16;
        }
    }

    DEVICE u32 offset(int block, int step) const {
        const int nth = step / Config::TAP_STEPS, tap = Config::KIND == Kind::dgrad ? Config::TAPS - 1 - nth : nth;
        return swizzled<Config::RUN_SWIZZLE>(starts[block] + tap * Config::TAP_DISTANCE +
                                             step % Config::TAP_STEPS * 32);
    }

    // A stem's window is followed by other pixels. The filter is zero there, but zero times an infinity is NaN.
    static DEVICE void trim(u32 (&fragment)[4], int step_in_tap) {
        UNROLL for (int i = 0; i < 4; i++) {
            const int in_half = Config::TAP_BYTES - 32 * step_in_tap - i / 2 * 16,
                      left = in_half - lane_index() % 4 * 4;
            if (in_half < 16)
                fragment[i] &= left >= 4 ? ~0u : left == 2 ? 0xffffu : 0u;
        }
    }
};
