// A convolution's operands, for the Hopper mainloop: TMA's im2col mode gathers the pixels that one tap meets.
#pragma once

#include "mainloop/stage.cuh"
#include "operands/taps.cuh"

template <class Config, class Parameters> struct ConvolutionBoxes {
    static constexpr int STEP = STEP_BYTES / BYTES<Config::A>, RANK = Config::RANK;
    static constexpr bool IS_WGRAD = Config::KIND == Kind::wgrad;
    static constexpr bool EVEN_STEPS = !Config::STRIDED && Config::SPLIT_K == SplitK::none,
                          HAS_EMPTY_TILES = Config::STRIDED, GATHERS = false, GATHERS_A = false, GATHERS_B = false;
    const Parameters &p;
    const Convolution &convolution;
    const Tile &tile;
    const Taps<Config> taps;
    int k; // the pixel for wgrad, else the channel within tap `nth`
    int nth[RANK] = {};
    Pixel<RANK> pixel;
    const Pixel<RANK> step_in_pixels;

    DEVICE ConvolutionBoxes(const Parameters &parameters, const Tile &next)
        : p(parameters), convolution(p.convolution), tile(next), taps(convolution, next.batch),
          k(next.slice * p.geometry.steps * STEP), pixel(convolution, IS_WGRAD ? k : next.top),
          step_in_pixels(convolution, STEP) {
        if constexpr (!IS_WGRAD && Config::SPLIT_K != SplitK::none) {
            taps.split(u32(k) / convolution.channel_pitch, nth);
            k = u32(k) % convolution.channel_pitch;
        }
    }

    static DEVICE int steps(const Parameters &p, const Tile &tile) {
        if constexpr (EVEN_STEPS)
            return p.geometry.steps;
        const int all = u32(Taps<Config>(p.convolution, tile.batch).total_depth() + STEP - 1) / STEP;
        return least(greatest(all - tile.slice * p.geometry.steps, 0), p.geometry.steps);
    }

    DEVICE void load_pixels(Shared to, const TensorMap &map, int channel, int image, Shared barrier) const {
        int corner[RANK], offsets[RANK];
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const ConvolutionAxis &along = convolution.axes[axis];
            corner[axis] = pixel.at[axis] * along.pixel_step + along.lower;
            offsets[axis] = taps.shift(axis, nth[axis]) - along.lower;
        }
        tma_load_pixels(to, map, channel, corner, image, offsets, barrier);
    }

    DEVICE void load_wgrad_step(const Stage<Config> &stage) {
        stage.load_a(0, p, taps.group * convolution.a_group + tile.top, k, 0);
        UNROLL for (int box = 0; box < Stage<Config>::B_BOXES; box++) {
            const int channel = taps.group * convolution.b_group + stage.columns[box];
            if (stage.b_rows[box])
                load_pixels(stage.b(0, box), stage.b_map(p, box, {channel, k, 0}), channel, pixel.image, stage.full);
        }
        k += STEP;
        pixel.advance(convolution, step_in_pixels);
    }

    DEVICE void load_tap_step(const Stage<Config> &stage) {
        int tap = 0;
        UNROLL for (int axis = RANK - 1; axis >= 0; axis--) {
            tap = tap * convolution.axes[axis].filter + taps.element(axis, nth[axis]);
        }
        UNROLL for (int plane = 0; plane < Config::PLANES; plane++) {
            if (stage.a_rows[0])
                load_pixels(stage.a(plane), stage.a_map(p, 0, {}), taps.group * convolution.a_group + k,
                            pixel.image + plane * convolution.a_plane, stage.full);
            const int first = taps.group * convolution.b_group + plane * convolution.b_plane;
            stage.load_b(plane, p, [&](int column) {
                return Config::B_MN_MAJOR ? Corner{column, tap, first + k} : Corner{k, tap, first + column};
            });
        }
        taps.template advance<0>(k, STEP, nth);
    }

    DEVICE void load_step(const Stage<Config> &stage) {
        if constexpr (IS_WGRAD)
            load_wgrad_step(stage);
        else
            load_tap_step(stage);
    }
};
