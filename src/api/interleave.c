/* Copies between channels-last and interleaved layouts, on the host. */
#include "ir/interleave.h"
#include "interp/strides.h"
#include "support/overlap.h"
#include "support/tensor.h"

#include <string.h>

typedef struct Call {
    Packing packing;
    const evt_tensor *plain, *packed;
    int interleave;
    evt_tensor *result; // of packing
} Call;

static evt_tensor validated(Scope *scope, const evt_tensor *given, const char *name) {
    if (!given)
        fail(scope, EVT_ERROR_ARGUMENT, "the %s tensor is missing", name);
    evt_tensor tensor = *given;
    tensor.name = tensor.name ? tensor.name : name;
    evt_error error;
    if (tensor_validate(&tensor, &error))
        fail_with(scope, &error);
    return tensor;
}

static evt_tensor packed_view(Scope *scope, const Call *call, int64_t interleave) {
    if (interleave != 32 && interleave != 64)
        fail(scope, EVT_ERROR_ARGUMENT, "the interleave, which is a packed tensor's last extent, must be 32 or 64");
    evt_tensor plain = validated(scope, call->plain, "plain");
    return tensor_packed_view(scope, &plain, call->packing, (int)interleave);
}

static void copy(Scope *scope, const evt_tensor *to, const evt_tensor *from) {
    if (tensor_count(to) == 0)
        return;
    if (!to->data || !from->data || to->memory != EVT_HOST || from->memory != EVT_HOST)
        fail(scope, EVT_ERROR_ARGUMENT, "both the plain and the packed tensor need data in host memory");
    if (tensors_overlap(to, from) || tensor_overlaps_itself(to))
        fail(scope, EVT_ERROR_ARGUMENT, "the tensor to be written overlaps itself or the one to be read");
    copy_elements(to, from);
}

static void pack(Scope *scope, void *context) {
    const Call *call = context;
    if (!call->result)
        fail(scope, EVT_ERROR_ARGUMENT, "the packed tensor is missing");
    evt_tensor view = packed_view(scope, call, call->interleave), packed = view;
    packed.name = call->plain->name;
    packed.data = call->result->data;
    tensor_make_dense(&packed);
    if (packed.data) {
        evt_tensor named = validated(scope, &packed, "packed");
        copy(scope, &named, &view);
    }
    *call->result = packed;
}

static void unpack(Scope *scope, void *context) {
    const Call *call = context;
    evt_tensor packed = validated(scope, call->packed, "packed");
    evt_tensor view = packed_view(scope, call, packed.rank ? packed.shape[packed.rank - 1] : 0);
    if (packed.type != view.type || packed.rank != view.rank ||
        memcmp(packed.shape, view.shape, (size_t)view.rank * sizeof *view.shape) != 0)
        fail(scope, EVT_ERROR_ARGUMENT, "the plain tensor packs to %s %s, but the packed tensor is %s %s",
             type_name(view.type), extents_text(scope, view.rank, view.shape), type_name(packed.type),
             extents_text(scope, packed.rank, packed.shape));
    copy(scope, &view, &packed);
}

static evt_status perform(void (*body)(Scope *scope, void *context), Call call, evt_error *error) {
    return scope_run_once(error, body, &call);
}

evt_status evt_pack_activation(const evt_tensor *plain, int32_t interleave, evt_tensor *packed, evt_error *error) {
    return perform(pack, (Call){PACKING_ACTIVATION, plain, .interleave = interleave, .result = packed}, error);
}

evt_status evt_pack_filter(const evt_tensor *plain, int32_t interleave, evt_tensor *packed, evt_error *error) {
    return perform(pack, (Call){PACKING_FILTER, plain, .interleave = interleave, .result = packed}, error);
}

evt_status evt_unpack_activation(const evt_tensor *packed, const evt_tensor *plain, evt_error *error) {
    return perform(unpack, (Call){PACKING_ACTIVATION, plain, packed}, error);
}

evt_status evt_unpack_filter(const evt_tensor *packed, const evt_tensor *plain, evt_error *error) {
    return perform(unpack, (Call){PACKING_FILTER, plain, packed}, error);
}
