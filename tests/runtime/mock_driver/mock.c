#include "mock.h"

#include <cuda.h>
#include <stdlib.h>
#include <string.h>

MockDriver mock_driver = {.contexts = {{1, 0}, {2, 0}, {3, 1}, {4, 2}}, .version = 13000};

static const struct {
    const char *name;
    int major, minor, processors, shared_bytes;
} gpus[] = {{"H100", 9, 0, 114, 227 * 1024}, {"A10", 8, 6, 72, 99 * 1024}, {"V100", 7, 0, 80, 96 * 1024}};

static struct CUfunc_st {
    const char *name;
    int shared_limit;
    unsigned long long context;
} functions[1024]; // the oldest are used again
static _Atomic int function_count;

static _Thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static double captured_us;

#define REQUIRE(condition, result)                                                                                     \
    if (!(condition))                                                                                                  \
    return result
#define REQUIRE_SAFE_TO_CAPTURE()                                                                                      \
    REQUIRE(!mock_driver.capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED,                                  \
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
#define ANSWER(place, value) return *(place) = (value), CUDA_SUCCESS

/* A stream, an event or a graph, of which the last two hold a time. */
static void *create(double microseconds) {
    double *object = malloc(sizeof *object);
    *object = microseconds;
    mock_driver.live_objects++;
    return object;
}

static CUresult destroy(void *object) {
    free(object);
    mock_driver.live_objects--;
    return CUDA_SUCCESS;
}

/* For tests of whole programs. */
__attribute__((constructor)) static void read_environment(void) {
    const char *version = getenv("MOCK_VERSION"), *init_result = getenv("MOCK_INIT_RESULT");
    if (version)
        mock_driver.version = (int)strtol(version, NULL, 10);
    if (init_result)
        mock_driver.init_result = (int)strtol(init_result, NULL, 10);
}

CUresult cuInit(unsigned flags) {
    mock_driver.is_started = true;
    return flags ? CUDA_ERROR_INVALID_VALUE : (CUresult)mock_driver.init_result;
}

CUresult cuDriverGetVersion(int *version) { ANSWER(version, mock_driver.version); }
CUresult cuGetErrorName(CUresult result, const char **name) { ANSWER(name, result ? "MOCK_ERROR" : "CUDA_SUCCESS"); }
CUresult cuGetErrorString(CUresult result, const char **text) { ANSWER(text, result ? "mock failure" : "no error"); }

CUresult cuDeviceGetCount(int *count) { ANSWER(count, sizeof gpus / sizeof *gpus); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { ANSWER(device, ordinal); }

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    strncpy(name, gpus[device].name, size);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        ANSWER(value, gpus[device].major);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        ANSWER(value, gpus[device].minor);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        ANSWER(value, mock_driver.processors ? mock_driver.processors : gpus[device].processors);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        ANSWER(value, gpus[device].shared_bytes);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    REQUIRE(device == 0, CUDA_ERROR_INVALID_DEVICE);
    ANSWER(context, (CUcontext)&mock_driver.contexts[0]);
}

CUresult cuCtxGetCurrent(CUcontext *context) { ANSWER(context, (CUcontext)mock_driver.current); }
CUresult cuCtxSetCurrent(CUcontext context) { ANSWER(&mock_driver.current, (struct MockContext *)context); }
CUresult cuCtxGetDevice(CUdevice *device) { ANSWER(device, mock_driver.current->gpu); }

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    mock_driver.ids_refused += !context && !mock_driver.current;
    REQUIRE(context || mock_driver.current, CUDA_ERROR_INVALID_CONTEXT);
    ANSWER(id, (context ? (struct MockContext *)context : mock_driver.current)->id);
}

CUresult cuCtxGetDevResource(CUcontext context, CUdevResource *resource, CUdevResourceType type) {
    REQUIRE(type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_VALUE);
    ANSWER(&resource->sm.smCount, ((const struct MockContext *)context)->share);
}

/* A green context's stream is that context. */
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green) {
    *green = NULL;
    for (const struct MockContext *each = mock_driver.contexts; each < mock_driver.contexts + MOCK_CONTEXT_COUNT;
         each++)
        if (each->share && (void *)stream == each)
            *green = (CUgreenCtx)stream;
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) { ANSWER(context, (CUcontext)green); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    REQUIRE_SAFE_TO_CAPTURE();
    REQUIRE(!mock_driver.load_result, (CUresult)mock_driver.load_result);
    REQUIRE(memcmp(image, "\177ELF", 4) == 0, CUDA_ERROR_INVALID_IMAGE);
    mock_driver.modules_loaded++;
    ANSWER(module, (CUmodule)mock_driver.current);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    REQUIRE_SAFE_TO_CAPTURE();
    REQUIRE(module == (CUmodule)mock_driver.current, CUDA_ERROR_INVALID_HANDLE);
    struct CUfunc_st *slot = &functions[function_count++ % (sizeof functions / sizeof *functions)];
    *slot = (struct CUfunc_st){name, 48 * 1024, mock_driver.current->id};
    ANSWER(function, slot);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(value <= gpus[mock_driver.current->gpu].shared_bytes, CUDA_ERROR_INVALID_VALUE);
    ANSWER(&function->shared_limit, value);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    REQUIRE(!extra && (int)config->sharedMemBytes <= function->shared_limit, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(function->context == mock_driver.current->id, CUDA_ERROR_INVALID_HANDLE);
    MockLaunch launch = {
        .name = function->name,
        .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
        .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
        .shared_bytes = config->sharedMemBytes,
        .attribute_count = config->numAttrs,
        .parameters = parameters[0],
        .stream = config->hStream,
    };
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            memcpy(launch.cluster, &attribute->value.clusterDim, sizeof launch.cluster);
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            launch.starts_early = attribute->value.programmaticStreamSerializationAllowed == 1;
    }
    if (mock_driver.on_launch) {
        mock_driver.on_launch(&launch);
        return CUDA_SUCCESS;
    }
    *(mock_driver.capturing ? &captured_us : &mock_driver.clock_us) += config->gridDimX;
    ANSWER(&mock_driver.last_launch, launch);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
    REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B &&
                fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            CUDA_ERROR_INVALID_VALUE);
    for (cuuint32_t i = 0; i < rank; i++)
        REQUIRE(element_strides[i] == 1 && box[i] <= 256, CUDA_ERROR_INVALID_VALUE);
    MockTensorMap fields = {
        .address = address, .rank = (uint8_t)rank, .type = (uint8_t)type, .swizzle = (uint8_t)swizzle};
    memcpy(fields.extents, extents, rank * sizeof *extents);
    memcpy(fields.strides, strides, (rank - 1) * sizeof *strides);
    memcpy(fields.box, box, rank * sizeof *box);
    ANSWER((MockTensorMap *)map, fields);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *extents, const cuuint64_t *strides, const int *lower,
                                 const int *upper, cuuint32_t channels, cuuint32_t pixels,
                                 const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                 CUtensorMapFloatOOBfill fill) {
    REQUIRE(rank >= 3 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
                promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            CUDA_ERROR_INVALID_VALUE);
    MockTensorMap fields = {.address = address,
                            .box = {channels, pixels},
                            .rank = (uint8_t)rank,
                            .type = (uint8_t)type,
                            .swizzle = (uint8_t)swizzle};
    memcpy(fields.extents, extents, rank * sizeof *extents);
    memcpy(fields.strides, strides, (rank - 1) * sizeof *strides);
    for (cuuint32_t i = 0; i < rank; i++)
        fields.steps[i] = (uint8_t)element_strides[i];
    for (cuuint32_t i = 0; i < rank - 2; i++)
        fields.lower[i] = (int16_t)lower[i], fields.upper[i] = (int16_t)upper[i];
    ANSWER((MockTensorMap *)map, fields);
}

static CUresult allocate(CUdeviceptr *address, size_t bytes) {
    REQUIRE(bytes > 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(bytes <= MOCK_MEMORY_BYTES, CUDA_ERROR_OUT_OF_MEMORY);
    mock_driver.live_objects++;
    ANSWER(address, (CUdeviceptr)aligned_alloc(256, (bytes + 255) / 256 * 256));
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return allocate(address, bytes); }
CUresult cuMemFree(CUdeviceptr address) { return destroy((void *)address); }
CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) { ANSWER(free_bytes, *total_bytes = MOCK_MEMORY_BYTES); }

static CUresult copy(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) { return copy((void *)to, from, bytes); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) { return copy(to, (void *)from, bytes); }

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, __attribute__((unused)) CUstream stream) {
    return copy((void *)to, (void *)from, bytes);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t bytes) {
    memset((void *)to, byte, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    REQUIRE_SAFE_TO_CAPTURE();
    const CUmemPoolProps expected = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location = {CU_MEM_LOCATION_TYPE_DEVICE, mock_driver.current->gpu}};
    REQUIRE(memcmp((const char *)properties, (const char *)&expected, sizeof expected) == 0, CUDA_ERROR_INVALID_VALUE);
    mock_driver.pools_created++;
    ANSWER(pool, (CUmemoryPool)mock_driver.current);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    REQUIRE_SAFE_TO_CAPTURE();
    REQUIRE(pool && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_INVALID_VALUE);
    ANSWER(&mock_driver.release_threshold, *(cuuint64_t *)value);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    REQUIRE_SAFE_TO_CAPTURE();
    REQUIRE(stream && pool == (CUmemoryPool)mock_driver.current, CUDA_ERROR_INVALID_VALUE);
    return allocate(address, bytes);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    REQUIRE_SAFE_TO_CAPTURE();
    return stream ? destroy((void *)address) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    ANSWER(stream, create(0));
}

CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }

CUresult cuStreamSynchronize(CUstream stream) {
    return stream && mock_driver.capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : (CUresult)mock_driver.fault;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    REQUIRE(stream && mode <= CU_STREAM_CAPTURE_MODE_RELAXED && !mock_driver.capturing, CUDA_ERROR_ILLEGAL_STATE);
    captured_us = 0;
    ANSWER(&mock_driver.capturing, true);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ANSWER(status, stream && mock_driver.capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    REQUIRE(stream && mock_driver.capturing, CUDA_ERROR_ILLEGAL_STATE);
    mock_driver.capturing = false;
    ANSWER(graph, create(captured_us));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode previous = capture_mode;
    capture_mode = *mode;
    ANSWER(mode, previous);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE);
    ANSWER(executable, create(*(double *)graph));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    REQUIRE(stream, CUDA_ERROR_INVALID_VALUE);
    ANSWER(&mock_driver.clock_us, mock_driver.clock_us + *(double *)executable);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    REQUIRE(!(flags & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_VALUE);
    ANSWER(event, create(0));
}

CUresult cuEventDestroy(CUevent event) { return destroy(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    REQUIRE(stream, CUDA_ERROR_INVALID_VALUE);
    ANSWER((double *)event, mock_driver.clock_us);
}

/* Newer headers rename this to a second version. Drivers keep the first, which is the only one before CUDA 12.8. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ANSWER(milliseconds, (float)((*(double *)end - *(double *)start) / 1000));
}
