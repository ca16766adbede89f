/* What a command tells its user. Commands give both forms, text and JSON, and one of them reaches standard output.
 * Every JSON value lives in the report's scope. */
#pragma once

#include "support/scope.h"

#include <jansson.h>

typedef struct Report {
    Scope *scope;
    bool as_json;
    json_t *object, *notes;
    bool is_quiet;      // notes stay off standard error
    bool proved_little; // a check found nothing wrong, and could not have
} Report;

/* A process has one report. */
void report_begin(Report *report, Scope *scope, bool as_json);

void report_printf(Report *report, const char *format, ...) PRINTF_LIKE(2);
void report_set(Report *report, const char *key, json_t *value);

/* A line on standard error, which the JSON repeats. */
void report_note(Report *report, const char *format, ...) PRINTF_LIKE(2);

/* Prints the JSON, if that was asked for. Fails if standard output did not take all that was sent to it. */
void report_end(Report *report, bool ok);

/* Any bytes; those that are not UTF-8 become U+FFFD. NULL gives null. */
json_t *report_string(const Report *report, const char *text);

/* Any number; infinities and NaN, which JSON lacks, become strings. */
json_t *report_number(double number);

json_t *report_extents(int rank, const int64_t *extents);

/* Fails if `path` is where the JSON goes, or if binary contents would reach a terminal. */
void report_require_destination(const Report *report, const char *path, bool is_binary);
