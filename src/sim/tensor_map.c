/* A simulated tensor map is its fields, held to the rules of cuTensorMapEncodeTiled. */
#include "sim/machine.h"

#include <string.h>

enum { MAX_BOX_EXTENT = 256, MAX_BOX_BYTES = 228 * 1024, MAP_ALIGNMENT = 64 };

enum { TILED_FIELD_BYTES = offsetof(TensorMapFields, is_im2col) };
_Static_assert((int)TILED_FIELD_BYTES <= TENSOR_MAP_BYTES, "the fields must fit in a map");

static const char *broken_dimension_rule(const TensorMapFields *fields) {
    uint64_t box_bytes = (uint64_t)fields->element_bytes;
    for (int i = 0; i < fields->rank; i++) {
        if (fields->extents[i] < 1 || fields->extents[i] > UINT64_C(1) << 32)
            return "each extent must be from 1 to 2^32";
        if (i > 0 && (fields->strides[i] % CHUNK_BYTES || fields->strides[i] >> 40))
            return "each stride must be a multiple of 16 bytes below 2^40";
        if (fields->box[i] < 1 || fields->box[i] > MAX_BOX_EXTENT)
            return "each side of the box must be from 1 to 256";
        box_bytes *= fields->box[i];
    }
    int row_bytes = (int)fields->box[0] * fields->element_bytes;
    if (row_bytes % CHUNK_BYTES)
        return "a row of the box must be a multiple of 16 bytes";
    if (fields->swizzle_bytes && row_bytes > fields->swizzle_bytes)
        return "a row of the box must be no wider than the swizzle";
    return box_bytes > MAX_BOX_BYTES ? "the box must fit in shared memory" : NULL;
}

/* NULL if the fields are valid. */
static const char *broken_rule(const TensorMapFields *fields) {
    int size = fields->element_bytes, swizzle = fields->swizzle_bytes;
    if (fields->rank < 1 || fields->rank > TENSOR_MAP_MAX_RANK)
        return "the rank must be from 1 to 5";
    if (size != 1 && size != 2 && size != 4 && size != 8)
        return "an element must have 1, 2, 4 or 8 bytes";
    if (fields->rounds_to_tf32 && size != 4)
        return "only 4-byte elements round to tf32";
    if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128)
        return "the swizzle must be 0, 32, 64 or 128 bytes";
    if ((uintptr_t)fields->address % CHUNK_BYTES)
        return "the address must be a multiple of 16";
    return broken_dimension_rule(fields);
}

evt_status sim_encode_tensor_map(const TensorMapFields *fields, void *map, evt_error *error) {
    const char *rule = (uintptr_t)map % MAP_ALIGNMENT ? "the map must be aligned to 64 bytes" : broken_rule(fields);
    if (rule)
        return error_set(error, EVT_ERROR_DEVICE, "cannot encode a tensor map: %s", rule);
    memcpy(map, fields, TILED_FIELD_BYTES);
    return EVT_OK;
}

const TensorMapFields *sim_tensor_map(const Thread *thread, const void *map) {
    const KernelLaunch *launch = thread->machine->launch;
    uintptr_t offset = (uintptr_t)map - (uintptr_t)launch->parameters;
    if (offset >= launch->parameter_bytes || launch->parameter_bytes - offset < TENSOR_MAP_BYTES)
        sim_fault(thread, "the tensor map is not in the kernel's parameters: pass it by reference, never as a copy");
    if (offset % MAP_ALIGNMENT || broken_rule(map))
        sim_fault(thread, "no tensor map was encoded at byte %zu of the parameters", (size_t)offset);
    return map;
}
