/* A size is a value, for the problem at hand, and a recipe that computes it for any other.
 *
 * Code decides on sizes only through the predicates below. They answer from the values and record a guard, so a plan
 * serves every problem for which its guards hold. Read `value` directly only for what leaves the result right either
 * way: messages, interpreting, and estimates of speed. */
#pragma once

#include "ir/size_step.h"
#include "support/map.h"

/* Equal recipes are one object, so pointers may be compared and hashed. */
typedef const struct SizeRecipe {
    struct Sizes *table;
    int step;
    int64_t value;
} * Size;

typedef struct Sizes {
    Scope *scope;
    LIST(SizeStep) steps;
    LIST(Size) recipes; // by step
    LIST(Guard) guards;
    Map known_steps, known_guards;
    bool wants_generality; // set for an export: serving many problems with one kernel comes before speed
} Sizes;

Sizes *sizes_create(Scope *scope);
Size size_literal(Sizes *table, int64_t value);
Size size_setting(Sizes *table, int64_t value);
Size size_tagged_setting(Sizes *table, int tag, int64_t value); // is no other tag's, even if the values agree
Size size_symbol(Sizes *table, SizeOp op, int argument, int axis, int64_t value);
bool size_is_literal(Size size);
bool size_is_literally(Size size, int64_t value); // for every problem, so it records no guard

/* Arithmetic. Fails if the result does not fit 64 bits. */
Size size_apply(SizeOp op, Size left, Size right);
static inline Size size_add(Size left, Size right) { return size_apply(SIZE_ADD, left, right); }
static inline Size size_subtract(Size left, Size right) { return size_apply(SIZE_SUBTRACT, left, right); }
static inline Size size_multiply(Size left, Size right) { return size_apply(SIZE_MULTIPLY, left, right); }
static inline Size size_divide(Size left, Size right) { return size_apply(SIZE_DIVIDE, left, right); }
static inline Size size_modulo(Size left, Size right) { return size_apply(SIZE_MODULO, left, right); }
static inline Size size_minimum(Size left, Size right) { return size_apply(SIZE_MINIMUM, left, right); }
static inline Size size_maximum(Size left, Size right) { return size_apply(SIZE_MAXIMUM, left, right); }
static inline Size size_plus(Size size, int64_t term) { return size_add(size, size_literal(size->table, term)); }
static inline Size size_times(Size size, int64_t by) { return size_multiply(size, size_literal(size->table, by)); }
Size size_divide_up(Size left, Size right);

/* Predicates. */
bool size_equal(Size left, Size right);
bool size_at_most(Size left, Size right);
bool size_divides(Size divisor, Size size); // zero divides nothing
static inline bool size_is(Size size, int64_t value) { return size_equal(size, size_literal(size->table, value)); }
static inline bool size_within(Size size, int64_t most) { return size_at_most(size, size_literal(size->table, most)); }
/* For a choice that affects only speed, and that an export therefore makes once for all its problems. */
static inline bool size_is_small(Size size, int64_t limit) {
    return size->table->wants_generality ? size->value <= limit : size_at_most(size, size_literal(size->table, limit));
}
int64_t size_pin(Size size); // the value, which the plan then requires
