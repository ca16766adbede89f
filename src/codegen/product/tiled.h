/* What the mainloops share that cut a batch of products into tiles from a menu, and k into stages. */
#pragma once

#include "codegen/product/kernel.h"

/* A request for that operand as the product's arithmetic needs it. The caller says how its loader reads. */
OperandRequest tiled_request(Lowering *lowering, ProductKernel *product, int which);

/* Once the operands are known: chooses the tile and the slices. */
void tiled_choose(Lowering *lowering, ProductKernel *product);

void tiled_store_partials(Lowering *lowering, ProductKernel *product);

/* A Mainloop's `settle`. */
Refusal tiled_settle(Lowering *lowering, ProductKernel *product);

/* The launch; and after the operands, Geometry and the workspace of serial split-K. */
void tiled_declare_launch(const Lowering *lowering, const ProductKernel *product, Declaration *declaration);
void tiled_declare_geometry(Writer *writer, const ProductKernel *product);

/* What taps.cuh reads of Config, if the product is a convolution. */
void tiled_declare_sources(Writer *writer, const ProductKernel *product, Declaration *declaration); // of a GEMM
void tiled_declare_taps(const Lowering *lowering, Declaration *declaration);

/* So small that a further launch would cost more than slow loads. */
bool product_is_small(const Lowering *lowering);
