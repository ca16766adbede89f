#pragma once

#include "support/scope.h"

/* Loads the mock driver, which then answers to the real driver's name, and returns its handle. Skips the test if it
 * was not built. */
void *mock_library(Scope *scope);
