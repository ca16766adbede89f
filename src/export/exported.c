#include "export/exported.h"

#include "runtime/cuda_context.h"
#include "support/number.h"

#include <limits.h>
#include <stdlib.h>

typedef struct EntryPoints {
    struct EntryPoints *next;
    uint64_t context;
    void *kernels[];
} EntryPoints;

typedef struct Variants {
    const ExportedVariant *begin, *end;
} Variants;

/* A cubin also runs on the later GPUs of its generation, but sm_90a has none. */
static bool runs_on(const ExportedVariant *variant, Target gpu) {
    if (variant->shared_bytes > gpu.shared_bytes)
        return false;
    return variant->arch == gpu.arch ||
           (variant->arch != ARCH_HOPPER && variant->arch / 10 == gpu.arch / 10 && variant->arch < gpu.arch);
}

static Variants variants_for(const Exported *exported, Target gpu) {
    const ExportedVariant *begin = exported->variants, *last = begin + exported->count;
    while (begin < last && !runs_on(begin, gpu))
        begin++;
    const ExportedVariant *end = begin;
    while (end < last && end->arch == begin->arch)
        end++;
    return (Variants){begin, end};
}

/* The product of the factors by which the extents differ. */
static double distance(const ExportedVariant *variant, const evt_tensor *arguments) {
    double larger = 1, smaller = 1;
    for (int operand = 0; operand < 2; operand++)
        for (int axis = 0; axis < arguments[operand].rank; axis++) {
            double given = (double)arguments[operand].shape[axis] + 1,
                   tuned = (double)variant->extents[operand][axis] + 1;
            larger *= given > tuned ? given : tuned;
            smaller *= given > tuned ? tuned : given;
        }
    return larger / smaller;
}

/* Tries the tuned variants, nearest first, and then the others in order. */
static Fit choose_variant(Variants variants, const Device *device, const evt_tensor *arguments, StepValues *steps,
                          const ExportedVariant **chosen) {
    const ExportedVariant *tuned[MOST_TUNED_VARIANTS], *rest = variants.begin;
    double distances[MOST_TUNED_VARIANTS];
    int count = 0;
    for (; rest < variants.end && rest->is_tuned && count < MOST_TUNED_VARIANTS; rest++) {
        double own = distance(rest, arguments);
        int place = count++;
        for (; place > 0 && distances[place - 1] > own; place--) {
            distances[place] = distances[place - 1];
            tuned[place] = tuned[place - 1];
        }
        distances[place] = own;
        tuned[place] = rest;
    }
    Fit fit = FIT_OTHER_PROBLEM;
    for (int i = 0; fit == FIT_OTHER_PROBLEM && i < variants.end - variants.begin; i++) {
        *chosen = i < count ? tuned[i] : variants.begin + i;
        fit = launch_evaluate(&(*chosen)->data, arguments, device->processors, steps);
    }
    return fit;
}

static evt_status refuse_mismatch(const Exported *exported, int number, const evt_tensor *given, evt_error *error) {
    const ArgumentRecipe *recipe = &exported->variants->data.arguments[number];
    if (recipe->is_output && type_stored(given->type) == type_stored(recipe->type) && given->rank == recipe->rank)
        return error_set(error, EVT_ERROR_ARGUMENT, "%s writes '%s' over an input only if exported with --in-place",
                         exported->name, recipe->name);
    return error_set(error, EVT_ERROR_ARGUMENT, "%s takes '%s' as %s of rank %d in %s memory", exported->name,
                     recipe->name, type_name(recipe->type), recipe->rank, recipe->by_value ? "host" : "device");
}

/* Quotes the variant that fails the fewest guards. */
static evt_status refuse_problem(const Exported *exported, Variants variants, const Device *device,
                                 const evt_tensor *arguments, StepValues *steps, evt_error *error) {
    const char *condition = NULL;
    int fewest = INT_MAX;
    for (const ExportedVariant *variant = variants.begin; variant < variants.end; variant++) {
        const LaunchData *data = &variant->data;
        if (!data->kernel_count || launch_compute(data, arguments, device->processors, steps) != FIT_SERVES)
            continue;
        const char *first = NULL;
        int failures = 0;
        for (int i = 0; i < data->guard_count; i++)
            if (!guard_holds(data->guards[i], steps->values) && !failures++)
                first = variant->conditions[i];
        step_values_release(steps);
        condition = failures < fewest ? first : condition;
        fewest = failures < fewest ? failures : fewest;
    }
    int mismatch = arguments_find_mismatch(&variants.begin->data, arguments);
    if (!condition && mismatch >= 0)
        return refuse_mismatch(exported, mismatch, &arguments[mismatch], error);
    return error_set(error, EVT_ERROR_ARGUMENT, "%s has no kernel for these tensors; the nearest needs %s",
                     exported->name, condition ? condition : "other sizes");
}

/* Threads that race here each add a list entry, and all of those are right. */
static evt_status find_entry_points(const Exported *exported, const ExportedVariant *variant, Launch *launch,
                                    evt_error *error) {
    _Atomic(EntryPoints *) *list = &exported->loaded[variant - exported->variants];
    EntryPoints *entries = *list;
    while (entries && entries->context != launch->device->identity)
        entries = entries->next;
    if (!entries) {
        const ModuleKey key = {(uintptr_t)variant->cubin, 0};
        evt_status status =
            cuda_status(context_add_module(launch->device, key, variant->cubin), "load the kernels", error);
        if (status)
            return status;
        entries = malloc(sizeof *entries + (size_t)variant->data.kernel_count * sizeof(void *));
        if (!entries)
            return error_set(error, EVT_ERROR_MEMORY, "out of memory");
        status = module_entry_points(context_find_module(launch->device, key), variant->data.kernels,
                                     variant->data.kernel_count, entries->kernels, error);
        if (status) {
            free(entries);
            return status;
        }
        entries->context = launch->device->identity;
        entries->next = *list;
        while (!atomic_compare_exchange_weak(list, &entries->next, entries))
            continue;
    }
    launch->kernels = entries->kernels;
    return EVT_OK;
}

static evt_status call_in_order(const Exported *exported, Launch launch, size_t *needed, evt_error *error) {
    const Device *device = launch.device;
    Variants variants = variants_for(exported, device->target);
    if (variants.begin == variants.end)
        return error_set(error, EVT_ERROR_UNAVAILABLE, "%s has no kernels for the %s; export it with --arch sm_%d",
                         exported->name, device->name, device->target.arch);
    StepValues steps;
    const ExportedVariant *variant = NULL;
    Fit fit = choose_variant(variants, device, launch.arguments, &steps, &variant);
    if (fit == FIT_NO_MEMORY)
        return error_set(error, EVT_ERROR_MEMORY, "out of memory");
    if (fit == FIT_OTHER_PROBLEM)
        return refuse_problem(exported, variants, device, launch.arguments, &steps, error);
    launch.data = &variant->data;
    launch.steps = steps.values;
    evt_status status = needed ? EVT_OK : arguments_check_on_device(launch.data, launch.arguments, error);
    if (needed) {
        *needed = launch_workspace_bytes(launch.data, steps.values, launch.prepared);
    } else if (!status && launch.data->kernel_count) {
        status = find_entry_points(exported, variant, &launch, error);
        status = status ? status : launch_kernels(launch, error);
    }
    step_values_release(&steps);
    return status;
}

static const Device blank_device = {0};

evt_status exported_call(const Exported *exported, const evt_tensor *tensors, size_t count, Launch launch,
                         size_t *needed, evt_error *error) {
    Arguments arguments;
    evt_status status = prepared_order(launch.prepared, &exported->variants->data, tensors, count, &arguments, error);
    status = status ? status : context_current(&blank_device, &launch.device, error);
    launch.arguments = arguments.tensors;
    if (launch.device && launch.prepared && launch.prepared->device != launch.device)
        status = error_set(error, EVT_ERROR_ARGUMENT, "the tensors were prepared in another CUDA context");
    else if (launch.device)
        status = call_in_order(exported, launch, needed, error);
    arguments_release(&arguments);
    return status;
}

evt_status exported_prepare(const Exported *exported, const evt_tensor *tensors, size_t count, void *stream,
                            Prepared **prepared, evt_error *error) {
    if (!tensors || !prepared)
        return error_set(error, EVT_ERROR_ARGUMENT, "%s_prepare needs tensors and a place for the result",
                         exported->name);
    *prepared = NULL;
    const Device *device = NULL;
    evt_status status = context_current(&blank_device, &device, error);
    status = status ? status : prepared_create(&exported->variants->data, device, tensors, count, prepared, error);
    status = status ? status : prepared_copy(*prepared, stream, error);
    if (status) {
        prepared_free(*prepared);
        *prepared = NULL;
    }
    return status;
}
