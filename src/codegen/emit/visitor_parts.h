/* What the writers of a visitor share. */
#pragma once

#include "codegen/emit/visitor.h"

/* The name of something that belongs to the expression, as in "v2_bias_source". */
const char *suffixed(const Visitor *visitor, const Expr *expr, const char *suffix);

void define_position(const Visitor *visitor, const char *row, const char *column);

/* Starts a lambda of the row, the column or both, after `head`. Nothing else that varies may be in scope. */
int open_lambda(const Visitor *visitor, const char *head, bool of_row, bool of_column, const char *further);
void close_block(const Visitor *visitor, int mark, const char *after_brace);

/* Within a sweep every lane visits every element, and fetched values are at hand. Outside one, they are loaded. */
void define_fetches(const Visitor *visitor, bool in_sweep);
const char *fetch_name(const Visitor *visitor, const Fetch *fetch);

/* The patch's coordinates in a tensor map. The row and column must be defined as the patch's corner. */
const char *box_text(const Visitor *visitor, const Boxes *boxes, const char *inside);
/* The template arguments of staging's functions for a tensor that travels by TMA. */
const char *box_arguments(const Visitor *visitor, evt_type type, const Boxes *boxes);

/* sweeps.c */
void write_sweeps(const Visitor *visitor);

/* Reductions, in the order that `visit` needs them. */
void declare_reductions(const Visitor *visitor);
void write_contributions(const Visitor *visitor, int sweep, const Expr *range); // of element i of a patch
void finish_patch_reductions(const Visitor *visitor);                           // in the last sweep
void finish_sweep_reductions(const Visitor *visitor, int sweep, const Expr *range);
void write_reduced_stores(const Visitor *visitor); // their results, and what is computed from those alone
