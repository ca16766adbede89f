// Tests that run on both mainloops, and on both devices. `--filter 'gpu*/*'` selects those that need a GPU.
#pragma once

#include "harness/mirror.h"
#include "harness/rows.h"

#include <criterion/criterion.h>

typedef struct Rig {
    const Device *device;
    evt_options options; // choose the mainloop
    bool is_gpu;
    const void *table; // for a test to pass to its rows
} Rig;

/* A GPU's context must be current in the thread that uses it. */
const Device *rig_device_for_thread(const Rig *rig);

/* Skips the test if it needs a GPU that is not there. */
void rig_run(void (*body)(Scope *scope, Rig *rig), bool is_gpu, int arch);

/* These only end a hang. Most of a test's time is the host's compiling, so they must suit few or busy cores. */
enum { GPU_TIMEOUT_S = 600, SIMULATOR_TIMEOUT_S = 900 };

#define GpuTest(name)                                                                                                  \
    static void name(Scope *scope, Rig *rig);                                                                          \
    Test(gpu_wgmma, name, .timeout = GPU_TIMEOUT_S) { rig_run(name, true, 90); }                                       \
    Test(gpu_mma_sync, name, .timeout = GPU_TIMEOUT_S) { rig_run(name, true, 80); }                                    \
    static void name(__attribute__((unused)) Scope *scope, Rig *rig)

#define KernelTest(name)                                                                                               \
    static void name(Scope *scope, Rig *rig);                                                                          \
    Test(sim_wgmma, name, .timeout = SIMULATOR_TIMEOUT_S) { rig_run(name, false, 90); }                                \
    Test(sim_mma_sync, name, .timeout = SIMULATOR_TIMEOUT_S) { rig_run(name, false, 80); }                             \
    GpuTest(name)
