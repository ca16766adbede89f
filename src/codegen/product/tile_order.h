/* Choices that shape a product's memory traffic: the order of its tiles, how far ahead it loads, and when it starts.
 * None changes a result. */
#pragma once

#include "codegen/product/mainloop.h"

static inline bool product_is_persistent(const ProductKernel *product) {
    return product->mainloop->tiles && product->mainloop->tiles->is_persistent;
}

/* Items of work: tiles, or pairs of them in a cluster, times slices. */
Size product_items(const Lowering *lowering, const ProductKernel *product);

/* Members of Geometry, in tiles.cuh. */
Size tile_order_band_height(const Lowering *lowering, const ProductKernel *product);
Size tile_order_ring_length(const Lowering *lowering, const ProductKernel *product);

bool tile_order_allows_early_start(const Lowering *lowering, const ProductKernel *product);
