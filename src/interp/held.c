#include "interp/held.h"

Held held_create(Scope *scope, const Walk *walk) {
    const Dag *dag = walk->dag;
    Held held = {walk, NEW(scope, Storage, dag->nodes.count), NEW(scope, Strides, dag->arguments.count)};
    for (int i = 0; i < dag->arguments.count; i++)
        if (argument_has_contents(&dag->arguments.items[i]))
            held.strides[i] = strides_of_tensor(&walk->arguments[i]);
    return held;
}

void held_allocate(Scope *scope, const Held *held, const Node *node) {
    Storage *own = &held->storage[node->id];
    if (node->kind == NODE_STORE && node->operands[STORE_BEFORE]->kind == NODE_STORE) {
        Storage *before = &held->storage[node->operands[STORE_BEFORE]->id];
        *own = *before;
        *before = (Storage){0};
        return;
    }
    own->scope = scope_child(scope);
    size_t bytes = (size_t)type_bits(type_widened(node->type)) / 8 * held->walk->domain->width;
    own->numbers = scope_allocate(own->scope, (size_t)node_count(node), bytes);
}

void held_load(const Held *held, const Node *node, int64_t position, Number *element) {
    const Domain *domain = held->walk->domain;
    if (node_is_in_memory(node)) {
        int64_t offset = strides_offset(&held->strides[node->argument], position);
        Number value = number_read(node->type, held->walk->arguments[node->argument].data, offset);
        domain->lift(node->type, &value, NULL, 1, element);
        return;
    }
    const void *numbers = held->storage[node->id].numbers;
    evt_type type = type_widened(node->type);
    for (int64_t i = 0, at = position * domain->width; i < domain->width; i++, at++) {
        if (type == EVT_I64)
            element[i] = ((const Number *)numbers)[at];
        else
            element[i].real = type == EVT_F32 ? (double)((const float *)numbers)[at] : ((const int32_t *)numbers)[at];
    }
}

void held_store(const Held *held, const Node *node, int64_t first, int count, const Number *elements) {
    void *numbers = held->storage[node->id].numbers;
    evt_type type = type_widened(node->type);
    int width = held->walk->domain->width;
    for (int64_t i = 0, at = first * width; i < (int64_t)count * width; i++, at++) {
        if (type == EVT_F32)
            ((float *)numbers)[at] = (float)elements[i].real;
        else if (type == EVT_I32)
            ((int32_t *)numbers)[at] = (int32_t)elements[i].real;
        else
            ((Number *)numbers)[at] = elements[i];
    }
}
