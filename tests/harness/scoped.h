#pragma once

#include "support/scope.h"

#include <criterion/criterion.h>

/* Runs `body` in a new scope. If it fails, so does the test, with the message. */
void run_scoped(void (*body)(Scope *scope, void *context), void *context);

/* A Criterion test whose body has a `scope`. */
#define ScopedTest(suite, name)                                                                                        \
    static void suite##_##name##_body(Scope *scope, void *unused);                                                     \
    Test(suite, name) { run_scoped(suite##_##name##_body, NULL); }                                                     \
    static void suite##_##name##_body(Scope *scope, __attribute__((unused)) void *unused)
