#include "trial.h"

#include "harness/folder.h"
#include "support/file.h"

#include <stdlib.h>
#include <string.h>

/* As in kernels/prelude.cuh. */
typedef struct Parameters {
    _Alignas(TENSOR_MAP_BYTES) char maps[2][TENSOR_MAP_BYTES];
    char *in, *out;
    int arguments[32];
} Parameters;

void use_private_cache(Scope *scope) { setenv("EVTC_CACHE_DIR", temporary_folder(scope), 1); }

static const char *kernel_text(Scope *scope, const char *file) {
    return file_read(scope, scope_printf(scope, "tests/sim/kernels/%s", file), 1 << 20).data;
}

const char *trial_source(Scope *scope, const Trial *trial) {
    return scope_printf(scope, "#define EVT_ARCH %d\n%s#line 1 \"%s\"\n%s", trial->arch,
                        kernel_text(scope, "prelude.cuh"), trial->file, kernel_text(scope, trial->file));
}

static void encode_maps(Scope *scope, const Device *device, const Trial *trial, Parameters *parameters) {
    for (int i = 0; i < COUNT_OF(trial->maps) && trial->maps[i].fields.rank; i++) {
        TrialMap map = trial->maps[i];
        map.fields.address = (map.of_output ? parameters->out : parameters->in) + map.offset;
        evt_error error;
        if (device->encode_tensor_map(&map.fields, parameters->maps[i], &error))
            fail_with(scope, &error);
    }
}

void *trial_run(Scope *scope, const Device *device, const Trial *trial) {
    Scope *running = scope_child(scope);
    KernelRecipe recipe = {.name = trial->kernel, .shared_bytes = (int)trial->shared_bytes};
    void *kernel = device->load(running, device, trial_source(running, trial), &recipe, 1)[0];

    Parameters parameters = {.in = device->allocate(running, device, trial->in_bytes),
                             .out = device->allocate(running, device, trial->out_bytes)};
    memcpy(parameters.arguments, trial->arguments, sizeof parameters.arguments);
    encode_maps(running, device, trial, &parameters);
    device->upload(running, parameters.in, trial->in, trial->in_bytes);
    device->fill(running, parameters.out, 0, trial->out_bytes);

    KernelLaunch launch = {kernel,         trial->blocks,       trial->threads,
                           trial->cluster, trial->shared_bytes, trial->starts_early,
                           &parameters,    sizeof parameters};
    evt_error error;
    if (device->launch(device, &launch, &error))
        fail_with(scope, &error);
    void *out = NEW(scope, char, trial->out_bytes);
    device->download(running, out, parameters.out, trial->out_bytes);
    scope_destroy(running);
    return out;
}

typedef struct Attempt {
    const Device *device;
    const Trial *trial;
    void *out;
} Attempt;

static void attempt(Scope *scope, void *context) {
    Attempt *given = context;
    given->out = trial_run(scope, given->device, given->trial);
}

void *trial_try(Scope *scope, const Device *device, const Trial *trial, evt_error *error) {
    Attempt given = {device, trial};
    scope_run(scope, error, attempt, &given);
    return given.out;
}

evt_error trial_error(Scope *scope, const Device *device, const Trial *trial) {
    evt_error error = {EVT_OK};
    trial_try(scope, device, trial, &error);
    return error;
}

uint32_t next_random(uint64_t *state) {
    *state = *state * 2862933555777941757u + 3037000493u;
    return (uint32_t)(*state >> 32);
}

void *random_bytes(Scope *scope, size_t count) {
    uint64_t state = count;
    unsigned char *bytes = NEW(scope, unsigned char, count);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (unsigned char)(next_random(&state) >> 24);
    return bytes;
}
