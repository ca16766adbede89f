/* Runs the rows of a table on all cores, since most of their time goes on compiling. */
#pragma once

#include "support/scope.h"

typedef struct Row {
    Scope *scope;
    int number;
    const void *context;
    char label[400];
} Row;

/* A row reports by failing its scope, and never through Criterion. Each failure fails the test, with the row's label.
 */
void run_rows(int count, void (*body)(Row *row), const void *context);

/* Says what the row is about to do. */
void row_label(Row *row, const char *format, ...) PRINTF_LIKE(2);

#define REQUIRE(scope, condition, ...) ((condition) ? (void)0 : fail(scope, EVT_ERROR_INTERNAL, __VA_ARGS__))
