// A cell is 64 of the pixels that a convolution walks: a square, or in one dimension a line. Its halo is all that their
// taps meet of the shifted tensor. In shared memory that lies pixel by pixel, in octets of channels, and ldmatrix takes
// any tap's rows from there, so nothing is loaded once for each tap.
//
// A bundle is the groups that a block takes side by side. A term is one tap of one octet.
//
// Config adds: BUNDLE; OCTETS, for each of its groups; PIXEL_BYTES, an odd number of octets, which keeps eight pixels
// in different banks; halo(axis), its extents; A_UNIT and B_UNIT; and what taps.cuh reads.
#pragma once

#include "epilogue/place.cuh"
#include "operands/copies.cuh"
#include "operands/taps.cuh"
#include "ptx/mma.cuh"

constexpr int CELL_PIXELS = 64;

// Mirrored by the planner, field by field.
struct Cells {
    int along[3], extents[3]; // cells on each axis, and accum's pixels
    int images, count, in_block;
    int bundles, residues;
    int column_tiles, depth_tiles, slabs; // of wgrad
};

template <class Config> struct Cell {
    static constexpr int RANK = Config::RANK, WIDTH = RANK == 1 ? CELL_PIXELS : 8;
    static constexpr int HALO_PIXELS = Config::halo(0) * Config::halo(1) * Config::halo(2);
    static constexpr int HALO_BYTES = HALO_PIXELS * Config::PIXEL_BYTES;
    int at[RANK], image; // of its first pixel

    DEVICE Cell(const Cells &cells, u32 number) {
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const u32 rest = quotient(number, cells.along[axis]);
            at[axis] = (number - rest * cells.along[axis]) * (axis == 0 ? WIDTH : axis == 1 ? CELL_PIXELS / WIDTH : 1);
            number = rest;
        }
        image = number;
    }

    static DEVICE int coordinate(u32 pixel, int axis) {
        return axis == 0 ? pixel % WIDTH : axis == 1 ? pixel / WIDTH : 0;
    }

    static DEVICE constexpr int halo_stride(int axis) {
        return Config::PIXEL_BYTES * (axis > 0 ? Config::halo(0) : 1) * (axis > 1 ? Config::halo(1) : 1);
    }

    // These add up to the place in the halo where a pixel meets a term.
    static DEVICE int pixel_offset(const Convolution &convolution, int pixel) {
        int offset = 0;
        UNROLL for (int axis = 0; axis < RANK; axis++) offset +=
            coordinate(pixel, axis) * convolution.axes[axis].pixel_step * halo_stride(axis);
        return offset;
    }
    static DEVICE int term_offset(const Taps<Config> &taps, const int (&nth)[RANK], int octet) {
        int offset = 16 * octet;
        UNROLL for (int axis = 0; axis < RANK; axis++) offset +=
            (taps.shift(axis, nth[axis]) - taps.convolution.axes[axis].lower) * halo_stride(axis);
        return offset;
    }

    // Starts to copy the halo. THREADS share the work, and `data` is at the bundle's first channel.
    template <int THREADS, int UNIT>
    DEVICE void copy_halo(Shared to, const Convolution &convolution, const View &view, const char *data, int channels,
                          u32 thread) const {
        constexpr int OCTETS = Config::BUNDLE * Config::OCTETS;
        NO_UNROLL for (u32 piece = thread; piece < HALO_PIXELS * OCTETS; piece += THREADS) {
            const u32 octet = piece % OCTETS, pixel = piece / OCTETS, channel = octet % Config::OCTETS * 8;
            i64 offset = image * view.outer_stride + octet / Config::OCTETS * view.group_stride + channel;
            bool inside = true;
            UNROLL for (int axis = 0; axis < RANK; axis++) {
                const u32 outer = pixel / (halo_stride(axis) / Config::PIXEL_BYTES);
                const int position = at[axis] * convolution.axes[axis].pixel_step + convolution.axes[axis].lower +
                                     (axis + 1 < RANK ? outer % Config::halo(axis) : outer);
                inside &= within(position, view.extents[axis]);
                offset += position * view.strides[axis];
            }
            copy_in_units<UNIT>(to + pixel * Config::PIXEL_BYTES + 16 * octet, data + 2 * offset,
                                inside ? 2 * least(greatest<int>(channels - channel, 0), 8) : 0);
        }
    }
};
