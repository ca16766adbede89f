/* Small convolutions that between them have every feature. */
#pragma once

#include "harness/gemm_job.h"

static const ConvSize conv_sizes[] = {
    {1, {2, 11, 3}, {5, 3, 3}, {.pad_before = {2}, .stride = {2}}},
    {1, {1, 30, 4}, {4, 4, 1}, {.mode = EVT_CONVOLUTION, .groups = 4, .stride = {4}, .dilation = {6}}},
    {2, {2, 7, 6, 20}, {18, 3, 3, 20}, {.pad_before = {1, 1}, .pad_after = {1, 1}}},
    {2, {3, 8, 9, 6}, {21, 2, 3, 2}, {0, EVT_CONVOLUTION, 3, 0, {1, 0}, {3, 2}, {3, 2}, {1, 2}}},
    {2, {2, 1, 2, 9}, {7, 3, 4, 9}, {.pad_before = {1, 5}, .pad_after = {2, 0}}},
    {3, {2, 4, 5, 6, 4}, {6, 2, 3, 2, 2}, {0, EVT_CONVOLUTION, 2, 0, {1, 0, 2}, {0, 1, 1}, {2, 1, 3}, {2, 1, 3}}},
    {3, {1, 5, 3, 4, 5}, {3, 3, 1, 2, 5}, {.pad_after = {1}, .stride = {1, 2, 2}}},
};
enum { CONV_SIZE_COUNT = COUNT_OF(conv_sizes) };
