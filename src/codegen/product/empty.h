/* The tiled kernel of a GEMM with k = 0: see kernels/mainloop/empty.cuh. */
#pragma once

#include "codegen/sequence.h"

/* NULL if nothing fuses, or if the problem is of another kind. General kernels then do everything. */
ProductKernel *empty_product_plan(Lowering *lowering);

/* Once the stores are final. */
void empty_product_settle(Lowering *lowering, ProductKernel *product);
