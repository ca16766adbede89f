/* The nodes that go by places. Their operands are held. */
#pragma once

#include "interp/held.h"

/* These are computed whole, and not a chunk at a time. */
static inline bool node_is_computed_whole(const Node *node) {
    return node->kind == NODE_SCATTER || node->kind == NODE_TOP || node->kind == NODE_STORE;
}

void indexed_gather(const Held *held, const Node *node, const int64_t *positions, int count, Number *elements);

/* Fills the node's storage. */
void indexed_compute(Scope *scope, const Held *held, const Node *node);
