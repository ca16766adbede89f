#include "harness/failure.h"

#include <criterion/criterion.h>
#include <string.h>

void expect_failure(void (*body)(Scope *scope, void *context), const void *context, evt_status status,
                    const char *cause) {
    Scope *scope = scope_create();
    evt_error error = {.message = "no failure"};
    scope_run(scope, &error, body, (void *)context);
    scope_destroy(scope);
    cr_expect(error.status == status && strstr(error.message, cause), "expected status %d and '%s', got %d and '%s'",
              status, cause, error.status, error.message);
}
