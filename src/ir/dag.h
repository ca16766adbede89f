/* The typed DAG of one program for one problem. Nodes never change, equal nodes are one node, and operands precede
 * their users, so every pass is a loop. */
#pragma once

#include "ir/op.h"
#include "ir/size.h"

#include <math.h>

enum { MAX_NODES = 100000 };

typedef struct Shape {
    int rank;
    Size extents[EVT_MAX_RANK];
} Shape;

typedef enum NodeKind {
    NODE_ARGUMENT,  // A, B or an input
    NODE_ACCUM,     // the product of its first two operands, f32 or i32. See matmul.h
    NODE_CONSTANT,  // rank 0
    NODE_SIZE,      // rank 0, i32
    NODE_INDEX,     // each element's coordinate along `axis`, i32
    NODE_RANDOM,    // Philox, keyed by its one-element i32 or i64 operand
    NODE_MAP,       // a primitive; its operands broadcast to its shape by NumPy's rules
    NODE_RESHAPE,   // in C order
    NODE_PERMUTE,   // axis i is the operand's axis order[i]
    NODE_SLICE,     // along `axis`, element i is the operand's start + i * step
    NODE_BROADCAST, // to the node's shape
    NODE_CONCAT,    // along `axis`; the operands have the node's type
    NODE_REDUCE,    // over `axes`, which stay with extent 1
    NODE_GATHER,    // along `axis`, the elements of its first operand that its second names; they broadcast elsewhere
    NODE_SCATTER,   // along `axis`, the sum of its first operand's elements whose places, in its second, are this one
    NODE_TOP,       // along `axis`, the greatest elements in falling order: REDUCE_MAX, or their places: REDUCE_ARGMAX
    NODE_CONTENTS,  // what the output `argument` holds before the launch. Only a store reads it
    NODE_STORE,     // its first operand, with `region` replaced. Only an output or another store reads it
} NodeKind;

/* The operands of NODE_STORE. The places are optional: a vector that stands in for the region along `axis`. */
enum { STORE_BEFORE, STORE_VALUES, STORE_PLACES };

/* A slice along every axis. */
typedef struct Slices {
    Size starts[EVT_MAX_RANK], counts[EVT_MAX_RANK];
    int64_t steps[EVT_MAX_RANK];
} Slices;

/* Of a product whose sum over each block of k is multiplied by a scale of A's, one of B's, or both. */
typedef struct Scaling {
    int block;    // 0 without scales
    int spans[2]; // by operand: how many of A's rows or B's columns share a scale; 0 if it has none
} Scaling;

typedef struct Repacking Repacking;

typedef struct Node {
    int id; // its place in Dag.nodes
    NodeKind kind;
    evt_type type; // every value is one of this type; arithmetic sees it widened
    Shape shape;
    int operand_count;
    const struct Node **operands;
    const char *name;          // the first that the user gave it, or NULL. Any identifier, so not safe to emit as it is
    int argument;              // NODE_ARGUMENT; also tells apart the marks of gradient.h
    Number constant;           // NODE_CONSTANT
    Size size;                 // NODE_SIZE
    Op op;                     // NODE_MAP
    int axis;                  // of the kinds that name one
    int order[EVT_MAX_RANK];   // NODE_PERMUTE
    Size start;                // NODE_SLICE
    int64_t step;              // NODE_SLICE; not 0
    Reducer reducer;           // NODE_REDUCE, NODE_TOP
    unsigned axes;             // NODE_REDUCE; bit i is axis i
    const Slices *region;      // NODE_STORE. No two have the same first operand, so it need not tell them apart
    Scaling scaling;           // NODE_ACCUM, of which a DAG has one
    const Repacking *restores; // NULL, unless it is the original of a repacked input
} Node;

enum { ARGUMENT_A, ARGUMENT_B };

/* Further operands of a ragged NODE_ACCUM: the offsets as given, and if they divide the rows, each row's group as a
 * column. That is an ordinary expression of the offsets, which a mainloop need not compute. Any scales come last. */
enum { ACCUM_OFFSETS = 2, ACCUM_GROUPS };
typedef enum Raggedness { RAGGED_NONE, RAGGED_DEPTH, RAGGED_ROWS } Raggedness;

/* The interleaved layouts of evt_convolution. */
typedef enum Packing { PACKING_NONE, PACKING_ACTIVATION, PACKING_FILTER } Packing;

/* Ends the name of an output that the program calls the same as one of its inputs. */
#define REASSIGNED_SUFFIX ".out"

typedef struct Argument {
    const char *name;
    bool is_output;
    bool by_value; // a one-element input in host memory: its value is a launch argument
    /* Has the type and shape of the tensor in memory. For an input, its NODE_ARGUMENT, which every DAG keeps even if
     * it is unused. For an output, the value to store, already cast. */
    const Node *node;
    Packing packing; // for people and files only: the DAG's views already say it all
} Argument;

enum { MAX_SPATIAL_RANK = 3 };

/* Output pixel p and tap r meet input pixel p * stride + r * dilation - pad_before, on each axis. Arrays are outermost
 * first. Whatever the kind, `input` is the activation's size and `output` the forward result's. */
typedef struct Convolution {
    evt_conv_kind kind;
    bool flipped; // tap r is the filter's element `filter - 1 - r`
    int rank;
    Size images, channels, filters, groups; // n, c and k, counting all groups
    Size group_channels;                    // c / groups
    Size input[MAX_SPATIAL_RANK], filter[MAX_SPATIAL_RANK], output[MAX_SPATIAL_RANK];
    Size pad_before[MAX_SPATIAL_RANK], pad_after[MAX_SPATIAL_RANK];
    Size stride[MAX_SPATIAL_RANK], dilation[MAX_SPATIAL_RANK];
    int interleave; // of the arguments that are packed, or 0
} Convolution;

/* A call of a prelude function that has a gradient rule of its own. */
typedef struct OwnRule {
    const Node *seed; // a placeholder for the result's gradient
    int count;
    const Node **arguments; // NULL for a literal
    const Node **gradients; // of each argument, from the seed
} OwnRule;

typedef struct Dag {
    Scope *scope;
    Sizes *sizes;
    LIST(const Node *) nodes;
    LIST(Argument) arguments; // A, B, the inputs, then the outputs
    const Node *accum;
    const Convolution *convolution; // NULL for a GEMM
    bool writes_product;            // so accum's operands need not have the shapes of A and B
    LIST(OwnRule) own_rules;
    bool is_for_gradients; // a sum of nothing then keeps its operand, whose gradient is zero
    Map known_nodes;
} Dag;

Size shape_count(Sizes *sizes, const Shape *shape);

/* "(3, 5)", from the values of the problem at hand. */
const char *shape_text(Scope *scope, const Shape *shape);

/* Whether the recipes are the same, so that the shapes are equal for every problem. Records no guard. */
bool shape_identical(const Shape *left, const Shape *right);

/* A predicate in the sense of size.h. */
bool shape_equal(const Shape *left, const Shape *right);

/* For a message: "'ends'", after the node or the one whose elements it moves; else "this value". */
const char *node_quoted_name(Scope *scope, const Node *node);

/* For the kinds that cannot reach a switch. It names them and has no default, so that a new kind must be placed. */
_Noreturn void node_refuse(Scope *scope, const Node *node);

static inline bool node_is_view(const Node *node) { return node->kind >= NODE_RESHAPE && node->kind <= NODE_BROADCAST; }
static inline bool node_is_map(const Node *node, Op op) { return node->kind == NODE_MAP && node->op == op; }

/* The leaf that its first operands lead to. */
static inline const Node *node_first_source(const Node *node) {
    while (node->operand_count)
        node = node->operands[0];
    return node;
}

/* How many of its first operands have their elements only moved by it, or converted. */
static inline int node_moved_operands(const Node *node) {
    return node->kind == NODE_CONCAT ? node->operand_count
                                     : node_is_view(node) || node->kind == NODE_GATHER || node_is_map(node, OP_CAST);
}

/* Where an operand's scale is among those of a NODE_ACCUM, or would be. */
static inline int accum_scale_place(const Node *accum, int operand) {
    const int *spans = accum->scaling.spans;
    return accum->operand_count - (spans[ARGUMENT_B] > 0) - (operand == ARGUMENT_A && spans[ARGUMENT_A] > 0);
}

static inline Raggedness dag_raggedness(const Dag *dag) {
    return dag->accum ? (Raggedness)(accum_scale_place(dag->accum, ARGUMENT_A) - ACCUM_OFFSETS) : RAGGED_NONE;
}

/* Whether it is an output of which the program writes only some places. */
static inline bool argument_is_stored(const Argument *argument) { return argument->node->kind == NODE_STORE; }

/* Whether the caller's tensor has values that matter. */
static inline bool argument_has_contents(const Argument *argument) {
    return !argument->is_output || argument_is_stored(argument);
}

/* Whether a NODE_GATHER reads an operand's greatest elements, at the places that a NODE_TOP has found for them. */
static inline bool node_reads_own_top(const Node *gather) {
    const Node *places = gather->operands[1];
    return places->kind == NODE_TOP && places->reducer == REDUCE_ARGMAX && places->operands[0] == gather->operands[0] &&
           places->axis == gather->axis;
}

/* Whether it is a NODE_GATHER whose places are the same all along the last axis. */
static inline bool node_gathers_rows(const Node *node) {
    int last = node->shape.rank - 1;
    return node->kind == NODE_GATHER && node->axis < last &&
           size_is_literally(node->operands[1]->shape.extents[last], 1);
}

/* What a NODE_GATHER gives for a place that its operand lacks. */
static inline Number node_missing(const Node *gather) { return (Number){type_has_nan(gather->type) ? NAN : 0}; }

/* The type of the values that a NODE_MAP reads, beside which it may read a condition or a field's number. */
static inline evt_type node_source_type(const Node *map) { return map->operands[map->op == OP_WHERE]->type; }

/* One element of a NODE_MAP. */
static inline Number node_evaluate(const Node *map, const Number *operands) {
    return op_evaluate_numbers(map->op, map->type, node_source_type(map), operands);
}

Dag *dag_create(Scope *scope, Sizes *sizes);

/* An empty one for the same problem and kind of product. */
Dag *dag_create_like(Scope *scope, const Dag *other);

/* The DAG's node that equals `node`, which is added if it is new. Checks limits only: build.h has the constructors. */
const Node *dag_intern(Dag *dag, const Node *node);

/* Copies `name` to the node, unless it has one. Accepts NULL. */
void dag_name(Dag *dag, const Node *node, const char *name);

/* By node id: whether an output reads the node, however indirectly. */
bool *dag_find_live(Scope *scope, const Dag *dag);

/* Its place among the arguments, or -1. */
int dag_find_argument(const Dag *dag, const char *name);
