#include "runtime/host_copy.h"

#include "support/tensor.h"

const Device *device_require_gpu(Scope *scope) {
    const Device *device = NULL;
    evt_error error;
    if (device_cuda(&device, &error))
        fail_with(scope, &error);
    return device;
}

evt_tensor tensor_host_twin(Scope *scope, const evt_tensor *tensor) {
    ByteRange range = tensor_bytes(tensor);
    size_t skew = ((uintptr_t)tensor->data + (uintptr_t)range.begin) % 16;
    evt_tensor twin = *tensor;
    twin.memory = EVT_HOST;
    twin.data = NEW(scope, char, skew + (size_t)(range.end - range.begin) + 1) + skew - range.begin;
    return twin;
}

evt_tensor tensor_on_host(Scope *scope, const evt_tensor *tensor) {
    if (tensor->memory == EVT_HOST)
        return *tensor;
    evt_tensor twin = tensor_host_twin(scope, tensor);
    ByteRange range = tensor_bytes(tensor);
    if (range.end > range.begin)
        device_require_gpu(scope)->download(scope, (char *)twin.data + range.begin, (char *)tensor->data + range.begin,
                                            (size_t)(range.end - range.begin));
    return twin;
}
