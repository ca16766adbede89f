/* NVRTC, found and loaded at run time. Failures are EVT_ERROR_UNAVAILABLE. */
#pragma once

#include "support/scope.h"

typedef struct NvrtcProgram *nvrtcProgram;
typedef enum nvrtcResult {
    NVRTC_SUCCESS = 0,
    NVRTC_ERROR_OUT_OF_MEMORY = 1,
    NVRTC_ERROR_INVALID_OPTION = 5,
    NVRTC_ERROR_BUILTIN_OPERATION_FAILURE = 7,
} nvrtcResult;

typedef struct Nvrtc {
    int major, minor;
#define NVRTC_FUNCTION(name, parameters) nvrtcResult(*name) parameters;
#include "runtime/nvrtc_functions.def"
#undef NVRTC_FUNCTION
} Nvrtc;

/* The library's file. Loading it takes longer than all else on a cache hit, so this avoids that where it can. */
const char *nvrtc_path(Scope *scope);

const Nvrtc *nvrtc_load(Scope *scope);

/* Fails if there is a driver, and it cannot load this NVRTC's code. */
void nvrtc_require_driver_as_new(Scope *scope);

static inline bool nvrtc_is_at_least(const Nvrtc *nvrtc, int major, int minor) {
    return nvrtc->major > major || (nvrtc->major == major && nvrtc->minor >= minor);
}
