/* The two kinds of kernel, as source. */
#pragma once

#include "codegen/emit/value.h"
#include "codegen/product/operands.h"
#include "codegen/product/tiling.h"

typedef struct ProductKernel {
    Mainloop mainloop;
    Operand operands[2];
    Tiling tiling;
    Fusion fusion;
    Epilogue epilogue;
    Size slices, steps;                  // steps of k in each slice
    const Buffer *slice_sums, *arrivals; // for serial split-K
} ProductKernel;

void emit_product(Lowering *lowering, Module *module, const ProductKernel *product);
void emit_visitor(Writer *writer, const ProductKernel *product);
void emit_general(Lowering *lowering, Module *module, const GeneralKernel *kernel);
