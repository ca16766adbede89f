/* Lookups in fused values or by them, and their greatest elements. */
#include "codegen/fuse/pieces.h"

enum { MOST_LOOKUPS = 8 }; // in one line of a fused value

const char *fuse_top(Fuser *fuser, const Node *node, Pieces *result) {
    Exprs *exprs = &fuser->lowering->exprs;
    if (!top_is_reduction(node))
        return "it takes a sort";
    int count = (int)size_pin(node->shape.extents[node->axis]);
    Reducing reducing = {
        node, &fuser->pieces[node->operands[0]->id], REDUCE_ARGMAX, 1U << node->axis, index_zero(exprs), count};
    Pieces lines = {0};
    const char *reason = fuse_reducing(fuser, &reducing, &lines);
    for (int line = 0; !reason && line < lines.count; line++)
        for (int number = 0; number < count; number++) {
            Piece piece = lines.items[line];
            piece.at.axes[node->axis] = index_constant(exprs, lowering_literal(fuser->lowering, number));
            piece.value = expr_picked(exprs, piece.value, piece.at.axes[node->axis], false);
            PUSH(exprs->scope, *result, piece);
        }
    return reason;
}

static const char *follow_places(Fuser *fuser, const Node *node, Pieces *result) {
    Lowering *lowering = fuser->lowering;
    const Node *places = node->operands[1];
    if (!shape_equal(&places->shape, &node->shape))
        return "it reads several elements for each place that the product gives";
    for (int p = 0; p < fuser->pieces[places->id].count; p++) {
        Piece piece = fuser->pieces[places->id].items[p];
        piece.value = node_reads_own_top(node)
                          ? expr_picked(&lowering->exprs, piece.value->operands[0], piece.value->index, true)
                          : pull_gathered(fuser->puller, node, &piece.at, piece.value);
        PUSH(lowering->scope, *result, piece);
    }
    return NULL;
}

/* The element where it is the one at that place, and otherwise what a maximum ignores, unless there is no such place.
 */
static const Expr *masked(Exprs *exprs, const Node *node, const Piece *piece, const Expr *place) {
    evt_type type = type_widened(node->type);
    Size extent = node->operands[0]->shape.extents[node->axis];
    const Expr *exists = expr_exists(exprs, place, extent);
    const Expr *other = EXPR_OF(exprs, type, OP_WHERE, exists, expr_constant(exprs, type, -INFINITY),
                                expr_number(exprs, type, node_missing(node)));
    const Expr *narrow = place->type == EVT_I64 ? EXPR_OF(exprs, EVT_I32, OP_CAST, place) : place;
    const Expr *own = expr_of_index(exprs, EXPR_INTEGER, piece->at.axes[node->axis], NULL);
    return EXPR_OF(exprs, type, OP_WHERE, EXPR_OF(exprs, EVT_BOOL, OP_EQUAL, own, narrow), piece->value, other);
}

/* Each lookup in a line is a maximum over all of it, so it spans tiles as any reduction does. */
static const char *look_up(Fuser *fuser, const Node *node, const Index *number, Pieces *result) {
    Exprs *exprs = &fuser->lowering->exprs;
    const Node *places = node->operands[1];
    const Pieces *source = &fuser->pieces[node->operands[0]->id], *fused_places = &fuser->pieces[places->id];
    Pieces pieces = {0}, found = {0};
    for (int p = 0; p < source->count; p++) {
        Piece piece = source->items[p];
        Tuple at = piece.at;
        at.axes[node->axis] = number;
        at = tuple_unbroadcast(exprs, &at, &node->shape, &places->shape);
        const Piece *match = find_piece(fused_places, &at, places->shape.rank, piece.window);
        if (fused_places->count && !match)
            return "other threads hold its places";
        piece.value = masked(exprs, node, &piece, match ? match->value : pull_value(fuser->puller, places, &at, false));
        PUSH(exprs->scope, pieces, piece);
    }
    const char *reason = fuse_reducing(fuser, &(Reducing){node, &pieces, REDUCE_MAX, 1U << node->axis, number}, &found);
    for (int p = 0; p < found.count; p++)
        PUSH(exprs->scope, *result, found.items[p]);
    return reason;
}

const char *fuse_gather(Fuser *fuser, const Node *node, Pieces *result) {
    Lowering *lowering = fuser->lowering;
    const Node *source = node->operands[0];
    if (!fuser->pieces[source->id].count || node_reads_own_top(node))
        return follow_places(fuser, node, result);
    Shape lines = node->shape;
    Size count = lines.extents[node->axis];
    lines.extents[node->axis] = source->shape.extents[node->axis];
    bool is_along_rows = node->axis == node->shape.rank - 1;
    if (!shape_equal(&lines, &source->shape) || !size_within(lines.extents[node->axis], INT32_MAX) ||
        !size_within(
            count, is_along_rows && (size_is_literal(count) || !lowering->sizes->wants_generality) ? MOST_LOOKUPS : 1))
        return "it reads many elements of the product, which other threads hold";
    const char *reason = NULL;
    for (int64_t number = 0, lookups = size_pin(count); !reason && number < lookups; number++)
        reason = look_up(fuser, node, index_constant(&lowering->exprs, lowering_literal(lowering, number)), result);
    return reason;
}
