/* A growing string. Start from `Text text = {scope};`. */
#pragma once

#include "support/scope.h"

typedef struct Text {
    Scope *scope;
    char *bytes;
    size_t length, capacity;
} Text;

void text_append_bytes(Text *text, const void *bytes, size_t length);
void text_append(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_vprintf(Text *text, const char *format, va_list arguments);

/* Zero-terminated, and valid until the next append. */
const char *text_string(const Text *text);
