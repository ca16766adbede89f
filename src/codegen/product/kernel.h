/* The product's kernel, whatever its mainloop. */
#pragma once

#include "codegen/product/mainloop.h"

/* Everything up to the final epilogue. */
Refusal product_plan(Lowering *lowering, ProductKernel *product);

/* The stores are final only now, and staging must fit them. */
Refusal product_settle(Lowering *lowering, ProductKernel *product);

void emit_product(Lowering *lowering, Module *module, const ProductKernel *product);

/* For mainloops' declarations: "static constexpr int NAME = 1, ...;" from `format`, which is all after "constexpr". */
void config_line(Declaration *declaration, const char *format, ...) PRINTF_LIKE(2);
static inline const char *boolean_text(bool value) { return value ? "true" : "false"; }
