#include "ir/interleave.h"

#include "ir/build.h"
#include "support/tensor.h"

#include <inttypes.h>

Packing conv_tensor_packing(ConvTensor tensor) { return tensor == CONV_FILTER ? PACKING_FILTER : PACKING_ACTIVATION; }

Packing convolution_packing(const Convolution *convolution, int place) {
    if (!convolution || !convolution->interleave)
        return PACKING_NONE;
    return conv_tensor_packing(conv_tensor_at(convolution->kind, place));
}

/* With the channels split in two, a plain tensor is (first, spatial..., c / I, I). Gives the axis of that split shape
 * which is `axis` of the packed one. */
static int split_axis(Packing packing, int rank, int axis) {
    int blocks = rank - 2;
    if (axis == rank - 1)
        return axis;
    if (packing == PACKING_FILTER)
        return axis == 0 ? blocks : (axis == blocks ? 0 : axis);
    return axis == 1 ? blocks : (axis == 0 ? 0 : axis - 1);
}

static Shape split_shape(const Shape *packed, Packing packing) {
    Shape split = {packed->rank};
    for (int axis = 0; axis < packed->rank; axis++)
        split.extents[split_axis(packing, packed->rank, axis)] = packed->extents[axis];
    return split;
}

static void require_packable(Scope *scope, const char *name, int rank, int64_t channels, int interleave) {
    if (rank < 3 || rank > MAX_SPATIAL_RANK + 2)
        fail(scope, EVT_ERROR_ARGUMENT, "'%s' has rank %d, but only rank 3, 4 or 5 can be interleaved", name, rank);
    if (channels % interleave)
        fail(scope, EVT_ERROR_ARGUMENT,
             "'%s' cannot be interleaved: its %" PRId64 " channels are not a multiple of the interleave, %d", name,
             channels, interleave);
}

Shape shape_packed(Sizes *sizes, const char *name, const Shape *plain, Packing packing, int interleave) {
    Size channels = plain->extents[plain->rank - 1], block = size_literal(sizes, interleave);
    size_divides(block, channels); // for its guard
    require_packable(sizes->scope, name, plain->rank, channels->value, interleave);
    Shape split = *plain, packed = {plain->rank + 1};
    split.extents[plain->rank - 1] = size_divide(channels, block);
    split.extents[plain->rank] = block;
    for (int axis = 0; axis < packed.rank; axis++)
        packed.extents[axis] = split.extents[split_axis(packing, packed.rank, axis)];
    return packed;
}

Shape shape_unpacked(Sizes *sizes, const char *name, const Shape *packed, Packing packing, int interleave) {
    if (packed->rank < 4 || packed->rank > MAX_SPATIAL_RANK + 3 ||
        !size_is(packed->extents[packed->rank - 1], interleave))
        fail(sizes->scope, EVT_ERROR_ARGUMENT,
             "'%s' has the shape %s, but an interleaved %s is (%sc / %d, 1 to 3 spatial extents, %s%d)", name,
             shape_text(sizes->scope, packed), packing == PACKING_FILTER ? "filter" : "activation",
             packing == PACKING_FILTER ? "" : "n, ", interleave, packing == PACKING_FILTER ? "k, " : "", interleave);
    Shape plain = split_shape(packed, packing);
    plain.rank--;
    plain.extents[plain.rank - 1] = size_times(plain.extents[plain.rank - 1], interleave);
    return plain;
}

/* The numbers of elements agree for every problem, so this needs none of dag_reshape's guards. */
static const Node *reshaped(Dag *dag, const Node *node, const Shape *shape) {
    return dag_intern(
        dag, &(Node){.kind = NODE_RESHAPE, .type = node->type, .shape = *shape, .operand_count = 1, .operands = &node});
}

const Node *dag_pack(Dag *dag, const Node *node, Packing packing, const Shape *packed) {
    Shape split = split_shape(packed, packing);
    int64_t order[EVT_MAX_RANK];
    for (int axis = 0; axis < packed->rank; axis++)
        order[axis] = split_axis(packing, packed->rank, axis);
    return dag_permute(dag, reshaped(dag, node, &split), order);
}

const Node *dag_unpack(Dag *dag, const Node *node, Packing packing, const Shape *plain) {
    int64_t order[EVT_MAX_RANK];
    for (int axis = 0; axis < node->shape.rank; axis++)
        order[split_axis(packing, node->shape.rank, axis)] = axis;
    return reshaped(dag, dag_permute(dag, node, order), plain);
}

evt_tensor tensor_packed_view(Scope *scope, const evt_tensor *plain, Packing packing, int interleave) {
    int last = plain->rank - 1;
    require_packable(scope, plain->name, plain->rank, last < 0 ? 0 : plain->shape[last], interleave);
    evt_tensor split = *plain, packed = *plain;
    split.shape[last] /= interleave;
    split.strides[last] = split.shape[last] > 1 ? plain->strides[last] * interleave : 0;
    split.shape[last + 1] = interleave;
    split.strides[last + 1] = plain->strides[last];
    packed.rank++;
    for (int axis = 0; axis < packed.rank; axis++) {
        packed.shape[axis] = split.shape[split_axis(packing, packed.rank, axis)];
        packed.strides[axis] = split.strides[split_axis(packing, packed.rank, axis)];
    }
    return packed;
}

Shape argument_plain_shape(const Dag *dag, int argument) {
    return convolution_shape(dag->convolution, argument <= ARGUMENT_B ? argument : CONV_ACCUM);
}
