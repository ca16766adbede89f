/* Plans in which some tensors are fixed. */
#include "api/handle.h"
#include "support/tensor.h"

#include <string.h>

typedef struct Preparing {
    const evt_plan *plan;
    const evt_tensor *tensors;
    size_t count;
    evt_plan **prepared;
} Preparing;

/* The other tensors stay as they were planned. */
static void plan_again(Scope *scope, void *context) {
    const Preparing *preparing = context;
    const Variant *first = preparing->plan->first;
    size_t all = (size_t)first->plan->launch.argument_count;
    evt_tensor *tensors = scope_copy(scope, first->arguments, all, sizeof *tensors);
    for (size_t place = 0; place < all; place++)
        tensors[place].type = first->given_types[place];
    const char **names = NEW(scope, const char *, preparing->count);
    evt_error error;
    for (size_t i = 0; i < preparing->count; i++) {
        if (tensor_validate(&preparing->tensors[i], &error))
            fail_with(scope, &error);
        names[i] = preparing->tensors[i].name;
        for (size_t place = 0; place < all; place++)
            if (strcmp(tensors[place].name, names[i]) == 0)
                tensors[place] = preparing->tensors[i];
    }
    evt_options options = preparing->plan->options;
    options.prepared = names;
    options.prepared_count = preparing->count;
    if (evt_plan_preview(preparing->plan->program, tensors, all, &options, preparing->prepared, &error))
        fail_with(scope, &error);
}

evt_status plan_prepare_on(const evt_plan *plan, const Device *device, const evt_tensor *tensors, size_t count,
                           void *const *stream, evt_plan **prepared, evt_error *error) {
    evt_plan *made = NULL;
    evt_status status = scope_run_once(error, plan_again, &(Preparing){plan, tensors, count, &made});
    status =
        status ? status : prepared_create(&made->first->plan->launch, device, tensors, count, &made->prepared, error);
    status = status || !stream ? status : prepared_copy(made->prepared, *stream, error);
    if (status)
        evt_plan_free(made);
    *prepared = status ? NULL : made;
    return status;
}

static evt_status prepare_on_gpu(Preparing given, void *const *stream, evt_error *error) {
    if (given.prepared)
        *given.prepared = NULL;
    if (!given.plan || !given.prepared || !given.tensors || given.count > MAX_ARGUMENTS)
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_plan_prepare needs a plan, tensors and a place for the new plan");
    if (given.plan->prepared)
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "the plan is prepared already: prepare all its fixed tensors at once");
    const Device *device = NULL;
    evt_status status = device_cuda(&device, error);
    return status ? status
                  : plan_prepare_on(given.plan, device, given.tensors, given.count, stream, given.prepared, error);
}

evt_status evt_plan_prepare(const evt_plan *plan, const evt_tensor *tensors, size_t count, void *stream,
                            evt_plan **prepared, evt_error *error) {
    return prepare_on_gpu((Preparing){plan, tensors, count, prepared}, &stream, error);
}

evt_status evt_plan_prepare_in_place(const evt_plan *plan, const evt_tensor *tensors, size_t count, evt_plan **prepared,
                                     evt_error *error) {
    return prepare_on_gpu((Preparing){plan, tensors, count, prepared}, NULL, error);
}
