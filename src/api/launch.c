/* The launch path: finds kernels that serve the tensors, planning more if none do, and queues them. */
#include "runtime/launch.h"
#include "api/handle.h"
#include "support/tensor.h"

#include <stdlib.h>
#include <string.h>

/* One call's tensors in the signature's order, and the variant that serves them. */
typedef struct Selection {
    const evt_tensor *arguments;
    evt_tensor *reordered; // owned, if the caller's order was another and `inline_arguments` too small
    Variant *variant;
    StepValues steps;
    evt_tensor inline_arguments[16];
} Selection;

static evt_status refuse_names(const evt_plan *plan, const evt_tensor *tensors, size_t count, evt_error *error) {
    const LaunchData *data = &plan->first->plan->launch;
    const Problem signature = {plan->first->arguments, data->argument_count}, given = {tensors, (int)count};
    for (size_t i = 0; i < count; i++) {
        if (!problem_tensor(&signature, tensors[i].name))
            return error_set(error, EVT_ERROR_ARGUMENT, "the program has no input or output named '%s'",
                             tensors[i].name);
        if (problem_tensor(&given, tensors[i].name) != &tensors[i])
            return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is given twice", tensors[i].name);
    }
    int missing = 0;
    while (problem_tensor(&given, data->arguments[missing].name))
        missing++;
    return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is missing from the tensors", data->arguments[missing].name);
}

static evt_status order_arguments(const evt_plan *plan, const evt_tensor *tensors, size_t count, Selection *selection,
                                  evt_error *error) {
    const LaunchData *data = &plan->first->plan->launch;
    if (!tensors || count > MAX_ARGUMENTS)
        return error_set(error, EVT_ERROR_ARGUMENT, "give from 2 to %d tensors", MAX_ARGUMENTS);
    bool in_order = count == (size_t)data->argument_count;
    for (size_t i = 0; i < count; i++) {
        evt_status status = tensor_validate(&tensors[i], error);
        if (status)
            return status;
        in_order = in_order && strcmp(tensors[i].name, data->arguments[i].name) == 0;
    }
    if (in_order)
        return EVT_OK;
    if (count != (size_t)data->argument_count)
        return refuse_names(plan, tensors, count, error);
    evt_tensor *ordered = selection->inline_arguments;
    if (data->argument_count > COUNT_OF(selection->inline_arguments) &&
        !(ordered = selection->reordered = calloc(count, sizeof *ordered)))
        return error_set(error, EVT_ERROR_MEMORY, "out of memory");
    for (size_t i = 0; i < count; i++) {
        const evt_tensor *tensor = problem_tensor(&(Problem){tensors, (int)count}, data->arguments[i].name);
        if (!tensor)
            return refuse_names(plan, tensors, count, error);
        ordered[i] = *tensor;
    }
    selection->arguments = ordered;
    return EVT_OK;
}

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
    if (!has_planned_types(variant, selection->arguments))
        return FIT_OTHER_PROBLEM;
    Fit fit = launch_evaluate(&variant->plan->launch, selection->arguments,
                              device ? device->processors : variant->plan->target.processors, &selection->steps);
    if (fit != FIT_SERVES)
        return fit;
    if (!has_planned_sizes(variant, selection->arguments) && !plan_suits(variant->plan, selection->steps.values)) {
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
    pthread_mutex_lock(&plan->lock);
    *grown = !last->next;
    if (*grown) {
        Variant *variant = NULL;
        status = variant_create(plan, arguments, (size_t)last->plan->launch.argument_count, device, &variant, error);
        last->next = variant;
    }
    pthread_mutex_unlock(&plan->lock);
    return status;
}

static evt_status select_variant(evt_plan *plan, const Device *device, Selection *selection, evt_error *error) {
    bool is_fresh = false;
    for (Variant *variant = plan->first;; variant = variant->next) {
        Fit fit = try_variant(variant, device, selection);
        if (fit != FIT_OTHER_PROBLEM)
            return fit == FIT_SERVES ? EVT_OK : error_set(error, EVT_ERROR_MEMORY, "out of memory");
        if (is_fresh)
            return error_set(error, EVT_ERROR_INTERNAL, "the tensors do not suit the plan that was made for them");
        evt_status status =
            variant->next ? EVT_OK : grow(plan, variant, device, selection->arguments, &is_fresh, error);
        if (status)
            return status;
    }
}

static void selection_release(Selection *selection) {
    if (selection->variant)
        step_values_release(&selection->steps);
    free(selection->reordered);
}

static evt_status select_for(evt_plan *plan, const evt_tensor *tensors, size_t count, const Device *device,
                             Selection *selection, evt_error *error) {
    selection->variant = NULL; // the rest is large, and is written before it is read
    selection->reordered = NULL;
    selection->arguments = tensors;
    selection->steps.values = NULL;
    evt_status status = order_arguments(plan, tensors, count, selection, error);
    return status ? status : select_variant(plan, device, selection, error);
}

evt_status evt_plan_workspace_size(evt_plan *plan, const evt_tensor *tensors, size_t count, size_t *size,
                                   evt_error *error) {
    if (!plan || !size)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_plan_workspace_size needs a plan and a place for the size");
    *size = (size_t)plan->first->plan->workspace_bytes;
    if (!tensors)
        return EVT_OK;
    const Device *device = NULL;
    Selection selection;
    evt_status status = select_for(plan, tensors, count, device_cuda(&device, NULL) ? NULL : device, &selection, error);
    *size = selection.variant ? (size_t)selection.steps.values[selection.variant->plan->launch.workspace_step] : 0;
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
    for (int i = 0; i < data->argument_count; i++)
        if (!data->arguments[i].by_value && selection->arguments[i].memory != EVT_DEVICE)
            return error_set(error, EVT_ERROR_ARGUMENT,
                             "'%s' must be in device memory; only inputs of rank 0 go by value",
                             data->arguments[i].name);
    evt_status status = arguments_check_memory(selection->arguments, data->argument_count, data->output_count, error);
    if (!status && !find_loaded(variant, device)) {
        pthread_mutex_lock(&plan->lock);
        status = scope_run(variant->scope, error, load, &(Loading){variant, device});
        pthread_mutex_unlock(&plan->lock);
    }
    if (status)
        return status;
    launch.data = data;
    launch.device = device;
    launch.kernels = find_loaded(variant, device)->executable.kernels;
    launch.arguments = selection->arguments;
    launch.steps = selection->steps.values;
    return launch_kernels(launch, error);
}

evt_status plan_launch_on(evt_plan *plan, const Device *device, const evt_tensor *tensors, size_t count,
                          void *workspace, size_t workspace_size, void *stream, evt_error *error) {
    Selection selection;
    evt_status status = select_for(plan, tensors, count, device, &selection, error);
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
