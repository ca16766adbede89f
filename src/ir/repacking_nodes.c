/* A repacking as nodes, in both directions. */
#include "ir/repacking.h"

#include "ir/build.h"

/* What differs from one matrix to the next is a setting, so that they share kernels. */
static Size size_of(Dag *dag, int64_t value) {
    enum { MOST_LITERAL = 8 };
    return (value <= MOST_LITERAL ? size_literal : size_setting)(dag->sizes, value);
}

/* Each extent has a recipe of its own, as those of other inputs have. */
static Shape shape_of(Dag *dag, int number, const evt_tensor *tensor) {
    Shape shape = {tensor->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = size_tagged_setting(dag->sizes, (number + 1) * EVT_MAX_RANK + axis, tensor->shape[axis]);
    return shape;
}

static Shape matrix_shape(Dag *dag, const Arrangement *arrangement) {
    Shape shape = {MATRIX_RANK};
    for (int axis = 0; axis < MATRIX_RANK; axis++)
        shape.extents[axis] = size_of(dag, arrangement_extent(arrangement, axis));
    return shape;
}

/* Where the digit stands among those of the matrices in C order. */
static int place_in_matrix(const Arrangement *arrangement, int number) {
    const MatrixDigit *own = &arrangement->digits[number];
    int place = 0;
    for (const MatrixDigit *digit = arrangement->digits; digit < arrangement->digits + arrangement->count; digit++)
        place += digit->axis < own->axis || (digit->axis == own->axis && digit->stride > own->stride);
    return place;
}

/* From units in that arrangement to the matrices, or back. */
static const Node *shuffle(Dag *dag, const Node *node, const Arrangement *arrangement, bool to_matrices) {
    Shape digits = {(int)arrangement->count};
    int64_t order[EVT_MAX_RANK];
    for (int number = 0; number < digits.rank; number++) {
        int place = place_in_matrix(arrangement, number), from = to_matrices ? number : place;
        digits.extents[from] = size_of(dag, arrangement->digits[number].radix);
        order[to_matrices ? place : number] = from;
    }
    return dag_permute(dag, dag_reshape(dag, node, &digits), order);
}

static const Node *rearranged(Dag *dag, const Node *units, const Arrangement *from, const Arrangement *to) {
    Shape given = matrix_shape(dag, from), wanted = matrix_shape(dag, to);
    const Node *node = dag_reshape(dag, shuffle(dag, units, from, true), &given);
    for (int axis = 0; axis < MATRIX_RANK; axis++) {
        Shape padding = node->shape;
        int64_t lacking = wanted.extents[axis]->value - given.extents[axis]->value;
        if (lacking <= 0) {
            node = dag_slice(dag, node, axis, size_literal(dag->sizes, 0), wanted.extents[axis], 1);
            continue;
        }
        padding.extents[axis] = size_of(dag, lacking);
        const Node *ones = dag_broadcast(dag, dag_constant(dag, node->type, 1), &padding); // e8m0 has no 0
        node = dag_concat(dag, (const Node *[]){node, ones}, 2, axis);
    }
    return shuffle(dag, node, to, false);
}

/* The inverse of unpack, in C order. */
static const Node *joined(Dag *dag, const Node *fields, evt_type type) {
    int bits = type_bits(fields->type), count = type_bits(type) / bits;
    Size zero = size_literal(dag->sizes, 0), one = size_literal(dag->sizes, 1);
    Shape shape = {2, {size_literal(dag->sizes, -1), size_literal(dag->sizes, count)}};
    const Node *rows = dag_cast(dag, dag_reshape(dag, fields, &shape), EVT_I32), *word = NULL;
    for (int i = 0; i < count; i++) {
        const Node *field = dag_slice(dag, rows, 1, size_literal(dag->sizes, i), one, 1);
        field = dag_binary(dag, OP_AND, field, dag_constant(dag, EVT_I32, ldexp(1, bits) - 1));
        field = dag_binary(dag, OP_LEFT_SHIFT, field, dag_constant(dag, EVT_I32, i * bits));
        word = word ? dag_binary(dag, OP_OR, word, field) : field;
    }
    return dag_slice(dag, dag_fields(dag, word, type, 1), 1, zero, one, 1);
}

const Node *dag_repack_input(Dag *dag, int number, const Repacking *repacking) {
    const evt_tensor *original = &repacking->original, repacked = repacked_tensor(repacking);
    Shape before = shape_of(dag, number, original), after = shape_of(dag, number, &repacked);
    const Node *node = dag_input(dag, number, original->name, original->type, &before, false);
    if (repacking->unit != original->type)
        node = dag_fields(dag, dag_reshape(dag, node, &(Shape){1, {shape_count(dag->sizes, &before)}}), repacking->unit,
                          0);
    node = rearranged(dag, node, &repacking->before, &repacking->after);
    return dag_reshape(dag, (repacking->is_joined ? joined : dag_cast)(dag, node, repacked.type), &after);
}

const Node *dag_restore_input(Dag *dag, int number, const Repacking *repacking) {
    const evt_tensor *original = &repacking->original, repacked = repacked_tensor(repacking);
    Shape before = shape_of(dag, number, original), after = shape_of(dag, number, &repacked);
    const Node *node = dag_input(dag, number, original->name, repacked.type, &after, false);
    node = repacking->is_joined ? dag_fields(dag, node, repacking->unit, 0) : dag_cast(dag, node, repacking->unit);
    node = rearranged(dag, node, &repacking->after, &repacking->before);
    node = dag_reshape(dag, repacking->unit == original->type ? node : joined(dag, node, original->type), &before);
    return dag_intern(dag, &(Node){.kind = NODE_BROADCAST, // which changes nothing, and which no pass merges
                                   .type = node->type,
                                   .shape = before,
                                   .operand_count = 1,
                                   .operands = &node,
                                   .restores = repacking});
}
