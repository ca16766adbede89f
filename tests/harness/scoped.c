#include "harness/scoped.h"

void run_scoped(void (*body)(Scope *scope, void *context), void *context) {
    Scope *scope = scope_create();
    evt_error error;
    evt_status status = scope_run(scope, &error, body, context);
    scope_destroy(scope);
    cr_assert_eq(status, EVT_OK, "%s", error.message);
}
