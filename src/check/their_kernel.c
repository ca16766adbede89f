#include "check/their_kernel.h"

#include "interp/interpret.h"
#include "interp/product.h"
#include "runtime/host_copy.h"

#include <string.h>

static bool has_shape_of(const evt_tensor *tensor, const evt_tensor *other) {
    return tensor->rank == other->rank &&
           memcmp(tensor->shape, other->shape, sizeof(int64_t) * (size_t)tensor->rank) == 0;
}

static bool is_same_view(const evt_tensor *tensor, const evt_tensor *other) {
    return tensor->data == other->data && tensor->type == other->type && has_shape_of(tensor, other) &&
           memcmp(tensor->strides, other->strides, sizeof(int64_t) * (size_t)tensor->rank) == 0;
}

/* An integer means the same at any width, as PyTorch's i64 positions do. A float's type says how it was rounded. */
static bool can_be_compared(const evt_tensor *theirs, const evt_tensor *ours, Text *faults) {
    Scope *scope = faults->scope;
    size_t before = faults->length;
    if (!has_shape_of(theirs, ours))
        text_printf(faults, "%s: the kernel's has shape %s, but the program's has %s.\n", ours->name,
                    extents_text(scope, theirs->rank, theirs->shape), extents_text(scope, ours->rank, ours->shape));
    else if (type_stored(theirs->type) != type_stored(ours->type) &&
             !(type_is_integer(theirs->type) && type_is_integer(ours->type)))
        text_printf(faults,
                    "%s: the kernel's is %s, but the program's is %s. If that is meant, declare it: '%s: %s = ...'.\n",
                    ours->name, type_name(theirs->type), type_name(ours->type), ours->name, type_name(theirs->type));
    return faults->length == before;
}

bool their_kernel_launch(Scope *scope, const CheckRequest *request, const GuardedMemory *memory,
                         Comparison *comparisons, Text *faults) {
    int count = request->dag->arguments.count;
    evt_tensor *tensors = scope_copy(scope, memory->on_device, (size_t)count, sizeof *tensors);
    for (int i = 0; i < count; i++) {
        tensors[i].type = type_stored(tensors[i].type);
        if (strcmp(request->device->kind, "sim") == 0)
            tensors[i].memory = EVT_HOST;
    }
    const evt_tensor *offered = scope_copy(scope, tensors, (size_t)count, sizeof *tensors);
    request->device->synchronise(scope);
    int status = request->kernel(tensors, (size_t)count, request->kernel_context);
    if (status)
        fail(scope, EVT_ERROR_DEVICE, "the kernel that was being checked returned %d", status);
    request->device->synchronise(scope);
    bool can_compare = true;
    for (int i = 0; i < count; i++) {
        Comparison *comparison = request->dag->arguments.items[i].is_output ? comparisons++ : NULL;
        if (!comparison || is_same_view(&tensors[i], &offered[i]))
            continue;
        evt_error error;
        tensors[i].name = offered[i].name;
        if (tensor_validate(&tensors[i], &error))
            fail_with(scope, &error);
        if (!tensors[i].data && tensor_count(&tensors[i]) > 0)
            fail(scope, EVT_ERROR_ARGUMENT, "the kernel's '%s' has no data", tensors[i].name);
        if (can_be_compared(&tensors[i], &offered[i], faults))
            comparison->result =
                scope_copy(scope, (evt_tensor[]){tensor_on_host(scope, &tensors[i])}, 1, sizeof(evt_tensor));
        else
            can_compare = false;
    }
    return can_compare;
}

int their_kernel_group_unit(Scope *scope, const CheckRequest *request, bool is_all_given) {
    Product product = product_of(request->dag);
    int64_t bits = 16;
    if (product.ragged != RAGGED_DEPTH || !is_all_given)
        return 1;
    const int64_t *ends = dag_interpret_ends(scope, request->dag, request->arguments);
    for (int64_t group = 0; group < product.groups; group++)
        bits |= ends[group];
    return (int)(bits & -bits);
}
