/* Each allocation of each call fails in turn. The call must say so and leave its handles usable, and under
 * LeakSanitizer nothing may stay allocated. */
#include "api/recorder.h"
#include "harness/mirror.h"
#include "harness/scoped.h"

#include <omp.h>
#include <string.h>

static const char text[] = "def twice(x): return 2 * x\n"
                           "gate, up = chunk(accum + bias, 2)\n"
                           "D = twice(relu(gate)) * up\n"
                           "S = alpha * sum(D, dim=0)\n"
                           "return D, S\n";
static const evt_options options = {sizeof options, &(const evt_named_type){"bias", EVT_F32}, 1, .arch = 90};

typedef struct Subject {
    evt_plan *plan;
    Mirror mirror;
    const Device *device;
    evt_format format;
    long repeats_from; // if not 0, later allocations are the same ones over again, and only some of them are failed
} Subject;

static Subject subject_create(Scope *scope) {
    Tensors operands = tensors_parse(scope, "A=f16[5,3] B=f16[3,16]");
    Subject subject = {plan_for(scope, text, operands, options)};
    subject.device = device_simulator(scope, 90, 1);
    subject.mirror = mirror_create(scope, subject.device, subject.plan, operands);
    mirror_fill(&subject.mirror, VALUES_INTEGERS, 1);
    mirror_upload(&subject.mirror);
    return subject;
}

typedef evt_status (*Action)(Subject *subject, evt_error *error);

/* A call may also succeed, where it can do without what failed, as without the cache. */
static void fail_each_allocation(Action action, Subject *subject, bool needs_new_plan) {
    omp_set_num_threads(1); // the countdown is the thread's own
    evt_plan *lasting = subject->plan;
    long failures = 0;
    for (long nth = 1, left = 0; !left; nth += subject->repeats_from && nth > subject->repeats_from ? 61 : 1) {
        evt_error error;
        if (needs_new_plan &&
            evt_plan_create(lasting->program, subject->mirror.on_device.items, 2, &options, &subject->plan, &error))
            cr_assert_fail("%s", error.message);
        scope_fail_allocation(nth);
        evt_status status = action(subject, &error);
        left = scope_fail_allocation(0);
        failures += status != EVT_OK;
        if (status && (left || status != EVT_ERROR_MEMORY || !strstr(error.message, "out of memory")))
            cr_assert_fail("allocation %ld: status %d, %s", nth, status, error.message);
        if (status && needs_new_plan && nth % 16 == 0 && action(subject, &error))
            cr_assert_fail("after allocation %ld failed, so does a second try: %s", nth, error.message);
        if (needs_new_plan)
            evt_plan_free(subject->plan);
    }
    subject->plan = lasting;
    cr_expect_gt(failures, 0);
}

static evt_status parse(__attribute__((unused)) Subject *subject, evt_error *error) {
    evt_program *program;
    evt_status status = evt_program_parse("test", text, strlen(text), &program, error);
    if (!status == !program)
        cr_assert_fail("the status and the program disagree");
    evt_program_free(program);
    return status;
}

static evt_status plan(Subject *subject, evt_error *error) {
    evt_plan *made;
    evt_status status =
        evt_plan_create(subject->plan->program, subject->mirror.on_device.items, 2, &options, &made, error);
    if (!status == !made)
        cr_assert_fail("the status and the plan disagree");
    evt_plan_free(made);
    return status;
}

static evt_status code(Subject *subject, evt_error *error) {
    return evt_plan_code(subject->plan, subject->format, &(const void *){NULL}, NULL, error);
}

static evt_status launch(Subject *subject, evt_error *error) {
    Tensors tensors = subject->mirror.on_device;
    return plan_launch_on(subject->plan, subject->device, tensors.items, (size_t)tensors.count, NULL, 0,
                          &(Recording){{EVT_OK}}, error);
}

static evt_status interpret(Subject *subject, evt_error *error) {
    return evt_interpret(subject->plan, subject->mirror.given.items, (size_t)subject->mirror.given.count, error);
}

static evt_status check(Subject *subject, evt_error *error) {
    evt_check_result result = {sizeof result};
    return evt_check(subject->plan, subject->mirror.given.items, (size_t)subject->mirror.given.count, NULL, &result,
                     error);
}

Test(allocation, parse) { fail_each_allocation(parse, &(Subject){0}, false); }

ScopedTest(allocation, plan) {
    Subject subject = subject_create(scope);
    fail_each_allocation(plan, &subject, false);
    cr_expect_eq(subject.plan->program->references, 1);
}

ScopedTest(allocation, text_formats) {
    static const evt_format formats[] = {EVT_FORMAT_CUDA, EVT_FORMAT_IR, EVT_FORMAT_DOT};
    Subject subject = subject_create(scope);
    for (int i = 0; i < COUNT_OF(formats); i++) {
        subject.format = formats[i];
        fail_each_allocation(code, &subject, true);
    }
}

ScopedTest(allocation, cubin) {
    Subject subject = subject_create(scope);
    subject.format = EVT_FORMAT_CUBIN;
    evt_error error;
    if (code(&subject, &error) == EVT_ERROR_UNAVAILABLE)
        cr_skip_test("%s", error.message);
    fail_each_allocation(code, &subject, true);
}

/* The first launch plans for the device and loads the kernels. */
ScopedTest(allocation, first_launch) {
    Subject subject = subject_create(scope);
    subject.device = device_recorder(scope, 90);
    fail_each_allocation(launch, &subject, true);
}

ScopedTest(allocation, simulated_launch) {
    Subject subject = subject_create(scope);
    mirror_launch(&subject.mirror, subject.plan, NULL);
    fail_each_allocation(launch, &subject, false);
    mirror_download(&subject.mirror);
    mirror_require_interpreted(&subject.mirror, subject.plan);
}

ScopedTest(allocation, interpret) {
    Subject subject = subject_create(scope);
    fail_each_allocation(interpret, &subject, false);
}

/* First of the marks that the outputs start with, which takes the path that explains a failure. */
ScopedTest(allocation, check) {
    Subject subject = subject_create(scope);
    subject.repeats_from = 1500; // each suspect is heard in the same way
    fail_each_allocation(check, &subject, false);
    cr_assert_eq(interpret(&subject, NULL), EVT_OK);
    fail_each_allocation(check, &subject, false);
}
