/* A program's text, and errors that point into it. */
#pragma once

#include "support/scope.h"

enum {
    MAX_SOURCE_BYTES = 4 << 20,
    MAX_NAME_BYTES = 1024,
    MAX_NESTING = 256, // of brackets, of defs, and of calls to helpers
    MAX_STEPS = 500000 // names, numbers, operations and statements, counted again each time that a helper is inlined
};

typedef struct Span {
    int begin, end; // in bytes
} Span;

typedef struct Source {
    const char *name;
    const char *text; // followed by a zero byte
    int length;
} Source;

static inline bool is_line_end(char byte) { return byte == '\n' || byte == '\r'; }

/* The code point at `text`, whose length goes to *bytes; or -1, and one byte, if that is not UTF-8. */
int32_t utf8_decode(const char *text, int *bytes);

/* Fails with "name:line:column: error: cause", the line, and a caret under `span`. */
_Noreturn void source_fail(Scope *scope, const Source *source, Span span, const char *format, ...) PRINTF_LIKE(4);
