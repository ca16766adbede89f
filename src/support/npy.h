/* NumPy's .npy format, versions 1 to 3, to and from bytes in memory. */
#pragma once

#include "support/tensor.h"
#include "support/text.h"

typedef enum NpyKind { NPY_BOOL = 'b', NPY_SIGNED = 'i', NPY_UNSIGNED = 'u', NPY_FLOAT = 'f' } NpyKind;

/* An array as its file holds it. */
typedef struct NpyArray {
    const char *label; // names the file in messages
    NpyKind kind;
    int item_bytes;
    bool swapped; // its byte order is not the host's
    bool fortran_order;
    int rank;
    int64_t shape[EVT_MAX_RANK];
    const unsigned char *data;
} NpyArray;

/* The result points into `bytes`. Fails with the cause for anything but a whole array of bools, integers or floats. */
NpyArray npy_parse(Scope *scope, const char *label, const void *bytes, size_t size);

/* NumPy's type, in our manner of spelling: "f64", "u16", "bool". */
const char *npy_type_name(Scope *scope, const NpyArray *array);

/* The array's type if we have it, else f32, or the narrower of i32 and i64 that has room. */
evt_type npy_nearest_type(const NpyArray *array);

/* A host tensor with the array's shape and the strides of its order, of its nearest type, without data. */
evt_tensor npy_describe(const NpyArray *array, const char *name);

/* The elements in the file's order, cast to `type` and 16-byte aligned; they may share the parsed bytes. A float type
 * rounds, and bool takes what is not zero for true. A value that would be changed in any other way is refused. */
void *npy_convert(Scope *scope, const NpyArray *array, evt_type type);

/* The type that a file holds `type` in: itself, or f32 or i8 if NumPy lacks it. */
evt_type npy_widened_type(evt_type type);

/* The bytes of a file that holds a host tensor of any strides, in C order. */
Text npy_encode(Scope *scope, const evt_tensor *tensor);
