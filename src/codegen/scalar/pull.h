/* Computes one element of a node from its operands: a view is index arithmetic, a concat is a select, and a reduction
 * is a loop. What cannot or should not be computed in place gets a buffer in its Residence, and is loaded. */
#pragma once

#include "codegen/scalar/lowering.h"

/* One kernel's memory of what it has computed. Start from `Puller puller = {lowering, {scope}};`. */
typedef struct Puller {
    Lowering *lowering;
    Map known;
    const Node *target; // computed even though it has a buffer: this is the kernel that fills it
    int grace;          // nodes that may still be computed however often they were before
    const Expr *row;    // the element of a kernel of rows, in which whatever has one value for each row may loop
    const Expr *group, *group_row; // in a ragged product's kernel, the group of that row
    bool has_stored;               // this pull gave a buffer to a node that it could have computed
    bool repeats;                  // this pull is a second one, and decides nothing
} Puller;

/* With `may_loop`, no two elements of the kernel ask for the same element of the node, so a reduction may run here. */
const Expr *pull_value(Puller *puller, const Node *node, const Tuple *at, bool may_loop);

/* One element of a NODE_GATHER, given the value of its place. */
const Expr *pull_gathered(Puller *puller, const Node *node, const Tuple *at, const Expr *place);

/* The store of that element of a write's value. */
Store pull_store(Puller *puller, const Write *write, const Tuple *at, const Expr *value);

/* Whether a NODE_TOP is found in one pass, as a reduction, and not by a sort. */
bool top_is_reduction(const Node *node);
