/* Holds evtc's declarations against NVIDIA's headers. A wrong prototype fails to compile. */
#include <cuda.h>
#include <nvrtc.h>
#include <stddef.h>

#define CUDA_FUNCTION(name, suffix, parameters)                                                                        \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), CUresult parameters), #name);
#include "runtime/cuda_functions.def"

#define NVRTC_FUNCTION(name, parameters)                                                                               \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), nvrtcResult parameters), #name);
#include "runtime/nvrtc_functions.def"

const long mock_facts[] = {
#define FACT(expression) expression,
#include "facts.def"
};
