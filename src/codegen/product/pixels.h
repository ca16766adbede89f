/* What the mainloops share that take a convolution in rectangles of pixels, and have no menu of tiles. */
#pragma once

#include "codegen/product/kernel.h"

/* Refuses a GEMM, options that such a mainloop cannot meet, and, unless it is asked for, options that are meant for
 * another. Its tiles are 64 rows by up to `widest` columns by `depth`. */
Refusal pixels_accept(const Lowering *lowering, const ProductKernel *product, int widest, int depth);

/* fprop's or dgrad's accum with every pixel as a row, and its channels in batches of `columns`. */
ProductView view_of_pixels(const Lowering *lowering, Size columns);

/* Has wgrad store its sums in slices of its `units`, of which a slice has `fewest` or more, for one wave of blocks.
 * Returns the units in a slice. */
Size pixels_slice(Lowering *lowering, ProductKernel *product, Size units, int fewest, Size blocks_in_slice);
