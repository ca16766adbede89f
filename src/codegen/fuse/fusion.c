#include "codegen/fuse/fusion.h"
#include "codegen/scalar/rows.h"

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

static Fuser start_fuser(Lowering *lowering, Puller *puller, Parts parts, const Widths *widths) {
    Exprs *exprs = &lowering->exprs;
    Fuser fuser = {lowering, puller, parts, .widths = widths->bits, .offered = widths};
    for (int chunks = 1; chunks <= 4; chunks++)
        if (chunks % parts.count)
            fuser.widths &= ~(1U << chunks);
    fuser.batch = expr_coordinate(exprs, COORDINATE_BATCH, lowering->view.batches);
    fuser.row = expr_coordinate(exprs, COORDINATE_ROW, lowering->view.m);
    fuser.column = expr_coordinate(exprs, COORDINATE_COLUMN,
                                   size_divide(lowering->view.n, lowering_literal(lowering, parts.count)));
    if (dag_raggedness(lowering->dag) == RAGGED_ROWS)
        puller->group = fuser.batch, puller->group_row = fuser.row;
    fuser.pieces = NEW(lowering->scope, Pieces, lowering->dag->nodes.count);
    fuser.is_deferred = NEW(lowering->scope, bool, lowering->dag->nodes.count);
    fuser.pieces[lowering->dag->accum->id] = accum_pieces(&fuser);
    return fuser;
}

static const char *fuse_node(Fuser *fuser, const Node *node, Pieces *result) {
    if (size_is(shape_count(fuser->lowering->sizes, &node->shape), 0))
        return "it is empty";
    for (int i = 0; node->kind > NODE_CONCAT && i < node->operand_count; i++)
        if (pieces_have_blocks(&fuser->pieces[node->operands[i]->id]))
            return "it reduces or indexes a slice that recurs along the columns";
    switch (node->kind) {
    case NODE_MAP:
    case NODE_BROADCAST:
        return fuse_map(fuser, node, result);
    case NODE_CONCAT:
        return fuse_concat(fuser, node, result);
    case NODE_REDUCE:
        return fuse_reduce(fuser, node, result);
    case NODE_TOP:
        return fuse_top(fuser, node, result);
    case NODE_GATHER:
        return fuse_gather(fuser, node, result);
    case NODE_SCATTER:
        return "it adds elements that other tiles hold";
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
    case NODE_CONTENTS:
    case NODE_STORE:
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
        fuser->pieces[id] = (Pieces){0};
        if (!reads_fused || follows_cut[id] || node->kind == NODE_STORE)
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

/* A row that is stored, to meet its own reduction again, is best reduced where it is read. Returns whether any is. */
static bool defer_reductions(Fuser *fuser) {
    const Lowering *lowering = fuser->lowering;
    const Dag *dag = lowering->dag;
    bool *is_partial = fuser_find_partials(fuser), *meets_fused = NEW(lowering->scope, bool, dag->nodes.count);
    bool has_deferred = false;
    for (int id = dag->nodes.count - 1; id > dag->accum->id; id--) {
        const Node *node = dag->nodes.items[id];
        if (fuser->pieces[id].count || is_partial[id] || node->kind == NODE_STORE)
            continue;
        for (int i = 0; i < node->operand_count; i++)
            meets_fused[id] |=
                fuser->pieces[node->operands[i]->id].count && fuser->pieces[node->operands[i]->id].items->group == 1;
        for (int i = 0; i < node->operand_count; i++)
            meets_fused[node->operands[i]->id] |= meets_fused[id];
    }
    for (int i = 0; i < fuser->partials.count; i++) {
        const Node *node = fuser->partials.items[i].node;
        if (meets_fused[node->id] && node->kind == NODE_REDUCE &&
            fuser->partials.items[i].reduction->reach != REACH_COLUMN && reduction_suits_rows(fuser->lowering, node))
            has_deferred = fuser->is_deferred[node->id] = true;
    }
    return has_deferred;
}

static void forget_residences(Lowering *lowering) {
    for (int id = 0; id < lowering->dag->nodes.count; id++)
        if (lowering->needs_accum[id])
            lowering->residences[id] = (Residence){0};
}

static void fuse_again(Fuser *fuser, const Fuser *start, bool spans_cluster, Fusion *fusion) {
    *fuser = *start;
    fuser->spans_cluster = spans_cluster;
    fusion->cuts.count = 0;
    fuse_nodes(fuser, fusion);
}

/* Rows that are used again go across a cluster if that finishes them all, and otherwise to a kernel of rows. */
static void fuse_all(Fuser *fuser, Fusion *fusion) {
    const Fuser start = *fuser;
    fuse_nodes(fuser, fusion);
    bool defers = defer_reductions(fuser);
    if (!defers && !fuser->wants_cluster)
        return;
    if (fuser->offered->most_across) {
        fuse_again(fuser, &start, true, fusion);
        if (!fusion->cuts.count)
            return;
    }
    Parts wanted = fuser->wanted;
    fuse_again(fuser, &start, false, fusion);
    fuser->wanted = fuser->wanted.count ? fuser->wanted : wanted;
}

static Fusion finish_fusion(Fuser *fuser, bool fuses) {
    Lowering *lowering = fuser->lowering;
    Fusion fusion = {fuser->parts, 0, fuser->batch, fuser->row, fuser->column, fuser->row_tests};
    fusion.is_written = NEW(lowering->scope, bool, lowering->writes.count);
    forget_residences(lowering);
    if (fuses)
        fuse_all(fuser, &fusion);
    fusion_add_stores(fuser, &fusion);
    fusion.widths = fuser->widths;
    ExprList all = fuser->spans_cluster ? fusion_exprs(lowering, &fusion) : (ExprList){0};
    for (int i = 0; i < all.count; i++) {
        const KernelReduction *reduction = all.items[i]->reduction;
        int bytes = !reduction || !reduction->spans_cluster ? 0 : reduction_packed_bytes(reduction);
        fusion.exchanged_bytes = bytes > fusion.exchanged_bytes ? bytes : fusion.exchanged_bytes;
    }
    return fusion;
}

ExprList fusion_exprs(Lowering *lowering, const Fusion *fusion) {
    ExprList roots = stores_reachable(lowering, &fusion->stores);
    for (int i = 0; i < fusion->partials.count; i++)
        PUSH(lowering->scope, roots, expr_reduced(&lowering->exprs, fusion->partials.items[i].reduction, false));
    return exprs_reachable(lowering->scope, roots, true);
}

/* Then again with parts, if it wants them. */
static Fusion try_fusing(Lowering *lowering, Puller *puller, const Widths *widths, bool takes_blocks,
                         bool *wants_blocks) {
    Parts parts = no_parts(lowering);
    Fusion fusion = {0};
    for (int pass = 0; pass < 2 && parts.count; pass++) {
        Fuser fuser = start_fuser(lowering, puller, parts, widths);
        if (pass > 0 && !fuser.widths)
            break;
        fuser.takes_blocks = takes_blocks;
        fusion = finish_fusion(&fuser, true);
        *wants_blocks |= fuser.wants_blocks;
        parts = fuser.wanted;
    }
    return fusion;
}

/* Blocks are computed at columns that do not use them, so they are the last resort, and only for fusing everything. */
static Fusion fuse_most(Lowering *lowering, Puller *puller, const Widths *widths) {
    bool wants_blocks = false;
    Fusion fusion = try_fusing(lowering, puller, widths, false, &wants_blocks);
    if (!fusion.cuts.count || !wants_blocks)
        return fusion;
    fusion = try_fusing(lowering, puller, widths, true, &wants_blocks);
    bool is_whole = !fusion.cuts.count && !fusion.splits_patches && !fusion_measure(lowering, &fusion);
    return is_whole ? fusion : try_fusing(lowering, puller, widths, false, &wants_blocks);
}

Fusion fusion_find(Lowering *lowering, Widths widths) {
    Puller puller = {lowering, {lowering->scope}};
    const char *reason = "nothing is fused, as the options ask";
    if (lowering->options->fuse == EVT_FUSE_ALL) {
        Fusion fusion = fuse_most(lowering, &puller, &widths);
        reason = fusion_measure(lowering, &fusion);
        if (!reason)
            return fusion;
        if (fusion.exchanged_bytes) // a kernel of rows has no such budget
            return fusion_find(lowering, (Widths){widths.bits, .part_granule = widths.part_granule});
    }
    Fuser bare = start_fuser(lowering, &puller, no_parts(lowering), &widths);
    Fusion fusion = finish_fusion(&bare, false);
    PUSH(lowering->scope, fusion.cuts, reason);
    return fusion;
}

Fusion fusion_of_slices(Lowering *lowering, Size slices) {
    Exprs *exprs = &lowering->exprs;
    const Node *accum = lowering->dag->accum;
    Fuser fuser = start_fuser(lowering, NULL, no_parts(lowering), &(Widths){0});
    Size count = shape_count(lowering->sizes, &accum->shape), layers = size_multiply(slices, lowering->view.batches);
    Fusion fusion = {fuser.parts, 0, expr_coordinate(exprs, COORDINATE_BATCH, layers), fuser.row, fuser.column};
    fusion.is_written = NEW(lowering->scope, bool, lowering->writes.count);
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
