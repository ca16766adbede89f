/* An array as a file holds it, in whatever format, and its conversion to and from a tensor. */
#pragma once

#include "support/tensor.h"

/* The letters are NumPy's. */
typedef enum StoredKind {
    STORED_BOOL = 'b',
    STORED_SIGNED = 'i',
    STORED_UNSIGNED = 'u',
    STORED_FLOAT = 'f',
    STORED_OPAQUE = 'V', // the file gives only the size
} StoredKind;

typedef struct StoredType {
    StoredKind kind;
    int bits;     // that an element takes up
    evt_type own; // the same type among ours, if there is one
} StoredType;

typedef struct StoredArray {
    const char *label; // names it in messages
    StoredType type;
    bool swapped; // its byte order is not the host's
    bool fortran_order;
    int rank;
    int64_t shape[EVT_MAX_RANK];
    const unsigned char *data;
} StoredArray;

/* In our manner of spelling: "f64", "u16", "bf16", "bool". */
const char *stored_type_name(Scope *scope, const StoredArray *array);

/* NumPy saves e4m3, e8m0 and the 4-bit types alike, as opaque bytes. Takes such bytes for `asked`, and fails unless
 * that is one of those types. Leaves any other array alone. */
void stored_settle_type(Scope *scope, StoredArray *array, evt_type asked);

/* A host tensor with the array's shape and the strides of its order, without data. It has the array's type if we have
 * that, else f32, or the narrower of i32 and i64 that has room. */
evt_tensor stored_describe(const StoredArray *array, const char *name);

/* Of the elements. Fails for a shape that no tensor may have. */
uint64_t stored_bytes(Scope *scope, const StoredArray *array);

/* The elements in the file's order, cast to `type` and 16-byte aligned; they may share the array's data. A float type
 * rounds, and bool takes what is not zero for true. A value that would be changed in any other way is refused. */
void *stored_convert(Scope *scope, const StoredArray *array, evt_type type);

/* Writes a host tensor of any strides to `dense` in C order, as a type that has all its values. */
void stored_encode(const evt_tensor *tensor, evt_type type, void *dense);
