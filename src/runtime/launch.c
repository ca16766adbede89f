#include "runtime/launch.h"

#include "support/overlap.h"

#include <stdlib.h>
#include <string.h>

static bool goes_by_value(const evt_tensor *tensor) { return tensor->memory == EVT_HOST && tensor->rank == 0; }

static bool is_planned_in_place(const LaunchData *data, int output, int input) {
    for (int i = 0; i < data->in_place_count; i++)
        if (data->in_place[i].output == output && data->in_place[i].input == input)
            return true;
    return false;
}

static bool arguments_match(const LaunchData *data, const evt_tensor *arguments) {
    for (int i = 0; i < data->argument_count; i++) {
        const ArgumentRecipe *recipe = &data->arguments[i];
        if (type_stored(arguments[i].type) != type_stored(recipe->type) || arguments[i].rank != recipe->rank ||
            (!recipe->is_output && goes_by_value(&arguments[i]) != recipe->by_value))
            return false;
        for (int input = 2; recipe->is_output && arguments[i].data && !data->arguments[input].is_output; input++)
            if (arguments[input].data == arguments[i].data && tensors_are_one_view(&arguments[input], &arguments[i]) &&
                !is_planned_in_place(data, i, input))
                return false;
    }
    return true;
}

static bool compute_steps(const LaunchData *data, const evt_tensor *arguments, int processors, int64_t *values) {
    for (int i = 0; i < data->step_count; i++) {
        SizeStep step = data->steps[i];
        if (step.op <= SIZE_SETTING)
            values[i] = step.left;
        else if (step.op == SIZE_EXTENT)
            values[i] = arguments[step.left].shape[step.right];
        else if (step.op == SIZE_STRIDE)
            values[i] = arguments[step.left].strides[step.right];
        else if (step.op == SIZE_ADDRESS)
            values[i] = (int64_t)(intptr_t)arguments[step.left].data;
        else if (step.op == SIZE_PROCESSORS)
            values[i] = processors;
        else if (!size_step_compute(step.op, values[step.left], values[step.right], &values[i]))
            return false;
    }
    return true;
}

static bool guards_hold(const LaunchData *data, const int64_t *values) {
    for (const Guard *guard = data->guards; guard < data->guards + data->guard_count; guard++) {
        int64_t left = values[guard->left], right = values[guard->right];
        bool is_equality = guard->relation == RELATION_EQUAL || guard->relation == RELATION_UNEQUAL;
        bool is_negated = guard->relation == RELATION_UNEQUAL || guard->relation == RELATION_GREATER;
        if ((is_equality ? left == right : left <= right) == is_negated)
            return false;
    }
    return true;
}

Fit launch_evaluate(const LaunchData *data, const evt_tensor *arguments, int processors, StepValues *steps) {
    if (!arguments_match(data, arguments))
        return FIT_OTHER_PROBLEM;
    steps->values =
        data->step_count <= INLINE_STEPS ? steps->storage : calloc((size_t)data->step_count, sizeof(int64_t));
    if (!steps->values)
        return FIT_NO_MEMORY;
    if (compute_steps(data, arguments, processors, steps->values) && guards_hold(data, steps->values))
        return FIT_SERVES;
    step_values_release(steps);
    return FIT_OTHER_PROBLEM;
}

void step_values_release(StepValues *steps) {
    if (steps->values != steps->storage)
        free(steps->values);
    steps->values = NULL;
}

evt_status arguments_check_memory(const evt_tensor *arguments, int count, int output_count, evt_error *error) {
    for (int i = 0; i < count; i++)
        if (!arguments[i].data && tensor_count(&arguments[i]))
            return error_set(error, EVT_ERROR_ARGUMENT, "'%s' has no data", arguments[i].name);
    for (int output = count - output_count; output < count; output++) {
        const evt_tensor *written = &arguments[output];
        if (tensor_overlaps_itself(written))
            return error_set(error, EVT_ERROR_ARGUMENT, "the strides of output '%s' give several elements one address",
                             written->name);
        for (int other = 0; other < output; other++) {
            const evt_tensor *read = &arguments[other];
            bool may_share = other >= 2 && other < count - output_count;
            if (read->memory == written->memory && tensors_overlap(read, written) &&
                !(may_share && tensors_are_one_view(read, written)))
                return error_set(error, EVT_ERROR_ARGUMENT, "output '%s' overlaps '%s'%s", written->name, read->name,
                                 may_share ? ", and is not the very same view" : "");
        }
    }
    return EVT_OK;
}

static void *address_of(const Launch *launch, AddressRecipe address) {
    uintptr_t base =
        (uintptr_t)(address.argument == WORKSPACE ? launch->workspace : launch->arguments[address.argument].data);
    return (void *)(base + (uintptr_t)launch->steps[address.offset_step]); // NOLINT(performance-no-int-to-ptr)
}

static evt_status encode_map(const Launch *launch, const TensorMapRecipe *recipe, void *map, evt_error *error) {
    TensorMapFields fields = {address_of(launch, recipe->address), recipe->element_bytes, recipe->rounds_to_tf32,
                              recipe->rank, .swizzle_bytes = recipe->swizzle_bytes};
    for (int axis = 0; axis < recipe->rank; axis++) {
        fields.extents[axis] = (uint64_t)launch->steps[recipe->extent_steps[axis]];
        fields.strides[axis] = (uint64_t)launch->steps[recipe->stride_steps[axis]];
        fields.box[axis] = (uint32_t)recipe->box[axis];
    }
    fields.is_im2col = recipe->is_im2col;
    for (int axis = 0; recipe->is_im2col && axis < recipe->rank - 2; axis++) {
        fields.lower[axis] = (int)launch->steps[recipe->lower_steps[axis]];
        fields.upper[axis] = (int)launch->steps[recipe->upper_steps[axis]];
        fields.pixel_steps[axis] = (int)launch->steps[recipe->pixel_step_steps[axis]];
    }
    return launch->device->encode_tensor_map(&fields, map, error);
}

static evt_status fill_parameter(const Launch *launch, const ParameterRecipe *recipe, char *to, evt_error *error) {
    switch (recipe->kind) {
    case PARAMETER_TENSOR_MAP:
        return encode_map(launch, recipe->tensor_map, to, error);
    case PARAMETER_ADDRESS:
        memcpy(to, &(void *){address_of(launch, recipe->address)}, sizeof(void *));
        break;
    case PARAMETER_SIZE_64:
        memcpy(to, &launch->steps[recipe->step], sizeof(int64_t));
        break;
    case PARAMETER_SIZE_32:
        memcpy(to, &(int32_t){(int32_t)launch->steps[recipe->step]}, sizeof(int32_t));
        break;
    case PARAMETER_SCALAR: {
        evt_type type = launch->data->arguments[recipe->address.argument].type;
        number_store(type_widened(type), to, 0, number_load(type, launch->arguments[recipe->address.argument].data, 0));
        break;
    }
    }
    return EVT_OK;
}

static evt_status launch_kernel(const Launch *launch, int number, evt_error *error) {
    const KernelRecipe *recipe = &launch->data->kernels[number];
    _Alignas(TENSOR_MAP_BYTES) char parameters[MAX_PARAMETER_BYTES];
    memset(parameters, 0, (size_t)recipe->parameter_bytes);
    for (const ParameterRecipe *field = recipe->parameters; field < recipe->parameters + recipe->parameter_count;
         field++) {
        evt_status status = fill_parameter(launch, field, parameters + field->offset, error);
        if (status)
            return status;
    }
    const KernelLaunch kernel = {launch->kernels[number],
                                 (unsigned)launch->steps[recipe->blocks_step],
                                 (unsigned)recipe->threads,
                                 (unsigned)recipe->cluster,
                                 (unsigned)recipe->shared_bytes,
                                 recipe->starts_early,
                                 parameters,
                                 (size_t)recipe->parameter_bytes,
                                 launch->stream};
    return launch->device->launch(launch->device, &kernel, error);
}

static evt_status check_workspace(const Launch *launch, size_t needed, evt_error *error) {
    if (needed > launch->workspace_bytes)
        return error_set(error, EVT_ERROR_ARGUMENT, "the workspace has %zu bytes, and these tensors need %zu",
                         launch->workspace_bytes, needed);
    if ((uintptr_t)launch->workspace % WORKSPACE_ALIGNMENT)
        return error_set(error, EVT_ERROR_ARGUMENT, "the workspace is not aligned to %d bytes", WORKSPACE_ALIGNMENT);
    const evt_tensor used = {"workspace", launch->workspace, EVT_DEVICE, EVT_U8, 1, {(int64_t)needed}, {1}};
    for (int i = 0; i < launch->data->argument_count; i++)
        if (launch->arguments[i].memory == EVT_DEVICE && tensors_overlap(&used, &launch->arguments[i]))
            return error_set(error, EVT_ERROR_ARGUMENT, "the workspace overlaps '%s'", launch->arguments[i].name);
    return EVT_OK;
}

evt_status launch_kernels(Launch launch, evt_error *error) {
    size_t needed = (size_t)launch.steps[launch.data->workspace_step];
    bool borrows = needed && !launch.workspace;
    evt_status status = borrows  ? launch.device->borrow(needed, launch.stream, &launch.workspace, error)
                        : needed ? check_workspace(&launch, needed, error)
                                 : EVT_OK;
    if (status)
        return status;
    for (int number = 0; !status && number < launch.data->kernel_count; number++)
        status = launch_kernel(&launch, number, error);
    if (borrows)
        launch.device->give_back(launch.workspace, launch.stream);
    return status;
}
