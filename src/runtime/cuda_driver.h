/* The part of the CUDA driver API that evtc uses, under the names of cuda.h, loaded at run time. */
#pragma once

#include "support/scope.h"

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream, *CUevent, *CUgraph, *CUgraphExec, *CUmemoryPool,
    *CUgreenCtx;
typedef void CUtensorMap;

typedef enum CUresult { CUDA_SUCCESS = 0, CUDA_ERROR_OUT_OF_MEMORY = 2 } CUresult;

typedef enum CUdevice_attribute {
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
} CUdevice_attribute;

typedef enum CUfunction_attribute { CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 } CUfunction_attribute;

typedef enum CUstreamCaptureMode { CU_STREAM_CAPTURE_MODE_RELAXED = 2 } CUstreamCaptureMode;
typedef enum CUstreamCaptureStatus { CU_STREAM_CAPTURE_STATUS_NONE } CUstreamCaptureStatus;
enum { CU_STREAM_NON_BLOCKING = 1 };

typedef enum CUlaunchAttributeID {
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
} CUlaunchAttributeID;

typedef struct CUlaunchAttribute {
    CUlaunchAttributeID id;
    _Alignas(8) unsigned value[16];
} CUlaunchAttribute;

typedef struct CUlaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    CUstream stream;
    CUlaunchAttribute *attributes;
    unsigned attribute_count;
} CUlaunchConfig;

typedef enum CUtensorMapDataType {
    CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
    CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
    CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2,
    CU_TENSOR_MAP_DATA_TYPE_UINT64 = 4,
    CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 = 11,
} CUtensorMapDataType;

typedef enum CUtensorMapSwizzle {
    CU_TENSOR_MAP_SWIZZLE_NONE = 0,
    CU_TENSOR_MAP_SWIZZLE_32B = 1,
    CU_TENSOR_MAP_SWIZZLE_64B = 2,
    CU_TENSOR_MAP_SWIZZLE_128B = 3,
} CUtensorMapSwizzle;

typedef enum CUtensorMapInterleave { CU_TENSOR_MAP_INTERLEAVE_NONE = 0 } CUtensorMapInterleave;
typedef enum CUtensorMapL2promotion {
    CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
    CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3
} CUtensorMapL2promotion;
typedef enum CUtensorMapFloatOOBfill { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0 } CUtensorMapFloatOOBfill;

enum { CU_MEM_ALLOCATION_TYPE_PINNED = 1, CU_MEM_LOCATION_TYPE_DEVICE = 1 };
typedef enum CUmemPool_attribute { CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4 } CUmemPool_attribute;

typedef struct CUmemPoolProps {
    int allocation_type, handle_types, location_type;
    CUdevice location;
    uint64_t unused[9];
} CUmemPoolProps;

typedef enum CUdevResourceType { CU_DEV_RESOURCE_TYPE_SM = 1 } CUdevResourceType;

typedef struct CUdevResource {
    CUdevResourceType type;
    unsigned char internal[92];
    unsigned processors, unused[11];
} CUdevResource;

typedef struct CudaDriver {
#define CUDA_FUNCTION(name, suffix, parameters) CUresult(*name) parameters;
#include "runtime/cuda_functions.def"
#undef CUDA_FUNCTION
} CudaDriver;

/* Usable once cuda_driver_load has succeeded. */
PORTABLE CudaDriver cuda;

/* EVT_ERROR_UNAVAILABLE without a driver or a GPU. Only the first call does any work. */
PORTABLE evt_status cuda_driver_load(evt_error *error);

/* Neither of these starts the driver, after which a forked child could not use it. The first is 0 without one. */
PORTABLE int cuda_driver_major(void);
PORTABLE bool cuda_has_current_context(void);

/* "an illegal memory access was encountered (CUDA_ERROR_ILLEGAL_ADDRESS)" */
typedef struct CudaMessage {
    char text[256];
} CudaMessage;
PORTABLE CudaMessage cuda_message(CUresult result);

/* EVT_OK, EVT_ERROR_MEMORY or EVT_ERROR_DEVICE. `action` follows the words "CUDA failed to". */
PORTABLE evt_status cuda_status(CUresult result, const char *action, evt_error *error);

static inline void cuda_require(Scope *scope, CUresult result, const char *action) {
    evt_error error;
    if (cuda_status(result, action, &error))
        fail_with(scope, &error);
}

/* Lets this thread make calls that a stream capture would forbid. Pass the result to cuda_restore_capture_rules. */
PORTABLE CUstreamCaptureMode cuda_relax_capture_rules(void);
PORTABLE void cuda_restore_capture_rules(CUstreamCaptureMode mode);
