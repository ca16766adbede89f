/* Arithmetic on indices. It keeps digits apart where sizes divide evenly, and joins them again where they meet. */
#pragma once

#include "codegen/scalar/expr.h"

const Index *index_constant(Exprs *exprs, Size constant);
const Index *index_zero(Exprs *exprs);
const Index *index_from_term(Exprs *exprs, Digit term);

/* The whole variable; zero if that is its only value. */
const Index *index_of(Exprs *exprs, const Expr *variable);

const Index *index_add(Exprs *exprs, const Index *left, const Index *right);
const Index *index_plus(Exprs *exprs, const Index *index, Size constant);
const Index *index_scale(Exprs *exprs, const Index *index, Size factor);
/* The same value as a variable of its own. No sum joins it to other digits, as one would for only some sizes. */
const Index *index_apart(Exprs *exprs, const Index *index, Size bound);

bool index_equal(const Index *left, const Index *right);

/* The greatest value of an index whose weights are positive; the least is its constant. */
Size index_highest(const Index *index);

typedef struct Division {
    const Index *quotient, *remainder;
} Division;

/* Divides digit by digit. False if a carry would cross from one result to the other. */
bool index_divide_evenly(Exprs *exprs, const Index *index, Size divisor, Division *result);

/* Always succeeds, if need be through a new variable. The index is below `bound`, a multiple of the divisor. */
Division index_divide(Exprs *exprs, const Index *index, Size bound, Size divisor);

/* Between a tuple and its position in C order among the axes in the mask `axes`. Other axes are ignored, or zero. */
#define ALL_AXES (~0U)
const Index *tuple_flatten(Exprs *exprs, const Tuple *tuple, const Shape *shape, unsigned axes);
Tuple tuple_unflatten(Exprs *exprs, const Index *position, const Shape *shape, unsigned axes);
Size axes_count(Sizes *sizes, const Shape *shape, unsigned axes);

Tuple tuple_reshape(Exprs *exprs, const Tuple *tuple, const Shape *from, const Shape *to);

/* Where an operand of shape `to` is read for the element `tuple` of its broadcast to `from`. */
Tuple tuple_unbroadcast(Exprs *exprs, const Tuple *tuple, const Shape *from, const Shape *to);

/* The element of a view's operand that is this one of the view. */
Tuple tuple_behind_view(Exprs *exprs, const Node *view, const Tuple *tuple);

bool tuple_equal(const Tuple *left, const Tuple *right, int rank);

/* In elements from the start of the buffer, which holds a tensor of that shape. */
const Index *buffer_offset(Exprs *exprs, const Buffer *buffer, const Tuple *tuple, const Shape *shape);
