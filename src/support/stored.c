#include "support/stored.h"

#include <math.h>
#include <string.h>

enum { DATA_ALIGNMENT = 16 };

const char *stored_type_name(Scope *scope, const StoredArray *array) {
    return array->type.own ? type_name(array->type.own)
                           : scope_printf(scope, "%c%d", array->type.kind, array->type.bits);
}

void stored_settle_type(Scope *scope, StoredArray *array, evt_type asked) {
    if (array->type.kind != STORED_OPAQUE || array->type.own)
        return;
    if (asked != EVT_E4M3 && asked != EVT_E8M0 && !type_is_nibble(asked))
        fail(scope, EVT_ERROR_ARGUMENT,
             "'%s' holds bytes of a type that NumPy does not record: if it is e4m3, e8m0, e2m1, i4 or u4, give the "
             "tensor that type; else widen it with astype(numpy.float32)",
             array->label);
    array->type.own = asked;
}

static evt_type nearest_type(StoredType type) {
    if (type.own)
        return type.own;
    return type.kind == STORED_FLOAT ? EVT_F32 : type.bits < 32 ? EVT_I32 : EVT_I64;
}

evt_tensor stored_describe(const StoredArray *array, const char *name) {
    evt_tensor tensor = {name, NULL, EVT_HOST, nearest_type(array->type), array->rank};
    uint64_t stride = 1; // unsigned: an oversized shape wraps here, and stored_bytes refuses it
    for (int step = 0; step < array->rank; step++) {
        int axis = array->fortran_order ? step : array->rank - 1 - step;
        tensor.shape[axis] = array->shape[axis];
        tensor.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)array->shape[axis];
    }
    return tensor;
}

static int64_t element_count(Scope *scope, const StoredArray *array) {
    evt_tensor tensor = stored_describe(array, array->label);
    evt_error error;
    if (tensor_validate(&tensor, &error))
        fail_with(scope, &error);
    return tensor_count(&tensor);
}

uint64_t stored_bytes(Scope *scope, const StoredArray *array) {
    return (uint64_t)(element_count(scope, array) * array->type.bits + 7) / 8;
}

/* Of a type that we lack, an integer comes as an i64, unless that cannot hold it. *type says what came. */
static Number load_element(Scope *scope, const StoredArray *array, int64_t index, evt_type *type) {
    *type = array->type.own;
    if (array->type.bits < 8)
        return number_read(*type, array->data, index);
    union {
        unsigned char bytes[16];
        NumberBits own;
        uint64_t bits;
        double f64;
        long double extended;
    } item = {{0}};
    int size = array->type.bits / 8;
    for (int i = 0; i < size; i++)
        item.bytes[i] = array->data[index * size + (array->swapped ? size - 1 - i : i)];
    if (type_is_nibble(*type) && item.bits > 0xf)
        fail(scope, EVT_ERROR_ARGUMENT, "'%s' holds the byte 0x%02x, so it is not %s, one to a byte", array->label,
             item.bytes[0], type_name(*type));
    if (*type)
        return number_read(*type, &item.own, 0);
    StoredKind kind = array->type.kind;
    uint64_t sign = kind == STORED_SIGNED ? (uint64_t)1 << (8 * size - 1) : 0;
    *type = kind == STORED_SIGNED || (kind == STORED_UNSIGNED && item.bits <= INT64_MAX) ? EVT_I64 : EVT_F32;
    if (*type == EVT_I64)
        return (Number){.whole = (int64_t)((item.bits ^ sign) - sign)};
    return (Number){kind == STORED_UNSIGNED ? (double)item.bits : size == 8 ? item.f64 : (double)item.extended};
}

void *stored_convert(Scope *scope, const StoredArray *array, evt_type type) {
    // Bools are always converted, so that each byte is 0 or 1.
    if (type == array->type.own && type_bits(type) == array->type.bits && type != EVT_BOOL &&
        (!array->swapped || array->type.bits == 8))
        return (uintptr_t)array->data % DATA_ALIGNMENT ? scope_copy(scope, array->data, stored_bytes(scope, array), 1)
                                                       : (void *)array->data;
    if (type == EVT_E8M0 && array->type.own == EVT_U8)
        fail(scope, EVT_ERROR_ARGUMENT,
             "'%s' holds bytes, but a file of e8m0 holds the values, as floats; bind exponents as u8, and read them "
             "with unpack(x, e8m0)",
             array->label);
    int64_t count = element_count(scope, array);
    void *converted = scope_allocate(scope, (size_t)(count * type_bits(type) + 7) / 8, 1);
    for (int64_t index = 0; index < count; index++) {
        evt_type from;
        Number value = load_element(scope, array, index, &from);
        if (type == EVT_E5M2 && isinf(number_real(from, value))) { // which it holds, though no cast gives it
            ((uint8_t *)converted)[index] = value.real < 0 ? 0xfc : 0x7c;
            continue;
        }
        if (type != EVT_BOOL && !number_converts(type, from, value))
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' holds the %s value %.*Lg, which does not fit %s", array->label,
                 stored_type_name(scope, array), type_is_float(nearest_type(array->type)) ? 9 : 20,
                 from == EVT_I64 ? (long double)value.whole : value.real, type_name(type));
        number_write(type, converted, index, number_convert(type, from, value));
    }
    return converted;
}

void stored_encode(const evt_tensor *tensor, evt_type type, void *dense) {
    int64_t count = tensor_count(tensor), item_bytes = type_bits(type) / 8;
    int64_t width = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    int64_t stride = tensor->rank ? tensor->strides[tensor->rank - 1] : 1;
    for (int64_t row = 0; row < count; row += width) {
        int64_t offset = tensor_offset(tensor, row);
        if (type != tensor->type || !item_bytes) {
            for (int64_t column = 0; column < width; column++)
                number_write(type, dense, row + column,
                             number_read(tensor->type, tensor->data, offset + column * stride));
            continue;
        }
        // As bits, since a store would saturate an infinity of e5m2.
        for (int64_t column = 0, run = stride == 1 ? width : 1; column < width; column += run)
            memcpy((char *)dense + (row + column) * item_bytes,
                   (const char *)tensor->data + (offset + column * stride) * item_bytes, (size_t)(run * item_bytes));
    }
}
