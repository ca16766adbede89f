/* Writes a random program, one statement at a time. The front end judges each, so no typing rule is repeated here. */
#pragma once

#include "fuzz/case.h"
#include "fuzz/dice.h"

/* From this many columns on, programs tend to begin with a norm. */
enum { WIDE_ROW = 640 };

typedef struct Extents {
    int rank;
    int64_t along[EVT_MAX_RANK];
} Extents;

int64_t extents_count(const Extents *shape);

/* The indices of a subscript that has `index` at that axis: ":, :, index". */
const char *subscript_text(Scope *scope, int axis, const char *index);

/* A named value that depends on accum. */
typedef struct Known {
    const char *name;
    evt_type kind; // f32, i32, i64 or bool
    Extents shape;
    double magnitude; // a guess at its typical size, to keep functions where they are neither flat nor infinite
} Known;

typedef struct Author {
    Scope *scope;
    Dice *dice;
    FuzzCase *fuzz_case;
    LIST(const Known *) values; // accum is the first
    LIST(const Known *) outputs;
} Author;

Author author_create(Scope *scope, Dice *dice, FuzzCase *fuzz_case);

/* Of A, B or CONV_ACCUM. */
Extents author_shape(const Author *author, int place);

/* Whether the case is well formed as it stands. `dag` may be NULL. */
bool author_accepts(const Author *author, const Dag **dag);

/* NULL, with nothing added, if there is no room. */
Statement *author_append(Author *author, Role role, const char *name, evt_type type, const char *text);

/* Adds an assignment. NULL, with nothing added, if it is ill typed or too large. */
const Known *author_assign(Author *author, double magnitude, const char *format, ...) PRINTF_LIKE(3);

evt_type author_any_type(Author *author);

/* One of the value's axes: the last, more often than not. */
int author_pick_axis(Author *author, const Known *value);

/* Declares a tensor, and returns its name, which begins with that letter. */
const char *author_declare(Author *author, Role role, char letter, evt_type type, const Extents *shape);

/* Declares an input, and returns its name. */
const char *author_input(Author *author, evt_type type, const Extents *shape);

/* An expression that broadcasts to the value's shape: an earlier value, an input, a view of one, a position... */
const char *author_partner(Author *author, const Known *value, bool is_integer);

/* Integers of that shape, nearly all within the extent. The input that they come from is the first statement added. */
const char *author_places(Author *author, const Extents *shape, int64_t extent);

/* Declares what the offsets come from, and returns their expression. */
const char *author_offsets(Author *author);

/* The value, scaled to a magnitude of about 1. */
const char *author_tamed(Author *author, const Known *value);

/* A step adds a few statements that continue from `value`. It returns the last, or NULL if it does not apply. */
typedef const Known *Step(Author *author, const Known *value);
Step step_map, step_cast;                                                                // steps_map.c
Step step_reduce, step_softmax, step_norm, step_groups;                                  // steps_reduce.c
Step step_slice, step_permute, step_reshape, step_join, step_repeat, step_combine_parts; // steps_layout.c
Step step_look_up, step_add_along, step_top;                                             // steps_indexed.c
Step step_by_group;                                                                      // groups.c

/* Some cheap function of two values that broadcast together. */
const Known *step_combine(Author *author, const Known *left, const Known *right);

/* The same, of a value and an expression that need not depend on accum, and so could not be judged alone. */
const Known *step_combine_with(Author *author, const Known *value, const char *expression);

/* Splits an axis in two, the inner of that extent. */
const Known *step_split_axis(Author *author, const Known *value, int axis, int inner);

/* Joins an axis with the next. */
const Known *step_merge_axes(Author *author, const Known *value, int axis);

/* Writes the value into part of a new output. False, with nothing added, if it cannot. */
bool author_store(Author *author, const Known *value);

/* Begins a GEMM's program with `accum = ...`, converting B to A's type if asked. False, with nothing added, if it
 * cannot. */
bool author_write_product(Author *author, bool converts_b);

/* Writes the whole program of a case whose problem is settled. */
void author_write_program(Author *author);
