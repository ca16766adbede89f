/* What a term stands for once the problem is known. Every function here fails without a place, which its caller adds.
 */
#pragma once

#include "frontend/literal.h"
#include "ir/build.h"

typedef enum ValueKind {
    VALUE_NONE,
    VALUE_ELLIPSIS,
    VALUE_LITERAL, // gets a node, of the type that suits it, only where it is used as a tensor
    VALUE_TENSOR,
    VALUE_TUPLE,
    VALUE_LIST,
    VALUE_SLICE, // its items are start, stop and step
} ValueKind;

/* What a value depends on. */
enum { REACH_A = 1 << ARGUMENT_A, REACH_B = 1 << ARGUMENT_B, REACH_ACCUM = 4, REACH_REDUCED_ACCUM = 8 };

typedef struct Value {
    ValueKind kind;
    unsigned reach;
    bool has_loose_axes; // its sizes were guessed from a tensor or written out, so they do not say what its axes mean
    Literal literal;
    const Node *node; // VALUE_TENSOR; NULL for a size that has needed none yet
    Size size;        // of an integer that is known before the launch, and so can serve in a shape
    int count;
    struct Value *items;
} Value;

static inline Value value_of_node(const Node *node) { return (Value){VALUE_TENSOR, .node = node}; }
static inline Value value_of_size(Size size) { return (Value){VALUE_TENSOR, .size = size}; }
static inline bool value_is_sequence(const Value *value) {
    return value->kind == VALUE_TUPLE || value->kind == VALUE_LIST;
}

/* The items of a tuple or list; any other value is its own one item. */
const Value *value_items(const Value *value, int *count);

/* `role` names the value in an error: "dim", "an index". */
const Node *value_node(Dag *dag, const Value *value);
Size value_size(Dag *dag, const Value *value, const char *role);
int64_t value_integer(Dag *dag, const Value *value, const char *role); // pinned
bool value_flag(Dag *dag, const Value *value, const char *role);       // None is false
Shape value_extents(Dag *dag, const Value *value);                     // which may be negative
Shape value_shape(Dag *dag, const Value *value);

const Node *value_cast(Dag *dag, const Value *value, evt_type type);

/* An integer that a shape could hold. */
bool value_is_known_integer(const Value *value);

/* Refuses the value, whose node that is, if it has the size of one of the partner's axes and would run along another.
 */
void value_require_right_axes(Dag *dag, const Value *value, const Node *node, const Node *partner);
Value value_map(Dag *dag, Op op, const Value *operands);

/* "a tuple" or "a tensor of shape (3, 5)", for errors. */
const char *value_description(Dag *dag, const Value *value);

/* subscript.c */
const Node *value_places(Dag *dag, const Value *value); // refuses what is not of an integer type
Value value_subscript(Dag *dag, const Value *base, const Value *index);
/* `before` is `contents`, or the last store into it. */
const Node *value_store(Dag *dag, const Node *contents, const Node *before, const Value *index, const Value *value);
