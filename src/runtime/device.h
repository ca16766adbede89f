/* Somewhere to run generated source: a CUDA context, or the simulator. */
#pragma once

#include "plan/launch_data.h"
#include "plan/target.h"

/* A TMA descriptor before encoding. Arrays are innermost first; elements out of bounds read as zero. */
typedef struct TensorMapFields {
    void *address;
    int element_bytes;   // 1, 2, 4 or 8
    bool rounds_to_tf32; // loads round f32 to nearest even
    int rank;
    uint64_t extents[TENSOR_MAP_MAX_RANK];
    uint64_t strides[TENSOR_MAP_MAX_RANK]; // bytes; the first is unused
    uint32_t box[TENSOR_MAP_MAX_RANK];
    int swizzle_bytes; // 0, 32, 64 or 128
    /* An im2col map has the axes channel, w, (h, (d,)) image. box[0] counts channels and box[1] pixels. */
    bool is_im2col;
    int lower[3], upper[3], pixel_steps[3]; // corners and traversal strides, w first
} TensorMapFields;

typedef struct KernelLaunch {
    void *kernel;
    unsigned blocks, threads, cluster, shared_bytes; // blocks is a multiple of cluster, which is at least 1
    bool starts_early;                               // programmatic dependent launch
    const void *parameters;                          // one struct, 128-byte aligned
    size_t parameter_bytes;
    void *stream;
} KernelLaunch;

typedef struct Device Device;
struct Device {
    const char *kind;  // "cuda" or "sim"
    const char *name;  // "NVIDIA H100 80GB HBM3"
    uint64_t identity; // kernels loaded on one device serve every other with the same identity
    Target target;     // to plan for by default
    int processors;    // to size grids for

    /* Compiles `source` for this very device, or finds it in the cache, and returns its entry points in order. They
     * stay valid for the life of the context, and may use the shared memory that their recipes ask for. */
    void **(*load)(Scope *scope, const Device *device, const char *source, const KernelRecipe *kernels, int count);

    /* Uninitialised, 256-byte aligned memory that is freed with the scope. */
    void *(*allocate)(Scope *scope, const Device *device, size_t bytes);

    /* These wait for the null stream, and report a fault of any kernel before them. */
    void (*upload)(Scope *scope, void *to, const void *from, size_t bytes);
    void (*download)(Scope *scope, void *to, const void *from, size_t bytes);
    void (*fill)(Scope *scope, void *to, int byte, size_t bytes);
    void (*synchronise)(Scope *scope);

    /* The launch path: no scope, no locks. `map` is 128-byte aligned. Borrowed memory is ordered by the stream. */
    evt_status (*encode_tensor_map)(const TensorMapFields *fields, void *map, evt_error *error);
    evt_status (*launch)(const Device *device, const KernelLaunch *launch, evt_error *error);
    evt_status (*borrow)(size_t bytes, void *stream, void **memory, evt_error *error);
    void (*give_back)(void *memory, void *stream);

    /* For prepared plans, whose memory belongs to no stream. `copy` only queues, and `finish` waits for the stream. */
    evt_status (*keep)(size_t bytes, void **memory, evt_error *error);
    void (*discard)(void *memory);
    evt_status (*copy)(void *to, const void *from, size_t bytes, void *stream, evt_error *error);
    evt_status (*finish)(void *stream, evt_error *error);
    bool (*is_capturing)(void *stream);
};

/* The calling thread's CUDA context; if it has none, device 0's primary context is made current. Cheap enough for every
 * launch, and the result lives as long as the process. EVT_ERROR_UNAVAILABLE without a driver or a GPU. */
evt_status device_cuda(const Device **device, evt_error *error);

/* The simulator, planning as for `arch`. `seed` orders its warps and asynchronous operations. Kernels may touch only
 * memory from its `allocate` and `borrow`. */
const Device *device_simulator(Scope *scope, int arch, uint64_t seed);

/* The device's `allocate`, with a failure that names what the memory was for. */
void *device_allocate_for(Scope *scope, const Device *device, size_t bytes, const char *name);

/* What to plan for: `arch` if it is not 0, else the device's own. `device` may be NULL, which stands for an H100. */
Target device_target(Scope *scope, const Device *device, int arch);

/* Fails if the device cannot run code planned for that target. */
void device_require_target(Scope *scope, const Device *device, Target target);
