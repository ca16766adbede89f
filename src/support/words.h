/* Reading the values of options. A failure names the option and what it takes. */
#pragma once

#include "support/scope.h"

/* The names of an enumeration's values, by value. A value that cannot be asked for has none. */
typedef struct Choices {
    const char *const *names;
    int count;
} Choices;

/* "one|two|three" */
const char *choices_text(Scope *scope, Choices choices);

/* The word's value, in any letter case. */
int read_choice(Scope *scope, const char *option, Choices choices, const char *word);

_Noreturn void refuse_value(Scope *scope, const char *option, const char *expected, const char *text);

/* Reads decimal digits and moves past them. False if there are none, or if they are worth more than `limit`. */
bool read_whole(const char **text, uint64_t limit, uint64_t *whole);

/* Reads "128x256x64". Returns the number of extents, or 0 if the text is anything else. */
int read_extents(const char *text, uint64_t limit, uint64_t *extents, int capacity);
