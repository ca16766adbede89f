/* Any bytes are either refused as bad input, or give a tensor that survives being written and read again. */
#include "support/npy.h"

#include <math.h>
#include <stdlib.h>

typedef struct Input {
    const uint8_t *bytes;
    size_t size;
} Input;

static evt_tensor load(Scope *scope, const NpyArray *array, evt_type type) {
    evt_tensor tensor = npy_describe(array, "tensor");
    tensor.type = type;
    tensor.data = npy_convert(scope, array, type);
    return tensor;
}

static void require_round_trip(Scope *scope, void *context) {
    const evt_tensor *tensor = context;
    Text file = npy_encode(scope, tensor);
    NpyArray array = npy_parse(scope, "written", file.bytes, file.length);
    evt_tensor again = load(scope, &array, tensor->type);
    if (again.rank != tensor->rank || tensor_count(&again) != tensor_count(tensor))
        abort();
    for (int64_t position = 0; position < tensor_count(tensor); position++) {
        double before = number_load(tensor->type, tensor->data, tensor_offset(tensor, position));
        double after = number_load(again.type, again.data, position);
        if (before != after && !(isnan(before) && isnan(after)))
            abort();
    }
}

typedef struct Reading {
    const NpyArray *array;
    evt_type type;
} Reading;

static void read_as_one_type(Scope *scope, void *context) {
    const Reading *reading = context;
    evt_tensor tensor = load(scope, reading->array, reading->type);
    if (scope_run(scope, NULL, require_round_trip, &tensor))
        abort();
}

static void read_as_every_type(Scope *scope, void *context) {
    const Input *input = context;
    NpyArray array = npy_parse(scope, "fuzzed", input->bytes, input->size);
    for (int type = TYPE_COUNT - 1; type >= EVT_F32; type--) {
        evt_status status = scope_run(scope, NULL, read_as_one_type, &(Reading){&array, (evt_type)type});
        if (status != EVT_OK && status != EVT_ERROR_ARGUMENT)
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scope *scope = scope_create();
    evt_status status = scope_run(scope, NULL, read_as_every_type, &(Input){bytes, size});
    scope_destroy(scope);
    if (status != EVT_OK && status != EVT_ERROR_ARGUMENT)
        abort();
    return 0;
}
