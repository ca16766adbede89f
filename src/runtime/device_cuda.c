/* What a CUDA device does inside a scope: compiling, allocating and copying. */
#include "runtime/cache.h"
#include "runtime/compile.h"
#include "runtime/cuda_context.h"
#include "runtime/nvrtc_library.h"

static CUmodule module_for(Scope *scope, const Device *device, const char *source) {
    CacheKey hash = cache_key("module");
    cache_key_add_text(&hash, source);
    ModuleKey key = {hash.low, hash.high};
    if (!context_find_module(device, key)) {
        Scope *compiling = scope_child(scope);
        Compiled cubin = compile_cuda(compiling, source, device->target.arch, CODE_CUBIN);
        CUresult result = context_add_module(device, key, cubin.code);
        scope_destroy(compiling);
        if (result != CUDA_SUCCESS)
            nvrtc_require_driver_as_new(scope);
        cuda_require(scope, result, "load the kernels");
    }
    return context_find_module(device, key);
}

static void **load(Scope *scope, const Device *device, const char *source, const KernelRecipe *kernels, int count) {
    void **functions = NEW(scope, void *, count);
    evt_error error;
    if (count && module_entry_points(module_for(scope, device, source), kernels, count, functions, &error))
        fail_with(scope, &error);
    return functions;
}

static void *allocate(Scope *scope, const Device *device, size_t bytes) {
    void *memory;
    evt_error error;
    if (device->keep(bytes, &memory, &error))
        fail_with(scope, &error);
    scope_defer(scope, device->discard, memory);
    return memory;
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

evt_status device_cuda(const Device **device, evt_error *error) {
    static const Device scoped = {.load = load,
                                  .allocate = allocate,
                                  .upload = upload,
                                  .download = download,
                                  .fill = fill,
                                  .synchronise = synchronise};
    return context_current(&scoped, device, error);
}
