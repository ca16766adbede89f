/* What the tiled mainloops need for a ragged product: kernels/mainloop/ragged_walk.cuh. */
#pragma once

#include "codegen/product/mainloop.h"

/* Sets the product's offsets, if it has any: the caller's own vector, or one that a kernel works out. */
void ragged_find_offsets(Lowering *lowering, ProductKernel *product);

/* The most rows of tiles that any offsets can give, over all groups. */
Size ragged_most_tiles_down(const Lowering *lowering, int tile_rows);

/* Replaces a menu's sizes with those of equal groups. */
void ragged_even_out(const Lowering *lowering, TileMenu *menu);

void ragged_declare(Writer *writer, const ProductKernel *product, Declaration *declaration);
