/* Slices that recur along the columns, such as the part of each head that is rotated, and their return to one piece. */
#include "codegen/fuse/epilogue.h"

static int64_t common_divisor(int64_t left, int64_t right) {
    for (int64_t rest; right != 0; right = rest) {
        rest = left % right;
        left = right;
    }
    return left;
}

static int64_t radix_of(Block block) { return block.digit->terms[0].radix->value; }

bool pieces_have_blocks(const Pieces *pieces) {
    for (int p = 0; p < pieces->count; p++)
        if (pieces->items[p].block.digit)
            return true;
    return false;
}

bool blocks_slice(Fuser *fuser, const Piece *piece, int axis, Size begin, Size end, Size extent, Pieces *result) {
    Lowering *lowering = fuser->lowering;
    Exprs *exprs = &lowering->exprs;
    if (piece->block.digit || piece->group != 1 || !size_is_literal(begin) || !size_is_literal(end) ||
        !size_is_literal(extent))
        return false;
    int64_t width = common_divisor(common_divisor(extent->value, end->value), begin->value);
    Division division;
    if (!index_divide_evenly(exprs, piece->at.axes[axis], lowering_literal(lowering, width), &division) ||
        division.quotient->count != 1)
        return false;
    Digit digit = division.quotient->terms[0];
    if (digit.variable != piece->window || digit.is_top || digit.radix->value > MOST_BLOCKS)
        return false;
    fuser->wants_blocks = true;
    if (!fuser->takes_blocks)
        return false;
    int64_t radix = size_pin(digit.radix), weight = size_pin(digit.weight),
            first = size_pin(division.quotient->constant);
    digit = (Digit){digit.variable, lowering_literal(lowering, size_pin(digit.stride)),
                    lowering_literal(lowering, radix), lowering_literal(lowering, 1)};
    for (int64_t value = 0; value < radix; value++) {
        int64_t start = (first + value * weight) * width;
        Piece part = *piece;
        part.block = (Block){index_from_term(exprs, digit), value};
        part.at.axes[axis] = index_plus(exprs, division.remainder, lowering_literal(lowering, start - begin->value));
        if (start >= begin->value && start < end->value)
            PUSH(lowering->scope, *result, part);
    }
    return true;
}

bool blocks_meet(Fuser *fuser, Block block, Block other) {
    if (!other.digit || (block.digit == other.digit && block.value == other.value))
        return true;
    if (block.digit == other.digit && (block.value ^ other.value) == 1 && radix_of(block) % 2 == 0)
        fuser_want_parts(fuser, block.digit->terms[0].stride, lowering_literal(fuser->lowering, 2));
    return false;
}

/* The piece of that block which lies first along the axis, or NULL. */
static Piece *first_in_block(const Pieces *pieces, int axis, Block block) {
    Piece *found = NULL;
    for (Piece *piece = pieces->items; piece < pieces->items + pieces->count; piece++)
        if (piece->value && piece->block.digit == block.digit && piece->block.value == block.value &&
            (!found || piece->at.axes[axis]->constant->value < found->at.axes[axis]->constant->value))
            found = piece;
    return found;
}

/* Leaves the whole in the first block's place, and the others without values. False if they make no whole. */
static bool merge_digit(Fuser *fuser, const Node *concat, const Pieces *pieces, Block block) {
    Exprs *exprs = &fuser->lowering->exprs;
    int axis = concat->axis;
    int64_t radix = radix_of(block);
    Piece *blocks[MOST_BLOCKS] = {0};
    for (block.value = 0; block.value < radix; block.value++)
        if (!(blocks[block.value] = first_in_block(pieces, axis, block)))
            return false;
    if (radix < 2)
        return false;
    Size step = size_subtract(blocks[1]->at.axes[axis]->constant, blocks[0]->at.axes[axis]->constant);
    for (int64_t value = 1; value < radix; value++) {
        Tuple expected = blocks[0]->at;
        expected.axes[axis] = index_plus(exprs, expected.axes[axis], size_times(step, value));
        if (size_within(step, 0) || !tuple_equal(&expected, &blocks[value]->at, concat->shape.rank))
            return false;
    }
    const Expr *chosen = blocks[radix - 1]->value;
    for (int64_t value = radix - 1; value > 0; value--) {
        const Expr *is_before = expr_of_index(exprs, EXPR_BELOW, block.digit, lowering_literal(fuser->lowering, value));
        if (blocks[value - 1]->value != blocks[value]->value)
            chosen = EXPR_OF(exprs, concat->type, OP_WHERE, is_before, blocks[value - 1]->value, chosen);
        blocks[value]->value = NULL;
    }
    blocks[0]->at.axes[axis] = index_add(exprs, blocks[0]->at.axes[axis], index_scale(exprs, block.digit, step));
    blocks[0]->value = chosen;
    blocks[0]->block = (Block){0};
    return true;
}

void blocks_merge(Fuser *fuser, const Node *concat, Pieces *pieces) {
    for (const Piece *piece = pieces->items; piece < pieces->items + pieces->count; piece++)
        while (piece->value && piece->block.digit && merge_digit(fuser, concat, pieces, piece->block))
            continue;
    int kept = 0;
    for (int p = 0; p < pieces->count; p++)
        if (pieces->items[p].value)
            pieces->items[kept++] = pieces->items[p];
    pieces->count = kept;
}

const Expr *block_test(Fuser *fuser, const Piece *piece) {
    Lowering *lowering = fuser->lowering;
    Exprs *exprs = &lowering->exprs;
    Size patch = lowering_literal(lowering, PATCH_COLUMNS);
    if (lowering->dag->convolution || !size_divides(patch, piece->block.digit->terms[0].stride) ||
        !size_divides(patch, window_begin(piece->window)))
        return NULL;
    return EXPR_OF(exprs, EVT_BOOL, OP_EQUAL, expr_of_index(exprs, EXPR_INTEGER, piece->block.digit, NULL),
                   expr_constant(exprs, EVT_I32, (double)piece->block.value));
}
