/* Which targets suit which devices. */
#include "runtime/device.h"

/* Source for an older architecture is compiled afresh for the device, but only Hopper has the instructions of sm_90a.
 */
static bool has_instructions_of(const Device *device, int arch) {
    return arch == ARCH_HOPPER ? device->target.arch == arch : device->target.arch >= arch;
}

Target device_target(Scope *scope, const Device *device, int arch) {
    if (device && (arch == 0 || arch == device->target.arch))
        return device->target;
    Target target = target_for_arch(scope, arch ? arch : ARCH_HOPPER);
    if (device && has_instructions_of(device, arch)) {
        target.processors = device->target.processors;
        if (target.shared_bytes > device->target.shared_bytes)
            target.shared_bytes = device->target.shared_bytes;
    }
    return target;
}

void device_require_target(Scope *scope, const Device *device, Target target) {
    if (!has_instructions_of(device, target.arch))
        fail(scope, EVT_ERROR_UNAVAILABLE, "kernels for %s cannot run on the %s, which is %s",
             target_arch_name(scope, target.arch), device->name, target_arch_name(scope, device->target.arch));
    if (target.shared_bytes > device->target.shared_bytes)
        fail(scope, EVT_ERROR_UNAVAILABLE,
             "these kernels for %s were planned with %d bytes of shared memory, but the %s has %d",
             target_arch_name(scope, target.arch), target.shared_bytes, device->name, device->target.shared_bytes);
}

typedef struct Allocation {
    const Device *device;
    size_t bytes;
    void *memory;
} Allocation;

static void allocate(Scope *scope, void *context) {
    Allocation *allocation = context;
    allocation->memory = allocation->device->allocate(scope, allocation->device, allocation->bytes);
}

void *device_allocate_for(Scope *scope, const Device *device, size_t bytes, const char *name) {
    Allocation allocation = {device, bytes};
    evt_error error;
    if (scope_run(scope, &error, allocate, &allocation))
        fail(scope, error.status, "no room for %s: %s", name, error.message);
    return allocation.memory;
}
