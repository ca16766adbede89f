/* Reductions of fused values: finished within a tile where they fit one, else started there. */
#include "codegen/fuse/pieces.h"

/* What one piece's digits do in a reduction. */
typedef struct DigitRoles {
    const Index *reduced; // those along reduced axes, with weight 1
    bool keeps_row, keeps_column;
    bool is_tangled; // a reshape has mixed them up
} DigitRoles;

static DigitRoles sort_digits(Fuser *fuser, const Node *node, const Piece *piece) {
    Exprs *exprs = &fuser->lowering->exprs;
    DigitRoles digits = {index_zero(exprs)};
    for (int axis = 0; axis < node->shape.rank; axis++)
        for (int i = 0; i < piece->at.axes[axis]->count; i++) {
            Digit term = piece->at.axes[axis]->terms[i];
            digits.is_tangled |= term.variable->kind != EXPR_COORDINATE && term.variable != piece->window;
            if (node->axes >> axis & 1) {
                term.weight = term.stride; // adjacent digits then join
                digits.reduced = index_add(exprs, digits.reduced, index_from_term(exprs, term));
            } else {
                digits.keeps_row |= term.variable == fuser->row;
                digits.keeps_column |= term.variable == piece->window;
            }
        }
    return digits;
}

/* Keeps the tile widths that hold whole groups, or all columns; false, changing nothing, if there are none. */
static bool require_width(Fuser *fuser, int group) {
    unsigned widths = 0;
    for (int chunks = 1; chunks <= 4; chunks++) {
        int columns = 64 * chunks / fuser->parts.count;
        if (fuser->widths >> chunks & 1 &&
            (group == WHOLE_TILE ? size_at_most(fuser->column->extent, lowering_literal(fuser->lowering, columns))
                                 : columns % group == 0))
            widths |= 1U << chunks;
    }
    fuser->widths = widths ? widths : fuser->widths;
    return widths;
}

/* Whether a tile finishes the reduction, and then over how many columns. */
static bool fits_a_tile(Fuser *fuser, const DigitRoles *digits, const Expr *window, int *group) {
    const Digit *term = digits->reduced->terms;
    if (digits->reduced->count != 1 || term->variable != window || !size_is(term->stride, 1))
        return false;
    *group = WHOLE_TILE;
    if (!digits->keeps_column && require_width(fuser, WHOLE_TILE))
        return true;
    if ((window == fuser->column && !digits->keeps_column) ||
        !size_at_most(term->radix, lowering_literal(fuser->lowering, 256)))
        return false;
    *group = (int)size_pin(term->radix);
    return *group % 8 == 0 && size_divides(term->radix, window_begin(window)) && require_width(fuser, *group);
}

static Tuple result_element(Exprs *exprs, const Node *node, const Piece *piece) {
    Tuple at = piece->at;
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (node->axes >> axis & 1)
            at.axes[axis] = index_zero(exprs);
    return at;
}

/* One reduction for each set of pieces that go to the same elements of the result. */
static Pieces gather_reductions(Fuser *fuser, const Node *node, Reach reach, int group) {
    Exprs *exprs = &fuser->lowering->exprs;
    const Node *operand = node->operands[0];
    const Pieces *pieces = &fuser->pieces[operand->id];
    KernelReduction *reductions[MOST_PIECES] = {0};
    Pieces results = {0};
    for (int p = 0; p < pieces->count; p++) {
        const Piece *piece = &pieces->items[p];
        Tuple at = result_element(exprs, node, piece);
        int found = 0;
        while (found < results.count && !tuple_equal(&results.items[found].at, &at, node->shape.rank))
            found++;
        if (found == results.count) {
            PUSH(exprs->scope, results, (Piece){at, piece->window, group});
            reductions[found] = reduction_create(exprs, node->reducer, reach, piece->window, node->name);
            reductions[found]->group = group;
        }
        Contribution contribution = {piece->value};
        if (reducer_finds_position(node->reducer))
            contribution.position =
                expr_of_index(exprs, EXPR_INTEGER, tuple_flatten(exprs, &piece->at, &operand->shape, node->axes), NULL);
        reduction_contribute(exprs, reductions[found], contribution);
    }
    for (int i = 0; i < results.count; i++)
        results.items[i].value = expr_reduced(exprs, reductions[i], false);
    return results;
}

/* Each element of the result must come from one reduction: concatenated pieces can reach it by different indices. */
static bool covers_result(const Fuser *fuser, const Node *node, const Pieces *results, const DigitRoles *digits) {
    Sizes *sizes = fuser->lowering->sizes;
    Size per_piece = size_literal(sizes, 1), expected = axes_count(sizes, &node->operands[0]->shape, node->axes);
    for (int i = 0; i < digits->reduced->count; i++)
        per_piece = size_multiply(per_piece, digits->reduced->terms[i].radix);
    for (int i = 0; i < results->count; i++)
        if (!size_equal(size_times(per_piece, results->items[i].value->reduction->contributions.count), expected))
            return false;
    return true;
}

static void add_partials(Fuser *fuser, const Node *node, Reach reach, const Pieces *results, const DigitRoles *digits) {
    Lowering *lowering = fuser->lowering;
    const Index *rest = index_zero(&lowering->exprs);
    Size count = lowering_literal(lowering, 1);
    for (int i = 0; i < digits->reduced->count; i++) {
        Digit term = digits->reduced->terms[i];
        if ((term.variable == fuser->row && reach != REACH_ROW) || (term.variable->window && reach != REACH_COLUMN))
            continue;
        term.weight = count;
        rest = index_add(&lowering->exprs, rest, index_from_term(&lowering->exprs, term));
        count = size_multiply(count, term.radix);
    }
    for (int i = 0; i < results->count; i++)
        PUSH(lowering->scope, fuser->partials,
             (Partial){node, results->items[i].value->reduction, results->items[i].at, rest, count});
}

/* A sum, maximum or minimum over parts alone is a few maps. */
static const char *combine_in_thread(Fuser *fuser, const Node *node, Pieces *results) {
    static const Op combiners[] = {[REDUCE_SUM] = OP_ADD, [REDUCE_MAX] = OP_MAXIMUM, [REDUCE_MIN] = OP_MINIMUM};
    Exprs *exprs = &fuser->lowering->exprs;
    if ((int)node->reducer >= COUNT_OF(combiners))
        return "it reduces over neither all rows, all columns, nor a multiple of 8 adjacent columns";
    for (int i = 0; i < results->count; i++) {
        Piece *piece = &results->items[i];
        const KernelReduction *reduction = piece->value->reduction;
        piece->value = node->reducer == REDUCE_SUM ? expr_constant(exprs, node->type, 0) : NULL;
        for (int j = 0; j < reduction->contributions.count; j++) {
            const Expr *next = reduction->contributions.items[j].value;
            Expr combined = {EXPR_MAP, node->type, (int)combiners[node->reducer], .operands = {piece->value, next}};
            piece->value = piece->value ? expr_intern(exprs, combined) : next;
        }
    }
    return NULL;
}

const char *fuse_reduce(Fuser *fuser, const Node *node, Pieces *result) {
    const Pieces *pieces = &fuser->pieces[node->operands[0]->id];
    const Expr *window = pieces->items[0].window;
    DigitRoles digits = sort_digits(fuser, node, &pieces->items[0]);
    for (int p = 0; p < pieces->count; p++) {
        const Piece *piece = &pieces->items[p];
        DigitRoles others = sort_digits(fuser, node, piece);
        if (piece->group != 1)
            return "it reduces the results of another reduction";
        if (others.is_tangled || piece->window != window || !index_equal(others.reduced, digits.reduced))
            return "its axes do not line up with the product's rows and columns";
    }

    int group = 1;
    Reach reach = digits.keeps_column ? REACH_COLUMN : digits.keeps_row ? REACH_ROW : REACH_TILE;
    bool in_thread = digits.reduced->count == 0 && reach == REACH_COLUMN && digits.keeps_row;
    bool in_tile = !in_thread && fits_a_tile(fuser, &digits, window, &group);
    if (in_tile) {
        reach = group == WHOLE_TILE ? REACH_ROW : REACH_GROUP;
    } else if (!in_thread && digits.keeps_column && digits.keeps_row) {
        if (digits.reduced->count == 1 && digits.reduced->terms[0].variable == window)
            fuser_want_parts(fuser, digits.reduced->terms[0].stride, digits.reduced->terms[0].radix);
        return "it reduces over neither all rows, all columns, nor a multiple of 8 adjacent columns that fits a tile";
    }
    Pieces results = gather_reductions(fuser, node, reach, in_tile ? group : 1);
    if (!covers_result(fuser, node, &results, &digits))
        return "its axes do not line up with the product's rows and columns";
    if (!in_thread && !in_tile) {
        add_partials(fuser, node, reach, &results, &digits);
        return NULL;
    }
    *result = results;
    return in_thread ? combine_in_thread(fuser, node, result) : NULL;
}
