/* What the narrow mainloop takes over from wgmma's. */
#pragma once

#include "codegen/product/tiled.h"

/* Sets the view and the arithmetic, if wgmma and TMA can run the product. */
Refusal wgmma_accept(Lowering *lowering, ProductKernel *product, bool insists);

/* Whether an im2col map of the convolution can have this corner. */
bool is_im2col_corner(const Lowering *lowering, Size corner);

int wgmma_fit_tile(const Tiler *tiler, int slot_bytes, Tiling *tiling);
void wgmma_find_operands(Lowering *lowering, ProductKernel *product, int stem_line_bytes);
TensorMapRecipe wgmma_operand_map(const Lowering *lowering, const ProductKernel *product, int which);
void wgmma_declare_config(const Lowering *lowering, const ProductKernel *product, Declaration *declaration);
