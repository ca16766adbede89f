/* NumPy's .npy format, versions 1 to 3, to and from bytes in memory. */
#pragma once

#include "support/stored.h"
#include "support/text.h"

#define NPY_MAGIC "\x93NUMPY"

/* The most that may come before the elements: all that version 1 can say, and far more than 8 dimensions need. */
enum { NPY_MAX_HEADER_BYTES = 10 + UINT16_MAX };

typedef struct NpyHeader {
    StoredArray array;    // without data
    uint64_t begin, size; // of the elements, in bytes
} NpyHeader;

/* For a file of `file_size` bytes. `head` has them all, or the first NPY_MAX_HEADER_BYTES. Fails with the cause for
 * anything but a whole array of bools, integers or floats. */
NpyHeader npy_parse_header(Scope *scope, const char *label, const void *head, uint64_t file_size);

/* The bytes of a file that holds a host tensor of any strides, in C order. Types that NumPy lacks are widened. */
Text npy_encode(Scope *scope, const evt_tensor *tensor);
