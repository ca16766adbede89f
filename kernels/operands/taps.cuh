// A convolution as a batch of products. Arrays have w first, and Config adds KIND, RANK and STRIDED.
//
//           batch              rows                  columns    k
//   fprop   group              output pixels         filters    taps, channels
//   dgrad   residue, group     its input pixels      channels   its taps, filters
//   wgrad   group, tap         filters               channels   output pixels
//
// Input pixels with the same residue modulo the stride meet the same few taps, so a STRIDED dgrad takes each residue as
// a convolution of stride 1 with those taps alone.
#pragma once

#include "indexing.cuh"
#include "mainloop/tiles.cuh"

enum class Kind { fprop, dgrad, wgrad };

// Mirrored by the planner, field by field.
struct ConvolutionAxis {
    int grid, pixel_step; // the pixels that are walked, and how far apart they lie in the tensor that taps shift over
    int filter, stride, dilation, pad;
    int residues;
    int tap_step, shift_step; // from one of a tile's taps to its next
    int lower;                // the least shift
};

struct Convolution {
    ConvolutionAxis axes[3];
    int groups, flipped, pixels;
    int channels, channel_pitch;            // of k in each tap, and rounded up as the mainloop needs
    int a_group, b_group, a_plane, b_plane; // distances in the tensor maps' coordinates
};

// Mirrored by the planner. `outer` is the image, or the filter's axis that is not summed; strides count elements.
struct View {
    const char *data;
    i64 outer_stride, channel_stride, group_stride, strides[3];
    int outer, channels, extents[3], unused;
};

template <int RANK> DEVICE int filter_taps(const Convolution &convolution) {
    int taps = 1;
    UNROLL for (int axis = 0; axis < RANK; axis++) taps *= convolution.axes[axis].filter;
    return taps;
}

template <int RANK> struct Pixel {
    int at[RANK], image;

    DEVICE Pixel(const Convolution &convolution, u32 number) {
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            at[axis] = number % convolution.axes[axis].grid;
            number /= convolution.axes[axis].grid;
        }
        image = number;
    }

    DEVICE void advance(const Convolution &convolution, const Pixel &by) {
        int carry = 0;
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            at[axis] += by.at[axis] + carry;
            carry = at[axis] >= convolution.axes[axis].grid;
            at[axis] -= carry ? convolution.axes[axis].grid : 0;
        }
        image += by.image + carry;
    }
};

// The taps that one tile sums over: along each axis, `counts` of them, evenly spaced.
template <class Config> struct Taps {
    static constexpr int RANK = Config::RANK;
    const Convolution &convolution;
    int group, total = 1;
    int counts[RANK], firsts[RANK], first_shifts[RANK];

    DEVICE Taps(const Convolution &c, u32 batch) : convolution(c) {
        if constexpr (Config::KIND == Kind::dgrad && Config::STRIDED) {
            group = batch % c.groups;
            batch /= c.groups;
        }
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const ConvolutionAxis &along = c.axes[axis];
            counts[axis] = along.filter, firsts[axis] = 0;
            first_shifts[axis] = Config::KIND == Kind::dgrad ? along.pad : -along.pad;
            if constexpr (Config::KIND == Kind::wgrad) {
                counts[axis] = 1;
                first_shifts[axis] += mirrored(axis, batch % along.filter) * along.dilation;
                batch /= along.filter;
            } else if constexpr (Config::KIND == Kind::dgrad && Config::STRIDED) {
                keep_residue(axis, batch % along.residues);
                batch /= along.residues;
            }
            total *= counts[axis];
        }
        if constexpr (Config::KIND != Kind::dgrad || !Config::STRIDED)
            group = batch;
    }

    DEVICE void keep_residue(int axis, int residue) {
        const ConvolutionAxis &along = convolution.axes[axis];
        counts[axis] = 0;
        NO_UNROLL for (int tap = 0; tap < least(along.tap_step, along.filter); tap++) {
            const int distance = residue + along.pad - tap * along.dilation;
            if (distance % along.stride == 0) {
                counts[axis] = u32(along.filter - 1 - tap) / along.tap_step + 1;
                firsts[axis] = tap, first_shifts[axis] = distance / along.stride;
                break;
            }
        }
    }

    DEVICE int mirrored(int axis, int tap) const {
        return convolution.flipped ? convolution.axes[axis].filter - 1 - tap : tap;
    }

    // For the nth tap along an axis: how far it moves a pixel, and which element of the filter it is.
    DEVICE int shift(int axis, int nth) const { return first_shifts[axis] + nth * convolution.axes[axis].shift_step; }
    DEVICE int element(int axis, int nth) const {
        return mirrored(axis, firsts[axis] + nth * convolution.axes[axis].tap_step);
    }

    // Moves `step` channels on, and past the last to the next tap along the axes from FIRST.
    template <int FIRST> DEVICE void advance(int &channel, int step, int (&nth)[RANK]) const {
        channel += step;
        bool carry = channel >= convolution.channels;
        channel = carry ? 0 : channel;
        UNROLL for (int axis = FIRST; axis < RANK; axis++) {
            nth[axis] += carry;
            carry = nth[axis] == counts[axis];
            nth[axis] = carry ? 0 : nth[axis];
        }
    }

    DEVICE void split(u32 number, int (&nth)[RANK]) const {
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const u32 count = greatest(counts[axis], 1);
            nth[axis] = axis < RANK - 1 ? number % count : number;
            number /= count;
        }
    }

    DEVICE int total_depth() const {
        return Config::KIND == Kind::wgrad ? convolution.pixels : total * convolution.channel_pitch;
    }
};
