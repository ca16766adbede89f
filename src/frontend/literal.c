#include "frontend/literal.h"

#include <locale.h>
#include <stdlib.h>

enum { NOT_A_DIGIT = 99 };

/* Also gives the other letters a value, past any base. */
static int digit_value(char byte) {
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z' ? (byte | 0x20) - 'a' + 10 : NOT_A_DIGIT;
}

/* Digits, each of which may follow one underscore. */
static const char *skip_digits(const char *at, int base) {
    while (digit_value(at[*at == '_']) < base)
        at += 1 + (*at == '_');
    return at;
}

static const char *skip_decimals(const char *at) { return *at == '_' ? at : skip_digits(at, 10); }

static const char *skip_fraction_and_exponent(const char *at) {
    if (*at == '.')
        at = skip_decimals(at + 1);
    if (*at != 'e' && *at != 'E')
        return at;
    const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-');
    return digit_value(*exponent) < 10 ? skip_digits(exponent, 10) : at;
}

static int base_of(const char *number) {
    switch (number[0] == '0' ? number[1] | 0x20 : 0) {
    case 'x':
        return 16;
    case 'o':
        return 8;
    case 'b':
        return 2;
    default:
        return 10;
    }
}

static Literal whole_literal(const char *begin, const char *end, int base) {
    Literal literal = {EVT_I32, true};
    for (; begin < end; begin++) {
        if (*begin == '_')
            continue;
        literal.value = literal.value * base + digit_value(*begin);
        literal.is_whole &= literal.value < 0x1p126;
        literal.whole = literal.is_whole ? literal.whole * base + digit_value(*begin) : 0;
    }
    return literal.is_whole ? (Literal){EVT_I32, true, (double)literal.whole, literal.whole}
                            : (Literal){EVT_F32, .value = literal.value};
}

static double decimal_value(Scope *scope, const char *begin, const char *end) {
    char *plain = NEW(scope, char, end - begin + 1);
    for (char *next = plain; begin < end; begin++)
        if (*begin != '_')
            *next++ = *begin;
    locale_t standard = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!standard)
        fail(scope, EVT_ERROR_MEMORY, "out of memory");
    double value = strtod_l(plain, NULL, standard);
    freelocale(standard);
    return value;
}

Literal literal_read(Scope *scope, const Source *source, int *offset) {
    const char *begin = source->text + *offset;
    int base = base_of(begin);
    const char *digits = base == 10 ? begin : begin + 2, *whole_end = skip_digits(digits, base);
    const char *end = base == 10 ? skip_fraction_and_exponent(whole_end) : whole_end, *word_end = end;
    while (*word_end == '_' || digit_value(*word_end) != NOT_A_DIGIT)
        word_end++;
    Span span = {*offset, (int)(word_end - source->text)};
    if (end == digits || word_end != end)
        source_fail(scope, source, span, "'%.*s' is not a number%s", span.end - span.begin, begin,
                    end > digits && word_end == end + 1 ? "; numbers take no suffix, and a product needs '*'" : "");
    *offset = span.end;
    Literal literal = end == whole_end ? whole_literal(digits, end, base) : (Literal){EVT_F32};
    if (base == 10 && !literal.is_whole)
        literal.value = decimal_value(scope, begin, end);
    if (base == 10 && end == whole_end && *begin == '0' && literal.value != 0)
        source_fail(scope, source, span, "a decimal integer cannot begin with 0; for octal, write 0o");
    return literal;
}
