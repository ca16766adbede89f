/* A program built for a GEMM or a convolution, with its tensors. */
#pragma once

#include "check/fill.h"
#include "support/tensor.h"

typedef struct GemmSize {
    int64_t m, n, k;
    int64_t a_batches, b_batches; // 0: that operand has no batch axis
} GemmSize;

typedef struct GemmJob {
    Dag *dag;
    evt_tensor *arguments; // dense, but for B, which is column-major. They start without data
    evt_options options;
} GemmJob;

/* A written product may declare the shape of B, which then needs no tensor. */
GemmJob gemm_job(Scope *scope, const char *text, evt_type type, GemmSize size);

typedef struct ConvSize {
    int rank;
    int64_t input[5], filter[5];
    evt_convolution options; // but the kind and the extents
} ConvSize;

/* All its tensors are dense. */
GemmJob conv_job(Scope *scope, const char *text, evt_type type, evt_conv_kind kind, const ConvSize *size);

evt_tensor *gemm_job_tensor(const GemmJob *job, const char *name);

/* Gives zeroed host memory to each argument that has none, to suit its strides. */
void gemm_job_allocate(Scope *scope, const GemmJob *job);

/* Allocates, and fills A, B and the inputs. */
void gemm_job_fill(Scope *scope, const GemmJob *job, Fill fill, uint64_t seed);

/* By position in C order. */
double element_at(const evt_tensor *tensor, int64_t position);
void set_element(const evt_tensor *tensor, int64_t position, double value);
