/* The operations that are written in the language itself, in prelude.evt. */
#pragma once

#include "frontend/syntax.h"
#include "support/suggest.h"

/* Parses that one def. NULL if there is none. */
const Function *prelude_find(Scope *scope, const char *name);

/* Offers every name that a program may call. */
void prelude_suggest(Scope *scope, Suggestion *suggestion);
