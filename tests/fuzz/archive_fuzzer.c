/* Any bytes are either refused as bad input, or give tensors that survive being written and read again. */
#include "archive/safetensors.h"
#include "support/npy.h"

#include <math.h>
#include <stdlib.h>

enum { MEMBERS_READ = 4, MOST_CONVERTED = 1 << 12 };

static void run_or_refuse(Scope *scope, void (*body)(Scope *scope, void *context), void *context) {
    evt_status status = scope_run(scope, NULL, body, context);
    if (status != EVT_OK && status != EVT_ERROR_ARGUMENT)
        abort();
}

static evt_tensor load(Scope *scope, StoredArray array, evt_type type) {
    stored_settle_type(scope, &array, type);
    evt_tensor tensor = stored_describe(&array, "tensor");
    tensor.type = type;
    tensor.data = stored_convert(scope, &array, type);
    return tensor;
}

static void require_same(Scope *scope, const evt_tensor *tensor, Text file) {
    Archive archive = archive_open(scope, (OpenFile){"written", file.length, file.bytes});
    StoredArray array = archive_read(scope, &archive, archive.members.items);
    evt_tensor again = load(scope, array, array.type.own);
    if (again.rank != tensor->rank || tensor_count(&again) != tensor_count(tensor))
        abort();
    for (int64_t position = 0; position < tensor_count(tensor); position++) {
        double before = number_load(tensor->type, tensor->data, tensor_offset(tensor, position));
        double after = number_load(again.type, again.data, position);
        if (before != after && !(isnan(before) && isnan(after)))
            abort();
    }
}

static void append_to_text(void *text, const void *data, size_t size) { text_append_bytes(text, data, size); }

static void require_round_trips(Scope *scope, void *context) {
    const evt_tensor *tensor = context;
    require_same(scope, tensor, npy_encode(scope, tensor));
    Text file = {scope};
    safetensors_encode(scope, tensor, 1, append_to_text, &file);
    require_same(scope, tensor, file);
}

typedef struct Reading {
    const Archive *archive;
    const Member *member;
    StoredArray array;
    evt_type type;
} Reading;

static void read_as_one_type(Scope *scope, void *context) {
    const Reading *reading = context;
    evt_tensor tensor = load(scope, reading->array, reading->type);
    if (scope_run(scope, NULL, require_round_trips, &tensor))
        abort();
}

static void read_as_every_type(Scope *scope, void *context) {
    Reading *reading = context;
    reading->array = archive_read(scope, reading->archive, reading->member);
    if (stored_bytes(scope, &reading->array) > MOST_CONVERTED)
        return;
    for (int type = EVT_F32; type < TYPE_COUNT; type++) {
        reading->type = (evt_type)type;
        run_or_refuse(scope, read_as_one_type, reading);
    }
}

static void read_members(Scope *scope, void *file) {
    Archive archive = archive_open(scope, *(OpenFile *)file);
    for (int i = 0; i < archive.members.count && i < MEMBERS_READ; i++)
        run_or_refuse(scope, read_as_every_type, &(Reading){&archive, &archive.members.items[i]});
    archive_require(scope, &archive, "layers.0.weight");
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scope *scope = scope_create();
    // Below a path that is no folder, an index finds no shard.
    run_or_refuse(scope, read_members, &(OpenFile){"/dev/null/fuzzed.safetensors", size, (const char *)bytes});
    scope_destroy(scope);
    return 0;
}
