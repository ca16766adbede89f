/* The files that cmake/Export.cmake lists are also copied into every C export. They may call only each other and the C
 * library, without libm, and their static names must differ. An export defines these macros as `static`. */
#pragma once

#include "evtc.h"

#include <stdarg.h>
#include <stdbool.h>

#ifndef PORTABLE
#define PORTABLE extern // begins the declaration of all that those files define
#define PORTABLE_DATA   // begins the definition of a variable
#endif

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* For code that runs outside any scope. Returns `status`; `error` may be NULL. */
PORTABLE evt_status error_set(evt_error *error, evt_status status, const char *format, ...) PRINTF_LIKE(3);
PORTABLE void error_format(evt_error *error, evt_status status, const char *format, va_list arguments);
