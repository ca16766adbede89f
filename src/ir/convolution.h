/* From the options and the shapes of A and B to a convolution's sizes, and from those to its shapes and letters. */
#pragma once

#include "ir/dag.h"

/* The three tensors of a forward convolution. The kind decides which of them is A, B and accum. */
typedef enum ConvTensor { CONV_ACTIVATION, CONV_FILTER, CONV_RESULT, CONV_TENSOR_COUNT } ConvTensor;

/* Stands for accum where ARGUMENT_A and ARGUMENT_B stand for the operands. */
enum { CONV_ACCUM = 2 };

extern const char *const conv_kind_names[EVT_CONV_WGRAD + 1]; // "fprop"; NULL for EVT_CONV_NONE
extern const char *const conv_mode_names[EVT_CONVOLUTION + 1];

ConvTensor conv_tensor_at(evt_conv_kind kind, int place);

/* Refuses options that suit no problem, a GEMM's too. */
void convolution_check_options(Scope *scope, const evt_convolution *options);

/* `a` and `b` are channels last. Fails with the cause if they make no such convolution. No spatial extent is zero. */
const Convolution *convolution_settle(Sizes *sizes, const evt_convolution *options, const Shape *a, const Shape *b);

/* Of A, B or CONV_ACCUM, channels last. */
Shape convolution_shape(const Convolution *convolution, int place);

/* Every letter that some convolution has. */
#define CONV_LETTERS "ndhwcktrszpq"

/* NULL if this convolution does not have the letter. */
Size convolution_letter(const Convolution *convolution, char letter);

/* The command line's options for this problem: "--conv fprop --input 1x8x8x4 --filter 2x3x3x4 --pad 1". */
const char *convolution_text(Scope *scope, const Convolution *convolution);

/* The sizes of a Convolution as plain numbers, which need not agree. */
typedef struct ConvNumbers {
    int rank;
    int64_t images, channels, filters, groups;
    int64_t input[MAX_SPATIAL_RANK], filter[MAX_SPATIAL_RANK];
    int64_t pad_before[MAX_SPATIAL_RANK], pad_after[MAX_SPATIAL_RANK];
    int64_t stride[MAX_SPATIAL_RANK], dilation[MAX_SPATIAL_RANK];
} ConvNumbers;

/* The same options, less --conv, --mode and --interleave. */
const char *conv_numbers_text(Scope *scope, const ConvNumbers *numbers);
