/* The temporary files and folders of a thread, for a program that removes them when a signal ends it. */
#pragma once

#include "support/scope.h"

/* From now on this thread's are noted. */
void leftovers_watch(void);

/* Call it before the path exists. The path must outlive the entry, which goes with the scope. */
void leftover_add(Scope *scope, const char *path);

/* These remove a file, or a folder with all that it holds, and are safe in a signal's handler. */
void path_remove(const char *path);
void leftovers_remove(void); // this thread's
