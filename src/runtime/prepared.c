#include "runtime/prepared.h"

#include "support/overlap.h"

#include <stdlib.h>
#include <string.h>

static evt_status fix_tensor(const LaunchData *data, const evt_tensor *given, Prepared *prepared, evt_error *error) {
    evt_status status = tensor_validate(given, error);
    if (status)
        return status;
    int place = 0;
    while (place < data->argument_count && strcmp(data->arguments[place].name, given->name) != 0)
        place++;
    if (place == data->argument_count || !data->arguments[place].is_prepared)
        return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is not among the tensors to prepare", given->name);
    for (int i = 0; i < prepared->count; i++)
        if (prepared->tensors[i].place == place)
            return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is given twice", given->name);
    if (!given->data && (!given->rank || tensor_count(given)))
        return error_set(error, EVT_ERROR_ARGUMENT, "'%s' has no data", given->name);
    if (given->memory == EVT_HOST && given->rank)
        return error_set(error, EVT_ERROR_ARGUMENT, "'%s' must be in device memory", given->name);
    FixedTensor *fixed = &prepared->tensors[prepared->count++];
    *fixed = (FixedTensor){*given, place};
    fixed->tensor.name = data->arguments[place].name;
    if (given->memory == EVT_HOST)
        fixed->tensor.data = memcpy(&fixed->scalar, given->data, (size_t)(type_bits(given->type) + 7) / 8);
    return EVT_OK;
}

static evt_status require_all_fixed(const LaunchData *data, const Prepared *prepared, evt_error *error) {
    for (int place = 0; place < data->argument_count; place++) {
        bool is_missing = data->arguments[place].is_prepared;
        for (int i = 0; i < prepared->count; i++)
            is_missing &= prepared->tensors[i].place != place;
        if (is_missing)
            return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is missing from the tensors to prepare",
                             data->arguments[place].name);
    }
    return EVT_OK;
}

evt_status prepared_create(const LaunchData *data, const Device *device, const evt_tensor *tensors, size_t count,
                           Prepared **prepared, evt_error *error) {
    Prepared *made = *prepared = calloc(1, sizeof *made + (size_t)data->argument_count * sizeof(FixedTensor));
    if (!made)
        return error_set(error, EVT_ERROR_MEMORY, "out of memory");
    made->device = device;
    pthread_mutex_init(&made->lock, NULL);
    evt_status status = EVT_OK;
    for (size_t i = 0; tensors && !status && i < count; i++)
        status = fix_tensor(data, &tensors[i], made, error);
    status = status || !tensors ? status : require_all_fixed(data, made, error);
    if (status) {
        prepared_free(made);
        *prepared = NULL;
    }
    return status;
}

/* A copy has the original's strides and alignment, so that the same kernels serve it. */
evt_status prepared_copy(Prepared *prepared, void *stream, evt_error *error) {
    const Device *device = prepared->device;
    if (device->is_capturing(stream))
        return error_set(error, EVT_ERROR_ARGUMENT, "tensors cannot be prepared on a stream that is being captured");
    evt_status status = EVT_OK;
    for (FixedTensor *fixed = prepared->tensors; !status && fixed < prepared->tensors + prepared->count; fixed++) {
        ByteRange range = tensor_bytes(&fixed->tensor);
        size_t bytes = (size_t)(range.end - range.begin);
        if (fixed->tensor.memory == EVT_HOST || !bytes || fixed->memory)
            continue;
        const char *from = (const char *)fixed->tensor.data + range.begin;
        size_t skew = (uintptr_t)from % WORKSPACE_ALIGNMENT;
        status = device->keep(skew + bytes, &fixed->memory, error);
        if (!status) {
            status = device->copy((char *)fixed->memory + skew, from, bytes, stream, error);
            fixed->tensor.data = (char *)fixed->memory + skew - range.begin;
        }
    }
    return status ? status : device->finish(stream, error);
}

void prepared_free(Prepared *prepared) {
    if (!prepared)
        return;
    for (int i = 0; i < prepared->count; i++)
        if (prepared->tensors[i].memory)
            prepared->device->discard(prepared->tensors[i].memory);
    for (int i = 0; i < prepared->kept_count; i++)
        prepared->device->discard(prepared->kept[i].memory);
    pthread_mutex_destroy(&prepared->lock);
    free(prepared);
}

static evt_status require_same_views(const Prepared *prepared, const evt_tensor *arguments, evt_error *error) {
    for (const FixedTensor *fixed = prepared->tensors; fixed < prepared->tensors + prepared->count; fixed++)
        if (fixed->tensor.memory == EVT_DEVICE && !tensors_are_one_view(&arguments[fixed->place], &fixed->tensor))
            return error_set(error, EVT_ERROR_ARGUMENT, "'%s' was prepared, so leave it out", fixed->tensor.name);
    return EVT_OK;
}

evt_status prepared_order(const Prepared *prepared, const LaunchData *data, const evt_tensor *tensors, size_t count,
                          Arguments *arguments, evt_error *error) {
    if (!prepared || !tensors || count >= (size_t)data->argument_count) {
        evt_status status = arguments_order(data, tensors, count, arguments, error);
        return status || !prepared ? status : require_same_views(prepared, arguments->tensors, error);
    }
    size_t total = count + (size_t)prepared->count;
    evt_tensor few[COUNT_OF(arguments->storage)], *all = total <= COUNT_OF(few) ? few : malloc(total * sizeof *all);
    arguments->allocated = NULL;
    if (!all)
        return error_set(error, EVT_ERROR_MEMORY, "out of memory");
    memcpy(all, tensors, count * sizeof *all);
    for (int i = 0; i < prepared->count; i++)
        all[count + (size_t)i] = prepared->tensors[i].tensor;
    evt_status status = arguments_order(data, all, total, arguments, error);
    if (arguments->tensors == few) // they were in order already
        arguments->tensors = memcpy(arguments->storage, few, total * sizeof *few);
    if (arguments->tensors == all)
        arguments->allocated = all;
    else if (all != few)
        free(all);
    return status;
}
