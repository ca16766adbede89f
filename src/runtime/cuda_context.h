/* A Device for each CUDA context that is met, with all that a launch needs. */
#pragma once

#include "runtime/cuda_driver.h"
#include "runtime/device.h"

/* As device_cuda. A new context's device starts as a copy of `blank`, which supplies the functions that take a scope.
 */
PORTABLE evt_status context_current(const Device *blank, const Device **device, evt_error *error);

typedef struct ModuleKey {
    uint64_t low, high;
} ModuleKey;

/* NULL if none was added under the key. */
PORTABLE CUmodule context_find_module(const Device *device, ModuleKey key);

/* Does nothing if the key is known. Like the next, it may be called during a stream capture. */
PORTABLE CUresult context_add_module(const Device *device, ModuleKey key, const void *cubin);

/* Finds each kernel, and allows it the shared memory that it asks for. */
PORTABLE evt_status module_entry_points(CUmodule module, const KernelRecipe *kernels, int count, void **functions,
                                        evt_error *error);

/* As cuda_status, but says how much memory is free. */
PORTABLE evt_status allocation_status(CUresult result, size_t bytes, evt_error *error);
