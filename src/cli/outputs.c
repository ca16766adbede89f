#include "cli/outputs.h"

#include "archive/safetensors.h"
#include "interp/strides.h"
#include "support/npy.h"

#include <string.h>

static Destination read_destination(const Job *job, int argument, const char *text) {
    const char *name = job_written_name(job, argument), *extension = strrchr(text, '.');
    const char *colon = strstr(text, SAFETENSORS_EXTENSION ":");
    if (colon) {
        colon += strlen(SAFETENSORS_EXTENSION);
        safetensors_require_name(job->scope, colon + 1);
        return (Destination){argument, scope_printf(job->scope, "%.*s", (int)(colon - text), text),
                             colon[1] ? colon + 1 : name};
    }
    if (safetensors_is_named(text)) {
        safetensors_require_name(job->scope, name);
        return (Destination){argument, text, name};
    }
    if ((extension && strcmp(extension, ".npz") == 0) || strstr(text, ".npz:") || strstr(text, ".npy:"))
        fail(job->scope, EVT_ERROR_ARGUMENT, "cannot write '%s': named tensors are written only to .safetensors", text);
    return (Destination){argument, text};
}

/* The file for the outputs that have none of their own, or NULL. */
static const char *common_file(const Job *job) {
    const Bindings *given = &job->settings->outputs;
    const char *path = NULL;
    for (int i = 0; i < given->count; i++) {
        if (!binding_is_whole_file(given->items[i]))
            continue;
        if (path)
            fail(job->scope, EVT_ERROR_ARGUMENT, "--out takes only one file without NAME=");
        path = given->items[i].value;
        if (!safetensors_is_named(path))
            fail(job->scope, EVT_ERROR_ARGUMENT, "--out takes NAME=FILE, or a .safetensors file, not '%s'", path);
    }
    return path;
}

static bool share_file(const Destination *left, const Destination *right) {
    return left->tensor && right->tensor && strcmp(left->path, right->path) == 0;
}

static bool is_first_in_file(const Destinations *destinations, const Destination *destination) {
    for (const Destination *earlier = destinations->items; earlier < destination; earlier++)
        if (share_file(earlier, destination))
            return false;
    return true;
}

static void require_distinct(Scope *scope, const Destinations *destinations, const Destination *destination) {
    for (const Destination *earlier = destinations->items; earlier < destination; earlier++)
        if (share_file(earlier, destination) && strcmp(earlier->tensor, destination->tensor) == 0)
            fail(scope, EVT_ERROR_ARGUMENT, "two outputs are to be '%s' in '%s'", earlier->tensor, earlier->path);
}

typedef struct Replacement {
    const Destinations *destinations;
    const Destination *first;
} Replacement;

static void require_nothing_lost(Scope *scope, void *context) {
    const Replacement *replacement = context;
    const Destination *first = replacement->first;
    const Destination *end = replacement->destinations->items + replacement->destinations->count;
    OpenFile file = file_open(scope, first->path);
    Archive existing = file.size ? archive_open(scope, file) : (Archive){0};
    for (int i = 0; existing.has_names && i < existing.members.count; i++) {
        const char *name = existing.members.items[i].name;
        bool is_written = false;
        for (const Destination *other = first; other < end; other++)
            is_written |= share_file(other, first) && strcmp(other->tensor, name) == 0;
        if (!is_written)
            archive_refuse(scope, first->path, "has the tensor '%s', which would be lost", printable(scope, name));
    }
}

/* A file is replaced whole. Whoever names a checkpoint means to add to it, and would lose the rest. */
static void protect_other_tensors(Scope *scope, const Job *job, const Destinations *destinations,
                                  const Destination *first) {
    bool may_have_names = first->tensor && file_would_replace(first->path, first->path);
    for (int i = 0; i < job->inputs.count; i++)
        may_have_names |= job->inputs.items[i].path && file_would_replace(first->path, job->inputs.items[i].path);
    evt_error error;
    if (may_have_names && scope_run(scope, &error, require_nothing_lost, &(Replacement){destinations, first}))
        fail(scope, error.status, "%s; write to another file, or remove that one first", error.message);
}

Destinations destinations_settle(const Job *job) {
    Bindings bindings = job_output_bindings(job, "--out", &job->settings->outputs);
    const char *common = common_file(job);
    if (!common)
        job_require_outputs(job, &bindings);
    Destinations destinations = {0};
    for (int i = 0; i < job->argument_count; i++) {
        const char *own = binding_find(&bindings, job->arguments[i].name), *text = own ? own : common;
        if (text && job->dag->arguments.items[i].is_output)
            PUSH(job->scope, destinations, read_destination(job, i, text));
    }

    StagedFiles trial = {scope_child(job->scope)};
    for (const Destination *each = destinations.items; each < destinations.items + destinations.count; each++) {
        require_distinct(job->scope, &destinations, each);
        if (!is_first_in_file(&destinations, each))
            continue;
        report_require_destination(job->report, each->path, true);
        job_protect_sources(job, each->path, false);
        protect_other_tensors(trial.scope, job, &destinations, each);
        files_stage(&trial, each->path);
    }
    scope_destroy(trial.scope);
    return destinations;
}

static evt_tensor plain_output(Scope *scope, const Job *job, const Destination *destination) {
    evt_tensor plain =
        argument_unpacked(scope, job->dag, destination->argument, &job->arguments[destination->argument]);
    plain.name = destination->tensor;
    return plain;
}

static void append_to_file(void *file, const void *data, size_t size) { file_append(file, data, size); }

static void write_file(Scope *scope, const Job *job, const Destinations *destinations, const Destination *first,
                       StagedFile *file) {
    if (!first->tensor) {
        evt_tensor plain = plain_output(scope, job, first);
        Text bytes = npy_encode(scope, &plain);
        file_append(file, bytes.bytes, bytes.length);
        return;
    }
    LIST(evt_tensor) tensors = {0};
    for (const Destination *each = first; each < destinations->items + destinations->count; each++)
        if (share_file(first, each))
            PUSH(scope, tensors, plain_output(scope, job, each));
    safetensors_encode(scope, tensors.items, tensors.count, append_to_file, file);
}

void destinations_write(const Job *job, const Destinations *destinations) {
    StagedFiles files = {scope_child(job->scope)};
    for (const Destination *each = destinations->items; each < destinations->items + destinations->count; each++) {
        if (!is_first_in_file(destinations, each))
            continue;
        Scope *encoding = scope_child(job->scope);
        write_file(encoding, job, destinations, each, files_stage(&files, each->path));
        scope_destroy(encoding);
    }
    files_commit(&files);
    scope_destroy(files.scope);
}
