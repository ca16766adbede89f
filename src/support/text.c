#include "support/text.h"

#include <stdio.h>
#include <string.h>

static char *extend(Text *text, size_t length) {
    if (text->length + length >= text->capacity) {
        size_t capacity = 2 * (text->length + length) + 64;
        text->bytes = memcpy(scope_allocate(text->scope, capacity, 1), text_string(text), text->length);
        text->capacity = capacity;
    }
    text->length += length;
    text->bytes[text->length] = '\0';
    return text->bytes + text->length - length;
}

void text_append_bytes(Text *text, const void *bytes, size_t length) {
    if (length)
        memcpy(extend(text, length), bytes, length);
}

void text_append(Text *text, const char *string) { text_append_bytes(text, string, strlen(string)); }

void text_vprintf(Text *text, const char *format, va_list arguments) {
    va_list measuring;
    va_copy(measuring, arguments);
    size_t length = (size_t)vsnprintf(NULL, 0, format, measuring);
    va_end(measuring);
    vsnprintf(extend(text, length), length + 1, format, arguments);
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text) { return text->bytes ? text->bytes : ""; }
