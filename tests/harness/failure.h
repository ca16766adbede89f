#pragma once

#include "support/scope.h"

/* Expects `body` to fail with `status`, and with `cause` somewhere in its message. */
void expect_failure(void (*body)(Scope *scope, void *context), const void *context, evt_status status,
                    const char *cause);
