/* Choosing a GPU and waiting for it, for callers that do not link CUDA themselves. */
#include "runtime/cuda_driver.h"
#include "runtime/device.h"

evt_status evt_gpu_enter(int32_t gpu, void **previous, evt_error *error) {
    if (!previous)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_gpu_enter needs a place for the previous context");
    evt_status status = cuda_driver_load(error);
    if (status)
        return status;
    CUcontext context = NULL;
    CUdevice wanted = 0, current = -1;
    CUresult result = cuda.cuCtxGetCurrent(&context);
    *previous = context;
    if (result == CUDA_SUCCESS && context)
        result = cuda.cuCtxGetDevice(&current);
    if (result == CUDA_SUCCESS)
        result = cuda.cuDeviceGet(&wanted, gpu);
    if (result == CUDA_SUCCESS && current != wanted) {
        result = cuda.cuDevicePrimaryCtxRetain(&context, wanted); // for good: loaded kernels live in it
        result = result ? result : cuda.cuCtxSetCurrent(context);
    }
    if (result != CUDA_SUCCESS)
        return error_set(error, EVT_ERROR_UNAVAILABLE, "GPU %d is not usable: %s", gpu, cuda_message(result).text);
    return EVT_OK;
}

void evt_gpu_follow_stream(void *stream) {
    CUgreenCtx green = NULL;
    CUcontext context = NULL;
    if (stream && cuda_driver_load(NULL) == EVT_OK && cuda.cuStreamGetGreenCtx &&
        cuda.cuStreamGetGreenCtx(stream, &green) == CUDA_SUCCESS && green &&
        cuda.cuCtxFromGreenCtx(&context, green) == CUDA_SUCCESS)
        cuda.cuCtxSetCurrent(context);
}

void evt_gpu_leave(void *previous) {
    CUcontext context = NULL;
    if (cuda_driver_load(NULL) == EVT_OK && cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != previous)
        cuda.cuCtxSetCurrent(previous);
}

evt_status evt_stream_wait(void *stream, evt_error *error) {
    const Device *device = NULL;
    evt_status status = device_cuda(&device, error);
    return status ? status : cuda_status(cuda.cuStreamSynchronize(stream), "run a kernel", error);
}

int evt_stream_is_capturing(void *stream) {
    const Device *device = NULL;
    return !device_cuda(&device, NULL) && device->is_capturing(stream);
}
