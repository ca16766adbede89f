#include "runtime/arguments.h"

#include "support/overlap.h"

#include <stdlib.h>

/* Names are short and mostly differ at once, so this beats a call of strcmp. */
static bool is_same_name(const char *left, const char *right) {
    while (*left && *left == *right)
        left++, right++;
    return *left == *right;
}

static const evt_tensor *find_named(const evt_tensor *tensors, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (is_same_name(tensors[i].name, name))
            return &tensors[i];
    return NULL;
}

static evt_status refuse_names(const LaunchData *data, const evt_tensor *tensors, size_t count, evt_error *error) {
    for (size_t i = 0; i < count; i++) {
        int place = 0;
        while (place < data->argument_count && !is_same_name(data->arguments[place].name, tensors[i].name))
            place++;
        if (place == data->argument_count)
            return error_set(error, EVT_ERROR_ARGUMENT, "the program has no input or output named '%s'",
                             tensors[i].name);
        if (find_named(tensors, i, tensors[i].name))
            return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is given twice", tensors[i].name);
    }
    int missing = 0;
    while (find_named(tensors, count, data->arguments[missing].name))
        missing++;
    return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is missing from the tensors", data->arguments[missing].name);
}

evt_status arguments_order(const LaunchData *data, const evt_tensor *tensors, size_t count, Arguments *arguments,
                           evt_error *error) {
    arguments->tensors = tensors;
    arguments->allocated = NULL;
    if (!tensors || count > MAX_ARGUMENTS)
        return error_set(error, EVT_ERROR_ARGUMENT, "give from 2 to %d tensors", MAX_ARGUMENTS);
    bool in_order = count == (size_t)data->argument_count;
    for (size_t i = 0; i < count; i++) {
        evt_status status = tensor_validate(&tensors[i], error);
        if (status)
            return status;
        in_order = in_order && is_same_name(tensors[i].name, data->arguments[i].name);
    }
    if (in_order)
        return EVT_OK;
    if (count != (size_t)data->argument_count)
        return refuse_names(data, tensors, count, error);
    evt_tensor *ordered = arguments->storage;
    if (data->argument_count > COUNT_OF(arguments->storage) &&
        !(ordered = arguments->allocated = calloc(count, sizeof *ordered)))
        return error_set(error, EVT_ERROR_MEMORY, "out of memory");
    for (size_t i = 0; i < count; i++) {
        const evt_tensor *tensor = find_named(tensors, count, data->arguments[i].name);
        if (!tensor)
            return refuse_names(data, tensors, count, error);
        ordered[i] = *tensor;
    }
    arguments->tensors = ordered;
    return EVT_OK;
}

void arguments_release(Arguments *arguments) { free(arguments->allocated); }

static bool goes_by_value(const evt_tensor *tensor) { return tensor->memory == EVT_HOST && tensor->rank == 0; }

static bool is_planned_in_place(const LaunchData *data, int output, int input) {
    for (int i = 0; i < data->in_place_count; i++)
        if (data->in_place[i].output == output && data->in_place[i].input == input)
            return true;
    return false;
}

int arguments_find_mismatch(const LaunchData *data, const evt_tensor *arguments) {
    for (int i = 0; i < data->argument_count; i++) {
        const ArgumentRecipe *recipe = &data->arguments[i];
        if (type_stored(arguments[i].type) != type_stored(recipe->type) || arguments[i].rank != recipe->rank ||
            (!recipe->is_output && goes_by_value(&arguments[i]) != recipe->by_value))
            return i;
        for (int input = 2; recipe->is_output && arguments[i].data && !data->arguments[input].is_output; input++)
            if (arguments[input].data == arguments[i].data && tensors_are_one_view(&arguments[input], &arguments[i]) &&
                !is_planned_in_place(data, i, input))
                return i;
    }
    return -1;
}

evt_status arguments_check_memory(const evt_tensor *arguments, int count, int output_count, evt_error *error) {
    struct {
        uintptr_t begin, end;
    } spans[MAX_ARGUMENTS]; // most tensors lie wholly apart, which these show at once
    for (int i = 0; i < count; i++) {
        ByteRange range = tensor_bytes(&arguments[i]);
        if (!arguments[i].data && range.begin != range.end)
            return error_set(error, EVT_ERROR_ARGUMENT, "'%s' has no data", arguments[i].name);
        spans[i].begin = (uintptr_t)arguments[i].data + (uintptr_t)range.begin;
        spans[i].end = (uintptr_t)arguments[i].data + (uintptr_t)range.end;
    }
    for (int output = 0; output < count; output++) {
        if (output < count - output_count)
            continue;
        const evt_tensor *written = &arguments[output];
        if (tensor_overlaps_itself(written))
            return error_set(error, EVT_ERROR_ARGUMENT, "the strides of output '%s' give several elements one address",
                             written->name);
        for (int other = 0; other < output; other++) {
            if (spans[other].end <= spans[output].begin || spans[output].end <= spans[other].begin)
                continue;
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

evt_status arguments_check_on_device(const LaunchData *data, const evt_tensor *arguments, evt_error *error) {
    for (int i = 0; i < data->argument_count; i++)
        if (!data->arguments[i].by_value && arguments[i].memory != EVT_DEVICE)
            return error_set(error, EVT_ERROR_ARGUMENT,
                             "'%s' must be in device memory; only inputs of rank 0 go by value",
                             data->arguments[i].name);
    return arguments_check_memory(arguments, data->argument_count, data->output_count, error);
}
