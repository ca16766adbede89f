/* What evtc uses of DLPack 1.x, laid out as its specification says. */
#pragma once

#include <stdint.h>

enum { DLPACK_MAJOR = 1, DLPACK_READ_ONLY = 1, DLPACK_COPIED = 2, DLPACK_HOST = 1 };

typedef struct DlpackTensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; // before DLPack 1.2, NULL strides mean C order
    uint64_t byte_offset;
} DlpackTensor;

/* What a capsule named "dltensor_versioned" holds. One named "dltensor" begins with the tensor. */
typedef struct DlpackVersioned {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    DlpackTensor tensor;
} DlpackVersioned;

/* A type's __dlpack_c_exchange_api__. Its functions need the GIL, and return 0 or set a Python exception. */
typedef struct DlpackExchange {
    uint32_t major, minor;
    void *older, *allocate, *export_managed, *import_managed;
    int (*describe)(void *object, DlpackTensor *tensor); // may be NULL
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} DlpackExchange;
