/* What the writers of a product's operands share. */
#pragma once

#include "fuzz/author.h"

/* A shape, and its extents in terms of the problem's sizes, so that the program stays valid as those shrink. */
typedef struct Wanted {
    Extents shape;
    const char *texts[EVT_MAX_RANK];
} Wanted;

/* `text` is NULL for the number itself. */
void wanted_set(Scope *scope, Wanted *wanted, int axis, int64_t extent, const char *text);

/* With its last two axes exchanged, if it has two. */
Wanted wanted_transposed(const Wanted *wanted);

/* With commas between. */
const char *joined_texts(Scope *scope, const char *const *texts, int count);

/* In brackets, if it needs them. */
const char *as_factor(Scope *scope, const char *text);

/* Returns a name for the expression, so that shrinking can drop each part of an operand apart. */
const char *author_named(Author *author, const char *text);
