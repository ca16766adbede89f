/* A simulated tensor map is its fields, held to the rules of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col. */
#include "sim/machine.h"

#include <string.h>

enum { MAX_BOX_EXTENT = 256, MAX_PIXELS = 1024, MAX_PIXEL_STEP = 8, MAX_BOX_BYTES = 228 * 1024, MAP_ALIGNMENT = 64 };

/* Valid fields, narrowed to fit a map. */
typedef struct EncodedMap {
    void *address;
    uint64_t extents[TENSOR_MAP_MAX_RANK], strides[TENSOR_MAP_MAX_RANK];
    uint16_t box[TENSOR_MAP_MAX_RANK];
    int16_t lower[3], upper[3];
    uint8_t pixel_steps[3], element_bytes, rounds_to_tf32, rank, swizzle_bytes, is_im2col;
} EncodedMap;

_Static_assert(sizeof(EncodedMap) <= TENSOR_MAP_BYTES, "the fields must fit in a map");

static EncodedMap narrowed(const TensorMapFields *fields) {
    EncodedMap map = {fields->address,
                      .element_bytes = (uint8_t)fields->element_bytes,
                      fields->rounds_to_tf32,
                      (uint8_t)fields->rank,
                      (uint8_t)fields->swizzle_bytes,
                      fields->is_im2col};
    for (int i = 0; i < TENSOR_MAP_MAX_RANK; i++) {
        map.extents[i] = fields->extents[i];
        map.strides[i] = fields->strides[i];
        map.box[i] = (uint16_t)fields->box[i];
    }
    for (int i = 0; i < COUNT_OF(map.lower); i++) {
        map.lower[i] = (int16_t)fields->lower[i];
        map.upper[i] = (int16_t)fields->upper[i];
        map.pixel_steps[i] = (uint8_t)fields->pixel_steps[i];
    }
    return map;
}

static TensorMapFields widened(const EncodedMap *map) {
    TensorMapFields fields = {
        map->address,  map->element_bytes, map->rounds_to_tf32, map->rank, .swizzle_bytes = map->swizzle_bytes,
        map->is_im2col};
    for (int i = 0; i < TENSOR_MAP_MAX_RANK; i++) {
        fields.extents[i] = map->extents[i];
        fields.strides[i] = map->strides[i];
        fields.box[i] = map->box[i];
    }
    for (int i = 0; i < COUNT_OF(map->lower); i++) {
        fields.lower[i] = map->lower[i];
        fields.upper[i] = map->upper[i];
        fields.pixel_steps[i] = map->pixel_steps[i];
    }
    return fields;
}

static const char *broken_im2col_rule(const TensorMapFields *fields) {
    if (fields->rank < 3)
        return "the rank of an im2col map must be from 3 to 5";
    int limit = 1 << (sim_im2col_bits(fields->rank) - 1);
    for (int i = 0; i < fields->rank - 2; i++) {
        int lower = fields->lower[i], upper = fields->upper[i];
        if (lower < -limit || lower >= limit || upper < -limit || upper >= limit)
            return "each corner must fit 16, 8 or 5 signed bits, for a rank of 3, 4 or 5";
        if ((int64_t)fields->extents[i + 1] + upper <= lower)
            return "the corners must enclose a pixel";
        if (fields->pixel_steps[i] < 1 || fields->pixel_steps[i] > MAX_PIXEL_STEP)
            return "each step must be from 1 to 8";
    }
    return fields->box[1] < 1 || fields->box[1] > MAX_PIXELS ? "the box must have from 1 to 1024 pixels" : NULL;
}

static const char *broken_box_rule(const TensorMapFields *fields) {
    uint64_t box_bytes = (uint64_t)fields->element_bytes * (fields->is_im2col ? fields->box[1] : 1);
    for (int i = 0; i < (fields->is_im2col ? 1 : fields->rank); i++) {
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

static const char *broken_dimension_rule(const TensorMapFields *fields) {
    for (int i = 0; i < fields->rank; i++) {
        if (fields->extents[i] < 1 || fields->extents[i] > UINT64_C(1) << 32)
            return "each extent must be from 1 to 2^32";
        if (i > 0 && (fields->strides[i] % CHUNK_BYTES || fields->strides[i] >> 40))
            return "each stride must be a multiple of 16 bytes below 2^40";
    }
    const char *rule = fields->is_im2col ? broken_im2col_rule(fields) : NULL;
    return rule ? rule : broken_box_rule(fields);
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
    EncodedMap encoded = narrowed(fields);
    memcpy(map, &encoded, sizeof encoded);
    return EVT_OK;
}

TensorMapFields sim_tensor_map(const Thread *thread, const void *map) {
    const KernelLaunch *launch = thread->machine->launch;
    uintptr_t offset = (uintptr_t)map - (uintptr_t)launch->parameters;
    if (offset >= launch->parameter_bytes || launch->parameter_bytes - offset < TENSOR_MAP_BYTES)
        sim_fault(thread, "the tensor map is not in the kernel's parameters: pass it by reference, never as a copy");
    EncodedMap encoded;
    memcpy(&encoded, map, sizeof encoded);
    TensorMapFields fields = widened(&encoded);
    if (offset % MAP_ALIGNMENT || broken_rule(&fields))
        sim_fault(thread, "no tensor map was encoded at byte %zu of the parameters", (size_t)offset);
    return fields;
}
