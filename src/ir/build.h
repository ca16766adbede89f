/* The constructors of nodes. Each infers its type and shape, inserts the casts that the language implies, and fails
 * with EVT_ERROR_SOURCE if its operands do not suit it. A view that changes nothing is its operand.
 * An axis may be negative, and then counts from the end. */
#pragma once

#include "ir/dag.h"

/* Arguments. Inputs may come in any order, but every `number` below the first output must be filled before it is
 * added. Both copy `name`. */
const Node *dag_input(Dag *dag, int number, const char *name, evt_type type, const Shape *shape, bool by_value);
void dag_output(Dag *dag, const char *name, const Node *value);

/* What matmul takes beside its operands. Any may be NULL. */
typedef struct ProductKeywords {
    const Node *offsets, *scales[2];
    Size block;
} ProductKeywords;

/* Also sets Dag.accum. Unless the DAG writes its product, the operands have the shapes of A and B. */
const Node *dag_accum(Dag *dag, const Node *a, const Node *b, const ProductKeywords *keywords);

const Node *dag_constant(Dag *dag, evt_type type, double value); // rounded to `type`
const Node *dag_number(Dag *dag, evt_type type, Number value);   // which is one of that type
const Node *dag_size(Dag *dag, Size size);
const Node *dag_index(Dag *dag, const Shape *shape, int64_t axis);
const Node *dag_random(Dag *dag, const Shape *shape, const Node *seed);

/* Any primitive but OP_CAST and OP_FIELD, with as many operands as it takes. */
const Node *dag_map(Dag *dag, Op op, const Node *const *operands);
const Node *dag_unary(Dag *dag, Op op, const Node *operand);
const Node *dag_binary(Dag *dag, Op op, const Node *left, const Node *right);

const Node *dag_cast(Dag *dag, const Node *operand, evt_type type);

/* The language's unpack. */
const Node *dag_fields(Dag *dag, const Node *words, evt_type type, int64_t axis);

/* An integer or bool as f32; a float as it is. */
const Node *dag_float(Dag *dag, const Node *operand);

/* Bit i of `axes` is axis i. The reduced axes stay, with extent 1. */
const Node *dag_reduce(Dag *dag, Reducer reducer, const Node *operand, unsigned axes);

/* One extent may be -1, for whatever keeps the number of elements. */
const Node *dag_reshape(Dag *dag, const Node *operand, const Shape *shape);
const Node *dag_insert_axis(Dag *dag, const Node *operand, int64_t axis);
const Node *dag_drop_axes(Dag *dag, const Node *operand, unsigned axes); // each has extent 1
const Node *dag_permute(Dag *dag, const Node *operand, const int64_t *order);
const Node *dag_broadcast(Dag *dag, const Node *operand, const Shape *shape);
const Node *dag_repeat(Dag *dag, const Node *operand, Size times, int axis); // each element
const Node *dag_concat(Dag *dag, const Node *const *operands, int count, int64_t axis);

/* `count` elements, which the caller knows to lie inside the operand. */
const Node *dag_slice(Dag *dag, const Node *operand, int axis, Size start, Size count, int64_t step);

/* Python's start:stop:step, which clamps. `start` and `stop` may be NULL. */
const Node *dag_slice_range(Dag *dag, const Node *operand, int axis, Size start, Size stop, int64_t step);

/* Indexing by tensors. `places` are integers, of the other operand's rank. */
const Node *dag_gather(Dag *dag, const Node *operand, const Node *places, int64_t axis);
const Node *dag_scatter(Dag *dag, const Node *operand, const Node *places, Size extent, int64_t axis);
const Node *dag_top(Dag *dag, Reducer reducer, const Node *operand, Size count, int64_t axis);

/* A vector of places, with the rank that lays it along `axis`. */
const Node *dag_places_along(Dag *dag, const Node *places, int rank, int axis);

/* `number` is the output's place among the arguments. */
const Node *dag_contents(Dag *dag, int number, evt_type type, const Shape *shape);

/* `slices` is a chain of them, perhaps empty, on the contents. `places` may be NULL. The values have the type, and
 * the shape but for the places' count along `axis`. */
const Node *dag_store(Dag *dag, const Node *before, const Node *slices, const Node *places, int axis,
                      const Node *values);

/* A predicate in the sense of size.h: whether two stores to one output are certain to write different elements. */
bool stores_are_apart(const Node *left, const Node *right);

/* From 0 to rank - 1. */
int dag_axis(Dag *dag, int64_t axis, int rank);

/* Adds a last axis. */
void dag_append_extent(Dag *dag, Shape *shape, Size extent);

/* For a vector, or a value of lower rank, that broadcasting would lay along other axes of `partner` than those whose
 * sizes it has: the first of those axes. Else -1. It goes by recipes, so a square problem hides nothing from it. */
int node_misplaced_axis(const Node *node, const Shape *partner);

/* By NumPy's rules. */
Shape dag_broadcast_shapes(Dag *dag, const Shape *left, const Shape *right);
