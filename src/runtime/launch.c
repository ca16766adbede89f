#include "runtime/launch.h"

#include "support/overlap.h"

#include <stdlib.h>
#include <string.h>

/* False on overflow. Each case names its operation, so that there is only one dispatch. */
static inline bool execute(const Instruction *next, int processors, int64_t *values) {
    int left = next->left, right = next->right;
    switch (next->op) {
#define ARITHMETIC(op)                                                                                                 \
    case op:                                                                                                           \
        return size_step_compute(op, values[left], values[right], &values[next->result])
        ARITHMETIC(SIZE_ADD);
        ARITHMETIC(SIZE_SUBTRACT);
        ARITHMETIC(SIZE_MULTIPLY);
        ARITHMETIC(SIZE_DIVIDE);
        ARITHMETIC(SIZE_MODULO);
        ARITHMETIC(SIZE_MINIMUM);
        ARITHMETIC(SIZE_MAXIMUM);
#undef ARITHMETIC
    case SIZE_PROCESSORS:
        values[next->result] = processors;
        return true;
    case INSTRUCTION_SHIFT:
        values[next->result] = values[left] >> right;
        return true;
    default:
        values[next->result] = values[left] & right;
        return true;
    }
}

Fit launch_compute(const LaunchData *data, const evt_tensor *arguments, int processors, StepValues *steps) {
    if (arguments_find_mismatch(data, arguments) >= 0)
        return FIT_OTHER_PROBLEM;
    size_t bytes = (size_t)data->step_count * sizeof(int64_t);
    int64_t *values = steps->values = bytes <= sizeof steps->storage ? steps->storage : malloc(bytes);
    if (!values)
        return FIT_NO_MEMORY;
    memcpy(values, data->constants, bytes);
    for (const Reading *next = data->readings, *end = next + data->reading_count; next < end; next++)
        memcpy(&values[next->result], (const char *)arguments + next->offset, sizeof(int64_t));
    for (const Instruction *next = data->instructions, *end = next + data->instruction_count; next < end; next++)
        if (!execute(next, processors, values)) {
            step_values_release(steps);
            return FIT_OTHER_PROBLEM;
        }
    return FIT_SERVES;
}

Fit launch_evaluate(const LaunchData *data, const evt_tensor *arguments, int processors, StepValues *steps) {
    Fit fit = launch_compute(data, arguments, processors, steps);
    for (int i = 0; fit == FIT_SERVES && i < data->guard_count; i++)
        if (!guard_holds(data->guards[i], steps->values)) {
            step_values_release(steps);
            return FIT_OTHER_PROBLEM;
        }
    return fit;
}

void step_values_release(StepValues *steps) {
    if (steps->values != steps->storage)
        free(steps->values);
    steps->values = NULL;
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
        fields.strides[axis] = axis ? (uint64_t)launch->steps[recipe->stride_steps[axis]] : 0;
        fields.box[axis] = (uint32_t)recipe->box[axis];
    }
    if (recipe->edge_axis)
        fields.box[recipe->edge_axis] = (uint32_t)launch->steps[recipe->edge_step];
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
        const void *scalar = launch->arguments[recipe->address.argument].data;
        if (type == type_widened(type))
            memcpy(to, scalar, (size_t)type_bits(type) / 8);
        else
            number_store(type_widened(type), to, 0, number_load(type, scalar, 0));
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
