/* Files for a test to work on. */
#pragma once

#include "support/scope.h"

/* A new, empty folder that is removed with the scope. */
const char *temporary_folder(Scope *scope);

typedef LIST(const char *) Paths;

/* Every regular file under `folder`, at any depth, hidden ones too. */
Paths files_under(Scope *scope, const char *folder);

/* Makes permissions count, as they do not for root. Lasts until the test's process ends. */
void give_up_root(void);
