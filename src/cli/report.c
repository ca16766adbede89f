#include "cli/report.h"

#include "support/text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_UTF8 = 4 };

// Jansson's allocator takes no context.
static Scope *values_scope;

static void *allocate_value(size_t size) { return scope_allocate(values_scope, size, 1); }
static void leave_to_scope(void *memory) { (void)memory; }

void report_begin(Report *report, Scope *scope, bool as_json) {
    values_scope = scope;
    json_set_alloc_funcs(allocate_value, leave_to_scope);
    *report = (Report){scope, as_json, json_pack("{sb}", "ok", false), json_array()};
}

void report_printf(Report *report, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!report->as_json)
        vprintf(format, arguments);
    va_end(arguments);
}

void report_set(Report *report, const char *key, json_t *value) { json_object_set_new(report->object, key, value); }

void report_note(Report *report, const char *format, ...) {
    Text note = {report->scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&note, format, arguments);
    va_end(arguments);
    if (!report->is_quiet)
        fprintf(stderr, "evtc: note: %s\n", text_string(&note));
    json_array_append_new(report->notes, report_string(report, text_string(&note)));
}

void report_end(Report *report, bool ok) {
    if (report->as_json) {
        report_set(report, "ok", json_boolean(ok));
        report_set(report, "notes", report->notes);
        puts(json_dumps(report->object, JSON_INDENT(2)));
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        fail(report->scope, EVT_ERROR_ARGUMENT, "cannot write to standard output: %s", strerror(errno));
}

/* The length of the UTF-8 character that begins the text, or 0 if none does. */
static size_t character_length(const char *text) {
    if ((unsigned char)*text < 0x80)
        return 1;
    for (size_t length = 2; length <= LONGEST_UTF8 && text[length - 1]; length++)
        if (json_stringn(text, length))
            return length;
    return 0;
}

json_t *report_string(const Report *report, const char *text) {
    if (!text)
        return json_null();
    Text valid = {report->scope};
    while (*text) {
        size_t length = character_length(text);
        text_append_bytes(&valid, text, length);
        text_append(&valid, length ? "" : "\xef\xbf\xbd");
        text += length ? length : 1;
    }
    return json_string(text_string(&valid));
}

json_t *report_number(double number) {
    if (isinf(number))
        return json_string(number > 0 ? "inf" : "-inf");
    return isnan(number) ? json_string("nan") : json_real(number);
}

json_t *report_extents(int rank, const int64_t *extents) {
    json_t *array = json_array();
    for (int axis = 0; axis < rank; axis++)
        json_array_append_new(array, json_integer(extents[axis]));
    return array;
}

static bool is_standard_output(const char *path) {
    struct stat file, stream;
    return strcmp(path, "-") == 0 || (stat(path, &file) == 0 && fstat(STDOUT_FILENO, &stream) == 0 &&
                                      file.st_dev == stream.st_dev && file.st_ino == stream.st_ino);
}

void report_require_destination(const Report *report, const char *path, bool is_binary) {
    if (!is_standard_output(path) || strcmp(path, "/dev/null") == 0)
        return;
    if (report->as_json)
        fail(report->scope, EVT_ERROR_ARGUMENT, "with --json, standard output holds only the JSON: write to a file");
    if (is_binary && isatty(STDOUT_FILENO))
        fail(report->scope, EVT_ERROR_ARGUMENT,
             "will not write binary data to a terminal: name a file, or redirect it");
}
