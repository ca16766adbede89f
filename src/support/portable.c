#include "support/portable.h"

#include <stdio.h>

void error_format(evt_error *error, evt_status status, const char *format, va_list arguments) {
    error->status = status;
    error->line = error->column = 0;
    vsnprintf(error->message, sizeof error->message, format, arguments);
}

evt_status error_set(evt_error *error, evt_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (error)
        error_format(error, status, format, arguments);
    va_end(arguments);
    return status;
}
