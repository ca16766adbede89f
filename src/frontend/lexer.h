/* Python's tokens, one at a time. Start from `Lexer lexer = {scope, source};`. */
#pragma once

#include "frontend/literal.h"
#include "grammar/evtc.h"
#include "ir/op.h"

enum { TOKEN_END = 0 };

typedef struct Token {
    int kind; // TOKEN_*
    Span span;
    Op op;           // of an operator
    Literal literal; // TOKEN_NUMBER
} Token;

typedef struct Lexer {
    Scope *scope;
    const Source *source;
    int offset;
    bool in_line;       // a token has been read since the last NEWLINE
    int dedents;        // still to be handed out
    LIST(int) indents;  // the columns of the open blocks, the whole program's first
    LIST(int) brackets; // the offsets of those that are open
} Lexer;

Token lexer_next(Lexer *lexer);
