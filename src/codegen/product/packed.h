/* What the two mainloops for a packed operand share: kernels/mainloop/swapped.cuh. */
#pragma once

#include "codegen/product/tiled.h"

extern const TileShape packed_shapes[];

Refusal packed_propose(Lowering *lowering, ProductKernel *product, TensorCores cores);
Refusal packed_fit(Lowering *lowering, ProductKernel *product);

/* Sets what the shape alone decides, and returns the bytes of one stage. */
int packed_shape_tile(const Tiler *tiler, Tiling *tiling);

/* For both warpgroups to turn their sums in. */
int packed_turning_bytes(const Tiling *tiling);

/* All but A's parameters. */
void packed_declare(Writer *writer, const ProductKernel *product, Declaration *declaration);

bool packed_is_fixed(const ProductKernel *product);
