/* Element-wise primitives and concatenations of fused values. */
#include "codegen/fuse/pieces.h"

Size window_begin(const Expr *window) {
    return window->index ? size_times(window->index->constant, -1) : size_literal(window->extent->table, 0);
}

void fuser_want_parts(Fuser *fuser, Size distance, Size count) {
    const Lowering *lowering = fuser->lowering;
    if (fuser->parts.count > 1 || fuser->wanted.count || !size_at_most(count, lowering_literal(lowering, MOST_PARTS)))
        return;
    Parts parts = {(int)size_pin(count), distance, 64};
    Size period = size_times(distance, parts.count);
    if (parts.count < 2 || !size_divides(period, lowering->view.n))
        return;
    const Convolution *convolution = lowering->dag->convolution;
    int granule = convolution && convolution->kind == EVT_CONV_WGRAD ? 8 : fuser->offered->part_granule;
    if (granule && !size_divides(lowering_literal(lowering, granule), distance) && size_equal(period, lowering->view.n))
        return; // its boxes of B could not start on 16 bytes
    if (!size_equal(period, lowering->view.n) && !size_divides(lowering_literal(lowering, 64), distance)) {
        int64_t run = size_pin(distance);
        if (!(run == 1 && parts.count == 2) && run != 8 && run != 16 && run != 32)
            return;
        parts = (Parts){parts.count, lowering_literal(lowering, run), (int)run};
    }
    fuser->wanted = parts;
}

const Piece *find_piece(const Pieces *pieces, const Tuple *at, int rank, const Expr *window) {
    for (int i = 0; i < pieces->count; i++) {
        const Piece *piece = &pieces->items[i];
        if ((piece->window == window || piece->group == WHOLE_TILE) && tuple_equal(&piece->at, at, rank))
            return piece;
    }
    return NULL;
}

/* Equal windows that do not meet may be parts, as a gate and its value are. */
static void want_windows_as_parts(Fuser *fuser, const Expr *first, const Expr *second) {
    Size width = first->extent;
    if (first != second && size_equal(width, second->extent) && size_divides(width, window_begin(first)) &&
        size_divides(width, window_begin(second)))
        fuser_want_parts(fuser, width, size_divide(fuser->lowering->view.n, width));
}

/* The nearest value of the node's shape that its fused operands come from, as a row's mean does from the row. */
static const Node *source_of_shape(const Fuser *fuser, const Node *node) {
    for (const Node *source = node; source->kind != NODE_ACCUM;) {
        int i = 0;
        while (i < source->operand_count && !fuser->pieces[source->operands[i]->id].count)
            i++;
        if (i == source->operand_count)
            return NULL;
        source = source->operands[i];
        if (fuser->pieces[source->id].items->group == 1)
            return shape_equal(&source->shape, &node->shape) ? source : NULL;
    }
    return NULL;
}

/* A fused operand that is not broadcast, whose pieces become the node's; or else a value that stands in for one. */
static const Node *leading_operand(const Fuser *fuser, const Node *node) {
    Sizes *sizes = fuser->lowering->sizes;
    for (int i = 0; i < node->operand_count; i++) {
        const Node *operand = node->operands[i];
        if (fuser->pieces[operand->id].count &&
            size_equal(shape_count(sizes, &operand->shape), shape_count(sizes, &node->shape)))
            return operand;
    }
    return source_of_shape(fuser, node);
}

/* Digits that repeat within a window, as a head's do, are the column's own. Ranges then share their loads of a table.
 */
static void free_of_window(const Fuser *fuser, Tuple *at, int rank, const Expr *window) {
    Exprs *exprs = &fuser->lowering->exprs;
    Tuple freed = *at;
    for (int axis = 0; axis < rank; axis++) {
        freed.axes[axis] = index_constant(exprs, at->axes[axis]->constant);
        for (int i = 0; i < at->axes[axis]->count; i++) {
            Digit term = at->axes[axis]->terms[i];
            if (term.variable->window && (term.variable != window || term.is_top ||
                                          !size_divides(size_multiply(term.stride, term.radix), window_begin(window))))
                return;
            term.variable = term.variable == window ? fuser->column : term.variable;
            freed.axes[axis] = index_add(exprs, freed.axes[axis], index_from_term(exprs, term));
        }
    }
    *at = freed;
}

const char *fuse_map(Fuser *fuser, const Node *node, Pieces *result) {
    Lowering *lowering = fuser->lowering;
    Exprs *exprs = &lowering->exprs;
    const Node *leader = leading_operand(fuser, node);
    if (!leader)
        return "it broadcasts a value of the product to a larger shape";
    for (int p = 0; p < fuser->pieces[leader->id].count; p++) {
        Piece piece = fuser->pieces[leader->id].items[p];
        piece.at = tuple_reshape(exprs, &piece.at, &leader->shape, &node->shape);
        const Expr *operands[3] = {0};
        for (int i = 0; i < node->operand_count; i++) {
            const Node *operand = node->operands[i];
            const Pieces *candidates = &fuser->pieces[operand->id];
            Tuple at = tuple_unbroadcast(exprs, &piece.at, &node->shape, &operand->shape);
            const Piece *match =
                operand == leader ? &piece : find_piece(candidates, &at, operand->shape.rank, piece.window);
            if (candidates->count && !(match && blocks_meet(fuser, piece.block, match->block))) {
                want_windows_as_parts(fuser, piece.window, candidates->items[0].window);
                return "it combines elements of the product that different threads hold";
            }
            if (!match && piece.window != fuser->column)
                free_of_window(fuser, &at, operand->shape.rank, piece.window);
            operands[i] = match ? match->value : pull_value(fuser->puller, operand, &at, false);
        }
        piece.value = node->kind == NODE_MAP ? expr_map(exprs, node, lowering->forms[node->id], operands) : operands[0];
        PUSH(lowering->scope, *result, piece);
    }
    return NULL;
}

const char *fuse_concat(Fuser *fuser, const Node *node, Pieces *result) {
    Lowering *lowering = fuser->lowering;
    Size begin = lowering_literal(lowering, 0);
    const char *too_many = scope_printf(lowering->scope, "it joins more than %d pieces", MOST_PIECES);
    for (int i = 0; i < node->operand_count; i++) {
        const Node *operand = node->operands[i];
        const Pieces *pieces = &fuser->pieces[operand->id];
        if (!pieces->count)
            return "it joins the product with values that do not come from it";
        if (result->count + pieces->count > (fuser->takes_blocks ? MOST_PARTS * MOST_BLOCKS : MOST_PIECES))
            return too_many;
        for (int p = 0; p < pieces->count; p++) {
            Piece piece = pieces->items[p];
            piece.at.axes[node->axis] = index_plus(&lowering->exprs, piece.at.axes[node->axis], begin);
            PUSH(lowering->scope, *result, piece);
        }
        begin = size_add(begin, operand->shape.extents[node->axis]);
    }
    blocks_merge(fuser, node, result);
    return result->count > MOST_PIECES && !pieces_have_blocks(result) ? too_many : NULL;
}
