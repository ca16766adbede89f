#include "frontend/lexer.h"

#include <string.h>

#define FAIL(lexer, begin, end, ...) source_fail((lexer)->scope, (lexer)->source, (Span){begin, end}, __VA_ARGS__)

enum { TAB_WIDTH = 8 };

/* A spelling with advice is Python, or C, that the language leaves out. */
typedef struct Spelling {
    const char *text;
    int kind;
    Op op;
    const char *advice;
} Spelling;

static const char use_where[] = "choose element by element with where(condition, a, b)";
static const char use_tensors[] = "operations act on whole tensors; use index(dim), a reduction such as sum(x, dim=-1)";
static const char use_and[] = "write (a) & (b)";
static const char use_or[] = "write (a) | (b)";
static const char use_not[] = "write ~(a), or a != b";
static const char use_bare_names[] = "every operation is there already, under its bare name, as in relu(x)";
static const char use_statements[] = "a program is made of assignments, declarations, defs and a return";

static const Spelling keywords[] = {
    {"def", TOKEN_DEF},
    {"return", TOKEN_RETURN},
    {"pass", TOKEN_PASS},
    {"True", TOKEN_TRUE},
    {"False", TOKEN_FALSE},
    {"None", TOKEN_NONE},
    {"if", .advice = use_where},
    {"elif", .advice = use_where},
    {"else", .advice = use_where},
    {"for", .advice = use_tensors},
    {"while", .advice = use_tensors},
    {"break", .advice = use_tensors},
    {"continue", .advice = use_tensors},
    {"and", .advice = use_and},
    {"or", .advice = use_or},
    {"not", .advice = use_not},
    {"is", .advice = "compare with == or !="},
    {"in", .advice = "write (x == a) | (x == b)"},
    {"lambda", .advice = "write a def; as a Python keyword, it cannot be a name either"},
    {"import", .advice = use_bare_names},
    {"from", .advice = use_bare_names},
    {"as", .advice = "convert with cast(x, f16)"},
    {"assert", .advice = use_statements},
    {"async", .advice = use_statements},
    {"await", .advice = use_statements},
    {"class", .advice = use_statements},
    {"del", .advice = use_statements},
    {"except", .advice = use_statements},
    {"finally", .advice = use_statements},
    {"global", .advice = use_statements},
    {"nonlocal", .advice = use_statements},
    {"raise", .advice = use_statements},
    {"try", .advice = use_statements},
    {"with", .advice = use_statements},
    {"yield", .advice = use_statements},
};

/* Longer spellings come before their prefixes. */
static const Spelling symbols[] = {
    {"(", TOKEN_LEFT_PARENTHESIS},
    {")", TOKEN_RIGHT_PARENTHESIS},
    {"[", TOKEN_LEFT_BRACKET},
    {"]", TOKEN_RIGHT_BRACKET},
    {",", TOKEN_COMMA},
    {";", TOKEN_SEMICOLON},
    {":=", .advice = "assign with = in a statement of its own"},
    {":", TOKEN_COLON},
    {"->", .advice = "annotate the result where it is assigned, as in 'D: f16 = x'"},
    {"&&", .advice = use_and},
    {"||", .advice = use_or},
    {"+", TOKEN_PLUS, OP_ADD},
    {"-", TOKEN_MINUS, OP_SUBTRACT},
    {"**", TOKEN_POWER, OP_POWER},
    {"*", TOKEN_STAR, OP_MULTIPLY},
    {"//", TOKEN_DIVISION, OP_FLOOR_DIVIDE},
    {"/", TOKEN_DIVISION, OP_DIVIDE},
    {"%", TOKEN_DIVISION, OP_REMAINDER},
    {"&", TOKEN_AMPERSAND, OP_AND},
    {"|", TOKEN_BAR, OP_OR},
    {"^", TOKEN_CARET, OP_XOR},
    {"<<", TOKEN_SHIFT, OP_LEFT_SHIFT},
    {">>", TOKEN_SHIFT, OP_RIGHT_SHIFT},
    {"~", TOKEN_TILDE, OP_INVERT},
    {"<=", TOKEN_COMPARISON, OP_LESS_EQUAL},
    {"<", TOKEN_COMPARISON, OP_LESS},
    {">=", TOKEN_COMPARISON, OP_GREATER_EQUAL},
    {">", TOKEN_COMPARISON, OP_GREATER},
    {"==", TOKEN_COMPARISON, OP_EQUAL},
    {"!=", TOKEN_COMPARISON, OP_NOT_EQUAL},
    {"=", TOKEN_ASSIGN},
    {"...", TOKEN_ELLIPSIS},
    {".", .advice = "there are no modules, methods or attributes: write relu(x), sum(x), transpose(x), size(0, x)"},
    {"@", TOKEN_AT},
    {"!", .advice = use_not},
    {"?", .advice = use_where},
    {"{", .advice = "group with ( ), and indent the body of a def"},
};

static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

/* Beyond ASCII: the blocks of the alphabets and of CJK, but none of spaces, quotes, dashes or mathematical signs. */
static bool is_letter(int32_t point) {
    if (point < 0x80)
        return point == '_' || (point >= 'a' && point <= 'z') || (point >= 'A' && point <= 'Z');
    return point == 0xB5 || (point >= 0xC0 && point < 0x2B0 && point != 0xD7 && point != 0xF7) ||
           (point >= 0x386 && point < 0x1680) || (point >= 0x1E00 && point < 0x1FBD) ||
           (point > 0x3040 && point < 0xD7A4);
}

static const char *here(const Lexer *lexer) { return lexer->source->text + lexer->offset; }

static bool at_end(const Lexer *lexer) { return lexer->offset >= lexer->source->length; }

static Token token_from(const Lexer *lexer, int kind, int begin) { return (Token){kind, {begin, lexer->offset}}; }

static int line_end_length(const char *at) { return at[0] == '\r' && at[1] == '\n' ? 2 : is_line_end(*at); }

/* Stops at a token, or at the end of a line that ends a statement. */
static void skip_blanks(Lexer *lexer) {
    while (!at_end(lexer)) {
        const char *at = here(lexer);
        if (*at == '#')
            while (!at_end(lexer) && !is_line_end(*here(lexer)))
                lexer->offset++;
        else if (*at == '\\' && is_line_end(at[1]))
            lexer->offset += 1 + line_end_length(at + 1);
        else if (*at == ' ' || *at == '\t' || *at == '\f' || (is_line_end(*at) && lexer->brackets.count))
            lexer->offset++;
        else
            return;
    }
}

/* Moves to the first token of the next line that has one, and returns its column. */
static int skip_to_statement(Lexer *lexer) {
    for (;;) {
        int column = 0;
        for (const char *at = here(lexer); *at == ' ' || *at == '\t'; at++)
            column += *at == '\t' ? TAB_WIDTH - column % TAB_WIDTH : 1;
        skip_blanks(lexer);
        if (!is_line_end(*here(lexer)))
            return column;
        lexer->offset++;
    }
}

/* Whether the line opens a block. Those that it closes are counted in `dedents`. */
static bool read_indentation(Lexer *lexer) {
    int column = skip_to_statement(lexer), open = lexer->indents.count;
    if (at_end(lexer)) {
        lexer->dedents = open ? open - 1 : 0;
        lexer->indents.count -= lexer->dedents;
        return false;
    }
    lexer->in_line = true;
    if (!open || column > lexer->indents.items[open - 1]) {
        if (open > MAX_NESTING)
            FAIL(lexer, lexer->offset, 0, "defs are nested too deeply: the limit is %d levels", MAX_NESTING);
        PUSH(lexer->scope, lexer->indents, column);
        return open > 0;
    }
    while (open > 1 && column < lexer->indents.items[open - 1])
        open--;
    if (column != lexer->indents.items[open - 1])
        FAIL(lexer, lexer->offset, 0, "this line's indentation matches no block above it");
    lexer->dedents = lexer->indents.count - open;
    lexer->indents.count = open;
    return false;
}

static Token read_string(Lexer *lexer, int begin) {
    const char *quotes = *here(lexer) == '"' ? "\"\"\"" : "'''";
    int width = strncmp(here(lexer), quotes, 3) == 0 ? 3 : 1;
    lexer->offset += width;
    while (!at_end(lexer) && (width == 3 || !is_line_end(*here(lexer)))) {
        const char *at = here(lexer);
        if (strncmp(at, quotes, (size_t)width) == 0) {
            lexer->offset += width;
            return token_from(lexer, TOKEN_STRING, begin);
        }
        if (*at == '\\')
            lexer->offset += is_line_end(at[1]) ? line_end_length(at + 1) : 1;
        lexer->offset++;
    }
    FAIL(lexer, begin, begin + width, "this string is never closed");
}

static Token spelt_token(const Lexer *lexer, const Spelling *spelling, int begin) {
    if (spelling->advice)
        FAIL(lexer, begin, lexer->offset, "'%s' is not part of the language; %s", spelling->text, spelling->advice);
    return (Token){spelling->kind, {begin, lexer->offset}, spelling->op};
}

static Token read_word(Lexer *lexer) {
    const char *word = here(lexer);
    int begin = lexer->offset, bytes;
    while (is_letter(utf8_decode(here(lexer), &bytes)) || is_digit(*here(lexer)))
        lexer->offset += bytes;
    size_t length = (size_t)(lexer->offset - begin);
    if (length > MAX_NAME_BYTES)
        FAIL(lexer, begin, lexer->offset, "this name is too long: the limit is %d bytes", MAX_NAME_BYTES);
    if (length == 1 && strchr("rRuU", *word) && (word[1] == '"' || word[1] == '\''))
        return read_string(lexer, begin);
    for (int i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].text[0] == *word && strncmp(keywords[i].text, word, length) == 0 && !keywords[i].text[length])
            return spelt_token(lexer, &keywords[i], begin);
    return token_from(lexer, TOKEN_NAME, begin);
}

static void track_brackets(Lexer *lexer, Token token) {
    int begin = token.span.begin;
    const char *text = lexer->source->text;
    if (token.kind == TOKEN_LEFT_PARENTHESIS || token.kind == TOKEN_LEFT_BRACKET) {
        if (lexer->brackets.count == MAX_NESTING)
            FAIL(lexer, begin, 0, "brackets are nested too deeply: the limit is %d levels", MAX_NESTING);
        PUSH(lexer->scope, lexer->brackets, begin);
    } else if (token.kind == TOKEN_RIGHT_PARENTHESIS || token.kind == TOKEN_RIGHT_BRACKET) {
        if (!lexer->brackets.count)
            FAIL(lexer, begin, 0, "this '%c' closes nothing", text[begin]);
        char opening = text[lexer->brackets.items[--lexer->brackets.count]];
        if ((opening == '(') != (text[begin] == ')'))
            FAIL(lexer, begin, 0, "this '%c' does not match the open '%c'", text[begin], opening);
    }
}

static _Noreturn void fail_stray_character(const Lexer *lexer) {
    int bytes;
    int32_t point = utf8_decode(here(lexer), &bytes);
    if (point <= 0)
        FAIL(lexer, lexer->offset, 0, "the byte 0x%02X is not text; save the program as UTF-8", *here(lexer) & 0xFF);
    if (point > ' ' && point < 0x7F)
        FAIL(lexer, lexer->offset, 0, "unexpected character '%c'", (char)point);
    FAIL(lexer, lexer->offset, 0, "unexpected character U+%04X; spaces, signs and quotes must be plain ASCII",
         (unsigned)point);
}

static bool can_update(Token token) {
    return token.kind == TOKEN_PLUS || token.kind == TOKEN_MINUS || token.kind == TOKEN_STAR ||
           token.kind == TOKEN_DIVISION || token.kind == TOKEN_POWER || token.kind == TOKEN_SHIFT ||
           token.kind == TOKEN_AMPERSAND || token.kind == TOKEN_BAR || token.kind == TOKEN_CARET;
}

static Token read_symbol(Lexer *lexer) {
    const char *at = here(lexer);
    int begin = lexer->offset;
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        const char *text = symbols[i].text;
        if (*text != *at || strncmp(text, at, strlen(text)) != 0)
            continue;
        lexer->offset += (int)strlen(text);
        Token token = spelt_token(lexer, &symbols[i], begin);
        track_brackets(lexer, token);
        if (can_update(token) && *here(lexer) == '=') {
            token.kind = TOKEN_UPDATE;
            token.span.end = ++lexer->offset;
        }
        return token;
    }
    fail_stray_character(lexer);
}

static Token read_line_end(Lexer *lexer) {
    if (lexer->brackets.count) {
        int opening = lexer->brackets.items[lexer->brackets.count - 1];
        FAIL(lexer, opening, 0, "this '%c' is never closed", lexer->source->text[opening]);
    }
    Token token = token_from(lexer, lexer->in_line ? TOKEN_NEWLINE : TOKEN_END, lexer->offset);
    lexer->offset += line_end_length(here(lexer));
    lexer->in_line = false;
    return token;
}

Token lexer_next(Lexer *lexer) {
    if (!lexer->in_line && !lexer->dedents && read_indentation(lexer))
        return token_from(lexer, TOKEN_INDENT, lexer->offset);
    if (lexer->dedents) {
        lexer->dedents--;
        return token_from(lexer, TOKEN_DEDENT, lexer->offset);
    }
    skip_blanks(lexer);
    const char *at = here(lexer);
    int begin = lexer->offset, bytes;
    if (at_end(lexer) || is_line_end(*at))
        return read_line_end(lexer);
    if (is_digit(at[*at == '.'])) {
        Literal literal = literal_read(lexer->scope, lexer->source, &lexer->offset);
        return (Token){TOKEN_NUMBER, {begin, lexer->offset}, .literal = literal};
    }
    if (*at == '"' || *at == '\'')
        return read_string(lexer, begin);
    return is_letter(utf8_decode(at, &bytes)) ? read_word(lexer) : read_symbol(lexer);
}
