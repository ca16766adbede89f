#include "codegen/fuse/fusion.h"

/* The epilogue is unrolled up to 192 times, so past these it compiles slowly and runs out of registers. */

static Tuple accum_element(Lowering *lowering, const Index *batch, const Index *row, const Index *column,
                           ExprList *row_tests) {
    return view_element(&lowering->exprs, &lowering->view, &lowering->dag->accum->shape,
                        (const Index *[]){batch, row, column}, row_tests);
}

static Pieces accum_pieces(Fuser *fuser) {
    Lowering *lowering = fuser->lowering;
    Exprs *exprs = &lowering->exprs;
    const Node *accum = lowering->dag->accum;
    const Parts *parts = &fuser->parts;
    const Index *column = index_of(exprs, fuser->column);
    if (parts->count > 1) {
        Division around = index_divide(exprs, column, fuser->column->extent, parts->distance);
        column = index_add(exprs, index_scale(exprs, around.quotient, size_times(parts->distance, parts->count)),
                           around.remainder);
    }
    Pieces pieces = {0};
    for (int part = 0; part < parts->count; part++) {
        Piece piece = {.window = fuser->column, .group = 1};
        fuser->row_tests.count = 0; // they are the same for every part
        piece.at = accum_element(lowering, index_of(exprs, fuser->batch), index_of(exprs, fuser->row),
                                 index_plus(exprs, column, size_times(parts->distance, part)), &fuser->row_tests);
        piece.value = expr_intern(exprs, (Expr){EXPR_ACCUM, accum->type, part, .name = "accum"});
        PUSH(lowering->scope, pieces, piece);
    }
    return pieces;
}

static Parts no_parts(const Lowering *lowering) { return (Parts){1, lowering_literal(lowering, 1), 64}; }

static Fuser start_fuser(Lowering *lowering, Puller *puller, Parts parts, unsigned widths) {
    Exprs *exprs = &lowering->exprs;
    Fuser fuser = {lowering, puller, parts, .widths = widths};
    for (int chunks = 1; chunks <= 4; chunks++)
        if (chunks % parts.count)
            fuser.widths &= ~(1U << chunks);
    fuser.batch = expr_coordinate(exprs, COORDINATE_BATCH, lowering->view.batches);
    fuser.row = expr_coordinate(exprs, COORDINATE_ROW, lowering->view.m);
    fuser.column = expr_coordinate(exprs, COORDINATE_COLUMN,
                                   size_divide(lowering->view.n, lowering_literal(lowering, parts.count)));
    fuser.pieces = NEW(lowering->scope, Pieces, lowering->dag->nodes.count);
    fuser.pieces[lowering->dag->accum->id] = accum_pieces(&fuser);
    return fuser;
}

static const char *fuse_node(Fuser *fuser, const Node *node, Pieces *result) {
    if (size_is(shape_count(fuser->lowering->sizes, &node->shape), 0))
        return "it is empty";
    switch (node->kind) {
    case NODE_MAP:
    case NODE_BROADCAST:
        return fuse_map(fuser, node, result);
    case NODE_CONCAT:
        return fuse_concat(fuser, node, result);
    case NODE_REDUCE:
        return fuse_reduce(fuser, node, result);
    case NODE_RANDOM:
        return "its seed comes from the product";
    case NODE_RESHAPE:
    case NODE_PERMUTE:
    case NODE_SLICE:
        return fuse_view(fuser, node, result);
    case NODE_ACCUM:
    case NODE_ARGUMENT:
    case NODE_CONSTANT:
    case NODE_SIZE:
    case NODE_INDEX:
        break;
    }
    node_refuse(fuser->lowering->scope, node);
}

static void fuse_nodes(Fuser *fuser, Fusion *fusion) {
    Lowering *lowering = fuser->lowering;
    bool *follows_cut = NEW(lowering->scope, bool, lowering->dag->nodes.count);
    for (int id = lowering->dag->accum->id + 1; id < lowering->dag->nodes.count; id++) {
        const Node *node = lowering->dag->nodes.items[id];
        bool reads_fused = false, reads_late = false;
        for (int i = 0; i < node->operand_count; i++) {
            int operand = node->operands[i]->id;
            reads_fused |= fuser->pieces[operand].count > 0;
            reads_late |= lowering->needs_accum[operand] && !fuser->pieces[operand].count;
            follows_cut[id] |= follows_cut[operand];
        }
        if (!reads_fused || follows_cut[id])
            continue;
        Pieces pieces = {0};
        const char *reason =
            reads_late ? "it needs a reduction that spans several tiles" : fuse_node(fuser, node, &pieces);
        follows_cut[id] = reason;
        if (reason)
            PUSH(lowering->scope, fusion->cuts,
                 scope_printf(lowering->scope, "%s is not fused: %s", node_description(lowering->scope, node), reason));
        else
            fuser->pieces[id] = pieces;
    }
}

static void store_pieces(Lowering *lowering, Fusion *fusion, const Node *node, const Pieces *pieces,
                         const Buffer *buffer) {
    for (int p = 0; p < pieces->count; p++) {
        const Piece *piece = &pieces->items[p];
        Store store = lowering_store(lowering, buffer, &node->shape, &piece->at, piece->value);
        store.window = piece->group == WHOLE_TILE ? NULL : piece->window;
        store.group = piece->group;
        PUSH(lowering->scope, fusion->stores, store);
    }
}

static void forget_residences(Lowering *lowering) {
    for (int id = 0; id < lowering->dag->nodes.count; id++)
        if (lowering->needs_accum[id])
            lowering->residences[id] = (Residence){0};
}

/* Stores the fused outputs, and, unrounded, each fused value that a node outside the kernel reads. Without a
 * product, computing such a value again costs less. */
static void add_stores(Fuser *fuser, Fusion *fusion) {
    Lowering *lowering = fuser->lowering;
    const Dag *dag = lowering->dag;
    bool *is_partial = NEW(lowering->scope, bool, dag->nodes.count);
    for (int i = 0; i < fuser->partials.count; i++) {
        PUSH(lowering->scope, fusion->partials, fuser->partials.items[i]);
        is_partial[fuser->partials.items[i].node->id] = true;
    }
    for (int number = 0; number < dag->arguments.count; number++) {
        const Node *node = dag->arguments.items[number].node;
        fusion->stores_output[number] = dag->arguments.items[number].is_output && fuser->pieces[node->id].count;
        if (fusion->stores_output[number])
            store_pieces(lowering, fusion, node, &fuser->pieces[node->id], &lowering->arguments[number]);
    }
    for (int id = 0; lowering->has_product && id < dag->nodes.count; id++) {
        const Node *user = dag->nodes.items[id];
        for (int i = 0; !fuser->pieces[id].count && !is_partial[id] && i < user->operand_count; i++) {
            const Node *node = user->operands[i];
            Residence *residence = &lowering->residences[node->id];
            if (!fuser->pieces[node->id].count || residence->buffer)
                continue;
            const char *name = node == dag->accum ? "accum" : node->name;
            residence->buffer =
                lowering_temporary(lowering, name, node->type, shape_count(lowering->sizes, &node->shape));
            residence->from_product = true;
            store_pieces(lowering, fusion, node, &fuser->pieces[node->id], residence->buffer);
        }
    }
}

static Fusion finish_fusion(Fuser *fuser, bool fuses) {
    Lowering *lowering = fuser->lowering;
    Fusion fusion = {fuser->parts, 0, fuser->batch, fuser->row, fuser->column, fuser->row_tests};
    fusion.stores_output = NEW(lowering->scope, bool, lowering->dag->arguments.count);
    forget_residences(lowering);
    if (fuses)
        fuse_nodes(fuser, &fusion);
    add_stores(fuser, &fusion);
    fusion.widths = fuser->widths;
    return fusion;
}

static int expr_cost(const Expr *expr) {
    static const int reducer_costs[REDUCER_COUNT] = {2, 2, 2, 10, 10, 10, 10};
    switch (expr->kind) {
    case EXPR_MAP:
        return op_cost((Op)expr->variant, expr->form);
    case EXPR_REDUCED:
        return reducer_costs[expr->reduction->reducer] * expr->reduction->contributions.count;
    case EXPR_RANDOM:
        return 16;
    case EXPR_POSITION:
    case EXPR_CLAMPED:
        return expr->window == expr ? 0 : 20; // its digits take divisions
    default:
        return 0;
    }
}

ExprList fusion_exprs(Lowering *lowering, const Fusion *fusion) {
    ExprList roots = stores_reachable(lowering, &fusion->stores);
    for (int i = 0; i < fusion->partials.count; i++)
        PUSH(lowering->scope, roots, expr_reduced(&lowering->exprs, fusion->partials.items[i].reduction, false));
    return exprs_reachable(lowering->scope, roots, true);
}

static const char *measure(Lowering *lowering, Fusion *fusion) {
    ExprList all = fusion_exprs(lowering, fusion);
    int loads = 0, reductions = 0, parts = fusion->parts.count;
    for (int i = 0; i < all.count; i++) {
        fusion->cost += expr_cost(all.items[i]);
        loads += all.items[i]->kind == EXPR_LOAD;
        reductions += all.items[i]->kind == EXPR_REDUCED;
    }
    fusion->cost /= parts;
    const struct {
        const char *what;
        int needed, budget;
    } items[] = {
        {"instructions for each element", fusion->cost, BUDGET_INSTRUCTIONS},
        {"stores", fusion->stores.count / parts, BUDGET_STORES},
        {"loads", loads / parts, BUDGET_LOADS},
        {"reductions", reductions, BUDGET_REDUCTIONS},
    };
    for (int i = 0; i < COUNT_OF(items); i++)
        if (items[i].needed > items[i].budget)
            return scope_printf(lowering->scope,
                                "nothing is fused: the epilogue would need %d %s, and its budget is %d",
                                items[i].needed, items[i].what, items[i].budget);
    return NULL;
}

Fusion fusion_find(Lowering *lowering, unsigned widths) {
    Puller puller = {lowering, {lowering->scope}};
    const char *reason = "nothing is fused, as the options ask";
    if (lowering->options->fuse == EVT_FUSE_ALL) {
        Fuser whole = start_fuser(lowering, &puller, no_parts(lowering), widths);
        Fusion fusion = finish_fusion(&whole, true);
        if (whole.wanted.count) {
            Fuser parted = start_fuser(lowering, &puller, whole.wanted, widths);
            if (parted.widths)
                fusion = finish_fusion(&parted, true);
        }
        reason = measure(lowering, &fusion);
        if (!reason)
            return fusion;
    }
    Fuser bare = start_fuser(lowering, &puller, no_parts(lowering), widths);
    Fusion fusion = finish_fusion(&bare, false);
    PUSH(lowering->scope, fusion.cuts, reason);
    return fusion;
}

Fusion fusion_of_slices(Lowering *lowering, Size slices) {
    Exprs *exprs = &lowering->exprs;
    const Node *accum = lowering->dag->accum;
    Fuser fuser = start_fuser(lowering, NULL, no_parts(lowering), 0);
    Size count = shape_count(lowering->sizes, &accum->shape), layers = size_multiply(slices, lowering->view.batches);
    Fusion fusion = {fuser.parts, 0, expr_coordinate(exprs, COORDINATE_BATCH, layers), fuser.row, fuser.column};
    fusion.stores_output = NEW(lowering->scope, bool, lowering->dag->arguments.count);
    forget_residences(lowering);
    Residence *residence = &lowering->residences[accum->id];
    residence->partials = lowering_temporary(lowering, "slices", accum->type, size_multiply(slices, count));
    residence->slots = slices;

    Division layer = index_divide(exprs, index_of(exprs, fusion.batch), layers, lowering->view.batches);
    Tuple at = accum_element(lowering, layer.remainder, index_of(exprs, fusion.row), index_of(exprs, fusion.column),
                             &fusion.row_tests);
    Store store = {
        residence->partials,
        index_add(exprs, index_scale(exprs, layer.quotient, count), tuple_flatten(exprs, &at, &accum->shape, ALL_AXES)),
        fuser.pieces[accum->id].items[0].value, .window = fusion.column, .group = 1};
    PUSH(lowering->scope, fusion.stores, store);
    PUSH(lowering->scope, fusion.cuts,
         "nothing is fused: in parallel split-K, the epilogue runs where the slices are summed");
    return fusion;
}

void fusion_store_partials(Lowering *lowering, Fusion *fusion, Size row_groups, int tile_columns) {
    Exprs *exprs = &lowering->exprs;
    fusion->row_group = expr_coordinate(exprs, COORDINATE_ROW_GROUP, row_groups);
    fusion->column_tile =
        expr_coordinate(exprs, COORDINATE_COLUMN_TILE,
                        size_divide_up(fusion->column->extent, lowering_literal(lowering, tile_columns)));
    for (int i = 0; i < fusion->partials.count; i++) {
        const Partial *partial = &fusion->partials.items[i];
        const KernelReduction *reduction = partial->reduction;
        const Node *node = partial->node;
        const Index *slot = partial->rest;
        Size slots = partial->rest_count, count = shape_count(lowering->sizes, &node->shape);
        const Expr *tiles[] = {reduction->reach != REACH_ROW ? fusion->row_group : NULL,
                               reduction->reach != REACH_COLUMN ? fusion->column_tile : NULL};
        for (int j = 0; j < COUNT_OF(tiles); j++)
            if (tiles[j]) {
                Size one = lowering_literal(lowering, 1);
                slot = index_add(exprs, slot,
                                 index_from_term(exprs, (Digit){tiles[j], one, tiles[j]->extent, slots, true}));
                slots = size_multiply(slots, tiles[j]->extent);
            }

        Residence *residence = &lowering->residences[node->id];
        bool keeps_extreme = reducer_keeps_extreme(reduction->reducer);
        if (!residence->partials) {
            Size total = size_multiply(slots, count);
            residence->slots = slots;
            residence->partials = lowering_temporary(lowering, "partials", reduction_operand_type(reduction), total);
            residence->partial_positions =
                keeps_extreme ? lowering_temporary(lowering, "positions", node->type, total) : NULL;
        }
        const Index *offset = index_add(exprs, index_scale(exprs, slot, count),
                                        tuple_flatten(exprs, &partial->at, &node->shape, ALL_AXES));
        Store store = {residence->partials, offset, expr_reduced(exprs, reduction, keeps_extreme),
                       .window = reduction->reach == REACH_COLUMN ? reduction->over : NULL, .group = WHOLE_TILE};
        PUSH(lowering->scope, fusion->stores, store);
        if (keeps_extreme) {
            store.buffer = residence->partial_positions;
            store.value = expr_reduced(exprs, reduction, false);
            PUSH(lowering->scope, fusion->stores, store);
        }
    }
}
