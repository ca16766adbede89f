#include "tune/tune.h"

#include "check/guarded.h"
#include "interp/strides.h"
#include "tune/examiner.h"
#include "tune/store.h"

void tune_require_open_configuration(Scope *scope, const evt_options *options) {
    if (options_set_configuration(options))
        fail(scope, EVT_ERROR_ARGUMENT,
             "tuning chooses the tile, stages, schedule, cluster and split-K, so the options must leave them all out");
}

static const evt_tensor *without_data(Scope *scope, const Dag *dag, const evt_tensor *arguments) {
    evt_tensor *tensors = scope_copy(scope, arguments, (size_t)dag->arguments.count, sizeof *tensors);
    for (int i = 0; i < dag->arguments.count; i++) {
        tensors[i].data = NULL;
        tensors[i].memory = dag->arguments.items[i].by_value ? EVT_HOST : EVT_DEVICE;
    }
    return tensors;
}

void tune_remember(Scope *scope, const TuningSubject *subject, const Search *search, const char *path) {
    TuningEntry entry = {tuning_key(scope, subject), candidate_configuration(scope, search->best)};
    tuning_file_add(scope, path, &entry, search->best->time_us);
}

Tuned tune(Scope *scope, const TuningSubject *given, const evt_tune_options *options) {
    TuningSubject subject = *given;
    subject.arguments = without_data(scope, subject.dag, subject.arguments);
    tune_require_open_configuration(scope, subject.options);
    device_require_target(scope, subject.device, device_target(scope, subject.device, subject.options->arch));
    const CheckRequest request = {subject.dag, subject.arguments, .device = subject.device};
    require_host_memory(scope, 2 * guarded_host_bytes(&request), "tuning this problem");
    Tuned tuned = {.path = subject.options->tuning == EVT_TUNING_OFF ? NULL : tuning_file_path(scope)};
    if (tuned.path)
        tuning_file_require_writable(scope, tuned.path);

    Scope *buffers = scope_child(scope);
    Examiner examiner = examiner_create(buffers, &subject, options);
    tuned.search = search_run(scope, &subject, &examiner, options);
    scope_destroy(buffers);
    if (tuned.path)
        tune_remember(scope, &subject, &tuned.search, tuned.path);
    return tuned;
}
