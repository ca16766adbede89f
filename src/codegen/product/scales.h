/* matmul's scales, as kernels/operands/scales.cuh finds them. */
#pragma once

#include "codegen/product/mainloop.h"

/* Once the fusion is known. Scales that are not f32 in memory get a kernel that stores them so. */
void scales_find(Lowering *lowering, ProductKernel *product);

/* Of one stage. */
int scales_bytes(const Arithmetic *arithmetic, const Config *config);

void scales_declare_config(const ProductKernel *product, Declaration *declaration);
void scales_declare(Writer *writer, const ProductKernel *product);
