/* Which mainloop multiplies the operands, in what types, and how it reads them. */
#pragma once

#include "codegen/lowering.h"

enum { STEP_BYTES = 128 }; // of k in one stage

typedef enum Multiply { MULTIPLY_DIRECT, MULTIPLY_SPLIT, MULTIPLY_SCALAR } Multiply; // as in warp_multiply.cuh

typedef struct Mainloop {
    bool is_hopper;    // wgmma and TMA; or else mma.sync
    bool is_small;     // so small that a further launch would cost more than slow loads
    evt_type types[2]; // of A and B in shared memory
    Multiply multiply;
    bool promotes; // sums each stage from zero
    int planes;    // matrices that each operand is prepared as
    int step;      // elements of k in one stage
    ProductModel errors;
} Mainloop;

Mainloop mainloop_choose(const Lowering *lowering);

typedef enum Access { ACCESS_K_MAJOR, ACCESS_MN_MAJOR, ACCESS_ELEMENTS } Access; // as in loader.cuh

/* A or B as the mainloop reads it: `rows` is m or n, and strides count elements. */
typedef struct Operand {
    const Buffer *buffer;
    Access access;
    Size rows, batches;
    Size batch_stride, row_stride, k_stride;
} Operand;

/* The caller's own memory if the mainloop can read it; else a copy, whose kernel is added to `preparations`.
 * Boxes of rows start at multiples of `row_granule`. */
Operand mainloop_operand(Lowering *lowering, const Mainloop *mainloop, int which, Size row_granule,
                         GeneralKernelList *preparations);
