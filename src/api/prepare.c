/* Plans in which some tensors are fixed. */
#include "api/handle.h"
#include "support/tensor.h"
#include "support/text.h"

#include <string.h>

typedef struct Preparing {
    const evt_plan *plan;
    const evt_tensor *tensors;
    size_t count;
    evt_plan **prepared;
} Preparing;

static evt_tensor *tensors_as_given(Scope *scope, const Variant *variant) {
    int count = variant->plan->launch.argument_count;
    evt_tensor *tensors = scope_copy(scope, variant->arguments, (size_t)count, sizeof *tensors);
    for (int place = 0; place < count; place++)
        tensors[place].type = variant->given_types[place];
    return tensors;
}

/* The other tensors stay as they were planned. */
static void plan_again(Scope *scope, void *context) {
    const Preparing *preparing = context;
    const Variant *first = preparing->plan->first;
    size_t all = (size_t)first->plan->launch.argument_count;
    evt_tensor *tensors = tensors_as_given(scope, first);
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

typedef struct Holding {
    evt_plan *plan;
    void *stream;
} Holding;

static void repack_tensor(Scope *scope, const Holding *holding, const Repacking *repacking, FixedTensor *fixed) {
    const Device *device = holding->plan->prepared->device;
    evt_tensor repacked = repacked_tensor(repacking);
    evt_error error;
    if (device->keep((size_t)tensor_bytes(&repacked).end, &fixed->memory, &error))
        fail_with(scope, &error);
    repacked.name = fixed->tensor.name;
    repacked.data = fixed->memory;
    repacking_move(scope, device, repacking, &fixed->tensor, &repacked, false, holding->stream);
    fixed->tensor = repacked;
}

/* Holds what it can in the layout that the mainloop reads, and plans again for that. */
static void repack(Scope *scope, void *context) {
    const Holding *holding = context;
    evt_plan *plan = holding->plan;
    Prepared *prepared = plan->prepared;
    evt_tensor *tensors = tensors_as_given(scope, plan->first);
    Text layouts = {scope};
    for (FixedTensor *fixed = prepared->tensors; fixed < prepared->tensors + prepared->count; fixed++) {
        Scope *scratch = scope_child(scope);
        const Repacking *repacking = plan_find_repacking(scratch, plan, fixed->tensor.name, prepared->device);
        if (repacking) {
            repack_tensor(scratch, holding, repacking, fixed);
            text_printf(&layouts, "%s ", repacking_text(scratch, repacking));
        }
        scope_destroy(scratch);
        tensors[fixed->place] = fixed->tensor;
    }
    if (!layouts.length)
        return;
    plan->options.repacked = text_string(&layouts);
    plan->tunings = tunings_read(scope, plan->program->program, &plan->options);
    Variant *first = NULL;
    evt_error error;
    if (variant_create(plan, tensors, (size_t)plan->first->plan->launch.argument_count, prepared->device, &first,
                       &error))
        fail_with(scope, &error);
    plan->as_given = plan->first;
    plan->first = first;
}

evt_status plan_prepare_on(const evt_plan *plan, const Device *device, const evt_tensor *tensors, size_t count,
                           void *const *stream, evt_plan **prepared, evt_error *error) {
    evt_plan *made = NULL;
    evt_status status = scope_run_once(error, plan_again, &(Preparing){plan, tensors, count, &made});
    status =
        status ? status : prepared_create(&made->first->plan->launch, device, tensors, count, &made->prepared, error);
    if (!status && stream && !made->options.repacked && !device->is_capturing(*stream))
        status = scope_run(made->scope, error, repack, &(Holding){made, *stream});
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
