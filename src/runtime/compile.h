/* CUDA source to a cubin or PTX, through NVRTC and the cache. Needs no GPU. */
#pragma once

#include "support/scope.h"

typedef enum CodeKind { CODE_CUBIN, CODE_PTX } CodeKind;

typedef struct Compiled {
    const void *code; // followed by a zero byte
    size_t size;
    const char *log; // ptxas's report
    bool from_cache;
} Compiled;

/* `source` may include kernel_files. */
Compiled compile_cuda(Scope *scope, const char *source, int arch, CodeKind kind);

typedef struct KernelResources {
    int registers, spill_bytes, stack_bytes;
    bool slowed; // ptxas warned that it serialised wgmma or ignored setmaxnreg
} KernelResources;

/* What a cubin's log says of one kernel. */
KernelResources compiled_resources(const Compiled *cubin, const char *kernel_name);
