/* Reductions of fused values: finished within a tile where they fit one, else started there. */
#include "codegen/fuse/pieces.h"

enum { MOST_EXCHANGED_KEYS = 8 };

/* What one piece's digits do in a reduction. */
typedef struct DigitRoles {
    const Index *reduced; // those along reduced axes, with weight 1
    bool keeps_row, keeps_column;
    bool is_tangled; // a reshape has mixed them up
} DigitRoles;

static DigitRoles sort_digits(Fuser *fuser, const Reducing *reducing, const Piece *piece) {
    Exprs *exprs = &fuser->lowering->exprs;
    DigitRoles digits = {index_zero(exprs)};
    for (int axis = 0; axis < reducing->node->shape.rank; axis++)
        for (int i = 0; i < piece->at.axes[axis]->count; i++) {
            Digit term = piece->at.axes[axis]->terms[i];
            digits.is_tangled |= term.variable->kind != EXPR_COORDINATE && term.variable != piece->window;
            if (reducing->axes >> axis & 1) {
                term.weight = term.stride; // adjacent digits then join
                digits.reduced = index_add(exprs, digits.reduced, index_from_term(exprs, term));
            } else {
                digits.keeps_row |= term.variable == fuser->row;
                digits.keeps_column |= term.variable == piece->window;
            }
        }
    return digits;
}

static bool holds_rows(const Fuser *fuser, int64_t columns) {
    Size row = fuser->column->extent;
    if (!fuser->spans_cluster)
        return size_within(row, columns);
    return size_within(row, columns * fuser->offered->most_across) &&
           !size_within(row, columns * (fuser->offered->least_across - 1));
}

/* Keeps the tile widths that hold whole groups, or all columns; false, changing nothing, if there are none. */
static bool require_width(Fuser *fuser, int group) {
    unsigned widths = 0;
    for (int chunks = 1; chunks <= 4; chunks++) {
        int columns = 64 * chunks / fuser->parts.count;
        if (fuser->widths >> chunks & 1 && (group == WHOLE_TILE ? holds_rows(fuser, columns) : columns % group == 0))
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
    if (!digits->keeps_column && !fuser->lowering->defers_rows && require_width(fuser, WHOLE_TILE))
        return true;
    if ((window == fuser->column && !digits->keeps_column) ||
        !size_at_most(term->radix, lowering_literal(fuser->lowering, 256)))
        return false;
    *group = (int)size_pin(term->radix);
    return *group % 8 == 0 && size_divides(term->radix, window_begin(window)) && require_width(fuser, *group);
}

static Tuple result_element(const Reducing *reducing, const Piece *piece) {
    Tuple at = piece->at;
    for (int axis = 0; axis < reducing->node->shape.rank; axis++)
        if (reducing->axes >> axis & 1)
            at.axes[axis] = reducing->place;
    return at;
}

/* One reduction for each set of pieces that go to the same elements of the result. */
static Pieces gather_reductions(Fuser *fuser, const Reducing *reducing, Reach reach, int group) {
    Exprs *exprs = &fuser->lowering->exprs;
    const Node *operand = reducing->node->operands[0];
    const Pieces *pieces = reducing->pieces;
    KernelReduction **reductions = NEW(exprs->scope, KernelReduction *, pieces->count);
    Pieces results = {0};
    for (int p = 0; p < pieces->count; p++) {
        const Piece *piece = &pieces->items[p];
        Tuple at = result_element(reducing, piece);
        int found = 0;
        while (found < results.count && !tuple_equal(&results.items[found].at, &at, reducing->node->shape.rank))
            found++;
        if (found == results.count) {
            PUSH(exprs->scope, results, (Piece){at, piece->window, group});
            reductions[found] = reduction_create(exprs, reducing->reducer, reach, piece->window, reducing->node->name);
            reductions[found]->group = group;
            reductions[found]->count = reducing->count;
            reductions[found]->is_lookup = reducing->node->kind == NODE_GATHER;
        }
        Contribution contribution = {piece->value};
        if (reducer_finds_position(reducing->reducer))
            contribution.position = expr_of_index(
                exprs, EXPR_INTEGER, tuple_flatten(exprs, &piece->at, &operand->shape, reducing->axes), NULL);
        reduction_contribute(exprs, reductions[found], contribution);
    }
    for (int i = 0; i < results.count; i++)
        results.items[i].value = expr_reduced(exprs, reductions[i], false);
    return results;
}

/* Each element of the result must come from one reduction: concatenated pieces can reach it by different indices. */
static bool covers_result(const Fuser *fuser, const Reducing *reducing, const Pieces *results,
                          const DigitRoles *digits) {
    Sizes *sizes = fuser->lowering->sizes;
    Size per_piece = size_literal(sizes, 1),
         expected = axes_count(sizes, &reducing->node->operands[0]->shape, reducing->axes);
    for (int i = 0; i < digits->reduced->count; i++)
        per_piece = size_multiply(per_piece, digits->reduced->terms[i].radix);
    for (int i = 0; i < results->count; i++)
        if (!size_equal(size_times(per_piece, results->items[i].value->reduction->contributions.count), expected))
            return false;
    return true;
}

static void add_partials(Fuser *fuser, const Reducing *reducing, Reach reach, const Pieces *results,
                         const DigitRoles *digits) {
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
             (Partial){reducing->node, results->items[i].value->reduction, results->items[i].at, rest, count});
}

/* A sum, maximum or minimum over parts alone is a few maps. */
static const char *combine_in_thread(Fuser *fuser, const Reducing *reducing, Pieces *results) {
    static const Op combiners[] = {[REDUCE_SUM] = OP_ADD, [REDUCE_MAX] = OP_MAXIMUM, [REDUCE_MIN] = OP_MINIMUM};
    Exprs *exprs = &fuser->lowering->exprs;
    if ((int)reducing->reducer >= COUNT_OF(combiners))
        return "it reduces over neither all rows, all columns, nor a multiple of 8 adjacent columns";
    for (int i = 0; i < results->count; i++) {
        Piece *piece = &results->items[i];
        const KernelReduction *reduction = piece->value->reduction;
        piece->value =
            reducing->reducer == REDUCE_SUM ? expr_constant(exprs, type_widened(reducing->node->type), 0) : NULL;
        for (int j = 0; j < reduction->contributions.count; j++) {
            const Expr *next = reduction->contributions.items[j].value;
            Expr combined = {EXPR_MAP, type_widened(reducing->node->type), (int)combiners[reducing->reducer],
                             .operands = {piece->value, next}};
            piece->value = piece->value ? expr_intern(exprs, combined) : next;
        }
    }
    return NULL;
}

const char *fuse_reducing(Fuser *fuser, const Reducing *reducing, Pieces *result) {
    const Pieces *pieces = reducing->pieces;
    const Expr *window = pieces->items[0].window;
    DigitRoles digits = sort_digits(fuser, reducing, &pieces->items[0]);
    for (int p = 0; p < pieces->count; p++) {
        const Piece *piece = &pieces->items[p];
        DigitRoles others = sort_digits(fuser, reducing, piece);
        if (piece->group != pieces->items[0].group || (piece->group != 1 && others.reduced->count))
            return "it reduces the results of another reduction";
        if (others.is_tangled || piece->window != window || !index_equal(others.reduced, digits.reduced))
            return "its axes do not line up with the product's rows and columns";
    }

    int group = pieces->items[0].group;
    digits.keeps_row |= fuser->lowering->options->invariant && size_is(fuser->row->extent, 1); // it has no digit
    Reach reach = digits.keeps_column ? REACH_COLUMN : digits.keeps_row ? REACH_ROW : REACH_TILE;
    bool in_thread = group != 1 || (digits.reduced->count == 0 && reach == REACH_COLUMN && digits.keeps_row);
    bool in_tile = !in_thread && fits_a_tile(fuser, &digits, window, &group);
    if (in_tile) {
        reach = group == WHOLE_TILE ? REACH_ROW : REACH_GROUP;
    } else if (!in_thread && digits.keeps_column && digits.keeps_row) {
        if (digits.reduced->count == 1 && digits.reduced->terms[0].variable == window)
            fuser_want_parts(fuser, digits.reduced->terms[0].stride, digits.reduced->terms[0].radix);
        return "it reduces over neither all rows, all columns, nor a multiple of 8 adjacent columns that fits a tile";
    }
    if (!in_thread && reach >= REACH_COLUMN && dag_raggedness(fuser->lowering->dag) == RAGGED_ROWS)
        return "it reduces over rows whose tiles depend on the offsets";
    if (in_tile && reach == REACH_ROW && fuser->spans_cluster && reducing->count > MOST_EXCHANGED_KEYS)
        return "it keeps too many elements for a cluster to exchange";
    fuser->wants_cluster |= !in_tile && reducing->count && reach == REACH_ROW;
    if (!in_tile && reducing->count)
        return "it ranks elements that no one tile holds along a row";
    if (!in_thread && !in_tile && fuser->is_deferred[reducing->node->id])
        return "its rows are wider than the kernel holds, and are used again";
    Pieces results = gather_reductions(fuser, reducing, reach, in_tile || in_thread ? group : 1);
    if (!covers_result(fuser, reducing, &results, &digits))
        return "its axes do not line up with the product's rows and columns";
    for (int i = 0; in_tile && i < results.count; i++)
        ((KernelReduction *)results.items[i].value->reduction)->spans_cluster =
            fuser->spans_cluster && reach == REACH_ROW;
    if (!in_thread && !in_tile) {
        add_partials(fuser, reducing, reach, &results, &digits);
        return NULL;
    }
    *result = results;
    return in_thread ? combine_in_thread(fuser, reducing, result) : NULL;
}

bool *fuser_find_partials(const Fuser *fuser) {
    bool *is_partial = NEW(fuser->lowering->scope, bool, fuser->lowering->dag->nodes.count);
    for (int i = 0; i < fuser->partials.count; i++)
        is_partial[fuser->partials.items[i].node->id] = true;
    return is_partial;
}

const char *fuse_reduce(Fuser *fuser, const Node *node, Pieces *result) {
    const Index *zero = index_zero(&fuser->lowering->exprs);
    return fuse_reducing(
        fuser, &(Reducing){node, &fuser->pieces[node->operands[0]->id], node->reducer, node->axes, zero}, result);
}
