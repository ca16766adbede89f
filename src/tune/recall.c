#include "tune/recall.h"

#include "codegen/pipeline.h"
#include "tune/subject.h"

#include <string.h>

typedef struct Link {
    TuningEntry entry;
    const struct Link *earlier;
} Link;

typedef struct Gathering {
    const Program *program;
    Tunings tunings;
} Gathering;

static void keep_entry(Scope *scope, Tunings *tunings, const TuningEntry *entry) {
    void **slot = map_slot(&tunings->by_layout, &entry->key.layout, sizeof entry->key.layout);
    Link link = {*entry, *slot};
    link.entry.key.gpu = scope_printf(scope, "%s", entry->key.gpu);
    link.entry.key.problem = scope_printf(scope, "%s", entry->key.problem);
    link.entry.configuration = scope_printf(scope, "%s", entry->configuration);
    *slot = scope_copy(scope, &link, 1, sizeof link);
}

static void read_tunings(Scope *scratch, void *context) {
    Gathering *gathering = context;
    Tunings *tunings = &gathering->tunings;
    Scope *scope = tunings->by_layout.scope;
    tunings->path = scope_printf(scope, "%s", tuning_file_path(scratch));
    TuningFile file = tuning_file_read(scratch, tunings->path);
    uint64_t program = file.entries.count ? hash_of_program(scratch, gathering->program) : 0;
    for (int i = 0; i < file.entries.count; i++)
        if (file.entries.items[i].key.program == program)
            keep_entry(scope, tunings, &file.entries.items[i]);
    if (file.damaged_line)
        tunings->trouble = scope_printf(scope, "line %d of '%s' is damaged", file.damaged_line, tunings->path);
}

/* Runs `body` in a scope that goes at once. Running out of memory is still a failure. */
static bool attempt(Scope *scope, evt_error *error, void (*body)(Scope *scope, void *context), void *context) {
    Scope *scratch = scope_child(scope);
    evt_status status = scope_run(scratch, error, body, context);
    scope_destroy(scratch);
    if (status == EVT_ERROR_MEMORY)
        fail_with(scope, error);
    return status == EVT_OK;
}

Tunings tunings_read(Scope *scope, const Program *program, const evt_options *options) {
    Gathering gathering = {program, {.by_layout = {scope}, repackings_parse(scope, options->repacked)}};
    if (options->tuning == EVT_TUNING_OFF || options->invariant || options_set_configuration(options))
        return gathering.tunings;
    evt_error error;
    if (!attempt(scope, &error, read_tunings, &gathering) && gathering.tunings.path)
        gathering.tunings.trouble = scope_printf(scope, "%s", error.message);
    return gathering.tunings;
}

static bool is_gpu(const Device *device) { return device && strcmp(device->kind, "cuda") == 0; }

/* The file's last for the subject, or NULL. */
static const TuningEntry *find_entry(Scope *scope, const Tunings *tunings, const TuningSubject *subject) {
    uint64_t layout = tunings_match_layout(tunings, subject->arguments, subject->dag->arguments.count);
    if (!layout)
        return NULL;
    TuningKey key = tuning_key(scope, subject);
    key.layout = layout;
    const Link *link = map_find(&tunings->by_layout, &key.layout, sizeof key.layout);
    while (link && !tuning_keys_equal(&link->entry.key, &key))
        link = link->earlier;
    return link ? &link->entry : NULL;
}

typedef struct Rehearsal {
    const TuningSubject *subject;
    const char *text;
    Config config;
} Rehearsal;

static void rehearse(Scope *scope, void *context) {
    Rehearsal *rehearsal = context;
    rehearsal->config = config_parse(scope, rehearsal->text);
    subject_plan(scope, rehearsal->subject, &rehearsal->config);
}

Recalled tunings_recall(Scope *scope, const Tunings *tunings, const TuningSubject *subject) {
    if (!is_gpu(subject->device))
        return (Recalled){subject->options};
    const TuningEntry *entry = find_entry(scope, tunings, subject);
    if (!entry)
        return (Recalled){subject->options, false,
                          tunings->trouble ? scope_printf(scope, "not tuned: %s", tunings->trouble) : NULL};
    if (strcmp(entry->configuration, DEFAULT_CONFIGURATION) == 0)
        return (Recalled){subject->options, true,
                          scope_printf(scope, "tuned: '%s' says that the default is the fastest", tunings->path)};
    Rehearsal rehearsal = {subject, entry->configuration};
    evt_error error;
    if (!attempt(scope, &error, rehearse, &rehearsal))
        return (Recalled){subject->options, false,
                          scope_printf(scope, "not tuned: the entry in '%s' is refused, so tune again: %s",
                                       tunings->path, error.message)};
    evt_options options = options_asking_for(*subject->options, &rehearsal.config);
    return (Recalled){scope_copy(scope, &options, 1, sizeof options), true,
                      scope_printf(scope, "tuned: the configuration is from '%s'", tunings->path)};
}

Recalled tuning_recall(Scope *scope, const TuningSubject *subject) {
    Tunings tunings = is_gpu(subject->device) ? tunings_read(scope, subject->program, subject->options) : (Tunings){0};
    return tunings_recall(scope, &tunings, subject);
}

const Plan *recalled_plan(Scope *scope, const TuningSubject *subject, Recalled recalled) {
    const Plan *plan = plan_build(scope, subject->dag, subject->arguments, recalled.options,
                                  device_target(scope, subject->device, recalled.options->arch));
    if (!recalled.note)
        return plan;
    Plan *noted = scope_copy(scope, plan, 1, sizeof *plan);
    PUSH(scope, noted->notes, recalled.note);
    return noted;
}
