/* Codes that a mainloop reads where the caller stores them, as kernels/operands/stored_codes.cuh does. That takes it
 * more instructions, so prepared ones are packed instead. */
#pragma once

#include "codegen/product/mainloop.h"
#include "codegen/product/packing.h"

typedef enum CodeLayout { CODES_PACKED, CODES_ALONG_K, CODES_ACROSS } CodeLayout;

/* A matrix for each layer, of `lines` that have `length` bytes. All else counts bytes too. */
typedef struct StoredCodes {
    CodeLayout layout;
    const Buffer *buffer;
    Size start, layer_stride, pitch, length, lines;
} StoredCodes;

/* CODES_PACKED unless they lie in one of the two ways, in whole vectors. */
StoredCodes stored_codes_find(Lowering *lowering, const OperandPacking *packing);

/* Config's CODES, and the parameter `codes` if they need one. */
void stored_codes_declare(Writer *writer, const StoredCodes *codes, const OperandPacking *packing, bool by_tma,
                          Declaration *declaration);
