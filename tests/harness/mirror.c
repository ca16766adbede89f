#include "harness/mirror.h"

#include "harness/gemm_job.h"
#include "harness/rows.h"
#include "interp/strides.h"
#include "sim/memory.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

enum { MARGIN = 256, MARK = 0xff };

/* A tensor's memory with its margins. */
typedef struct Extent {
    size_t before_data, bytes;
    int owner; // the first tensor that lies there
} Extent;

static char *first_byte(const Mirror *mirror, Tensors tensors, int i) {
    return (char *)tensors.items[i].data - mirror->extents[i].before_data;
}

static Extent extent_of(const evt_tensor *tensors, int i) {
    ByteRange range = tensor_bytes(&tensors[i]);
    size_t before = (size_t)(2 * MARGIN - 1 - range.begin) / MARGIN * MARGIN + (uintptr_t)tensors[i].data % MARGIN;
    Extent extent = {before, before + (size_t)range.end + MARGIN, i};
    for (int other = i - 1; other >= 0; other--)
        if (tensors[i].data && tensors[i].data == tensors[other].data)
            extent.owner = other;
    return extent;
}

static Tensors host_copy(Scope *scope, const Mirror *mirror, Tensors like) {
    Tensors copy = {scope_copy(scope, like.items, (size_t)like.count, sizeof(evt_tensor)), like.count};
    for (int i = 0; i < copy.count; i++) {
        const Extent *extent = &mirror->extents[i];
        copy.items[i].memory = EVT_HOST;
        copy.items[i].data = extent->owner == i ? (char *)memset(NEW(scope, char, extent->bytes), MARK, extent->bytes) +
                                                      extent->before_data
                                                : copy.items[extent->owner].data;
    }
    return copy;
}

static void place_on_device(const Mirror *mirror, int i) {
    evt_tensor *tensor = &mirror->on_device.items[i];
    const Extent *extent = &mirror->extents[i];
    if (tensor->memory == EVT_HOST || extent->owner != i) {
        tensor->data = (tensor->memory == EVT_HOST ? mirror->given : mirror->on_device).items[extent->owner].data;
        return;
    }
    tensor->data = (char *)mirror->device->allocate(mirror->scope, mirror->device, extent->bytes) + extent->before_data;
    ByteRange range = tensor_bytes(tensor);
    simulator_confine((char *)tensor->data + range.begin, (size_t)(range.end - range.begin), tensor->name);
}

Mirror mirror_create(Scope *scope, const Device *device, const evt_plan *plan, Tensors tensors) {
    if (strcmp(device->kind, "cuda") == 0)
        device_cuda(&(const Device *){NULL}, NULL); // gives a new thread its context
    Bound bound = plan_bind(scope, plan, tensors.items, (size_t)tensors.count);
    int count = bound.dag->arguments.count;
    Mirror mirror = {scope, device, .on_device = {bound.arguments, count}, .extents = NEW(scope, Extent, count)};
    for (int i = 0; i < count; i++) {
        mirror.extents[i] = extent_of(bound.arguments, i);
        mirror.input_count += !bound.dag->arguments.items[i].is_output;
    }
    mirror.given = host_copy(scope, &mirror, mirror.on_device);
    mirror.result = host_copy(scope, &mirror, mirror.on_device);
    for (int i = 0; i < count; i++)
        place_on_device(&mirror, i);
    return mirror;
}

void mirror_add_workspace(Mirror *mirror, evt_plan *plan) {
    evt_error error;
    if (evt_plan_workspace_size(plan, mirror->on_device.items, (size_t)mirror->on_device.count,
                                &mirror->workspace_bytes, &error))
        fail_with(mirror->scope, &error);
    mirror->workspace = mirror->device->allocate(mirror->scope, mirror->device, mirror->workspace_bytes);
    mirror->device->fill(mirror->scope, mirror->workspace, MARK, mirror->workspace_bytes);
}

uint32_t random_below(uint64_t *state, uint32_t limit) {
    ++*state;
    return (uint32_t)(XXH3_64bits(state, sizeof *state) % limit);
}

void mirror_fill(const Mirror *mirror, Values values, uint64_t seed) {
    uint64_t state = seed << 32;
    for (const evt_tensor *tensor = mirror->given.items; tensor < mirror->given.items + mirror->input_count; tensor++)
        for (int64_t position = 0, count = tensor_count(tensor); position < count; position++)
            set_element(tensor, position,
                        values == VALUES_INTEGERS ? random_below(&state, 5) - 2.0
                                                  : random_below(&state, 20001) / 10000.0 - 1);
}

void mirror_set(const Mirror *mirror, const char *name, double value) {
    const evt_tensor *tensor = tensors_find(mirror->scope, mirror->given, name);
    _Alignas(float) char element[sizeof(float)] = {0};
    for (int half = 0; half < (tensor->type == EVT_I4 ? 2 : 1); half++)
        number_store(tensor->type, element, half, value);
    evt_tensor repeated = *tensor;
    repeated.data = element;
    memset(repeated.strides, 0, sizeof repeated.strides);
    copy_elements(tensor, &repeated);
}

static bool is_transferred(const Mirror *mirror, int i) {
    return mirror->on_device.items[i].memory == EVT_DEVICE && mirror->extents[i].owner == i;
}

void mirror_upload(const Mirror *mirror) {
    for (int i = 0; i < mirror->given.count; i++)
        if (is_transferred(mirror, i))
            mirror->device->upload(mirror->scope, first_byte(mirror, mirror->on_device, i),
                                   first_byte(mirror, mirror->given, i), mirror->extents[i].bytes);
}

void mirror_launch(const Mirror *mirror, evt_plan *plan, void *stream) {
    evt_error error;
    if (plan_launch_on(plan, mirror->device, mirror->on_device.items, (size_t)mirror->on_device.count,
                       mirror->workspace, mirror->workspace_bytes, stream, &error))
        fail_with(mirror->scope, &error);
}

void mirror_download(const Mirror *mirror) {
    for (int i = 0; i < mirror->given.count; i++)
        if (is_transferred(mirror, i))
            mirror->device->download(mirror->scope, first_byte(mirror, mirror->result, i),
                                     first_byte(mirror, mirror->on_device, i), mirror->extents[i].bytes);
}

void mirror_run(const Mirror *mirror, evt_plan *plan) {
    mirror_upload(mirror);
    mirror_launch(mirror, plan, NULL);
    mirror_download(mirror);
}

static _Noreturn void fail_at(Scope *scope, const evt_tensor *tensor, int64_t position, double expected) {
    fail(scope, EVT_ERROR_INTERNAL, "element %lld of %s %s is %.9g, not %.9g", (long long)position, tensor->name,
         extents_text(scope, tensor->rank, tensor->shape), element_at(tensor, position), expected);
}

void mirror_require_all(const Mirror *mirror, const char *name, double value) {
    const evt_tensor *tensor = tensors_find(mirror->scope, mirror->result, name);
    Strides strides = strides_of_tensor(tensor);
    for (int64_t position = 0, count = tensor_count(tensor); position < count; position++)
        if (number_load(tensor->type, tensor->data, strides_offset(&strides, position)) != value)
            fail_at(mirror->scope, tensor, position, value);
}

static void require_equal_values(Scope *scope, const evt_tensor *result, const evt_tensor *expected) {
    for (int64_t position = 0, count = tensor_count(result); position < count; position++) {
        double found = element_at(result, position), wanted = element_at(expected, position);
        if (found != wanted && !(isnan(found) && isnan(wanted)))
            fail_at(scope, result, position, wanted);
    }
}

void mirror_require_interpreted(const Mirror *mirror, const evt_plan *plan) {
    Scope *scope = scope_child(mirror->scope);
    Tensors expected = host_copy(scope, mirror, mirror->given);
    for (int i = 0; i < expected.count; i++)
        memcpy(first_byte(mirror, expected, i), first_byte(mirror, mirror->given, i), mirror->extents[i].bytes);
    evt_error error;
    if (evt_interpret(plan, expected.items, (size_t)expected.count, &error))
        fail_with(scope, &error);
    for (int i = mirror->input_count; i < expected.count; i++) {
        require_equal_values(scope, &mirror->result.items[i], &expected.items[i]);
        copy_elements(&expected.items[i], &mirror->result.items[i]); // zeros and NaNs may differ in their bits
    }
    for (int i = 0; i < expected.count; i++)
        REQUIRE(scope,
                !is_transferred(mirror, i) ||
                    memcmp(first_byte(mirror, expected, i), first_byte(mirror, mirror->result, i),
                           mirror->extents[i].bytes) == 0,
                "bytes in or around %s, which belong to no output, have changed", expected.items[i].name);
    scope_destroy(scope);
}

uint64_t mirror_hash(const Mirror *mirror) {
    uint64_t hash = 0;
    for (int i = 0; i < mirror->result.count; i++)
        hash = XXH3_64bits_withSeed(first_byte(mirror, mirror->result, i), mirror->extents[i].bytes, hash);
    return hash;
}
