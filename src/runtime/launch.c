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
    int64_t offset = launch->steps[address.offset_step],
            kept = launch->prepared ? launch->steps[launch->data->kept_step] : 0;
    uintptr_t base = address.argument != WORKSPACE ? (uintptr_t)launch->arguments[address.argument].data
                     : offset < kept               ? (uintptr_t)launch->kept
                                                   : (uintptr_t)launch->workspace - (uintptr_t)kept;
    return (void *)(base + (uintptr_t)offset); // NOLINT(performance-no-int-to-ptr)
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

static evt_status launch_kernel(const Launch *launch, int number, bool may_start_early, evt_error *error) {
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
                                 recipe->starts_early && may_start_early,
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

/* Later kernels take what the kept ones write for constant, and may read it as soon as they start. */
static evt_status launch_range(const Launch *launch, int first, int end, evt_error *error) {
    evt_status status = EVT_OK;
    for (int number = first; !status && number < end; number++)
        status = launch_kernel(launch, number, number == first || number != launch->data->kept_kernels, error);
    return status;
}

/* General kernels have no tensor maps, so each of their parameters fits a word. */
static uint64_t kept_key(const Launch *launch) {
    uint64_t key = launch->data->kept_code;
    for (const KernelRecipe *kernel = launch->data->kernels;
         kernel < launch->data->kernels + launch->data->kept_kernels; kernel++)
        for (int i = 0; i < kernel->parameter_count; i++) {
            uint64_t word = 0;
            fill_parameter(launch, &kernel->parameters[i], (char *)&word, NULL);
            key = (key ^ word) * 0x9E3779B97F4A7C15U;
            key ^= key >> 32;
        }
    return key;
}

static void *find_kept(const Prepared *prepared, uint64_t key) {
    for (int i = 0, count = prepared->kept_count; i < count; i++)
        if (prepared->kept[i].key == key)
            return prepared->kept[i].memory;
    return NULL;
}

/* It waits, since the next launch may be on any stream. */
static evt_status add_kept(Launch *launch, uint64_t key, evt_error *error) {
    Prepared *prepared = launch->prepared;
    const Device *device = launch->device;
    evt_status status = device->keep((size_t)launch->steps[launch->data->kept_step], &launch->kept, error);
    if (status)
        return status;
    status = launch_range(launch, 0, launch->data->kept_kernels, error);
    status = status ? status : device->finish(launch->stream, error);
    if (status) {
        device->discard(launch->kept);
        return status;
    }
    prepared->kept[prepared->kept_count] = (Kept){key, launch->kept};
    prepared->kept_count++;
    return EVT_OK;
}

/* Leaves launch->kept NULL if it is missing and cannot be added now. */
static evt_status find_or_add_kept(Launch *launch, evt_error *error) {
    Prepared *prepared = launch->prepared;
    uint64_t key = kept_key(launch);
    launch->kept = find_kept(prepared, key);
    if (launch->kept || launch->device->is_capturing(launch->stream))
        return EVT_OK;
    pthread_mutex_lock(&prepared->lock);
    launch->kept = find_kept(prepared, key);
    evt_status status = launch->kept || prepared->kept_count == MOST_KEPT ? EVT_OK : add_kept(launch, key, error);
    pthread_mutex_unlock(&prepared->lock);
    return status;
}

static evt_status launch_in_workspace(Launch *launch, evt_error *error) {
    const LaunchData *data = launch->data;
    if (!launch->prepared || !data->kept_kernels)
        return launch_range(launch, 0, data->kernel_count, error);
    evt_status status = find_or_add_kept(launch, error);
    if (status || launch->kept)
        return status ? status : launch_range(launch, data->kept_kernels, data->kernel_count, error);
    status = launch->device->borrow((size_t)launch->steps[data->kept_step], launch->stream, &launch->kept, error);
    if (status)
        return status;
    status = launch_range(launch, 0, data->kernel_count, error);
    launch->device->give_back(launch->kept, launch->stream);
    return status;
}

evt_status launch_kernels(Launch launch, evt_error *error) {
    size_t needed = launch_workspace_bytes(launch.data, launch.steps, launch.prepared);
    bool borrows = needed && !launch.workspace;
    evt_status status = borrows  ? launch.device->borrow(needed, launch.stream, &launch.workspace, error)
                        : needed ? check_workspace(&launch, needed, error)
                                 : EVT_OK;
    if (status)
        return status;
    status = launch_in_workspace(&launch, error);
    if (borrows)
        launch.device->give_back(launch.workspace, launch.stream);
    return status;
}
