#include "tune/tune.h"
#include "api/explain.h"
#include "api/handle.h"

#include <stdio.h>

typedef struct Call {
    const evt_program *program;
    const evt_tensor *tensors;
    size_t count;
    const evt_options *options;
    const evt_tune_options *tune_options;
    evt_tune_result *result;
} Call;

static void write_result(Scope *scope, evt_tune_result *theirs, const Tuned *tuned) {
    const Search *search = &tuned->search;
    evt_tune_result ours = {theirs->size, search->best->time_us, search->by_default->time_us, search->candidates.count,
                            search->failed};
    snprintf(ours.configuration, sizeof ours.configuration, "%s", config_options(scope, &search->best->asked));
    snprintf(ours.report, sizeof ours.report, "%s", search_table(scope, search));
    write_sized_struct(theirs, &ours, sizeof ours, offsetof(evt_tune_result, configuration));
}

static void perform(Scope *scope, void *context) {
    const Call *call = context;
    evt_tune_options tune_options;
    read_sized_struct(scope, &tune_options, sizeof tune_options, call->tune_options, "evt_tune_options");
    if (tune_options.jobs < 0 || tune_options.reserved)
        fail(scope, EVT_ERROR_ARGUMENT, "the options have a negative number of jobs, or a reserved field set");
    evt_options options = options_copy(scope, call->options);
    tune_require_open_configuration(scope, &options);
    Bound bound = program_bind(scope, call->program, &options, call->tensors, call->count);
    TuningSubject subject = {call->program->program, bound.dag, bound.arguments, &options};
    evt_error error;
    if (device_cuda(&subject.device, &error))
        fail_with(scope, &error);
    Tuned tuned = tune(scope, &subject, &tune_options);
    if (call->result)
        write_result(scope, call->result, &tuned);
}

evt_status evt_tune(const evt_program *program, const evt_tensor *tensors, size_t count, const evt_options *options,
                    const evt_tune_options *tune_options, evt_tune_result *result, evt_error *error) {
    if (!program || (result && result->size < offsetof(evt_tune_result, default_time_us)))
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_tune needs a program, and the size field of a result must be set to its sizeof");
    return scope_run_once(error, perform, &(Call){program, tensors, count, options, tune_options, result});
}
