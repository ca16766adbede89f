#include "frontend/source.h"

#include "support/text.h"

/* Together these fit evt_error.message. */
enum { NAME_BYTES = 300, CAUSE_BYTES = 1000, SHOWN_BEFORE = 70, SHOWN_CHARACTERS = 120 };

typedef struct Line {
    int number, begin, end;
} Line;

static bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

int32_t utf8_decode(const char *text, int *bytes) {
    static const int32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char lead = (unsigned char)text[0];
    *bytes = 1;
    if (lead < 0x80)
        return lead;
    if (lead < 0xC0 || lead >= 0xF8)
        return -1;
    int length = 2 + (lead >= 0xE0) + (lead >= 0xF0);
    int32_t point = lead & (0x7F >> length);
    for (int i = 1; i < length; i++) {
        if (!is_continuation(text[i]))
            return -1;
        point = point << 6 | (text[i] & 0x3F);
    }
    if (point < least[length] || point > 0x10FFFF || (point >= 0xD800 && point < 0xE000))
        return -1;
    *bytes = length;
    return point;
}

static Line line_at(const Source *source, int offset) {
    const char *text = source->text;
    Line line = {1, 0, offset};
    for (int i = 0; i < offset; i++)
        if (text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n')) {
            line.number++;
            line.begin = i + 1;
        }
    while (line.end < source->length && !is_line_end(text[line.end]))
        line.end++;
    return line;
}

static int count_characters(const char *text, int begin, int end) {
    int count = 0;
    for (int bytes = 0; begin < end; begin += bytes, count++)
        utf8_decode(text + begin, &bytes);
    return count;
}

/* Appends one character, or '?' for what a terminal or JSON could not take. Returns its length in `text`. */
static int append_printable(Text *out, const char *text) {
    int bytes;
    int32_t point = utf8_decode(text, &bytes);
    if (point == '\t' || (point >= ' ' && (point < 0x7F || point >= 0xA0)))
        text_append_bytes(out, text, (size_t)bytes);
    else
        text_append(out, "?");
    return bytes;
}

static void append_clipped(Text *out, const char *string, int most_bytes) {
    int offset = 0;
    while (string[offset] && offset < most_bytes)
        offset += append_printable(out, string + offset);
    text_append(out, string[offset] ? "..." : "");
}

static void append_excerpt(Text *out, const char *text, Line line, Span span, int column) {
    Text marks = {out->scope};
    int offset = line.begin;
    for (int bytes = 0; column > SHOWN_BEFORE; offset += bytes, column--)
        utf8_decode(text + offset, &bytes);
    text_append(out, offset > line.begin ? "..." : "");
    text_append(&marks, offset > line.begin ? "   " : "");
    for (int shown = 0; offset < line.end && shown < SHOWN_CHARACTERS; shown++) {
        if (offset < span.begin)
            text_append(&marks, text[offset] == '\t' ? "\t" : " "); // aligned at any tab width
        else if (offset < span.end || offset == span.begin)
            text_append(&marks, offset == span.begin ? "^" : "~");
        offset += append_printable(out, text + offset);
    }
    text_printf(out, "%s\n%s%s", offset < line.end ? "..." : "", text_string(&marks), span.begin < line.end ? "" : "^");
}

void source_fail(Scope *scope, const Source *source, Span span, const char *format, ...) {
    Text cause = {scope}, message = {scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&cause, format, arguments);
    va_end(arguments);

    Line line = line_at(source, span.begin);
    int column = count_characters(source->text, line.begin, span.begin) + 1;
    append_clipped(&message, source->name, NAME_BYTES);
    text_printf(&message, ":%d:%d: error: ", line.number, column);
    append_clipped(&message, text_string(&cause), CAUSE_BYTES);
    text_append(&message, "\n");
    append_excerpt(&message, source->text, line, span, column);

    evt_error *error = NEW(scope, evt_error, 1);
    error_set(error, EVT_ERROR_SOURCE, "%s", text_string(&message));
    error->line = line.number;
    error->column = column;
    fail_with(scope, error);
}
