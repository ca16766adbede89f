/* Generated source to a loaded shared object, through the host's C++ compiler and the cache. */
#pragma once

#include "support/scope.h"

/* A handle for dlsym, closed with the scope. Each call loads a copy of its own. */
void *sim_load_module(Scope *scope, const char *source);

/* The compiler's command. Fails unless it works. */
const char *sim_require_compiler(Scope *scope);
