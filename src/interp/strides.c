#include "interp/strides.h"

#include "ir/interleave.h"
#include "support/tensor.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BYTES_AT_ONCE = 1 << 21 };

int64_t node_count(const Node *node) {
    uint64_t count = 1; // unsigned: the other extents of an empty shape may be huge
    for (int axis = 0; axis < node->shape.rank; axis++)
        count *= (uint64_t)node->shape.extents[axis]->value;
    return (int64_t)count;
}

Strides strides_dense(const Node *node) {
    Strides strides = {.rank = node->shape.rank};
    int64_t step = node_count(node) > 0;
    for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
        strides.extents[axis] = node->shape.extents[axis]->value;
        strides.steps[axis] = step;
        step *= strides.extents[axis];
    }
    return strides;
}

Strides strides_broadcast(const Node *node, const Node *operand) {
    Strides strides = strides_dense(node), source = strides_dense(operand);
    for (int64_t axis = 0; axis < strides.rank; axis++) {
        int64_t source_axis = axis - (strides.rank - source.rank);
        strides.steps[axis] = source_axis >= 0 && source.extents[source_axis] > 1 ? source.steps[source_axis] : 0;
    }
    return strides;
}

Strides strides_merged(const Strides *strides) {
    Strides merged = {.start = strides->start};
    for (int axis = 0; axis < strides->rank; axis++)
        if (strides->extents[axis] == 0)
            return (Strides){0};
    for (int axis = 0; axis < strides->rank; axis++) {
        int64_t extent = strides->extents[axis], step = strides->steps[axis];
        if (extent == 1)
            continue;
        if (merged.rank > 0 && merged.steps[merged.rank - 1] == extent * step)
            extent *= merged.extents[--merged.rank];
        merged.extents[merged.rank] = extent;
        merged.steps[merged.rank++] = step;
    }
    return merged;
}

Strides strides_of_tensor(const evt_tensor *tensor) {
    Strides strides = {.rank = tensor->rank};
    memcpy(strides.extents, tensor->shape, sizeof strides.extents);
    memcpy(strides.steps, tensor->strides, sizeof strides.steps);
    return strides_merged(&strides);
}

bool strides_are_identity(const Strides *strides) {
    return strides->start == 0 && (strides->rank == 0 || (strides->rank == 1 && strides->steps[0] == 1));
}

evt_tensor dense_tensor_like(Scope *scope, const evt_tensor *like) {
    evt_tensor dense = *like;
    tensor_make_dense(&dense);
    dense.memory = EVT_HOST;
    dense.data = scope_allocate(scope, (size_t)tensor_bytes(&dense).end, 1);
    return dense;
}

/* True if each axis steps past all that the axes with shorter steps reach. */
static bool axes_nest(const Strides *strides) {
    for (int axis = 0; axis < strides->rank; axis++) {
        int64_t reach = 0;
        for (int other = 0; other < strides->rank; other++)
            if (other != axis && llabs(strides->steps[other]) <= llabs(strides->steps[axis]))
                reach += (strides->extents[other] - 1) * llabs(strides->steps[other]);
        if (reach >= llabs(strides->steps[axis]))
            return false;
    }
    return true;
}

bool suits_parallel_stores(const evt_tensor *tensor) {
    Strides strides = strides_of_tensor(tensor);
    return tensor_count(tensor) >= PARALLEL_ELEMENTS && !type_is_nibble(tensor->type) && axes_nest(&strides);
}

bool is_plain_array(const evt_tensor *tensor) {
    Strides strides = strides_of_tensor(tensor);
    return !type_is_nibble(tensor->type) && strides_are_identity(&strides);
}

static size_t piece_of(size_t left) { return left < BYTES_AT_ONCE ? left : BYTES_AT_ONCE; }

void fill_bytes(void *to, int byte, size_t count) {
#pragma omp parallel for if (count > BYTES_AT_ONCE)
    for (size_t done = 0; done < count; done += BYTES_AT_ONCE)
        memset((char *)to + done, byte, piece_of(count - done));
}

void copy_bytes(void *to, const void *from, size_t count) {
#pragma omp parallel for if (count > BYTES_AT_ONCE)
    for (size_t done = 0; done < count; done += BYTES_AT_ONCE)
        memcpy((char *)to + done, (const char *)from + done, piece_of(count - done));
}

void require_host_memory(Scope *scope, double bytes, const char *purpose) {
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (bytes > installed)
        fail(scope, EVT_ERROR_MEMORY, "out of host memory: %s needs %.1f GiB, and this machine has %.1f", purpose,
             bytes / 0x1p30, installed / 0x1p30);
}

void copy_elements(const evt_tensor *to, const evt_tensor *from) {
    Strides to_strides = strides_of_tensor(to), from_strides = strides_of_tensor(from);
    int64_t count = tensor_count(to), bytes = type_bits(to->type) / 8;
    if (is_plain_array(to) && is_plain_array(from)) {
        copy_bytes(to->data, from->data, (size_t)(count * bytes));
        return;
    }
#pragma omp parallel for if (suits_parallel_stores(to))
    for (int64_t position = 0; position < count; position++) {
        int64_t target = strides_offset(&to_strides, position), source = strides_offset(&from_strides, position);
        if (type_is_nibble(to->type))
            number_store(EVT_U4, to->data, target, number_load(EVT_U4, from->data, source));
        else
            memcpy((char *)to->data + target * bytes, (const char *)from->data + source * bytes, (size_t)bytes);
    }
}

evt_tensor argument_unpacked(Scope *scope, const Dag *dag, int argument, const evt_tensor *tensor) {
    Packing packing = dag->arguments.items[argument].packing;
    if (!packing)
        return *tensor;
    Shape shape = argument_plain_shape(dag, argument);
    evt_tensor plain = {tensor->name, NULL, EVT_HOST, tensor->type, shape.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        plain.shape[axis] = shape.extents[axis]->value;
    plain = dense_tensor_like(scope, &plain);
    evt_tensor view = tensor_packed_view(scope, &plain, packing, dag->convolution->interleave);
    copy_elements(&view, tensor);
    return plain;
}
