/* Types and numbers, for callers whose own language has neither. */
#include "support/scope.h"
#include "support/tensor.h"

evt_type evt_type_from_name(const char *name) { return name ? type_from_name(name) : EVT_TYPE_UNSET; }

static evt_status store(const evt_tensor *scalar, evt_type from, Number value, evt_error *error) {
    if (!scalar || !scalar->data || scalar->rank != 0 || scalar->memory != EVT_HOST)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_scalar_store needs a tensor of rank 0 in host memory");
    evt_status status = tensor_validate(scalar, error);
    if (status)
        return status;
    if (!number_converts(scalar->type, from, value))
        return error_set(error, EVT_ERROR_ARGUMENT, "'%s' is %s, which cannot hold %.17g", scalar->name,
                         type_name(scalar->type), number_real(from, value));
    number_write(scalar->type, scalar->data, 0, number_convert(scalar->type, from, value));
    return EVT_OK;
}

evt_status evt_scalar_store(const evt_tensor *scalar, double value, evt_error *error) {
    return store(scalar, EVT_F32, (Number){value}, error);
}

evt_status evt_scalar_store_integer(const evt_tensor *scalar, int64_t value, evt_error *error) {
    return store(scalar, EVT_I64, (Number){.whole = value}, error);
}
