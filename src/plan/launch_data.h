/* What a launch executes: plain data, with no pointer into a DAG. A `step` is the number of a size in the plan's
 * table. A new field must be written by export/write_data.c, and if it holds a step, be marked in size_program.c. */
#pragma once

#include "ir/size_step.h"
#include "support/portable.h"

enum { TENSOR_MAP_BYTES = 128, TENSOR_MAP_MAX_RANK = 5, MAX_PARAMETER_BYTES = 32 * 1024 - 128 };
enum { WORKSPACE = -1, WORKSPACE_ALIGNMENT = 256 };

/* A place in memory: `offset` bytes into an argument, or into the workspace. */
typedef struct AddressRecipe {
    int argument;
    int offset_step;
} AddressRecipe;

/* A TMA descriptor. Arrays are innermost first. */
typedef struct TensorMapRecipe {
    AddressRecipe address;
    int element_bytes;
    bool rounds_to_tf32;
    int rank;
    int extent_steps[TENSOR_MAP_MAX_RANK];
    int stride_steps[TENSOR_MAP_MAX_RANK]; // bytes; the first is unused
    int box[TENSOR_MAP_MAX_RANK];
    int swizzle_bytes;
    bool is_im2col;
    int lower_steps[3], upper_steps[3], pixel_step_steps[3];
    int edge_axis, edge_step; // unless the axis is 0, that step takes the place of its box
} TensorMapRecipe;

typedef enum ParameterKind {
    PARAMETER_TENSOR_MAP,
    PARAMETER_ADDRESS,
    PARAMETER_SIZE_64,
    PARAMETER_SIZE_32,
    PARAMETER_SCALAR, // the value of argument address.argument, widened to f32, i32 or i64
} ParameterKind;

/* One field of a kernel's only parameter, a struct. */
typedef struct ParameterRecipe {
    ParameterKind kind;
    int offset;
    int step;
    AddressRecipe address;
    const TensorMapRecipe *tensor_map;
} ParameterRecipe;

typedef struct KernelRecipe {
    const char *name;
    int blocks_step, threads, cluster, shared_bytes;
    bool starts_early; // may begin before the kernel ahead of it ends, and waits for that by itself
    const ParameterRecipe *parameters;
    int parameter_count, parameter_bytes;
} KernelRecipe;

typedef struct ArgumentRecipe {
    const char *name;
    evt_type type;
    int rank;
    bool is_output, by_value, is_prepared;
} ArgumentRecipe;

/* An output that may be the very same view as an input, because it was so when planned. */
typedef struct InPlacePair {
    int output, input;
} InPlacePair;

/* Step `result` is the extent, stride or address that lies `offset` bytes into the call's array of tensors. */
typedef struct Reading {
    int result, offset;
} Reading;

/* Beside SizeOp's, from SIZE_PROCESSORS on. `right` is the exponent of a shift, and the bits of a mask. */
enum { INSTRUCTION_SHIFT = SIZE_MAXIMUM + 1, INSTRUCTION_MASK };

/* Computes step `result` as a SizeStep does. */
typedef struct Instruction {
    int op, result, left, right;
} Instruction;

typedef struct LaunchData {
    const ArgumentRecipe *arguments;
    const int64_t *constants; // by step; zero for one that is read or computed, or that nothing needs
    const Reading *readings;
    const Instruction *instructions;
    const Guard *guards;
    const KernelRecipe *kernels;
    const InPlacePair *in_place;
    int argument_count, step_count, reading_count, instruction_count, guard_count, kernel_count, in_place_count;
    int output_count; // they are the last arguments
    int workspace_step;

    /* The first kernels depend on prepared arguments alone, and fill the first bytes of the workspace. */
    int kept_kernels, kept_step;
    uint64_t kept_code; // a hash of those kernels
} LaunchData;
