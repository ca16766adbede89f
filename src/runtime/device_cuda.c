/* A Device for each CUDA context that evtc meets. */
#include "runtime/cache.h"
#include "runtime/compile.h"
#include "runtime/cuda_driver.h"
#include "runtime/device.h"
#include "runtime/nvrtc_library.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Never unloaded, since a captured graph may launch its kernels at any time. */
typedef struct Module {
    struct Module *next;
    CacheKey source;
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

static Module *find_module(const Context *context, CacheKey source) {
    Module *module = context->modules;
    while (module && !cache_keys_equal(module->source, source))
        module = module->next;
    return module;
}

static CUresult add_module(Context *context, CacheKey source, const void *cubin) {
    Module *module = malloc(sizeof *module);
    if (!module)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *module = (Module){context->modules, source};
    CUresult result = cuda.cuModuleLoadData(&module->handle, cubin);
    if (result == CUDA_SUCCESS)
        context->modules = module;
    else
        free(module);
    return result;
}

static void require_driver_as_new_as_nvrtc(Scope *scope) {
    int version = 0, needed = nvrtc_load(scope)->major;
    if (cuda.cuDriverGetVersion(&version) == CUDA_SUCCESS && version / 1000 < needed)
        fail(scope, EVT_ERROR_UNAVAILABLE,
             "the NVIDIA driver is for CUDA %d, and cannot load code from NVRTC %d (%s): update the driver, or set "
             "EVTC_NVRTC to the folder of an NVRTC %d",
             version / 1000, needed, nvrtc_path(scope), version / 1000);
}

static CUmodule module_for(Scope *scope, Context *context, const char *source) {
    CacheKey key = cache_key("module");
    cache_key_add_text(&key, source);
    if (!find_module(context, key)) {
        Scope *compiling = scope_child(scope);
        Compiled cubin = compile_cuda(compiling, source, context->device.target.arch, CODE_CUBIN);
        CUstreamCaptureMode mode = cuda_relax_capture_rules();
        pthread_mutex_lock(&growth_lock);
        CUresult result = find_module(context, key) ? CUDA_SUCCESS : add_module(context, key, cubin.code);
        pthread_mutex_unlock(&growth_lock);
        cuda_restore_capture_rules(mode);
        scope_destroy(compiling);
        if (result != CUDA_SUCCESS)
            require_driver_as_new_as_nvrtc(scope);
        cuda_require(scope, result, "load the kernels");
    }
    return find_module(context, key)->handle;
}

static CUfunction entry_point(Scope *scope, CUmodule module, const KernelRecipe *kernel) {
    CUfunction function = NULL;
    CUstreamCaptureMode mode = cuda_relax_capture_rules();
    CUresult result = cuda.cuModuleGetFunction(&function, module, kernel->name);
    if (result == CUDA_SUCCESS && kernel->shared_bytes)
        result =
            cuda.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel->shared_bytes);
    cuda_restore_capture_rules(mode);
    if (result != CUDA_SUCCESS)
        cuda_require(scope, result,
                     scope_printf(scope, "load %s with %d bytes of shared memory", kernel->name, kernel->shared_bytes));
    return function;
}

static void **load(Scope *scope, const Device *device, const char *source, const KernelRecipe *kernels, int count) {
    void **functions = NEW(scope, void *, count);
    CUmodule module = count ? module_for(scope, (Context *)device, source) : NULL;
    for (int i = 0; i < count; i++)
        functions[i] = entry_point(scope, module, &kernels[i]);
    return functions;
}

static evt_status allocation_status(CUresult result, size_t bytes, evt_error *error) {
    size_t free_bytes = 0, total_bytes = 0;
    if (result != CUDA_ERROR_OUT_OF_MEMORY || cuda.cuMemGetInfo(&free_bytes, &total_bytes) != CUDA_SUCCESS)
        return cuda_status(result, "allocate memory", error);
    const double mebibyte = 1 << 20;
    return error_set(error, EVT_ERROR_MEMORY,
                     "out of GPU memory: %.1f MiB more are needed, and %.1f of %.1f MiB are free",
                     (double)bytes / mebibyte, (double)free_bytes / mebibyte, (double)total_bytes / mebibyte);
}

static void free_memory(void *memory) { cuda.cuMemFree((CUdeviceptr)memory); }

static void *allocate(Scope *scope, const Device *device, size_t bytes) {
    (void)device;
    CUdeviceptr address = 0;
    evt_error error;
    if (allocation_status(cuda.cuMemAlloc(&address, bytes ? bytes : 1), bytes, &error))
        fail_with(scope, &error);
    scope_defer(scope, free_memory, (void *)address);
    return (void *)address;
}

static void synchronise(Scope *scope) { cuda_require(scope, cuda.cuStreamSynchronize(NULL), "run a kernel"); }

/* The driver may return from an upload or a fill before it is done, and other streams would not wait for it. */
static void upload(Scope *scope, void *to, const void *from, size_t bytes) {
    if (bytes)
        cuda_require(scope, cuda.cuMemcpyHtoD((CUdeviceptr)to, from, bytes), "copy to the GPU");
    synchronise(scope);
}

static void fill(Scope *scope, void *to, int byte, size_t bytes) {
    if (bytes)
        cuda_require(scope, cuda.cuMemsetD8((CUdeviceptr)to, (unsigned char)byte, bytes), "fill memory");
    synchronise(scope);
}

static void download(Scope *scope, void *to, const void *from, size_t bytes) {
    synchronise(scope);
    if (bytes)
        cuda_require(scope, cuda.cuMemcpyDtoH(to, (CUdeviceptr)from, bytes), "copy from the GPU");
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
    CUresult result =
        fields->is_im2col
            ? cuda.cuTensorMapEncodeIm2col(map, type, fields->rank, fields->address, fields->extents,
                                           fields->strides + 1, fields->lower, fields->upper, fields->box[0],
                                           fields->box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
            : cuda.cuTensorMapEncodeTiled(map, type, fields->rank, fields->address, fields->extents,
                                          fields->strides + 1, fields->box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                          swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return cuda_status(result, "encode a tensor map", error);
}

static evt_status launch(const Device *device, const KernelLaunch *kernel, evt_error *error) {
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

/* The default pool returns its memory at every synchronisation, and its settings are the application's. */
static CUresult create_pool(Context *context) {
    const CUmemPoolProps properties = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location_type = CU_MEM_LOCATION_TYPE_DEVICE,
                                       .location = context->gpu};
    CUmemoryPool pool = NULL;
    uint64_t kept_bytes = UINT64_MAX;
    CUstreamCaptureMode mode = cuda_relax_capture_rules();
    CUresult result = cuda.cuMemPoolCreate(&pool, &properties);
    if (result == CUDA_SUCCESS) {
        result = cuda.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes);
        context->pool = pool;
    }
    cuda_restore_capture_rules(mode);
    return result;
}

static evt_status borrow(size_t bytes, void *stream, void **memory, evt_error *error) {
    const Device *device = NULL;
    evt_status status = device_cuda(&device, error);
    if (!device)
        return status;
    Context *context = (Context *)device;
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
    return allocation_status(result, bytes, error);
}

static void give_back(void *memory, void *stream) { cuda.cuMemFreeAsync((CUdeviceptr)memory, stream); }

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
    context->device.processors = target->processors;
    return result ? result : cuda.cuDeviceGetName(context->name, sizeof context->name, context->gpu);
}

static evt_status add_context(uint64_t identity, evt_error *error) {
    Context *context = calloc(1, sizeof *context);
    if (!context)
        return error_set(error, EVT_ERROR_MEMORY, "out of memory");
    context->device = (Device){
        .kind = "cuda",
        .name = context->name,
        .identity = identity,
        .load = load,
        .allocate = allocate,
        .upload = upload,
        .download = download,
        .fill = fill,
        .synchronise = synchronise,
        .encode_tensor_map = encode_tensor_map,
        .launch = launch,
        .borrow = borrow,
        .give_back = give_back,
    };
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

static const Device *find_context(uint64_t identity) {
    for (const Context *context = contexts; context; context = context->next)
        if (context->device.identity == identity)
            return &context->device;
    return NULL;
}

static CUresult use_primary_context(CUcontext *context) {
    CUdevice gpu = 0;
    CUresult result = cuda.cuDeviceGet(&gpu, 0);
    if (result == CUDA_SUCCESS)
        result = cuda.cuDevicePrimaryCtxRetain(context, gpu);
    return result ? result : cuda.cuCtxSetCurrent(*context);
}

/* A context's handle may be used again after it is destroyed; its id never is. */
static CUresult identify_current_context(unsigned long long *identity) {
    CUcontext context = NULL;
    CUresult result = cuda.cuCtxGetCurrent(&context);
    if (result == CUDA_SUCCESS && !context)
        result = use_primary_context(&context);
    return result ? result : cuda.cuCtxGetId(context, identity);
}

evt_status device_cuda(const Device **device, evt_error *error) {
    *device = NULL;
    evt_status status = cuda_driver_load(error);
    if (status)
        return status;
    unsigned long long identity = 0;
    CUresult result = identify_current_context(&identity);
    if (result != CUDA_SUCCESS)
        return error_set(error, EVT_ERROR_UNAVAILABLE, "no usable GPU: %s", cuda_message(result).text);
    *device = find_context(identity);
    if (*device)
        return EVT_OK;
    pthread_mutex_lock(&growth_lock);
    status = find_context(identity) ? EVT_OK : add_context(identity, error);
    pthread_mutex_unlock(&growth_lock);
    *device = find_context(identity);
    return status;
}
