#include "codegen/scalar/index.h"

#include <stdlib.h>
#include <string.h>

/* These only enable shortcuts, so a "no" needs no guard, and the plan serves more problems without one. */
static bool known_equal(Size left, Size right) { return left->value == right->value && size_equal(left, right); }
static bool known_to_be(Size size, int64_t value) { return size->value == value && size_is(size, value); }
static bool known_to_divide(Size divisor, Size size) {
    return divisor->value > 0 && size->value % divisor->value == 0 && size_divides(divisor, size);
}

/* A 0 or 1 is worth a guard: as a literal it takes an instruction out of every address. */
static Size literal_if_trivial(Size size) {
    return known_to_be(size, 0) || known_to_be(size, 1) ? size_literal(size->table, size->value) : size;
}

static int compare_terms(const void *left, const void *right) {
    const Digit *a = left, *b = right;
    if (a->variable != b->variable)
        return a->variable->id - b->variable->id;
    if (a->stride->value != b->stride->value)
        return a->stride->value < b->stride->value ? -1 : 1;
    return a->weight->step - b->weight->step;
}

static bool continues(const Digit *low, const Digit *high) {
    return low->variable == high->variable && known_equal(high->stride, size_multiply(low->stride, low->radix)) &&
           known_equal(high->weight, size_multiply(low->weight, low->radix));
}

static Index *index_with_room(Exprs *exprs, Size constant, int64_t terms) {
    Index *index = scope_allocate(exprs->scope, 1, sizeof(Index) + (size_t)terms * sizeof(Digit));
    index->constant = constant;
    return index;
}

static const Index *normalise(Exprs *exprs, Index *index) {
    qsort(index->terms, (size_t)index->count, sizeof(Digit), compare_terms);
    int64_t kept = 0;
    for (int64_t i = 0; i < index->count; i++) {
        Digit term = index->terms[i], *last = kept ? &index->terms[kept - 1] : NULL;
        term.weight = literal_if_trivial(term.weight);
        if (term.weight->value == 0)
            continue;
        if (last && continues(last, &term)) {
            last->is_top = term.is_top;
            bool whole = term.is_top && known_to_be(last->stride, 1);
            last->radix = whole ? term.variable->extent : size_multiply(last->radix, term.radix);
        } else {
            index->terms[kept++] = term;
        }
    }
    index->count = kept;
    void **slot = map_slot(&exprs->known_indices, index, sizeof(Index) + (size_t)kept * sizeof(Digit));
    if (!*slot)
        *slot = index;
    return *slot;
}

const Index *index_constant(Exprs *exprs, Size constant) {
    return normalise(exprs, index_with_room(exprs, constant, 0));
}

const Index *index_zero(Exprs *exprs) { return index_constant(exprs, size_literal(exprs->sizes, 0)); }

const Index *index_from_term(Exprs *exprs, Digit term) {
    Index *index = index_with_room(exprs, size_literal(exprs->sizes, 0), 1);
    index->terms[index->count++] = term;
    return normalise(exprs, index);
}

const Index *index_of(Exprs *exprs, const Expr *variable) {
    Size one = size_literal(exprs->sizes, 1);
    if (known_to_be(variable->extent, 1))
        return index_zero(exprs);
    return index_from_term(exprs, (Digit){variable, one, variable->extent, one, true});
}

const Index *index_add(Exprs *exprs, const Index *left, const Index *right) {
    Index *sum = index_with_room(exprs, size_add(left->constant, right->constant), left->count + right->count);
    memcpy(sum->terms, left->terms, (size_t)left->count * sizeof(Digit));
    memcpy(sum->terms + left->count, right->terms, (size_t)right->count * sizeof(Digit));
    sum->count = left->count + right->count;
    return normalise(exprs, sum);
}

const Index *index_plus(Exprs *exprs, const Index *index, Size constant) {
    return index_add(exprs, index, index_constant(exprs, constant));
}

const Index *index_scale(Exprs *exprs, const Index *index, Size factor) {
    Index *scaled = index_with_room(exprs, size_multiply(index->constant, factor), index->count);
    for (; scaled->count < index->count; scaled->count++) {
        scaled->terms[scaled->count] = index->terms[scaled->count];
        scaled->terms[scaled->count].weight = size_multiply(index->terms[scaled->count].weight, factor);
    }
    return normalise(exprs, scaled);
}

bool index_equal(const Index *left, const Index *right) {
    bool equal = left->count == right->count && known_equal(left->constant, right->constant);
    for (int i = 0; equal && i < left->count; i++) {
        const Digit *a = &left->terms[i], *b = &right->terms[i];
        equal = a->variable == b->variable && known_equal(a->stride, b->stride) && known_equal(a->radix, b->radix) &&
                known_equal(a->weight, b->weight);
    }
    return equal;
}

Size index_highest(const Index *index) {
    Size highest = index->constant;
    for (int i = 0; i < index->count; i++)
        highest = size_add(highest, size_multiply(size_plus(index->terms[i].radix, -1), index->terms[i].weight));
    return highest;
}

/* size / divisor, for a divisor that divides it. Undoing a multiplication keeps recipes short and literals literal. */
static Size exact_quotient(Size size, Size divisor) {
    const Sizes *table = size->table;
    SizeStep step = table->steps.items[size->step];
    if (known_equal(size, divisor))
        return size_literal(size->table, 1);
    if (step.op == SIZE_MULTIPLY && (step.left == divisor->step || step.right == divisor->step))
        return table->recipes.items[step.left == divisor->step ? step.right : step.left];
    return size_divide(size, divisor);
}

static bool divide_term(Digit term, Size divisor, Index *quotient, Index *remainder) {
    Size one = size_literal(divisor->table, 1);
    if (term.weight->value < 0 || !size_at_most(one, term.weight))
        return false;
    if (known_to_divide(divisor, term.weight)) {
        term.weight = exact_quotient(term.weight, divisor);
        quotient->terms[quotient->count++] = term;
    } else if ((term.radix->value - 1) * term.weight->value < divisor->value) { // the caller guards the sum
        remainder->terms[remainder->count++] = term;
    } else {
        if (!known_to_divide(term.weight, divisor))
            return false;
        Size low = exact_quotient(divisor, term.weight);
        if (!known_to_divide(low, term.radix))
            return false;
        remainder->terms[remainder->count++] = (Digit){term.variable, term.stride, low, term.weight, false};
        quotient->terms[quotient->count++] =
            (Digit){term.variable, size_multiply(term.stride, low), exact_quotient(term.radix, low), one, term.is_top};
    }
    return true;
}

bool index_divide_evenly(Exprs *exprs, const Index *index, Size divisor, Division *result) {
    Index *quotient = index_with_room(exprs, literal_if_trivial(size_divide(index->constant, divisor)), index->count);
    Index *remainder = index_with_room(exprs, literal_if_trivial(size_modulo(index->constant, divisor)), index->count);
    for (int i = 0; i < index->count; i++)
        if (!divide_term(index->terms[i], divisor, quotient, remainder))
            return false;
    if (!size_at_most(size_plus(index_highest(remainder), 1), divisor))
        return false;
    *result = (Division){normalise(exprs, quotient), normalise(exprs, remainder)};
    return true;
}

const Index *index_apart(Exprs *exprs, const Index *index, Size bound) {
    return index_of(exprs, expr_of_index(exprs, EXPR_POSITION, index, bound));
}

Division index_divide(Exprs *exprs, const Index *index, Size bound, Size divisor) {
    Division result = {0};
    if (!index_divide_evenly(exprs, index, divisor, &result)) {
        if (!index_divide_evenly(exprs, index_apart(exprs, index, bound), divisor, &result))
            fail(exprs->scope, EVT_ERROR_INTERNAL, "an index's bound is no multiple of its divisor");
    }
    return result;
}

Size axes_count(Sizes *sizes, const Shape *shape, unsigned axes) {
    Size count = size_literal(sizes, 1);
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1)
            count = size_multiply(count, shape->extents[axis]);
    return count;
}

const Index *tuple_flatten(Exprs *exprs, const Tuple *tuple, const Shape *shape, unsigned axes) {
    const Index *position = index_zero(exprs);
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1)
            position = index_add(exprs, index_scale(exprs, position, shape->extents[axis]), tuple->axes[axis]);
    return position;
}

Tuple tuple_unflatten(Exprs *exprs, const Index *position, const Shape *shape, unsigned axes) {
    Tuple tuple = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (known_to_be(shape->extents[axis], 1))
            axes &= ~(1U << axis);
    for (int axis = shape->rank; axis-- > 0;) {
        unsigned outer = axes & ((1U << axis) - 1);
        if (!(axes >> axis & 1)) {
            tuple.axes[axis] = index_zero(exprs);
        } else if (!outer) {
            tuple.axes[axis] = position;
        } else {
            Size bound = axes_count(exprs->sizes, shape, outer | 1U << axis);
            Division division = index_divide(exprs, position, bound, shape->extents[axis]);
            tuple.axes[axis] = division.remainder;
            position = division.quotient;
        }
    }
    return tuple;
}

/* Axes that both shapes have at their ends keep their indices, so no guard ties their sizes to the others'. */
Tuple tuple_reshape(Exprs *exprs, const Tuple *tuple, const Shape *from, const Shape *to) {
    int leading = 0, trailing = 0, most = from->rank < to->rank ? from->rank : to->rank;
    while (leading < most && known_equal(from->extents[leading], to->extents[leading]))
        leading++;
    while (leading + trailing < most &&
           known_equal(from->extents[from->rank - 1 - trailing], to->extents[to->rank - 1 - trailing]))
        trailing++;
    unsigned after_leading = ALL_AXES << leading;
    const Index *position = tuple_flatten(exprs, tuple, from, after_leading & ~(ALL_AXES << (from->rank - trailing)));
    Tuple result = tuple_unflatten(exprs, position, to, after_leading & ~(ALL_AXES << (to->rank - trailing)));
    for (int axis = 0; axis < leading; axis++)
        result.axes[axis] = tuple->axes[axis];
    for (int back = 1; back <= trailing; back++)
        result.axes[to->rank - back] = tuple->axes[from->rank - back];
    return result;
}

Tuple tuple_unbroadcast(Exprs *exprs, const Tuple *tuple, const Shape *from, const Shape *to) {
    Tuple result = {0};
    for (int axis = 0; axis < to->rank; axis++) {
        int outer_axis = axis + from->rank - to->rank;
        bool repeats = !size_equal(to->extents[axis], from->extents[outer_axis]);
        result.axes[axis] = repeats ? index_zero(exprs) : tuple->axes[outer_axis];
    }
    return result;
}

Tuple tuple_behind_view(Exprs *exprs, const Node *view, const Tuple *tuple) {
    const Shape *behind = &view->operands[0]->shape;
    if (view->kind == NODE_RESHAPE || view->kind == NODE_BROADCAST)
        return (view->kind == NODE_RESHAPE ? tuple_reshape : tuple_unbroadcast)(exprs, tuple, &view->shape, behind);
    Tuple at = *tuple;
    for (int axis = 0; view->kind == NODE_PERMUTE && axis < view->shape.rank; axis++)
        at.axes[view->order[axis]] = tuple->axes[axis];
    if (view->kind == NODE_SLICE)
        at.axes[view->axis] = index_plus(
            exprs, index_scale(exprs, tuple->axes[view->axis], size_literal(exprs->sizes, view->step)), view->start);
    return at;
}

bool tuple_equal(const Tuple *left, const Tuple *right, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (!index_equal(left->axes[axis], right->axes[axis]))
            return false;
    return true;
}

const Index *buffer_offset(Exprs *exprs, const Buffer *buffer, const Tuple *tuple, const Shape *shape) {
    if (buffer->argument == WORKSPACE)
        return tuple_flatten(exprs, tuple, shape, ALL_AXES);
    const Index *offset = index_zero(exprs);
    for (int axis = 0; axis < shape->rank; axis++)
        if (!known_to_be(shape->extents[axis], 1))
            offset = index_add(exprs, offset, index_scale(exprs, tuple->axes[axis], buffer->strides[axis]));
    return offset;
}
