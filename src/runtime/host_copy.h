/* Tensors of the caller's, brought to the host from wherever they lie. */
#pragma once

#include "runtime/device.h"

/* device_cuda, or its failure. */
const Device *device_require_gpu(Scope *scope);

/* Zeros in host memory, with the tensor's strides and alignment. */
evt_tensor tensor_host_twin(Scope *scope, const evt_tensor *tensor);

/* The tensor itself if it is in host memory, or else such a twin with its contents. */
evt_tensor tensor_on_host(Scope *scope, const evt_tensor *tensor);
