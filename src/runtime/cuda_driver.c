#include "runtime/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

PORTABLE_DATA CudaDriver cuda;
static evt_error open_error, load_error;

static bool bind_functions(void *handle) {
#define CUDA_OPTIONAL_FUNCTION(name, suffix, parameters)                                                               \
    memcpy(&cuda.name, &(void *){dlsym(handle, #name suffix)}, sizeof cuda.name);
#define CUDA_FUNCTION(name, suffix, parameters)                                                                        \
    CUDA_OPTIONAL_FUNCTION(name, suffix, parameters)                                                                   \
    if (!cuda.name)                                                                                                    \
        return false;
#include "runtime/cuda_functions.def"
#undef CUDA_FUNCTION
    return true;
}

static void open_driver(void) {
    void *handle = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!handle)
        error_set(&open_error, EVT_ERROR_UNAVAILABLE, "no GPU: the NVIDIA driver is not installed (%s)", dlerror());
    else if (!bind_functions(handle))
        error_set(&open_error, EVT_ERROR_UNAVAILABLE, "no usable GPU: the NVIDIA driver is older than CUDA 12 (%s)",
                  dlerror());
}

static bool has_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    return !open_error.status;
}

static void start_driver(void) {
    CUresult result = has_driver() ? cuda.cuInit(0) : CUDA_SUCCESS;
    load_error = open_error;
    if (result != CUDA_SUCCESS)
        error_set(&load_error, EVT_ERROR_UNAVAILABLE, "no usable GPU: %s", cuda_message(result).text);
}

evt_status cuda_driver_load(evt_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_driver);
    if (load_error.status && error)
        *error = load_error;
    return load_error.status;
}

int cuda_driver_major(void) {
    int version = 0;
    return has_driver() && cuda.cuDriverGetVersion(&version) == CUDA_SUCCESS ? version / 1000 : 0;
}

bool cuda_has_current_context(void) {
    CUcontext context = NULL;
    return has_driver() && cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context;
}

CudaMessage cuda_message(CUresult result) {
    CudaMessage message;
    const char *name = NULL, *text = NULL;
    if (cuda.cuGetErrorName(result, &name) == CUDA_SUCCESS && cuda.cuGetErrorString(result, &text) == CUDA_SUCCESS)
        snprintf(message.text, sizeof message.text, "%s (%s)", text, name);
    else
        snprintf(message.text, sizeof message.text, "CUDA error %d", (int)result);
    return message;
}

evt_status cuda_status(CUresult result, const char *action, evt_error *error) {
    if (result == CUDA_SUCCESS)
        return EVT_OK;
    return error_set(error, result == CUDA_ERROR_OUT_OF_MEMORY ? EVT_ERROR_MEMORY : EVT_ERROR_DEVICE,
                     "CUDA failed to %s: %s", action, cuda_message(result).text);
}

CUstreamCaptureMode cuda_relax_capture_rules(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void cuda_restore_capture_rules(CUstreamCaptureMode mode) { cuda.cuThreadExchangeStreamCaptureMode(&mode); }
