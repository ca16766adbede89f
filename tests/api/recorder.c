#include "api/recorder.h"

#include <string.h>
#include <xxhash.h>

static void **load(Scope *scope, const Device *device, const char *source, const KernelRecipe *kernels, int count) {
    (void)device;
    void **entries = NEW(scope, void *, count);
    for (int i = 0; i < count; i++)
        entries[i] =
            scope_printf(scope, "%s %llx", kernels[i].name, (unsigned long long)XXH3_64bits(source, strlen(source)));
    return entries;
}

/* The recording comes in place of a stream. */
static evt_status launch(const Device *device, const KernelLaunch *kernel, evt_error *error) {
    (void)device;
    if (kernel->blocks == 0 || kernel->blocks > INT32_MAX || kernel->blocks % kernel->cluster)
        return error_set(error, EVT_ERROR_DEVICE, "a grid of %u blocks cannot be launched", kernel->blocks);
    Recording *recording = kernel->stream;
    const unsigned sizes[] = {kernel->blocks, kernel->threads, kernel->cluster, kernel->shared_bytes};
    recording->everything = XXH3_64bits_withSeed(kernel->kernel, strlen(kernel->kernel), recording->everything);
    recording->grids = XXH3_64bits_withSeed(sizes, sizeof sizes, recording->grids);
    recording->everything = XXH3_64bits_withSeed(kernel->parameters, kernel->parameter_bytes, recording->everything);
    recording->launches++;
    return EVT_OK;
}

static evt_status borrow(size_t bytes, void *stream, void **memory, evt_error *error) {
    (void)error;
    Recording *recording = stream;
    recording->grids += bytes;
    *memory = (void *)((uintptr_t)1 << 60); // NOLINT(performance-no-int-to-ptr)
    return EVT_OK;
}

static void give_back(__attribute__((unused)) void *memory, __attribute__((unused)) void *stream) {}

const Device *device_recorder(Scope *scope, int arch) {
    Device *device = scope_copy(scope, device_simulator(scope, arch, 0), 1, sizeof *device);
    device->load = load;
    device->launch = launch;
    device->borrow = borrow;
    device->give_back = give_back;
    return device;
}

Recording record_launch(evt_plan *plan, const Device *recorder, Tensors tensors, uintptr_t workspace, size_t bytes) {
    Recording recording = {{EVT_OK}};
    plan_launch_on(plan, recorder, tensors.items, (size_t)tensors.count,
                   (void *)workspace, // NOLINT(performance-no-int-to-ptr)
                   bytes, &recording, &recording.error);
    return recording;
}

Tensors recordable(Scope *scope, Tensors tensors) {
    for (evt_tensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++)
        if (tensor->memory == EVT_HOST) {
            tensor->data = NEW(scope, float, 1);
            number_store(tensor->type, tensor->data, 0, 2);
        }
    return tensors;
}
