/* Writes the lines that compute an Expr, each value once in a C++ scope. */
#pragma once

#include "codegen/emit/writer.h"

/* Writes whatever is not yet in scope, and returns the text that reads the value. */
const char *emit_value(Writer *writer, const Expr *expr);
const char *emit_index(Writer *writer, const Index *index);

/* A test that the row and the column exist; either may be NULL. */
const char *emit_inside(Writer *writer, const Expr *row, const Expr *window);

/* `inside`, and the store's own condition if it has one. */
const char *emit_store_test(Writer *writer, const Store *store, const char *inside);

/* A last template argument for a store of nibbles whose slots may repeat, or else nothing. */
const char *store_contest(const Store *store);

/* "p.t2_C, offset, inside": the arguments of a load. */
const char *emit_load_arguments(Writer *writer, const Expr *load);

/* The Expr's identifier in this kernel. */
const char *value_name(Writer *writer, const Expr *expr);

/* From now on, `text` computes the Expr, whatever its operands are; NULL restores the usual way. */
void value_define(Writer *writer, const Expr *expr, const char *text);
const char *value_definition(Writer *writer, const Expr *expr);

/* Says that a variable of the Expr's name is in scope, as a lambda's or a loop's is. */
void value_declare(Writer *writer, const Expr *expr);

/* Values written between these two go out of scope. */
int values_mark(const Writer *writer);
void values_forget(Writer *writer, int mark);

/* "Sum<float>" */
const char *reducer_state_type(Writer *writer, const KernelReduction *reduction);

/* Where results are to be invariant, one thread takes a loop up to this long, and a longer one has a team of this size.
 */
enum { LONGEST_LONE_LOOP = 256, INVARIANT_TEAM = 32 };

/* The arguments of a state's `add`. */
const char *emit_contribution(Writer *writer, Contribution contribution);

/* Adds each contribution to `state` if `condition`, which may be NULL, holds. */
void emit_contributions(Writer *writer, const KernelReduction *reduction, const char *state, const char *condition);

/* What an EXPR_REDUCED reads of its state. */
const char *reduced_text(Writer *writer, const Expr *reduced, const char *state);
