// A cell is 64 of the pixels that a convolution walks: a square, or in one dimension a line. Its halo is all that their
// taps meet of the shifted tensor. In shared memory that lies pixel by pixel, in strands of channels, and any tap's
// rows are taken from there, so nothing is loaded once for each tap. A strand has eight channels, or four of 32 bits
// except in wgrad.
//
// Groups narrower than a strand are packed into wider ones, whose filter is zero between them. A bundle is the groups,
// packed or not, that a block takes side by side; wgrad's last may be short. A term is one tap of one strand.
//
// Config adds:
//   BUNDLE                      groups in one
//   STRANDS, GROUP_TILES        of a group's channels, and octets of its columns, that a block takes at once
//   PACK, OWN_DEPTH, OWN_WIDTH  groups in a packed one; and if several, the channels and columns of each
//   halo(axis), step(axis)      the halo's extents, and the distance in it between a cell's pixels
//   A_UNIT, A_RAGGED, and B's   bytes in a load, and whether a group's channels end within 16 bytes
// and what taps.cuh reads.
#pragma once

#include "mainloop/three_products.cuh"
#include "operands/copies.cuh"
#include "operands/taps.cuh"
#include "ptx/mma.cuh"

constexpr int CELL_PIXELS = 64;
template <class Config> constexpr int STRAND_BYTES = Config::KIND == Kind::wgrad ? 8 * BYTES<Config::A> : 16;
template <class Config> constexpr int STRAND_CHANNELS = STRAND_BYTES<Config> / BYTES<Config::A>;

// Mirrored by the planner, field by field.
struct Cells {
    int along[3], extents[3];  // cells on each axis, and accum's pixels
    int images, count, shares; // the last counts the blocks that take turns at the cells
    int bundles, residues, depth_tiles;
    int column_tiles, slabs;  // of wgrad
    int turn[3], turn_images; // how far `shares` cells reach, in pixels and images
};

// Of 16 bytes, the first `left` elements, or else zeros.
template <int SIZE, int UNIT, bool RAGGED> DEVICE void copy_vector(Shared to, const char *from, bool inside, int left) {
    if constexpr (RAGGED) {
        copy_in_units<UNIT>(to, from, inside ? SIZE * least(greatest(left, 0), 16 / SIZE) : 0);
    } else {
        UNROLL for (int byte = 0; byte < 16; byte += UNIT)
            copy_async<UNIT>(to + byte, from + byte, inside & (left > 0) ? UNIT : 0);
    }
}

// A box of a bundle's pixels in shared memory. An odd number of strands between pixels keeps them in different banks.
template <class Config, int WIDTH, int HEIGHT, int DEPTH, int GROUP_STRANDS> struct PixelBox {
    static constexpr int RANK = Config::RANK, SIZE = ::BYTES<Config::A>;
    static constexpr int GROUP_VECTORS = GROUP_STRANDS * STRAND_BYTES<Config> / 16,
                         VECTORS = Config::BUNDLE * GROUP_VECTORS;
    static constexpr int PIXEL_BYTES = STRAND_BYTES<Config> * (Config::BUNDLE * GROUP_STRANDS | 1);
    static constexpr int LINE_BYTES = WIDTH * PIXEL_BYTES, BYTES = LINE_BYTES * HEIGHT * DEPTH;

    static DEVICE constexpr int stride(int axis) {
        return axis == 0 ? PIXEL_BYTES : axis == 1 ? LINE_BYTES : LINE_BYTES * HEIGHT;
    }

    // THREADS share the work. Each goes down the lines, so that it finds only its first address the long way.
    template <int THREADS, int UNIT, bool RAGGED>
    static DEVICE void start_copy(Shared to, const View &view, int image, int first_group, int groups,
                                  int first_channel, const int (&corner)[3], u32 thread) {
        constexpr int PIECES = WIDTH * VECTORS, LINES_AT_ONCE = least(greatest(THREADS / PIECES, 1), HEIGHT);
        constexpr int TURNS = (HEIGHT - 1) / LINES_AT_ONCE + 1, UNROLLED = TURNS <= 24 * UNIT / 16 ? TURNS : 1;
        const char *data = view.data + SIZE * (image * view.outer_stride + first_group * view.group_stride);
        const i64 turn_stride = SIZE * LINES_AT_ONCE * view.strides[1];
        NO_UNROLL for (u32 piece = thread; piece < PIECES * LINES_AT_ONCE * DEPTH; piece += THREADS) {
            const u32 vector = piece % VECTORS, x = piece / VECTORS % WIDTH;
            const u32 y = piece / PIECES % LINES_AT_ONCE, z = DEPTH > 1 ? piece / (PIECES * LINES_AT_ONCE) : 0;
            const int at[] = {corner[0] + int(x), corner[1] + int(y), corner[2] + int(z)};
            const int channel = first_channel + vector % GROUP_VECTORS * (16 / SIZE);
            i64 offset = vector / GROUP_VECTORS * view.group_stride + channel;
            UNROLL for (int axis = 0; axis < RANK; axis++) offset += at[axis] * view.strides[axis];
            const bool inside = within(at[0], view.extents[0]) & (RANK < 3 || within(at[2], view.extents[2])) &
                                (Config::KIND != Kind::wgrad || first_group + vector / GROUP_VECTORS < groups);
            const char *from = data + SIZE * offset;
            const Shared first = to + x * stride(0) + y * stride(1) + z * stride(2) + 16 * vector;
            NO_UNROLL for (int done = 0; done < TURNS; done += UNROLLED) {
                UNROLL for (int turn = 0; turn < UNROLLED; turn++, from += turn_stride) {
                    const int line = (done + turn) * LINES_AT_ONCE;
                    if (line + LINES_AT_ONCE <= HEIGHT || line + y < HEIGHT)
                        copy_vector<SIZE, UNIT, RAGGED>(first + line * LINE_BYTES, from,
                                                        inside & (RANK < 2 || within(at[1] + line, view.extents[1])),
                                                        view.channels - channel);
                }
            }
        }
    }
};

template <class Config> struct Cell {
    using Halo = PixelBox<Config, Config::halo(0), Config::halo(1), Config::halo(2), Config::STRANDS>;
    static constexpr int RANK = Config::RANK, WIDTH = RANK == 1 ? CELL_PIXELS : 8, HEIGHT = CELL_PIXELS / WIDTH;
    int at[3] = {}, image; // of its first pixel

    static DEVICE constexpr int extent(int axis) { return axis == 0 ? WIDTH : axis == 1 ? HEIGHT : 1; }

    DEVICE Cell(const Cells &cells, u32 number) {
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const u32 rest = quotient(number, cells.along[axis]);
            at[axis] = (number - rest * cells.along[axis]) * extent(axis);
            number = rest;
        }
        image = number;
    }

    DEVICE void advance(const Cells &cells) {
        bool carry = false;
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const int end = cells.along[axis] * extent(axis);
            at[axis] += cells.turn[axis] + (carry ? extent(axis) : 0);
            carry = at[axis] >= end;
            at[axis] -= carry ? end : 0;
        }
        image += cells.turn_images + carry;
    }

    // These add up to the place in the halo where a pixel meets a term.
    static DEVICE constexpr int pixel_offset(int x, int y) {
        return x * Config::step(0) * Halo::stride(0) + y * Config::step(1) * Halo::stride(1);
    }
    static DEVICE int term_offset(const Taps<Config> &taps, const int (&nth)[RANK], int strand) {
        int offset = STRAND_BYTES<Config> * strand;
        UNROLL for (int axis = 0; axis < RANK; axis++) offset +=
            (taps.shift(axis, nth[axis]) - taps.convolution.axes[axis].lower) * Halo::stride(axis);
        return offset;
    }

    template <int THREADS, int UNIT, bool RAGGED>
    DEVICE void copy_halo(Shared to, const Convolution &convolution, const View &view, int first_group,
                          int first_channel, u32 thread) const {
        int corner[3] = {};
        UNROLL for (int axis = 0; axis < RANK; axis++) corner[axis] =
            at[axis] * Config::step(axis) + convolution.axes[axis].lower;
        Halo::template start_copy<THREADS, UNIT, RAGGED>(to, view, image, first_group, convolution.groups,
                                                         first_channel, corner, thread);
    }
};
