// A convolution's operands, for the mma.sync mainloop. Each 16 bytes find their own tap, so few channels waste little.
//
// Config adds TAPS_IN_COLUMNS, for a wgrad whose batches are only its groups.
#pragma once

#include "mainloop/loader.cuh"
#include "operands/taps.cuh"

template <class Config, bool IS_A> struct ConvolutionPoints {
    static constexpr int RANK = Config::RANK;
    static constexpr bool IS_WGRAD = Config::KIND == Kind::wgrad, HAS_WHOLE_STAGES = false, HAVE_ONE_PITCH = false,
                          GATHERED = false;
    static constexpr int DEPTH_SEGMENTS = 1;
    static constexpr bool IS_SHIFTED = IS_WGRAD != IS_A; // taps move over it, and may leave it
    const View &view;
    Taps<Config> taps;
    const char *data;

    struct Point {
        i64 offset;
        int left, at[RANK];
    };

    template <class Parameters>
    DEVICE ConvolutionPoints(const Parameters &p, const Tile &tile, int)
        : view(IS_A ? p.a : p.b),
          taps(p.convolution, tile.batch * (Config::TAPS_IN_COLUMNS ? filter_taps<RANK>(p.convolution) : 1)),
          data(view.data + taps.group * view.group_stride * BYTES<Config::A>) {}

    DEVICE int total_depth() const { return taps.total_depth(); }

    DEVICE Point pixel(int number) const {
        const Pixel<RANK> pixel(taps.convolution, number);
        Point point = {pixel.image * view.outer_stride, taps.convolution.pixels - number};
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            point.at[axis] = pixel.at[axis] * (IS_SHIFTED ? taps.convolution.axes[axis].pixel_step : 1);
            point.offset += point.at[axis] * view.strides[axis];
        }
        return point;
    }

    DEVICE Point channel_of_tap(const Taps<Config> &own, int channel, int tap) const {
        int nth[RANK];
        own.split(tap, nth);
        Point point = {channel * view.channel_stride, tap < own.total ? view.channels - channel : 0};
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            point.at[axis] = IS_SHIFTED ? own.shift(axis, nth[axis]) : IS_WGRAD ? 0 : own.element(axis, nth[axis]);
            point.offset += point.at[axis] * view.strides[axis];
        }
        return point;
    }

    DEVICE Point row(int r) const {
        if constexpr (Config::TAPS_IN_COLUMNS && !IS_A) {
            const int tap = u32(r) / view.channels;
            return channel_of_tap({taps.convolution, u32(tap)}, r - tap * view.channels,
                                  tap >= filter_taps<RANK>(taps.convolution));
        }
        return IS_WGRAD ? channel_of_tap(taps, r, 0) : IS_A ? pixel(r) : Point{r * view.outer_stride, view.outer - r};
    }

    template <class Parameters> DEVICE Point find_row(const Parameters &, int r) const { return row(r); }

    DEVICE Point depth(int k) const {
        const u32 pitch = taps.convolution.channel_pitch;
        return IS_WGRAD ? pixel(k) : channel_of_tap(taps, k % pitch, k / pitch);
    }

    static DEVICE i64 along_row(const Point &, const Point &depth) { return depth.offset; }

    DEVICE bool meet(const Point &row, const Point &depth) const {
        bool exists = row.left > 0 && depth.left > 0;
        UNROLL for (int axis = 0; axis < (IS_SHIFTED ? RANK : 0); axis++) {
            exists &= within(row.at[axis] + depth.at[axis], view.extents[axis]);
        }
        return exists;
    }
};
