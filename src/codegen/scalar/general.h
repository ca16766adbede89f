/* Beginning a general kernel. */
#pragma once

#include "codegen/scalar/lowering.h"

/* The tuple of the kernel's element, walking the buffer in the order of its memory. Any order would be right. */
Tuple general_kernel_start(Lowering *lowering, GeneralKernel *kernel, const Buffer *buffer, const Shape *shape);

/* A kernel that copies a tensor of that shape, or, if `from` is NULL, zeroes it. */
GeneralKernel copying_kernel(Lowering *lowering, const char *purpose, const Buffer *to, const Buffer *from,
                             const Shape *shape);
