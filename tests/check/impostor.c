#include "check/impostor.h"

#include "check/guarded.h"
#include "interp/interpret.h"
#include "interp/strides.h"

enum { ROW_PADDING = 6 };

/* A device's functions take no context. */
static struct Current {
    Impostor impostor;
    GemmJob checked, running;
    const Device *simulator;      // lends its memory
    LIST(unsigned char *) blocks; // one for each argument, then the workspace
    int launches;
} current;

void store_results(const Launch *launch) {
    for (int64_t at = 0; at < tensor_count(launch->output); at++)
        set_element(launch->output, at, element_at(launch->results, at));
}

static void **load_nothing(Scope *scope, const Device *device, const char *source, const KernelRecipe *kernels,
                           int count) {
    (void)device, (void)source, (void)kernels;
    return NEW(scope, void *, count);
}

static evt_status launch_nothing(const Device *device, const KernelLaunch *launch, evt_error *error) {
    (void)device, (void)launch, (void)error;
    return EVT_OK;
}

static void *allocate_and_note(Scope *scope, const Device *device, size_t bytes) {
    (void)device;
    unsigned char *block = current.simulator->allocate(scope, current.simulator, bytes);
    PUSH(scope, current.blocks, block + GUARD_BYTES);
    return block;
}

static void interpret_instead(Scope *scope) {
    int count = current.checked.dag->arguments.count;
    GemmJob placed = current.checked;
    placed.arguments = scope_copy(scope, placed.arguments, (size_t)count, sizeof(evt_tensor));
    for (int i = 0; i < count; i++)
        placed.arguments[i].data = current.blocks.items[i];
    const GemmJob *running = &current.running;
    int last = running->dag->arguments.count - 1;
    for (int i = 0; i < last; i++)
        running->arguments[i] = *gemm_job_tensor(&placed, running->arguments[i].name);
    running->arguments[last] = dense_tensor_like(scope, &running->arguments[last]);
    if (argument_is_stored(&running->dag->arguments.items[last]))
        copy_elements(&running->arguments[last], &placed.arguments[count - 1]);
    dag_interpret(scope, running->dag, running->arguments);
    current.impostor.store(&(Launch){current.launches++, placed.arguments, &placed.arguments[count - 1],
                                     &running->arguments[last], current.blocks.items[count]});
}

CheckRequest impostor_request(Scope *scope, const Impostor *impostor) {
    current = (struct Current){*impostor, .simulator = device_simulator(scope, ARCH_HOPPER, 0)};
    evt_type type = impostor->type ? impostor->type : EVT_F16;
    GemmSize size = impostor->size.m ? impostor->size : (GemmSize){50, 50, 45};
    current.impostor.store = impostor->store ? impostor->store : store_results;
    current.checked = gemm_job(scope, impostor->text, type, size);
    current.running = gemm_job(scope, impostor->instead ? impostor->instead : impostor->text, type, size);

    Dag *dag = current.checked.dag;
    for (int i = 0; i < dag->arguments.count; i++) {
        dag->arguments.items[i].by_value = false; // so that the impostor finds the scalars in memory
        current.checked.arguments[i].memory = EVT_DEVICE;
    }
    evt_tensor *output = &current.checked.arguments[dag->arguments.count - 1];
    if (output->rank == 2)
        output->strides[0] += ROW_PADDING;

    Device *device = scope_copy(scope, current.simulator, 1, sizeof(Device));
    device->load = load_nothing;
    device->launch = launch_nothing;
    device->allocate = allocate_and_note;
    device->synchronise = interpret_instead;
    return (CheckRequest){dag, current.checked.arguments, .options = &current.checked.options, .device = device};
}
