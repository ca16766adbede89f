#include "harness/rows.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct Outcome {
    Row row;
    void (*body)(Row *row);
    evt_error error;
} Outcome;

static void run_body(Scope *scope, void *context) {
    Outcome *outcome = context;
    outcome->row.scope = scope;
    outcome->body(&outcome->row);
}

void run_rows(int count, void (*body)(Row *row), const void *context) {
    cr_assert_gt(count, 0);
    Outcome *outcomes = calloc((size_t)count, sizeof *outcomes);
    cr_assert_not_null(outcomes);
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < count; i++) {
        outcomes[i] = (Outcome){{.number = i, .context = context}, body};
        Scope *scope = scope_create();
        scope_run(scope, &outcomes[i].error, run_body, &outcomes[i]);
        scope_destroy(scope);
    }
    for (int i = 0; i < count; i++)
        cr_expect_eq(outcomes[i].error.status, EVT_OK, "row %d, %s: %s", i, outcomes[i].row.label,
                     outcomes[i].error.message);
    free(outcomes);
}

void row_label(Row *row, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(row->label, sizeof row->label, format, arguments);
    va_end(arguments);
}
