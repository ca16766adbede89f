/* Which mainloop multiplies the operands, and in what types. */
#pragma once

#include "codegen/scalar/lowering.h"

enum { STEP_BYTES = 128 }; // of k in one stage

typedef enum Multiply { MULTIPLY_DIRECT, MULTIPLY_SPLIT, MULTIPLY_SCALAR } Multiply; // as in warp_multiply.cuh

typedef struct Mainloop {
    bool is_hopper;    // wgmma and TMA; or else mma.sync
    bool is_small;     // so small that a further launch would cost more than slow loads
    evt_type types[2]; // of A and B in shared memory
    Multiply multiply;
    bool promotes;      // sums each stage from zero
    int planes;         // matrices that each operand is prepared as
    int step;           // elements of k in one stage
    Size steps;         // in the whole of k
    Size channel_pitch; // for a convolution: the k that each tap takes
    ProductModel errors;
    const struct Narrow *narrow; // NULL unless the filter stays in shared memory
} Mainloop;

Mainloop mainloop_choose(Lowering *lowering);

/* Whether an im2col map of the convolution can have this corner. */
bool is_im2col_corner(const Lowering *lowering, Size corner);
