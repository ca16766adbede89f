/* A stable sort into falling order, as general kernels that merge many runs at once. */
#pragma once

#include "codegen/scalar/lowering.h"

/* The kernels, in order, that fill the buffer of a NODE_TOP, or the order and the bounds of a NODE_SCATTER. */
GeneralKernelList sort_kernels(Lowering *lowering, const Node *node);
