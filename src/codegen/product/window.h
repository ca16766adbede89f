/* How a rectangle of 16 pixels meets a convolution's taps: the planner's half of kernels/operands/window.cuh. */
#pragma once

#include "codegen/scalar/lowering.h"

/* As in window.cuh. */
typedef struct WindowReach {
    int pixels, spacing, taps;
    int scale, pixel_step, tap_step, divisor, phase;
    int lowest, unit, window;
} WindowReach;

typedef struct WindowAxis {
    int tensor_axis;                  // 0 for the images
    Size extent, pixels, filter, pad; // the first is the shifted tensor's
    int stride, dilation;
    WindowReach reach;
    Size patches, slabs;
} WindowAxis;

typedef struct WindowShape {
    int rank; // counting the images
    WindowAxis axes[1 + MAX_SPATIAL_RANK];
    Size patches, slabs; // the latter for one step through the channels
} WindowShape;

/* The greatest stride or dilation, with which a patch's coordinates stay within 32 bits. */
enum { WINDOW_LONGEST_STEP = 1 << 15 };

/* A slab has at most about `most_taps` for each pixel. In a planar tensor, patches are wide and low. */
WindowShape window_choose(const Lowering *lowering, int most_taps, bool is_planar);
