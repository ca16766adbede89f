/* In what types a mainloop multiplies the operands, and in how many steps. */
#pragma once

#include "codegen/scalar/lowering.h"

enum { STEP_BYTES = 128 }; // of k in one stage
enum { BOX_COLUMNS = 64 }; // the fewest of B that a stage takes from one place

typedef enum Multiply { MULTIPLY_DIRECT, MULTIPLY_SPLIT, MULTIPLY_SCALAR } Multiply; // as in warp_multiply.cuh

typedef struct Arithmetic {
    evt_type types[2]; // of A and B in shared memory
    Multiply multiply;
    bool promotes;      // sums each stage from zero
    int planes;         // matrices that each operand is prepared as
    int step;           // elements of k in one stage
    Size steps;         // in the whole of k
    Size channel_pitch; // for a convolution: the k that each tap takes
    ProductModel errors;

    int scale_block;    // of k; 0 without scales
    int scale_spans[2]; // the rows and the columns for which a stage holds one scale; 0 for none

    // Of a packed right operand.
    int packed_bytes;  // of one column in a step, or else 0
    int decoding_cost; // instructions for eight elements
    bool has_swizzled_codes;

    // What mma.sync finds once it has the operands.
    int units[2];                // bytes in a load of A and of B
    int shallow_steps;           // of k, if it has at most two
    int unused_quarters;         // of the last of those, which a split product leaves out
    int used_rows, used_columns; // if the product has so few that a tile multiplies only those
} Arithmetic;

/* In registers, on their way to shared memory, since cp.async takes no fewer than 4 bytes. */
static inline bool arithmetic_holds_loads(const Arithmetic *arithmetic) {
    return arithmetic->units[0] == 2 || arithmetic->units[1] == 2;
}

/* What the planner needs to know of an instruction that multiplies matrices. */
typedef struct TensorCores {
    bool has_fp8;
    bool reads_planes;          // f32 must be split beforehand
    int depth_bytes, term_bits; // of what it adds at once, as in ProductModel
    int tap_bytes;              // each tap's channels are rounded up to a multiple of it
} TensorCores;

/* Measured for Hopper's wgmma. For mma.sync, published for older GPUs (Fasi, Higham, Mikaitis and Pranesh 2021): they
 * are the looser figures, and the same source runs on both. */
extern const TensorCores wgmma_cores, mma_sync_cores;

/* For the lowering's view. They fail if that is past the kernels' limits. */
Arithmetic arithmetic_on(const Lowering *lowering, TensorCores cores);
Arithmetic arithmetic_by_scalars(const Lowering *lowering);
