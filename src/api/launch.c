/* The launch path: finds kernels that serve the tensors, planning more if none do, and queues them. */
#include "api/handle.h"
#include "codegen/pipeline.h"

#include <string.h>

static bool has_planned_sizes(const Variant *variant, const evt_tensor *arguments) {
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++)
        if (memcmp(arguments[i].shape, variant->arguments[i].shape, (size_t)arguments[i].rank * sizeof(int64_t)) != 0)
            return false;
    return true;
}

/* An f32 tensor must never be rounded just because a tf32 one came before it, nor the reverse. */
static bool has_planned_types(const Variant *variant, const evt_tensor *arguments) {
    for (int i = 0; i < variant->plan->launch.argument_count; i++)
        if (arguments[i].type != variant->given_types[i] && arguments[i].type != variant->arguments[i].type)
            return false;
    return true;
}

/* A variant serves only where a fresh plan would choose the same configuration, so that a result's bits and a launch's
 * speed do not depend on which problems came before. */
static Fit try_variant(Variant *variant, const Device *device, Selection *selection) {
    const Target *planned = &variant->device;
    if (device && (planned->arch != device->target.arch || planned->processors != device->target.processors))
        return FIT_OTHER_PROBLEM;
    if (!has_planned_types(variant, selection->arguments.tensors))
        return FIT_OTHER_PROBLEM;
    Fit fit = launch_evaluate(&variant->plan->launch, selection->arguments.tensors,
                              device ? processors_left(device->processors, variant->plan->spare_processors)
                                     : variant->plan->target.processors,
                              &selection->steps);
    if (fit != FIT_SERVES)
        return fit;
    if (!has_planned_sizes(variant, selection->arguments.tensors) &&
        !plan_suits(variant->plan, selection->steps.values)) {
        step_values_release(&selection->steps);
        return FIT_OTHER_PROBLEM;
    }
    selection->variant = variant;
    return FIT_SERVES;
}

/* Appends a variant to `last`, unless another thread just has. */
static evt_status grow(evt_plan *plan, Variant *last, const Device *device, const evt_tensor *arguments, bool *grown,
                       evt_error *error) {
    evt_status status = EVT_OK;
    lock_acquire(&plan->lock);
    *grown = !last->next;
    if (*grown) {
        Variant *variant = NULL;
        status = variant_create(plan, arguments, (size_t)last->plan->launch.argument_count, device, &variant, error);
        last->next = variant;
    }
    lock_release(&plan->lock);
    return status;
}

static evt_status select_variant(evt_plan *plan, const Device *device, Selection *selection, evt_error *error) {
    uint64_t tuned_layout =
        tunings_match_layout(&plan->tunings, selection->arguments.tensors, plan->first->plan->launch.argument_count);
    bool is_fresh = false;
    for (Variant *variant = plan->first;; variant = variant->next) {
        Fit fit = variant->tuned_layout == tuned_layout ? try_variant(variant, device, selection) : FIT_OTHER_PROBLEM;
        if (fit != FIT_OTHER_PROBLEM)
            return fit == FIT_SERVES ? EVT_OK : error_set(error, EVT_ERROR_MEMORY, "out of memory");
        if (is_fresh)
            return error_set(error, EVT_ERROR_INTERNAL, "the tensors do not suit the plan that was made for them");
        evt_status status =
            variant->next ? EVT_OK : grow(plan, variant, device, selection->arguments.tensors, &is_fresh, error);
        if (status)
            return status;
    }
}

void selection_release(Selection *selection) {
    if (selection->variant)
        step_values_release(&selection->steps);
    arguments_release(&selection->arguments);
}

evt_status plan_select(evt_plan *plan, const evt_tensor *tensors, size_t count, const Device *device,
                       Selection *selection, evt_error *error) {
    selection->variant = NULL; // the rest is large, and is written before it is read
    selection->steps.values = NULL;
    evt_status status =
        prepared_order(plan->prepared, &plan->first->plan->launch, tensors, count, &selection->arguments, error);
    return status ? status : select_variant(plan, device, selection, error);
}

evt_status evt_plan_workspace_size(evt_plan *plan, const evt_tensor *tensors, size_t count, size_t *size,
                                   evt_error *error) {
    if (!plan || !size)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_plan_workspace_size needs a plan and a place for the size");
    *size = (size_t)(plan->first->plan->workspace_bytes - (plan->prepared ? plan->first->plan->kept_bytes : 0));
    if (!tensors)
        return EVT_OK;
    const Device *device = NULL;
    Selection selection;
    evt_status status =
        plan_select(plan, tensors, count, device_cuda(&device, NULL) ? NULL : device, &selection, error);
    *size = selection.variant
                ? launch_workspace_bytes(&selection.variant->plan->launch, selection.steps.values, plan->prepared)
                : 0;
    selection_release(&selection);
    return status;
}

static const Loaded *find_loaded(const Variant *variant, const Device *device) {
    const Loaded *loaded = variant->loaded;
    while (loaded && loaded->device_identity != device->identity)
        loaded = loaded->next;
    return loaded;
}

typedef struct Loading {
    Variant *variant;
    const Device *device;
} Loading;

static void load(Scope *scope, void *context) {
    const Loading *loading = context;
    Variant *variant = loading->variant;
    if (find_loaded(variant, loading->device))
        return;
    Loaded loaded = {executable_load(scope, loading->device, variant->plan), loading->device->identity,
                     variant->loaded};
    variant->loaded = scope_copy(scope, &loaded, 1, sizeof loaded);
}

static evt_status launch_selection(evt_plan *plan, const Device *device, const Selection *selection, Launch launch,
                                   evt_error *error) {
    Variant *variant = selection->variant;
    const LaunchData *data = &variant->plan->launch;
    if (plan->prepared && plan->prepared->device->identity != device->identity)
        return error_set(error, EVT_ERROR_ARGUMENT, "the plan was prepared in another CUDA context");
    launch.prepared = plan->prepared;
    evt_status status = arguments_check_on_device(data, selection->arguments.tensors, error);
    if (!status && !find_loaded(variant, device)) {
        lock_acquire(&plan->lock);
        status = scope_run(variant->scope, error, load, &(Loading){variant, device});
        lock_release(&plan->lock);
    }
    if (status)
        return status;
    launch.data = data;
    launch.device = device;
    launch.kernels = find_loaded(variant, device)->executable.kernels;
    launch.arguments = selection->arguments.tensors;
    launch.steps = selection->steps.values;
    return launch_kernels(launch, error);
}

evt_status plan_launch_on(evt_plan *plan, const Device *device, const evt_tensor *tensors, size_t count,
                          void *workspace, size_t workspace_size, void *stream, evt_error *error) {
    Selection selection;
    evt_status status = plan_select(plan, tensors, count, device, &selection, error);
    if (selection.variant)
        status =
            launch_selection(plan, device, &selection, (Launch){.workspace = workspace, workspace_size, stream}, error);
    selection_release(&selection);
    return status;
}

evt_status evt_launch(evt_plan *plan, const evt_tensor *tensors, size_t count, void *workspace, size_t workspace_size,
                      void *stream, evt_error *error) {
    if (!plan)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_launch needs a plan");
    const Device *device = NULL;
    evt_status status = device_cuda(&device, error);
    return status ? status : plan_launch_on(plan, device, tensors, count, workspace, workspace_size, stream, error);
}
