/* The nodes that a walk holds whole, and the arguments, which it reads where they are. */
#pragma once

#include "interp/strides.h"
#include "interp/walk.h"

typedef struct Storage {
    Scope *scope;
    void *numbers; // in the node's widened type
} Storage;

typedef struct Held {
    const Walk *walk;
    Storage *storage; // by node id
    Strides *strides; // by argument
} Held;

static inline bool node_is_in_memory(const Node *node) {
    return node->kind == NODE_ARGUMENT || node->kind == NODE_CONTENTS;
}

Held held_create(Scope *scope, const Walk *walk);
/* A store takes over the elements of the one before it, which nothing else reads. */
void held_allocate(Scope *scope, const Held *held, const Node *node);

void held_load(const Held *held, const Node *node, int64_t position, Number *element);
void held_store(const Held *held, const Node *node, int64_t first, int count, const Number *elements);
