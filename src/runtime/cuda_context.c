#include "runtime/cuda_context.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Never unloaded, since a captured graph may launch its kernels at any time. */
typedef struct Module {
    struct Module *next;
    ModuleKey key;
    CUmodule handle;
} Module;

typedef struct Context {
    Device device; // first, so that a Device leads back here
    struct Context *next;
    CUdevice gpu;
    char name[256];
    _Atomic(Module *) modules;
    _Atomic(CUmemoryPool) pool; // made when first needed
} Context;

/* Lists only grow, at the front, so readers take no lock. */
static _Atomic(Context *) contexts;
static pthread_mutex_t growth_lock = PTHREAD_MUTEX_INITIALIZER;

CUmodule context_find_module(const Device *device, ModuleKey key) {
    for (const Module *module = ((const Context *)device)->modules; module; module = module->next)
        if (module->key.low == key.low && module->key.high == key.high)
            return module->handle;
    return NULL;
}

static CUresult load_module(Context *context, ModuleKey key, const void *cubin) {
    Module *module = malloc(sizeof *module);
    if (!module)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *module = (Module){context->modules, key};
    CUresult result = cuda.cuModuleLoadData(&module->handle, cubin);
    if (result == CUDA_SUCCESS)
        context->modules = module;
    else
        free(module);
    return result;
}

CUresult context_add_module(const Device *device, ModuleKey key, const void *cubin) {
    CUstreamCaptureMode mode = cuda_relax_capture_rules();
    pthread_mutex_lock(&growth_lock);
    CUresult result = context_find_module(device, key) ? CUDA_SUCCESS : load_module((Context *)device, key, cubin);
    pthread_mutex_unlock(&growth_lock);
    cuda_restore_capture_rules(mode);
    return result;
}

static evt_status entry_point(CUmodule module, const KernelRecipe *kernel, CUfunction *function, evt_error *error) {
    CUresult result = cuda.cuModuleGetFunction(function, module, kernel->name);
    if (result == CUDA_SUCCESS && kernel->shared_bytes)
        result =
            cuda.cuFuncSetAttribute(*function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel->shared_bytes);
    char action[128];
    snprintf(action, sizeof action, "load %s with %d bytes of shared memory", kernel->name, kernel->shared_bytes);
    return cuda_status(result, action, error);
}

evt_status module_entry_points(CUmodule module, const KernelRecipe *kernels, int count, void **functions,
                               evt_error *error) {
    CUstreamCaptureMode mode = cuda_relax_capture_rules();
    evt_status status = EVT_OK;
    for (int i = 0; i < count && !status; i++)
        status = entry_point(module, &kernels[i], &functions[i], error);
    cuda_restore_capture_rules(mode);
    return status;
}

evt_status allocation_status(CUresult result, size_t bytes, evt_error *error) {
    size_t free_bytes = 0, total_bytes = 0;
    if (result != CUDA_ERROR_OUT_OF_MEMORY || cuda.cuMemGetInfo(&free_bytes, &total_bytes) != CUDA_SUCCESS)
        return cuda_status(result, "allocate memory", error);
    const double mebibyte = 1 << 20;
    return error_set(error, EVT_ERROR_MEMORY,
                     "out of GPU memory: %.1f MiB more are needed, and %.1f of %.1f MiB are free",
                     (double)bytes / mebibyte, (double)free_bytes / mebibyte, (double)total_bytes / mebibyte);
}

static evt_status encode_tensor_map(const TensorMapFields *fields, void *map, evt_error *error) {
    static const CUtensorMapDataType type_of_bytes[] = {
        [1] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
        [2] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
        [4] = CU_TENSOR_MAP_DATA_TYPE_UINT32,
        [8] = CU_TENSOR_MAP_DATA_TYPE_UINT64,
    };
    static const CUtensorMapSwizzle swizzle_of_bytes[] = {
        [0] = CU_TENSOR_MAP_SWIZZLE_NONE,
        [32] = CU_TENSOR_MAP_SWIZZLE_32B,
        [64] = CU_TENSOR_MAP_SWIZZLE_64B,
        [128] = CU_TENSOR_MAP_SWIZZLE_128B,
    };
    CUtensorMapDataType type =
        fields->rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : type_of_bytes[fields->element_bytes];
    CUtensorMapSwizzle swizzle = swizzle_of_bytes[fields->swizzle_bytes];
    uint32_t steps[TENSOR_MAP_MAX_RANK] = {1, 1, 1, 1, 1};
    for (int axis = 0; fields->is_im2col && axis < fields->rank - 2; axis++)
        steps[axis + 1] = (uint32_t)fields->pixel_steps[axis];
    // Fetching 256 bytes for each miss speeds up lines that start on them, and slows down others by up to a fifth.
    CUtensorMapL2promotion promotion =
        fields->strides[1] % 256 ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
    CUresult result =
        fields->is_im2col
            ? cuda.cuTensorMapEncodeIm2col(map, type, fields->rank, fields->address, fields->extents,
                                           fields->strides + 1, fields->lower, fields->upper, fields->box[0],
                                           fields->box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
            : cuda.cuTensorMapEncodeTiled(map, type, fields->rank, fields->address, fields->extents,
                                          fields->strides + 1, fields->box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                          swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return cuda_status(result, "encode a tensor map", error);
}

static evt_status queue_kernel(const Device *device, const KernelLaunch *kernel, evt_error *error) {
    CUlaunchAttribute attributes[2];
    unsigned count = 0;
    if (kernel->cluster > 1)
        attributes[count++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {kernel->cluster, 1, 1}};
    if (kernel->starts_early && device->target.arch >= ARCH_HOPPER)
        attributes[count++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    CUlaunchConfig config = {
        .grid = {kernel->blocks, 1, 1},
        .block = {kernel->threads, 1, 1},
        .shared_bytes = kernel->shared_bytes,
        .stream = kernel->stream,
        .attributes = count ? attributes : NULL,
        .attribute_count = count,
    };
    void *parameters[] = {(void *)kernel->parameters};
    return cuda_status(cuda.cuLaunchKernelEx(&config, kernel->kernel, parameters, NULL), "launch a kernel", error);
}

/* The default pool returns its memory at every synchronisation, and its settings are the application's. Ours
 * keeps enough for the usual workspace. */
static CUresult create_pool(Context *context) {
    const CUmemPoolProps properties = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location_type = CU_MEM_LOCATION_TYPE_DEVICE,
                                       .location = context->gpu};
    CUmemoryPool pool = NULL;
    uint64_t kept_bytes = (uint64_t)256 << 20;
    CUresult result = cuda.cuMemPoolCreate(&pool, &properties);
    if (result == CUDA_SUCCESS) {
        result = cuda.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes);
        context->pool = pool;
    }
    return result;
}

static Context *find_context(uint64_t identity) {
    Context *context = contexts;
    while (context && context->device.identity != identity)
        context = context->next;
    return context;
}

static evt_status borrow(size_t bytes, void *stream, void **memory, evt_error *error) {
    unsigned long long identity = 0;
    Context *context = cuda.cuCtxGetId(NULL, &identity) == CUDA_SUCCESS ? find_context(identity) : NULL;
    if (!context)
        return error_set(error, EVT_ERROR_DEVICE, "this thread has left the CUDA context that it launches in");
    CUstreamCaptureMode mode = cuda_relax_capture_rules(); // or another thread's capture would forbid all this
    CUresult result = CUDA_SUCCESS;
    if (!context->pool) {
        pthread_mutex_lock(&growth_lock);
        result = context->pool ? CUDA_SUCCESS : create_pool(context);
        pthread_mutex_unlock(&growth_lock);
    }
    CUdeviceptr address = 0;
    if (result == CUDA_SUCCESS)
        result = cuda.cuMemAllocFromPoolAsync(&address, bytes ? bytes : 1, context->pool, stream);
    *memory = (void *)address;
    evt_status status = allocation_status(result, bytes, error);
    cuda_restore_capture_rules(mode);
    return status;
}

static void give_back(void *memory, void *stream) {
    CUstreamCaptureMode mode = cuda_relax_capture_rules();
    cuda.cuMemFreeAsync((CUdeviceptr)memory, stream);
    cuda_restore_capture_rules(mode);
}

static evt_status keep(size_t bytes, void **memory, evt_error *error) {
    CUstreamCaptureMode mode = cuda_relax_capture_rules();
    CUdeviceptr address = 0;
    evt_status status = allocation_status(cuda.cuMemAlloc(&address, bytes ? bytes : 1), bytes, error);
    cuda_restore_capture_rules(mode);
    *memory = (void *)address;
    return status;
}

static void discard(void *memory) {
    CUstreamCaptureMode mode = cuda_relax_capture_rules();
    cuda.cuMemFree((CUdeviceptr)memory);
    cuda_restore_capture_rules(mode);
}

static evt_status queue_copy(void *to, const void *from, size_t bytes, void *stream, evt_error *error) {
    return cuda_status(cuda.cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream), "copy a tensor",
                       error);
}

static evt_status finish(void *stream, evt_error *error) {
    CUstreamCaptureMode mode = cuda_relax_capture_rules();
    evt_status status = cuda_status(cuda.cuStreamSynchronize(stream), "run a kernel", error);
    cuda_restore_capture_rules(mode);
    return status;
}

static bool is_capturing(void *stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return cuda.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* A green context has only some of the GPU's multiprocessors. */
static int processors_of_current_context(int of_gpu) {
    CUcontext context = NULL;
    CUdevResource share = {0};
    bool is_known = cuda.cuCtxGetDevResource && cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS &&
                    cuda.cuCtxGetDevResource(context, &share, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS;
    return is_known && share.processors > 0 && (int)share.processors < of_gpu ? (int)share.processors : of_gpu;
}

static CUresult describe_current_gpu(Context *context) {
    Target *target = &context->device.target;
    int major = 0, minor = 0;
    const struct {
        int *value;
        CUdevice_attribute attribute;
    } questions[] = {
        {&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&target->processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&target->shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    };
    CUresult result = cuda.cuCtxGetDevice(&context->gpu);
    for (int i = 0; i < COUNT_OF(questions) && result == CUDA_SUCCESS; i++)
        result = cuda.cuDeviceGetAttribute(questions[i].value, questions[i].attribute, context->gpu);
    target->arch = 10 * major + minor;
    context->device.processors = target->processors = processors_of_current_context(target->processors);
    return result ? result : cuda.cuDeviceGetName(context->name, sizeof context->name, context->gpu);
}

static evt_status add_context(const Device *blank, uint64_t identity, evt_error *error) {
    Context *context = calloc(1, sizeof *context);
    if (!context)
        return error_set(error, EVT_ERROR_MEMORY, "out of memory");
    Device *device = &context->device;
    *device = *blank;
    device->kind = "cuda";
    device->name = context->name;
    device->identity = identity;
    device->encode_tensor_map = encode_tensor_map;
    device->launch = queue_kernel;
    device->borrow = borrow;
    device->give_back = give_back;
    device->keep = keep;
    device->discard = discard;
    device->copy = queue_copy;
    device->finish = finish;
    device->is_capturing = is_capturing;
    evt_status status = cuda_status(describe_current_gpu(context), "describe the GPU", error);
    if (!status && context->device.target.arch < ARCH_OLDEST)
        status =
            error_set(error, EVT_ERROR_UNAVAILABLE, "no usable GPU: the %s is sm_%d, and evtc needs sm_%d or later",
                      context->name, context->device.target.arch, ARCH_OLDEST);
    if (status) {
        free(context);
        return status;
    }
    context->next = contexts;
    contexts = context;
    return EVT_OK;
}

static CUresult use_primary_context(CUcontext *context) {
    CUdevice gpu = 0;
    CUresult result = cuda.cuDeviceGet(&gpu, 0);
    if (result == CUDA_SUCCESS)
        result = cuda.cuDevicePrimaryCtxRetain(context, gpu);
    return result ? result : cuda.cuCtxSetCurrent(*context);
}

/* A context's handle may be used again after it is destroyed; its id never is. Asking for the id first would save a
 * call, but fail without a context, and compute-sanitizer counts every failed call as an error. */
static CUresult identify_current_context(unsigned long long *identity) {
    CUcontext context = NULL;
    CUresult result = cuda.cuCtxGetCurrent(&context);
    if (result == CUDA_SUCCESS && !context)
        result = use_primary_context(&context);
    return result ? result : cuda.cuCtxGetId(context, identity);
}

evt_status context_current(const Device *blank, const Device **device, evt_error *error) {
    *device = NULL;
    evt_status status = cuda_driver_load(error);
    if (status)
        return status;
    unsigned long long identity = 0;
    CUresult result = identify_current_context(&identity);
    if (result != CUDA_SUCCESS)
        return error_set(error, EVT_ERROR_UNAVAILABLE, "no usable GPU: %s", cuda_message(result).text);
    *device = (const Device *)find_context(identity);
    if (*device)
        return EVT_OK;
    pthread_mutex_lock(&growth_lock);
    status = find_context(identity) ? EVT_OK : add_context(blank, identity, error);
    pthread_mutex_unlock(&growth_lock);
    *device = (const Device *)find_context(identity);
    return status;
}
