/* Whether strided views share memory. Views that interleave without touching, like two halves of each row, do not. */
#pragma once

#include "support/tensor.h"

/* The same elements at the same addresses. */
PORTABLE bool tensors_are_one_view(const evt_tensor *left, const evt_tensor *right);

/* Both also say yes for strides so irregular that a bounded search cannot tell. */
PORTABLE bool tensors_overlap(const evt_tensor *left, const evt_tensor *right);
PORTABLE bool tensor_overlaps_itself(const evt_tensor *tensor);
