#include "support/tensor.h"

#include <inttypes.h>
#include <math.h>

evt_status tensor_validate(const evt_tensor *tensor, evt_error *error) {
    const char *name = tensor->name;
    if (!name)
        return error_set(error, EVT_ERROR_ARGUMENT, "a tensor has no name");
    if (tensor->type <= EVT_TYPE_UNSET || (int)tensor->type >= TYPE_COUNT)
        return error_set(error, EVT_ERROR_ARGUMENT, "'%s' has no valid type", name);
    if (tensor->memory != EVT_HOST && tensor->memory != EVT_DEVICE)
        return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is in neither host nor device memory", name);
    if (tensor->rank < 0 || tensor->rank > EVT_MAX_RANK)
        return error_set(error, EVT_ERROR_ARGUMENT, "'%s' has rank %d; the limit is %d", name, tensor->rank,
                         EVT_MAX_RANK);
    double count = 1, span = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0)
            return error_set(error, EVT_ERROR_ARGUMENT, "'%s' has the negative extent %" PRId64, name,
                             tensor->shape[axis]);
        if (tensor->shape[axis] > 1) {
            count *= (double)tensor->shape[axis];
            span += (double)(tensor->shape[axis] - 1) * fabs((double)tensor->strides[axis]);
        }
    }
    if (count > (double)TENSOR_MAX_ELEMENTS || span > (double)TENSOR_MAX_ELEMENTS)
        return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is too large: it holds or spans over 2^48 elements", name);
    if ((uintptr_t)tensor->data & (uintptr_t)((type_bits(tensor->type) - 1) / 8))
        return error_set(error, EVT_ERROR_ARGUMENT, "the address of '%s' is not a multiple of the size of %s", name,
                         type_name(tensor->type));
    return EVT_OK;
}

int64_t tensor_count(const evt_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis];
    return count;
}

void tensor_make_dense(evt_tensor *tensor) {
    uint64_t stride = 1; // unsigned: an oversized shape wraps here and is refused by tensor_validate
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        tensor->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)tensor->shape[axis];
    }
}

ByteRange tensor_bytes(const evt_tensor *tensor) {
    int64_t first = 0, last = 0, bits = type_bits(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 0)
            return (ByteRange){0, 0};
        int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis];
        *(reach < 0 ? &first : &last) += reach;
    }
    return (ByteRange){first * bits >> 3, ((last + 1) * bits + 7) >> 3};
}

int64_t tensor_offset(const evt_tensor *tensor, int64_t position) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        offset += position % tensor->shape[axis] * tensor->strides[axis];
        position /= tensor->shape[axis];
    }
    return offset;
}
