/* What the product's kernel stores. General kernels can compute a fused value again, but for accum and its reductions,
 * so every path from those to them must pass through memory. The cheapest way is a minimum cut, in which an output is
 * written anyway. */
#include "codegen/fuse/fusion.h"

#include "support/min_cut.h"

static void store_pieces(Fuser *fuser, Fusion *fusion, const Write *write) {
    const Pieces *pieces = &fuser->pieces[write->value->id];
    for (int p = 0; p < pieces->count; p++) {
        const Piece *piece = &pieces->items[p];
        Store store = pull_store(fuser->puller, write, &piece->at, piece->value);
        store.window = piece->group == WHOLE_TILE ? NULL : piece->window;
        store.group = piece->group;
        store.block = piece->block.digit ? block_test(fuser, piece) : NULL;
        fusion->splits_patches |= piece->block.digit && !store.block;
        PUSH(fuser->lowering->scope, fusion->stores, store);
    }
}

static bool may_fuse(const Fuser *fuser, const Write *write) {
    const Node *store = write->store;
    bool has_late_places =
        store && store->operand_count > STORE_PLACES && fuser->lowering->needs_accum[store->operands[STORE_PLACES]->id];
    return fuser->pieces[write->value->id].count && !write->is_ordered && !has_late_places;
}

static int64_t bytes_of(const Node *node) {
    int64_t bytes = (type_bits(node->type) + 7) / 8;
    for (int axis = 0; axis < node->shape.rank; axis++)
        bytes *= node->shape.extents[axis]->value;
    return bytes;
}

static bool can_be_repeated(const Fuser *fuser, const Node *node) {
    return node->kind != NODE_ACCUM && node->kind != NODE_REDUCE && node->kind != NODE_TOP &&
           (node->kind != NODE_GATHER || !fuser->pieces[node->operands[0]->id].count);
}

/* A node is an edge between two vertices. The network runs against the data, so that of equal cuts it finds the one
 * that repeats the least. */
static int entry_of(int id) { return 2 * id; }
static int exit_of(int id) { return 2 * id + 1; }

/* By vertex: whether general kernels reach it. */
static const bool *find_cut(const Fuser *fuser, const bool *is_done, const Buffer *const *outputs) {
    const Lowering *lowering = fuser->lowering;
    int count = lowering->dag->nodes.count, source = entry_of(count), sink = exit_of(count);
    Network network = network_create(lowering->scope, sink + 1);
    for (int id = 0; id < count; id++) {
        const Node *node = lowering->dag->nodes.items[id];
        bool is_fused = fuser->pieces[id].count;
        int trips = is_fused && !outputs[id] ? 2 : 1;
        if (is_fused || node->kind == NODE_ARGUMENT || (node->operand_count && !lowering->needs_accum[id]))
            network_connect(&network, entry_of(id), exit_of(id), trips * bytes_of(node));
        if (node->kind == NODE_ARGUMENT || (is_fused && !can_be_repeated(fuser, node))) {
            network_connect(&network, exit_of(id), sink, UNBOUNDED);
            continue;
        }
        bool is_late = !is_fused && lowering->needs_accum[id];
        for (int i = 0; !is_done[id] && i < node->operand_count; i++)
            if (!is_late || fuser->pieces[node->operands[i]->id].count)
                network_connect(&network, is_late ? source : exit_of(id), entry_of(node->operands[i]->id), UNBOUNDED);
    }
    return network_cut(&network, source, sink);
}

/* By node id: whether it has accum's shape, and is a few maps from a value that the kernel computes anyway. */
static const bool *find_by_products(const Fuser *fuser) {
    const Lowering *lowering = fuser->lowering;
    const Dag *dag = lowering->dag;
    bool *is_near = NEW(lowering->scope, bool, dag->nodes.count);
    for (int id = dag->nodes.count - 1; id >= 0; id--) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; node->kind == NODE_MAP && (fuser->pieces[id].count || is_near[id]) && i < node->operand_count;
             i++)
            is_near[node->operands[i]->id] |= node->operands[i]->kind == NODE_MAP &&
                                              !lowering->needs_accum[node->operands[i]->id] &&
                                              node->operands[i]->shape.rank == dag->accum->shape.rank;
    }
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; node->kind == NODE_MAP && i < node->operand_count; i++)
            is_near[id] |= is_near[node->operands[i]->id];
        is_near[id] = is_near[id] && !lowering->needs_accum[id] && shape_equal(&node->shape, &dag->accum->shape);
    }
    return is_near;
}

/* Such as an activation that is computed again beside its gradient. */
static void store_by_products(Fuser *fuser, Fusion *fusion) {
    Lowering *lowering = fuser->lowering;
    if (fuser->parts.count > 1 || !fuser->puller || fusion->cuts.count || lowering->writes.count > BUDGET_STORES / 2)
        return;
    const bool *is_by_product = NULL;
    for (int i = 0; i < lowering->writes.count; i++) {
        const Write *write = &lowering->writes.items[i];
        if (write->store || lowering->needs_accum[write->value->id])
            continue;
        is_by_product = is_by_product ? is_by_product : find_by_products(fuser);
        if (!is_by_product[write->value->id])
            continue;
        const Piece *piece = fuser->pieces[lowering->dag->accum->id].items;
        Store store =
            pull_store(fuser->puller, write, &piece->at, pull_value(fuser->puller, write->value, &piece->at, false));
        store.window = piece->window;
        PUSH(lowering->scope, fusion->stores, store);
        fusion->is_written[i] = true;
    }
}

void fusion_add_stores(Fuser *fuser, Fusion *fusion) {
    Lowering *lowering = fuser->lowering;
    const Dag *dag = lowering->dag;
    bool *is_done = fuser_find_partials(fuser);
    const Buffer **outputs = NEW(lowering->scope, const Buffer *, dag->nodes.count);
    for (int i = 0; i < fuser->partials.count; i++)
        PUSH(lowering->scope, fusion->partials, fuser->partials.items[i]);
    for (int i = 0; i < lowering->writes.count; i++) {
        const Write *write = &lowering->writes.items[i];
        if (!(fusion->is_written[i] = may_fuse(fuser, write)))
            continue;
        store_pieces(fuser, fusion, write);
        if (write->store)
            is_done[write->store->id] = true;
        else if (!lowering->spares_outputs)
            outputs[write->value->id] = write->buffer;
    }
    store_by_products(fuser, fusion);
    if (!lowering->has_product) // computing a value again then costs less
        return;
    const bool *is_reached = find_cut(fuser, is_done, outputs);
    for (int id = dag->accum->id; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        if (!fuser->pieces[id].count || !is_reached[entry_of(id)] || is_reached[exit_of(id)])
            continue;
        Residence *residence = &lowering->residences[id];
        residence->from_product = true;
        residence->buffer = outputs[id];
        if (residence->buffer)
            continue;
        residence->buffer =
            lowering_temporary(lowering, node->name, node->type, shape_count(lowering->sizes, &node->shape));
        store_pieces(fuser, fusion, &(Write){node, residence->buffer});
    }
}
