/* One launch of a kernel from tests/sim/kernels, on any device. */
#pragma once

#include "harness/scoped.h"
#include "runtime/device.h"

typedef struct TrialMap {
    TensorMapFields fields; // but the address; unused if its rank is 0
    bool of_output;
    size_t offset;
} TrialMap;

typedef struct Trial {
    const char *file, *kernel;
    int arch; // the source's EVT_ARCH
    unsigned blocks, threads, cluster, shared_bytes;
    bool starts_early;
    const void *in;
    size_t in_bytes, out_bytes; // the output starts as zeros
    TrialMap maps[2];
    int arguments[32];
} Trial;

/* A test whose kernel cache is its own. */
#define SimTest(suite, name)                                                                                           \
    static void suite##_##name##_cached(Scope *scope);                                                                 \
    ScopedTest(suite, name) {                                                                                          \
        use_private_cache(scope);                                                                                      \
        suite##_##name##_cached(scope);                                                                                \
    }                                                                                                                  \
    static void suite##_##name##_cached(Scope *scope)
void use_private_cache(Scope *scope);

const char *trial_source(Scope *scope, const Trial *trial);

/* Returns the output. */
void *trial_run(Scope *scope, const Device *device, const Trial *trial);

/* The same, but returns NULL if it fails. */
void *trial_try(Scope *scope, const Device *device, const Trial *trial, evt_error *error);

/* Returns how it failed, with EVT_OK if it did not. */
evt_error trial_error(Scope *scope, const Device *device, const Trial *trial);

uint32_t next_random(uint64_t *state);
void *random_bytes(Scope *scope, size_t count);
