/* A libcuda.so.1 that runs nothing, and records what it is asked. It is compiled against the real cuda.h, so its
 * symbols and the structs that it reads are the driver's. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOCK_MEMORY_BYTES = 4 << 20, MOCK_CONTEXT_COUNT = 4 };

typedef struct MockLaunch {
    const char *name;
    unsigned grid[3], block[3], cluster[3], shared_bytes, attribute_count;
    bool starts_early;
    const void *parameters, *stream;
} MockLaunch;

/* What an encoded tensor map holds. */
typedef struct MockTensorMap {
    void *address;
    uint64_t extents[5], strides[4];
    uint32_t box[5];
    uint8_t rank, type, swizzle, steps[5];
    int16_t lower[3], upper[3];
} MockTensorMap;

typedef struct MockDriver {
    // A test may change these.
    struct MockContext {
        unsigned long long id;
        int gpu;                              // 0 is an H100, 1 an A10, 2 a V100
        unsigned share;                       // of its multiprocessors, for a green context
    } contexts[MOCK_CONTEXT_COUNT], *current; // the first is GPU 0's primary context
    int init_result, load_result, fault, version;
    int processors;                              // if not 0, every GPU has so many
    void (*on_launch)(const MockLaunch *launch); // takes the place of last_launch and the clock

    int modules_loaded, pools_created, live_objects, ids_refused;
    uint64_t release_threshold;
    bool capturing, is_started;
    MockLaunch last_launch;
    double clock_us; // a kernel takes a microsecond for each block
} MockDriver;
