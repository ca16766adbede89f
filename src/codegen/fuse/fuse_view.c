/* Reshapes, permutes and slices of fused values. */
#include "codegen/fuse/pieces.h"

typedef enum Outcome { PIECE_KEPT, PIECE_DROPPED, PIECE_IN_BLOCKS, PIECE_CUT } Outcome;

/* A slice that would fix one digit of the column can be fused once that digit is made the parts. */
static Outcome cut_for_digit(Fuser *fuser, const Piece *piece, const Index *digit) {
    if (digit->count == 1 && digit->terms[0].variable == piece->window)
        fuser_want_parts(fuser, digit->terms[0].stride, digit->terms[0].radix);
    return PIECE_CUT;
}

/* The same index over `window`, which keeps `radix` values of the old window's top digit, from `first` on. */
static const Index *narrowed(Exprs *exprs, const Index *index, const Digit *top, const Expr *window, Size first,
                             Size radix) {
    const Index *result = index_constant(exprs, index->constant);
    bool keeps_top = !size_is(radix, 1);
    for (int i = 0; i < index->count; i++) {
        Digit term = index->terms[i];
        if (term.variable == top->variable) {
            term.variable = window;
            if (term.is_top) {
                result = index_plus(exprs, result, size_multiply(first, term.weight));
                term.radix = radix;
                if (!keeps_top)
                    continue;
            } else {
                term.is_top = !keeps_top && size_equal(size_multiply(term.stride, term.radix), top->stride);
            }
        }
        result = index_add(exprs, result, index_from_term(exprs, term));
    }
    return result;
}

static bool reads_window_indirectly(const Piece *piece, int rank) {
    for (int axis = 0; axis < rank; axis++)
        for (int i = 0; i < piece->at.axes[axis]->count; i++) {
            const Expr *variable = piece->at.axes[axis]->terms[i].variable;
            if (variable->window && variable != piece->window)
                return true;
        }
    return false;
}

/* Keeps the columns for which the index along `axis` lies in [begin, end), if they are adjacent. */
static Outcome narrow_window(Fuser *fuser, Piece *piece, int rank, int axis, Size begin, Size end) {
    Exprs *exprs = &fuser->lowering->exprs;
    const Index *index = piece->at.axes[axis];
    const Digit *top = NULL;
    for (int i = 0; i < index->count; i++)
        if (index->terms[i].variable == piece->window && index->terms[i].is_top)
            top = &index->terms[i];
    if (!top || piece->block.digit || reads_window_indirectly(piece, rank))
        return PIECE_CUT;
    Size zero = size_literal(exprs->sizes, 0), span = size_multiply(top->radix, top->weight);
    Size rest = size_subtract(index_highest(index), size_add(index->constant, size_subtract(span, top->weight)));
    Size base = index->constant; // from which the top digit counts. That of a part lies a little before it
    if (!size_is(rest, 0) && size_at_most(size_add(size_plus(rest, 1), size_modulo(base, top->weight)), top->weight))
        base = size_subtract(base, size_modulo(base, top->weight));
    Size from = size_maximum(size_subtract(begin, base), zero), to = size_minimum(size_subtract(end, base), span);
    bool outweighs_the_rest = size_at_most(size_plus(rest, 1), top->weight);
    if (!outweighs_the_rest || !size_divides(top->weight, from) || !size_divides(top->weight, to))
        return PIECE_CUT;
    Size first = size_divide(from, top->weight), radix = size_divide(size_subtract(to, from), top->weight);
    Size left = size_add(window_begin(piece->window), size_multiply(first, top->stride));
    piece->window = expr_window(exprs, fuser->column, left, size_multiply(radix, top->stride));
    for (int other = 0; other < rank; other++)
        piece->at.axes[other] = narrowed(exprs, piece->at.axes[other], top, piece->window, first, radix);
    return PIECE_KEPT;
}

/* Its blocks, if it falls into any, go to `blocks`. */
static Outcome slice_piece(Fuser *fuser, const Node *node, Piece *piece, Pieces *blocks) {
    Lowering *lowering = fuser->lowering;
    Exprs *exprs = &lowering->exprs;
    const Index **index = &piece->at.axes[node->axis];
    Size begin = node->start, count = node->shape.extents[node->axis];
    Size extent = node->operands[0]->shape.extents[node->axis];
    Division division;
    if (!size_is(count, 1) && node->step != 1) {
        Size step = lowering_literal(lowering, node->step);
        if (node->step < 0 || !index_divide_evenly(exprs, *index, step, &division))
            return PIECE_CUT;
        if (division.remainder->count)
            return cut_for_digit(fuser, piece, division.remainder);
        if (!size_equal(division.remainder->constant, size_modulo(begin, step)))
            return PIECE_DROPPED;
        *index = division.quotient;
        begin = size_divide(begin, step);
        extent = size_divide(extent, step);
    }
    Size end = size_add(begin, count), highest = index_highest(*index);
    if (size_at_most(end, (*index)->constant) || !size_at_most(begin, highest))
        return PIECE_DROPPED;
    bool inside = size_at_most(begin, (*index)->constant) && !size_at_most(end, highest);
    if (!inside && narrow_window(fuser, piece, node->shape.rank, node->axis, begin, end) == PIECE_CUT) {
        if (blocks_slice(fuser, piece, node->axis, begin, end, extent, blocks))
            return PIECE_IN_BLOCKS;
        bool is_digit = size_divides(count, begin) && index_divide_evenly(exprs, *index, count, &division);
        return is_digit ? cut_for_digit(fuser, piece, division.quotient) : PIECE_CUT;
    }
    *index = index_plus(exprs, *index, size_times(begin, -1));
    return PIECE_KEPT;
}

const char *fuse_view(Fuser *fuser, const Node *node, Pieces *result) {
    const Node *operand = node->operands[0];
    const Pieces *pieces = &fuser->pieces[operand->id];
    for (int p = 0; p < pieces->count; p++) {
        Piece piece = pieces->items[p];
        Outcome outcome = PIECE_KEPT;
        if (node->kind == NODE_RESHAPE)
            piece.at = tuple_reshape(&fuser->lowering->exprs, &piece.at, &operand->shape, &node->shape);
        else if (node->kind == NODE_SLICE)
            outcome = slice_piece(fuser, node, &piece, result);
        else
            for (int axis = 0; axis < node->shape.rank; axis++)
                piece.at.axes[axis] = pieces->items[p].at.axes[node->order[axis]];
        if (outcome == PIECE_CUT)
            return "it keeps neither a range of the product's columns nor one of a few regularly spaced parts";
        if (outcome == PIECE_KEPT)
            PUSH(fuser->lowering->scope, *result, piece);
    }
    return NULL;
}
