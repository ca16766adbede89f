#include "cli/size_list.h"

#include "support/file.h"
#include "support/tensor.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_FILE_BYTES = 16 << 20 };

/* A column with an axis is followed by those of the other two. */
typedef enum Column {
    COLUMN_N,
    COLUMN_C,
    COLUMN_K,
    COLUMN_GROUPS,
    COLUMN_INPUT,
    COLUMN_FILTER = COLUMN_INPUT + MAX_SPATIAL_RANK,
    COLUMN_STRIDE = COLUMN_FILTER + MAX_SPATIAL_RANK,
    COLUMN_DILATION = COLUMN_STRIDE + MAX_SPATIAL_RANK,
    COLUMN_PAD_BEFORE = COLUMN_DILATION + MAX_SPATIAL_RANK,
    COLUMN_PAD_AFTER = COLUMN_PAD_BEFORE + MAX_SPATIAL_RANK,
    NUMBER_COLUMNS = COLUMN_PAD_AFTER + MAX_SPATIAL_RANK,
    COLUMN_SET = NUMBER_COLUMNS,
    COLUMN_MODE,
    COLUMN_COUNT
} Column;

// clang-format off
static const char *const column_names[COLUMN_COUNT] = {
    "n", "c", "k", "groups",
    "d", "h", "w",
    "t", "r", "s",
    "stride_d", "stride_h", "stride_w",
    "dil_d", "dil_h", "dil_w",
    "pad_d_lo", "pad_h_lo", "pad_w_lo",
    "pad_d_hi", "pad_h_hi", "pad_w_hi",
    "set", "mode",
};
// clang-format on

typedef LIST(const char *) Fields;

typedef struct Reader {
    Scope *scope;
    const char *path;
    const char *next;
    char separator;
    int line, next_line;      // of the record in hand, and of `next`
    int places[COLUMN_COUNT]; // in a record; -1 if the file lacks the column
    int width;                // fields in the header
} Reader;

static bool is_required(int column) {
    return column <= COLUMN_K || column == COLUMN_INPUT + 2 || column == COLUMN_FILTER + 2;
}

static _Noreturn void refuse(const Reader *reader, const char *cause) {
    fail(reader->scope, EVT_ERROR_ARGUMENT, "%s:%d: %s", reader->path, reader->line, cause);
}

static const char *trimmed(Scope *scope, const char *text) {
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    return scope_printf(scope, "%.*s", (int)length, text);
}

static void read_quoted(Reader *reader, Text *field) {
    for (reader->next++; *reader->next != '"' || *++reader->next == '"'; reader->next++) {
        if (!*reader->next)
            refuse(reader, "a quotation mark is never closed");
        reader->next_line += *reader->next == '\n';
        text_append_bytes(field, reader->next, 1);
    }
}

static const char *read_field(Reader *reader, Scope *scope) {
    Text field = {scope};
    reader->next += strspn(reader->next, " ");
    if (*reader->next == '"')
        read_quoted(reader, &field);
    size_t length = strcspn(reader->next, (char[]){reader->separator, '\r', '\n', '\0'});
    text_append_bytes(&field, reader->next, length);
    reader->next += length;
    return trimmed(scope, text_string(&field));
}

/* Has no fields if the line is a comment, or all of them are empty. */
static Fields read_record(Reader *reader, Scope *scope) {
    Fields fields = {0};
    bool is_empty = true;
    reader->line = reader->next_line++;
    if (reader->next[strspn(reader->next, " \t")] == '#') {
        reader->next += strcspn(reader->next, "\r\n");
    } else {
        do {
            const char *field = read_field(reader, scope);
            PUSH(scope, fields, field);
            is_empty &= !*field;
        } while (*reader->next == reader->separator && reader->next++);
    }
    reader->next += *reader->next == '\r';
    reader->next += *reader->next == '\n';
    return is_empty ? (Fields){0} : fields;
}

/* -1 for none. "Stride H" is stride_h. */
static int column_named(const char *field) {
    for (int column = 0; column < COLUMN_COUNT; column++) {
        const char *name = column_names[column];
        size_t same = 0;
        while (name[same] &&
               name[same] == (field[same] == ' ' || field[same] == '-' ? '_' : tolower((unsigned char)field[same])))
            same++;
        if (!name[same] && !field[same])
            return column;
    }
    return -1;
}

static char commonest_separator(const char *line) {
    size_t commas = 0, semicolons = 0, tabs = 0;
    for (; *line && *line != '\r' && *line != '\n'; line++) {
        commas += *line == ',';
        semicolons += *line == ';';
        tabs += *line == '\t';
    }
    return semicolons > commas && semicolons > tabs ? ';' : (tabs > commas ? '\t' : ',');
}

/* The first line that names several columns. Any before it are a title. */
static Fields find_header(Reader *reader) {
    while (*reader->next) {
        Scope *record = scope_child(reader->scope);
        reader->separator = commonest_separator(reader->next);
        Fields fields = read_record(reader, record);
        int named = 0;
        for (int i = 0; i < fields.count; i++)
            named += column_named(fields.items[i]) >= 0;
        if (named > 1)
            return fields;
        scope_destroy(record);
    }
    fail(reader->scope, EVT_ERROR_ARGUMENT, "'%s' has no header line that names its columns, such as n,h,w,c,k,r,s",
         reader->path);
}

/* Returns the names that it ignores, or NULL. */
static const char *read_header(Reader *reader) {
    Fields fields = find_header(reader);
    Text ignored = {reader->scope};
    memset(reader->places, -1, sizeof reader->places);
    for (int i = 0; i < fields.count; i++) {
        int column = column_named(fields.items[i]);
        if (column >= 0 && reader->places[column] >= 0)
            refuse(reader, scope_printf(reader->scope, "the column '%s' is there twice", column_names[column]));
        if (column >= 0)
            reader->places[column] = i;
        else if (*fields.items[i])
            text_printf(&ignored, "%s'%s'", ignored.length ? ", " : "", fields.items[i]);
        reader->width = *fields.items[i] ? i + 1 : reader->width;
    }
    for (int column = 0; column < COLUMN_COUNT; column++)
        if (is_required(column) && reader->places[column] < 0)
            refuse(reader, scope_printf(reader->scope, "the header lacks the column '%s'", column_names[column]));
    return ignored.length ? text_string(&ignored) : NULL;
}

static const char *cell(const Reader *reader, const Fields *fields, int column) {
    int place = reader->places[column];
    return place >= 0 && place < fields->count ? fields->items[place] : "";
}

/* Takes "8.0" and "8.00" too, but not "8.000", which may be eight thousand. */
static int64_t read_size(const Reader *reader, const Fields *fields, int column) {
    const char *text = cell(reader, fields, column);
    if (!*text && !is_required(column))
        return column < COLUMN_PAD_BEFORE ? 1 : 0;
    char *rest;
    int64_t number = strtoll(text, &rest, 10);
    bool is_whole = !*rest || (strchr(".,", *rest) && (strcmp(rest + 1, "0") == 0 || strcmp(rest + 1, "00") == 0));
    if (rest == text || !is_whole || number < 0 || number > TENSOR_MAX_ELEMENTS)
        refuse(reader, scope_printf(reader->scope, "%s must be a whole number from 0 to 2^48 in plain digits, not '%s'",
                                    column_names[column], text));
    return number;
}

static evt_conv_mode read_mode(const Reader *reader, const char *text) {
    if (strcasecmp(text, conv_mode_names[EVT_CONVOLUTION]) == 0)
        return EVT_CONVOLUTION;
    if (*text && strcasecmp(text, conv_mode_names[EVT_CORRELATION]) != 0)
        refuse(reader, scope_printf(reader->scope, "mode must be correlation or convolution, not '%s'", text));
    return EVT_CORRELATION;
}

static bool is_idle_axis(const int64_t *numbers, int axis) {
    return numbers[COLUMN_INPUT + axis] == 1 && numbers[COLUMN_FILTER + axis] == 1 &&
           !numbers[COLUMN_PAD_BEFORE + axis] && !numbers[COLUMN_PAD_AFTER + axis];
}

/* Depth goes where a row does not use it, and height too if the file has no column for it. */
static int rank_of(const Reader *reader, const int64_t *numbers) {
    if (!is_idle_axis(numbers, 0))
        return 3;
    return reader->places[COLUMN_INPUT + 1] >= 0 || !is_idle_axis(numbers, 1) ? 2 : 1;
}

static const char *options_of(const Reader *reader, const int64_t *numbers) {
    ConvNumbers sizes = {rank_of(reader, numbers), numbers[COLUMN_N], numbers[COLUMN_C], numbers[COLUMN_K],
                         numbers[COLUMN_GROUPS]};
    for (int axis = 0; axis < sizes.rank; axis++) {
        const int64_t *of_axis = numbers + axis + MAX_SPATIAL_RANK - sizes.rank;
        sizes.input[axis] = of_axis[COLUMN_INPUT];
        sizes.filter[axis] = of_axis[COLUMN_FILTER];
        sizes.pad_before[axis] = of_axis[COLUMN_PAD_BEFORE];
        sizes.pad_after[axis] = of_axis[COLUMN_PAD_AFTER];
        sizes.stride[axis] = of_axis[COLUMN_STRIDE];
        sizes.dilation[axis] = of_axis[COLUMN_DILATION];
    }
    return conv_numbers_text(reader->scope, &sizes);
}

static SizeRow read_row(const Reader *reader, const Fields *fields) {
    int filled = fields->count;
    while (filled > reader->width && !*fields->items[filled - 1])
        filled--;
    if (filled != reader->width)
        refuse(reader,
               scope_printf(reader->scope, "the row has %d fields, but the header has %d", filled, reader->width));
    int64_t numbers[NUMBER_COLUMNS];
    for (int column = 0; column < NUMBER_COLUMNS; column++)
        numbers[column] = read_size(reader, fields, column);
    return (SizeRow){reader->line, scope_printf(reader->scope, "%s", cell(reader, fields, COLUMN_SET)),
                     options_of(reader, numbers), read_mode(reader, cell(reader, fields, COLUMN_MODE))};
}

SizeList size_list_read(Scope *scope, const char *path) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    Bytes file = file_read(scope, path, MAX_FILE_BYTES);
    if (strlen(file.data) != file.size)
        fail(scope, EVT_ERROR_ARGUMENT, "'%s' has zero bytes, as UTF-16 or a workbook does: save it as CSV in UTF-8",
             path);
    Reader reader = {scope, path, file.data, .next_line = 1};
    if (strncmp(file.data, byte_order_mark, strlen(byte_order_mark)) == 0)
        reader.next += strlen(byte_order_mark);
    SizeList list = {.ignored = read_header(&reader)};
    while (*reader.next) {
        Scope *record = scope_child(scope);
        Fields fields = read_record(&reader, record);
        if (fields.count)
            PUSH(scope, list.rows, read_row(&reader, &fields));
        scope_destroy(record);
    }
    if (!list.rows.count)
        fail(scope, EVT_ERROR_ARGUMENT, "'%s' has a header but no rows", path);
    return list;
}
