#include "harness/mock.h"
#include "harness/scoped.h"
#include "runtime/mock_driver/mock.h"
#include "tune/examiner.h"
#include "tune/fixture.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

ScopedTest(examiner, passes_right_kernels_and_no_others) {
    const char *tensors = "A=f16[70,136] B=f16[136,72]^ C=f16[70,72](80,1) D=f16[70,72](-72,1)";
    const Device *simulator = device_simulator(scope, 80, 1);
    TuningSubject subject = subject_for(scope, RESIDUAL, tensors, simulator);
    TuningSubject impostor = subject_for(scope, "D = relu(accum + alpha) - C", tensors, simulator);
    Examiner examiner = examiner_create(scope, &subject, &(evt_tune_options){0});
    const Config small = {{64, 64}, .split_k = 1}, split = {{64, 64}, .split_k = 2};
    cr_expect_null(examiner.check(scope, examiner.context, subject_plan(scope, &subject, &small), true));
    cr_expect_null(examiner.check(scope, examiner.context, subject_plan(scope, &subject, &split), false));
    for (int attempt = 0; attempt < 2; attempt++) {
        const char *failure = examiner.check(scope, examiner.context, subject_plan(scope, &impostor, &small), false);
        cr_expect(failure && strstr(failure, "wrong"), "%s", failure);
    }
}

ScopedTest(examiner, judges_what_is_gathered_and_stored) {
    const char *tensors = "A=f16[50,64] B=f16[64,72]^ r=i32[70] s=i64[70] K=f16[100,72]";
    const Device *simulator = device_simulator(scope, 80, 1);
    TuningSubject subject = subject_for(scope, "K[s] = A[r] @ B", tensors, simulator);
    TuningSubject impostor = subject_for(scope, "K[s[:9]] = (A[r] @ B)[:9]", tensors, simulator);
    Examiner examiner = examiner_create(scope, &subject, &(evt_tune_options){0});
    const Config small = {{64, 64}, .split_k = 1};
    cr_expect_null(examiner.check(scope, examiner.context, subject_plan(scope, &subject, &small), false));
    // The right rows are still on the device, unless each trial starts from the contents again.
    const char *failure = examiner.check(scope, examiner.context, subject_plan(scope, &impostor, &small), false);
    cr_expect(failure && strstr(failure, "wrong"), "%s", failure);
}

ScopedTest(examiner, compiles_ahead_and_times_each_plan_in_memory_that_it_frees) {
    const Device *device = mock_gpu(scope);
    const MockDriver *mock = dlsym(mock_library(scope), "mock_driver");
    Scope *work = scope_child(scope);
    TuningSubject subject = subject_for(work, RESIDUAL, RESIDUAL_TENSORS, device);
    Examiner examiner = examiner_create(work, &subject, &(evt_tune_options){0});
    const Plan *plans[] = {subject_plan(work, &subject, &(Config){{64, 64}, .split_k = 1}),
                           subject_plan(work, &subject, &(Config){{64, 64}, .split_k = 2})};
    examiner.compile(work, examiner.context, plans, COUNT_OF(plans));
    const Timing *timings = examiner.time(work, examiner.context, plans, COUNT_OF(plans), true);
    for (int i = 0; i < COUNT_OF(plans); i++) {
        double blocks = 0;
        for (int kernel = 0; kernel < plans[i]->kernels.count; kernel++)
            blocks += (double)plans[i]->kernels.items[kernel].blocks;
        cr_expect_float_eq(timings[i].median_us, blocks, 1e-3, "plan %d", i);
    }
    cr_expect_not_null(examiner.check(work, examiner.context, plans[0], false), "the mock computes nothing");
    scope_destroy(work);
    cr_expect_eq(mock->live_objects, 0);
}

static int stop(void *calls, const char *activity, int32_t done, int32_t total) {
    cr_expect(strcmp(activity, "compiling") == 0 && done < total);
    return ++*(int *)calls;
}

static evt_status tune_residual(Scope *scope, evt_options options, evt_tune_options tune_options,
                                evt_tune_result *result, evt_error *error) {
    Tensors tensors = tensors_parse(scope, RESIDUAL_TENSORS); // their addresses lead nowhere
    const evt_program *program = plan_for(scope, RESIDUAL, tensors, (evt_options){0})->program;
    options.size = sizeof options;
    tune_options.size = sizeof tune_options;
    return evt_tune(program, tensors.items, tensors.count, &options, &tune_options, result, error);
}

ScopedTest(evt_tune, refuses_before_it_searches) {
    static const struct {
        const char *contents;
        evt_options options;
        int jobs;
        const char *cause;
    } cases[] = {
        {NULL, {.split_k = 2}, 0, "leave them all out"},
        {NULL, {0}, -1, "jobs"},
        {NULL, {.arch = 7}, 0, "sm_7"},
        {"evtc tunings 2\n", {0}, 0, "format 2"},
    };
    mock_gpu(scope);
    for (int row = 0; row < COUNT_OF(cases); row++) {
        use_tuning_file(scope, cases[row].contents);
        int calls = 0;
        evt_error error;
        evt_tune_options options = {.jobs = cases[row].jobs, .progress = stop, &calls};
        cr_expect_eq(tune_residual(scope, cases[row].options, options, NULL, &error), EVT_ERROR_ARGUMENT, "row %d",
                     row);
        cr_expect(calls == 0 && strstr(error.message, cases[row].cause), "row %d: %s", row, error.message);
    }
}

ScopedTest(evt_tune, stores_nothing_when_stopped) {
    mock_gpu(scope);
    const char *path = use_tuning_file(scope, NULL);
    int calls = 0;
    evt_tune_options options = {.jobs = 1, .progress = stop, &calls};
    cr_expect_eq(tune_residual(scope, (evt_options){0}, options, NULL, NULL), EVT_ERROR_ARGUMENT);
    cr_expect(calls == 1 && access(path, F_OK) != 0);
}

ScopedTest(evt_tune, on_a_gpu_later_plans_take_the_best) {
    const Device *device;
    evt_error error;
    if (device_cuda(&device, &error))
        cr_skip_test("%s", error.message);
    use_tuning_file(scope, NULL);
    evt_tune_result result = {.size = sizeof result};
    cr_assert_eq(tune_residual(scope, (evt_options){0}, (evt_tune_options){0}, &result, &error), EVT_OK, "%s",
                 error.message);
    cr_expect(result.failed == 0 && result.candidates > 1, "%s", result.report);
    cr_expect(result.time_us > 0 && result.time_us <= result.default_time_us, "%s", result.report);
    const char *text;
    evt_plan *plan = plan_for(scope, RESIDUAL, tensors_parse(scope, RESIDUAL_TENSORS), (evt_options){0});
    cr_assert_eq(evt_plan_explain(plan, &text, NULL), EVT_OK);
    cr_expect(strstr(text, result.configuration) && strstr(text, "  tuned: "), "%s", text);
}
