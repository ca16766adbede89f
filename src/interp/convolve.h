/* Convolution on the host, loop by loop and in f64. Tensors are dense, with channels last. */
#pragma once

#include "ir/dag.h"

typedef struct ConvAxis {
    int64_t input, filter, output;
    int64_t pad, stride, dilation; // the pad before
} ConvAxis;

/* A Convolution in plain numbers. It always has three axes, the missing outer ones of extent 1, and may be hashed. */
typedef struct Conv {
    int64_t kind; // an evt_conv_kind
    int64_t flipped;
    int64_t images, groups;
    int64_t channels, filters; // of one group
    ConvAxis axes[MAX_SPATIAL_RANK];
} Conv;

/* All zero for NULL. */
Conv conv_of(const Convolution *convolution);

int64_t conv_taps(const Conv *conv);
int64_t conv_input_pixels(const Conv *conv); // of all images
int64_t conv_output_pixels(const Conv *conv);

/* An element of accum, taken apart. */
typedef struct ConvPlace {
    int64_t site; // its pixel, counted across images; for wgrad, its tap
    int64_t group;
    int64_t filter, channel; // within the group; 0 for the one that is summed over
} ConvPlace;

ConvPlace conv_place(const Conv *conv, int64_t position);

enum { CONV_PADDING = -1 };

/* For fprop and dgrad, `own` is a tap and `met` the pixel of A that it meets. For wgrad they are pixels of A and of B.
 * `met` is CONV_PADDING where there is no such pixel. */
typedef void ConvVisitor(void *context, int64_t own, int64_t met);

/* Visits all that the elements of one site sum over, in order. */
void conv_visit(const Conv *conv, int64_t site, ConvVisitor *visit, void *context);
bool conv_meets_padding(const Conv *conv, int64_t site);

/* For wgrad: what conv_visit gives as `met` for this tap and pixel of A. */
int64_t conv_input_met(const Conv *conv, int64_t tap, int64_t pixel);

/* fprop's filter as (group, channel, tap, filter), so that it has the form of dgrad's; for the other kinds, `b`. */
const float *conv_arrange_filter(Scope *scope, const Conv *conv, const float *b);

/* Writes every element of accum. Padding is left out of the sums. */
void conv_compute(Scope *scope, const Conv *conv, const float *a, const float *b, double *sums);
