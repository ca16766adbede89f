/* The simulator as a Device. A launch runs to its end, and reports its own faults, before it returns. */
#include "sim/machine.h"
#include "sim/module.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

/* Few, so that a persistent kernel takes many tiles even of a small problem. */
enum { PROCESSORS = 4, SHARED_BYTES_WITHOUT_ASKING = 48 * 1024 };

typedef struct Module {
    struct Module *next;
    Scope *scope; // holds the module; its own, since threads may load at once
    SimKernel *kernels;
} Module;

typedef struct Simulator {
    Device device;
    uint64_t seed;
    _Atomic(Module *) modules;
} Simulator;

static const SimCalls calls = {
#define SIM_FUNCTION(result, name, ...) sim_##name,
    SIM_CALLS(SIM_FUNCTION)
#undef SIM_FUNCTION
};

typedef struct Loading {
    Target target;
    const char *source;
    const KernelRecipe *recipes;
    int count;
    Module *module;
} Loading;

static void *find_symbol(Scope *scope, void *handle, const char *name) {
    void *symbol = dlsym(handle, name);
    if (!symbol)
        fail(scope, EVT_ERROR_INTERNAL, "the generated source does not define %s", name);
    return symbol;
}

static void load_module(Scope *scope, void *context) {
    Loading *loading = context;
    void *handle = sim_load_module(scope, loading->source);
    *(const SimCalls **)find_symbol(scope, handle, "sim_calls") = &calls;
    SimKernel *kernels = NEW(scope, SimKernel, loading->count);
    for (int i = 0; i < loading->count; i++) {
        const KernelRecipe *recipe = &loading->recipes[i];
        if (recipe->shared_bytes > loading->target.shared_bytes)
            fail(scope, EVT_ERROR_DEVICE, "kernel %s needs %d bytes of shared memory, and sm_%d has %d", recipe->name,
                 recipe->shared_bytes, loading->target.arch, loading->target.shared_bytes);
        kernels[i] = (SimKernel){find_symbol(scope, handle, recipe->name), scope_printf(scope, "%s", recipe->name),
                                 recipe->shared_bytes > SHARED_BYTES_WITHOUT_ASKING ? recipe->shared_bytes
                                                                                    : SHARED_BYTES_WITHOUT_ASKING};
    }
    loading->module = scope_copy(scope, &(Module){NULL, scope, kernels}, 1, sizeof(Module));
}

static void **load(Scope *scope, const Device *device, const char *source, const KernelRecipe *kernels, int count) {
    void **entries = NEW(scope, void *, count);
    Loading loading = {device->target, source, kernels, count};
    Scope *own = scope_create();
    evt_error error;
    if (scope_run(own, &error, load_module, &loading)) {
        scope_destroy(own);
        fail_with(scope, &error);
    }
    loading.module->next = atomic_exchange(&((Simulator *)device)->modules, loading.module);
    for (int i = 0; i < count; i++)
        entries[i] = &loading.module->kernels[i];
    return entries;
}

static void unload_modules(void *resource) {
    Simulator *simulator = resource;
    for (Module *module = simulator->modules, *next; module; module = next) {
        next = module->next;
        scope_destroy(module->scope);
    }
}

static evt_status borrow(size_t bytes, __attribute__((unused)) void *stream, void **memory, evt_error *error) {
    *memory = sim_allocate(bytes);
    return *memory
               ? EVT_OK
               : error_set(error, EVT_ERROR_MEMORY, "out of memory: the simulator could not allocate %zu bytes", bytes);
}

static void give_back(void *memory, __attribute__((unused)) void *stream) { sim_free(memory); }

static void *allocate(Scope *scope, __attribute__((unused)) const Device *device, size_t bytes) {
    void *memory;
    evt_error error;
    if (borrow(bytes, NULL, &memory, &error))
        fail_with(scope, &error);
    scope_defer(scope, sim_free, memory);
    return memory;
}

/* Returns whether there are any. */
static bool check_bytes(Scope *scope, const char *action, const void *first, size_t bytes) {
    if (bytes && !sim_is_allocated(first, bytes))
        fail(scope, EVT_ERROR_DEVICE, "%s of %zu bytes goes outside the simulator's allocations", action, bytes);
    return bytes > 0;
}

static void upload(Scope *scope, void *to, const void *from, size_t bytes) {
    if (check_bytes(scope, "an upload", to, bytes))
        memcpy(to, from, bytes);
}

static void download(Scope *scope, void *to, const void *from, size_t bytes) {
    if (check_bytes(scope, "a download", from, bytes))
        memcpy(to, from, bytes);
}

static void fill(Scope *scope, void *to, int byte, size_t bytes) {
    if (check_bytes(scope, "a fill", to, bytes))
        memset(to, byte, bytes);
}

static void synchronise(__attribute__((unused)) Scope *scope) {}

static evt_status keep(size_t bytes, void **memory, evt_error *error) { return borrow(bytes, NULL, memory, error); }

static evt_status copy(void *to, const void *from, size_t bytes, __attribute__((unused)) void *stream,
                       evt_error *error) {
    if (!sim_is_allocated(to, bytes) || !sim_is_allocated(from, bytes))
        return error_set(error, EVT_ERROR_DEVICE, "a copy of %zu bytes goes outside the simulator's allocations",
                         bytes);
    memcpy(to, from, bytes);
    return EVT_OK;
}

static evt_status finish(__attribute__((unused)) void *stream, __attribute__((unused)) evt_error *error) {
    return EVT_OK;
}
static bool is_capturing(__attribute__((unused)) void *stream) { return false; }

static evt_status launch(const Device *device, const KernelLaunch *request, evt_error *error) {
    return sim_launch(request, device->target, ((const Simulator *)device)->seed, error);
}

const Device *device_simulator(Scope *scope, int arch, uint64_t seed) {
    // Kernels go with their simulator, so no two share an identity. The top bit sets them apart from CUDA's contexts.
    static atomic_uint_fast64_t next_identity = UINT64_C(1) << 63;
    Simulator *simulator = NEW(scope, Simulator, 1);
    simulator->seed = seed;
    simulator->device = (Device){.kind = "sim",
                                 .name = scope_printf(scope, "simulated %s", target_arch_name(scope, arch)),
                                 .identity = next_identity++,
                                 .target = target_for_arch(scope, arch),
                                 .processors = PROCESSORS,
                                 .load = load,
                                 .allocate = allocate,
                                 .upload = upload,
                                 .download = download,
                                 .fill = fill,
                                 .synchronise = synchronise,
                                 .encode_tensor_map = sim_encode_tensor_map,
                                 .launch = launch,
                                 .borrow = borrow,
                                 .give_back = give_back,
                                 .keep = keep,
                                 .discard = sim_free,
                                 .copy = copy,
                                 .finish = finish,
                                 .is_capturing = is_capturing};
    scope_defer(scope, unload_modules, simulator);
    return &simulator->device;
}
