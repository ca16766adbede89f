/* Facts about a strided view. All but tensor_validate expect a view that passed it. */
#pragma once

#include "support/number.h"

/* The most elements that a tensor may hold or span. */
#define TENSOR_MAX_ELEMENTS ((int64_t)1 << 48)

/* Refuses a missing name, an unknown type or memory, a bad rank or extent, and an address that splits an element. */
PORTABLE evt_status tensor_validate(const evt_tensor *tensor, evt_error *error);

PORTABLE int64_t tensor_count(const evt_tensor *tensor);

/* Sets the strides of C order. */
PORTABLE void tensor_make_dense(evt_tensor *tensor);

/* The bytes from `data + begin` to `data + end` hold every element; none, if the tensor is empty. */
typedef struct ByteRange {
    int64_t begin, end;
} ByteRange;
PORTABLE ByteRange tensor_bytes(const evt_tensor *tensor);

/* The offset, in elements, of element number `position` in C order. */
PORTABLE int64_t tensor_offset(const evt_tensor *tensor, int64_t position);

/* Fails unless it has the other's type and shape. */
void tensor_require_like(Scope *scope, const evt_tensor *tensor, const evt_tensor *expected);

/* "(3, 5)", as Python writes a shape. */
const char *extents_text(Scope *scope, int rank, const int64_t *extents);
