// The window of a convolution's shifted tensor that 16 pixels read, for two columns, straight from global memory.
//
// The pixels form a rectangle over axes 0 and 1, which are any two of the spatial axes and the images. A slab is the
// taps along those two that are unrolled together, for one step through the group's channels; loops walk the slabs.
//
// Config adds: AXES, and reach(axis) for each; ONE_SLAB, if that is all there is; PAIRING; VECTORS, if a pair's two
// values are one aligned load; and SHIFTED, the type of that tensor.
#pragma once

#include "epilogue/place.cuh"

enum class Pairing {
    own,    // each column has an input channel of its own
    shared, // both have the same
    cross,  // both have the same two
};

// Along one axis. A patch that starts at pixel x meets, with its pixel j and tap t, the element
// (x scale + origin + j pixel_step + t tap_step) / divisor, if that is whole. Mirrored by the planner.
struct Reach {
    int pixels, spacing; // of a patch
    int taps;            // of a slab
    int scale, pixel_step, tap_step, divisor;
    int phase;                // of x scale + origin, modulo the divisor, where several taps need to know it
    int lowest, unit, window; // the elements that a slab may meet: the first, their distance and their number

    // The tap with which a pixel meets that place in the window; -1 if there is none.
    DEVICE constexpr int tap(int place, int pixel) const {
        const int distance = (lowest + place * unit) * divisor - pixel * pixel_step - phase;
        return distance % tap_step == 0 && distance / tap_step >= 0 && distance / tap_step < taps ? distance / tap_step
                                                                                                  : -1;
    }

    DEVICE constexpr bool is_met(int place) const {
        bool met = false;
        UNROLL for (int pixel = 0; pixel < PATCH_ROWS; pixel++) met |= pixel < pixels && tap(place, pixel) >= 0;
        return met;
    }
};

// Mirrored by the planner, as is Stencil. Strides count bytes, and those of axis 0 and the filter fit an int.
struct StencilAxis {
    i64 stride, pixel_stride;    // in the shifted tensor, and in the tensor of pixels
    int extent, pixels, patches; // the first is the shifted tensor's
    int slabs, origin, tap_stride;
};

// For wgrad the filter is the slices' sums, and the pixels are A's. Otherwise the pixels are accum's, and their strides
// count rows.
struct Stencil {
    const char *shifted, *pixel_data;
    char *filter;
    i64 channel_stride, column_stride; // of the shifted tensor, and of the pixels'
    i64 slice_stride;
    StencilAxis axes[4];
    int filter_origin, filter_group_stride, filter_column_stride, filter_depth_stride;
    int columns, group_columns, group_depth, part_distance;
    int patches, block_patches, across, slabs;
};

template <class Config> struct Slab {
    static constexpr int DEPTH = Config::PAIRING == Pairing::cross ? 2 : 1;
    static constexpr int ACROSS = Config::reach(0).taps, TAPS = ACROSS * Config::reach(1).taps;
    int depth, taps[Config::AXES]; // its first

    DEVICE Slab(const Stencil &stencil, u32 number) {
        UNROLL for (int axis = 0; axis < Config::AXES; axis++) {
            const u32 rest = Config::ONE_SLAB ? 0 : quotient(number, stencil.axes[axis].slabs);
            taps[axis] = Config::ONE_SLAB ? 0 : (number - rest * stencil.axes[axis].slabs) * Config::reach(axis).taps;
            number = rest;
        }
        depth = number * DEPTH;
    }

    DEVICE char *first_weight(const Stencil &stencil, u32 column) const {
        const u32 group = quotient(column, stencil.group_columns);
        int offset = stencil.filter_origin + group * stencil.filter_group_stride +
                     (column - group * stencil.group_columns) * stencil.filter_column_stride +
                     depth * stencil.filter_depth_stride;
        UNROLL for (int axis = 0; axis < Config::AXES; axis++) offset += taps[axis] * stencil.axes[axis].tap_stride;
        return stencil.filter + offset;
    }

    static DEVICE int weight_offset(const Stencil &stencil, u32 tap, int further_depth) {
        return tap % ACROSS * stencil.axes[0].tap_stride + tap / ACROSS * stencil.axes[1].tap_stride +
               further_depth * stencil.filter_depth_stride;
    }
};

// A patch's first pixel.
template <class Config> struct PatchCorner {
    static constexpr int ACROSS = Config::reach(0).pixels;
    int at[4];

    static DEVICE PatchCorner of(const Stencil &stencil, u32 patch) {
        PatchCorner corner = {};
        UNROLL for (int axis = 0; axis < Config::AXES; axis++) {
            const Reach reach = Config::reach(axis);
            const u32 nth = axis + 1 < Config::AXES ? patch % stencil.axes[axis].patches : patch;
            patch /= stencil.axes[axis].patches;
            corner.at[axis] = nth / reach.spacing * reach.spacing * reach.pixels + nth % reach.spacing;
        }
        return corner;
    }

    DEVICE i64 offset(const Stencil &stencil) const {
        i64 sum = 0;
        UNROLL for (int axis = 0; axis < Config::AXES; axis++) sum += at[axis] * stencil.axes[axis].pixel_stride;
        return sum;
    }

    DEVICE bool has(const Stencil &stencil, int axis, int pixel) const {
        return at[axis] + pixel * Config::reach(axis).spacing < stencil.axes[axis].pixels;
    }

    DEVICE u32 present(const Stencil &stencil) const {
        u32 across = 0, down = 0;
        UNROLL for (int x = 0; x < ACROSS; x++) across |= has(stencil, 0, x) << x;
        UNROLL for (int y = 0; y < PATCH_ROWS / ACROSS; y++) down |= has(stencil, 1, y) << y * ACROSS;
        return across * down;
    }
};

// Two elements of a tensor, still packed. They are zeros if they are not `inside`.
template <Type T, bool VECTOR, bool SINGLE = false> struct Pair {
    static constexpr int WORDS = SINGLE || (VECTOR && BYTES<T> < 4) ? 1 : 2;
    Words<WORDS> bits;

    static DEVICE Pair load(bool inside, const char *line, int steps, int stride, i64 distance) {
        if constexpr (VECTOR || SINGLE)
            return {load_global_if<(VECTOR ? 2 : 1) * BYTES<T>>(inside, line, steps, stride)};
        else
            return {{{load_global_if<BYTES<T>>(inside, line, steps, stride).word[0],
                      load_global_if<BYTES<T>>(inside, line + distance, steps, stride).word[0]}}};
    }

    DEVICE Value<T> at(int i) const {
        return WORDS == 2 ? decode<T>(bits.word[i % WORDS]) : decode<T>(bits.word[0], SINGLE ? 0 : i);
    }
};

DEVICE void multiply_into(float &sum, float a, float b) { sum = fused_multiply_add(a, b, sum); }
DEVICE void multiply_into(int &sum, int a, int b) { sum = int(u32(sum) + u32(a * b)); }

template <class Config> struct Window {
    using Loaded = Pair<Config::SHIFTED, Config::VECTORS, Config::PAIRING == Pairing::shared>;
    static constexpr int ACROSS = Config::reach(0).window, DOWN = Config::reach(1).window;
    static constexpr int AHEAD = least(greatest(36 / (ACROSS * Loaded::WORDS), 1), DOWN); // rows that are on their way
    const Stencil &stencil;
    const char *data; // of its first element
    i64 distance;     // to a pair's second
    int first[2];
    bool meets = true; // or else no pixel meets the slab's taps, or only in the padding of an outer axis

    DEVICE Window(const Stencil &s, const PatchCorner<Config> &corner, const Slab<Config> &slab, u32 column)
        : stencil(s) {
        const u32 group = quotient(column, s.group_columns);
        const bool straddles = column + 1 == (group + 1) * s.group_columns && column + 1 < u32(s.columns);
        distance = (Config::PAIRING == Pairing::cross ? 1 : straddles ? s.group_depth : 0) * s.channel_stride;
        i64 offset = (group * s.group_depth + slab.depth) * s.channel_stride;
        UNROLL for (int axis = 0; axis < Config::AXES; axis++) {
            const Reach reach = Config::reach(axis);
            const int scaled =
                corner.at[axis] * reach.scale + s.axes[axis].origin + slab.taps[axis] * reach.tap_step - reach.phase;
            const int position = scaled / reach.divisor + reach.lowest;
            meets &= scaled % reach.divisor == 0 && (axis < 2 || within(position, s.axes[axis].extent));
            offset += position * s.axes[axis].stride;
            if (axis < 2)
                first[axis] = position;
        }
        data = s.shifted + offset;
    }

    // x and y count from its first element.
    DEVICE Loaded load(int x, int y) const {
        const bool inside = within(first[0] + x, stencil.axes[0].extent) & within(first[1] + y, stencil.axes[1].extent);
        return Loaded::load(inside, data + y * stencil.axes[1].stride, x, int(stencil.axes[0].stride), distance);
    }

    // Calls meet(pixel, tap, values) for each pixel and each tap that it has.
    template <class Meet> DEVICE void walk(Meet meet) const {
        constexpr Reach X = Config::reach(0), Y = Config::reach(1);
        Loaded rows[DOWN][ACROSS];
        UNROLL for (int y = -AHEAD; y < DOWN; y++) {
            UNROLL for (int x = 0; x < ACROSS; x++) {
                if (y + AHEAD < DOWN && X.is_met(x) && Y.is_met(y + AHEAD))
                    rows[y + AHEAD][x] = load(x * X.unit, (y + AHEAD) * Y.unit);
            }
            UNROLL for (int x = 0; x < ACROSS; x++) {
                if (y < 0 || !X.is_met(x) || !Y.is_met(y))
                    continue;
                const Value<Config::SHIFTED> values[] = {rows[y][x].at(0), rows[y][x].at(1)};
                UNROLL for (int pixel = 0; pixel < PATCH_ROWS; pixel++) {
                    const int across = X.tap(x, pixel % X.pixels), down = Y.tap(y, pixel / X.pixels);
                    if (across >= 0 && down >= 0)
                        meet(pixel, down * X.taps + across, values);
                }
            }
        }
    }
};

// A block's threads take the pairs of some columns, for as many patches at once as they can. In a PLANAR tensor, where
// pixels are adjacent and channels are not, neighbouring threads take neighbouring patches.
template <class Config, int THREADS> struct Item {
    int pairs, patches, pair, patch;

    DEVICE Item(int columns, int most_patches, u32 thread) {
        const auto share = [&](int count) {
            pairs = count, patches = least(THREADS / count, most_patches);
            pair = Config::PLANAR ? thread / patches : thread % pairs;
            patch = Config::PLANAR ? thread % patches : thread / pairs;
        };
        if (columns >= Config::USED_COLUMNS)
            share(Config::USED_COLUMNS / 2); // which takes no divisions
        else
            share((greatest(columns, 1) + 1) / 2);
    }

    DEVICE bool exists() const { return pair < pairs && patch < patches; }
    DEVICE int thread_of(int a_pair, int a_patch) const {
        return Config::PLANAR ? a_pair * patches + a_patch : a_patch * pairs + a_pair;
    }
};
