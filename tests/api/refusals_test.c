/* Every way to call evtc.h wrongly gets a status and a message that names the cause. */
#include "api/recorder.h"
#include "harness/scoped.h"

#include <string.h>

static const char text[] = "D = accum * alpha + C; S = sum(accum, dim=0)";
#define OPERANDS "A=f16[200,64] B=f16[64,80]^ "
#define INPUTS OPERANDS "alpha=f32[] C=f16[200,80] "
#define OUTPUTS " D=f16[200,80] S=f32[80]"

static evt_error error;

static void expect_status(int line, evt_status found, const evt_error *filled, evt_status status, const char *cause) {
    cr_expect(found == status && (!status || (filled->status == status && strstr(filled->message, cause))),
              "line %d: expected status %d and '%s', got %d and '%s'", line, status, cause, found,
              found ? filled->message : "");
}
#define EXPECT_REFUSED(call, cause) expect_status(__LINE__, call, &error, EVT_ERROR_ARGUMENT, cause)

ScopedTest(refusals, null_pointers) {
    Tensors tensors = recordable(scope, tensors_parse(scope, INPUTS OUTPUTS));
    evt_plan *plan = plan_for(scope, text, tensors, (evt_options){0}), *other = plan;
    evt_program *program = plan->program;
    const void *data;
    size_t size = 1, outputs = 1;
    EXPECT_REFUSED(evt_program_parse("p", text, 1, NULL, &error), "a place for the program");
    EXPECT_REFUSED(evt_program_parse("p", NULL, 1, &program, &error), "needs a text");
    EXPECT_REFUSED(evt_plan_create(NULL, tensors.items, 6, NULL, &other, &error), "needs a program");
    cr_expect(!program && !other, "a failed call leaves NULL");
    EXPECT_REFUSED(evt_plan_create(plan->program, tensors.items, 6, NULL, NULL, &error), "a place for the plan");
    EXPECT_REFUSED(evt_plan_create(plan->program, NULL, 6, NULL, &other, &error), "tensors");
    EXPECT_REFUSED(evt_plan_create(plan->program, tensors.items, SIZE_MAX, NULL, &other, &error), "tensors");
    EXPECT_REFUSED(evt_plan_create(plan->program, tensors.items, 1, NULL, &other, &error), "given for 'B'");
    EXPECT_REFUSED(evt_plan_code(NULL, EVT_FORMAT_IR, &data, NULL, &error), "needs a plan");
    EXPECT_REFUSED(evt_plan_code(plan, EVT_FORMAT_IR, NULL, NULL, &error), "a place for the data");
    EXPECT_REFUSED(evt_plan_code(plan, (evt_format)99, &data, NULL, &error), "a known format");
    EXPECT_REFUSED(evt_plan_workspace_size(NULL, NULL, 0, &size, &error), "needs a plan");
    EXPECT_REFUSED(evt_plan_workspace_size(plan, NULL, 0, NULL, &error), "a place for the size");
    EXPECT_REFUSED(evt_plan_workspace_size(plan, tensors.items, SIZE_MAX, &size, &error), "tensors");
    EXPECT_REFUSED(evt_launch(NULL, tensors.items, 6, NULL, 0, NULL, &error), "needs a plan");
    EXPECT_REFUSED(plan_launch_on(plan, device_recorder(scope, 90), NULL, 6, NULL, 0, NULL, &error), "tensors");
    EXPECT_REFUSED(evt_interpret(NULL, tensors.items, 6, &error), "needs a plan");
    EXPECT_REFUSED(evt_interpret(plan, NULL, 6, &error), "tensors");
    EXPECT_REFUSED(evt_check(plan, tensors.items, 6, NULL, NULL, &error), "a result");
    cr_expect_eq(evt_interpret(plan, NULL, 6, NULL), EVT_ERROR_ARGUMENT, "the error may be NULL");
    cr_expect(!evt_plan_signature(NULL, &size, &outputs) && !size && !outputs);
    cr_expect_not_null(evt_plan_signature(plan, NULL, NULL));
    evt_plan_free(NULL);
    evt_program_free(NULL);
}

Test(refusals, a_fault_in_the_program_has_its_place) {
    evt_program *program;
    const char wrong[] = "x = accum\nD = rleu(x) and this is past the length";
    expect_status(__LINE__, evt_program_parse("mine.evt", wrong, 21, &program, &error), &error, EVT_ERROR_SOURCE,
                  "mine.evt:2:5");
    cr_expect(error.line == 2 && error.column == 5 && !program);
    cr_expect_eq(evt_program_parse(NULL, NULL, 0, &program, NULL), EVT_ERROR_SOURCE);
}

ScopedTest(refusals, tensors_of_a_launch) {
    static const struct {
        const char *tensors, *cause; // no cause: accepted
    } cases[] = {
        {OUTPUTS " " INPUTS},
        {"", "tensors"},
        {INPUTS "D=f16[200,80]", "'S' is missing"},
        {INPUTS "D=f16[200,80] T=f32[80]", "no input or output named 'T'"},
        {INPUTS OUTPUTS " accum=f32[200,80]", "no input or output named 'accum'"},
        {INPUTS "D=f16[200,80] D=f16[200,80]", "'D' is given twice"},
        {INPUTS OUTPUTS " A=f16[200,64]", "'A' is given twice"},
        {INPUTS "D=f16[200,81] S=f32[80]",
         "'D' is computed with the shape (200, 80), but its tensor has the shape (200, 81)"},
        {INPUTS "D=f16[200,80](0,1) S=f32[80]", "several elements one address"},
        {INPUTS "D=f16[200,80](79,1) S=f32[80]", "several elements one address"},
        {INPUTS "D=f16[200,-1] S=f32[80]", "'D' has the negative extent -1"},
        {INPUTS "D=f16[200,80](9000000000000000,1) S=f32[80]", "'D' is too large"},
        {INPUTS "D=f99[200,80] S=f32[80]", "'D' has no valid type"},
        {INPUTS "D=C S=f32[80]"},
        {"A=f16[200,80] B=f16[80,80] alpha=f32[] C=f16[200,80] D=A S=f32[80]", "output 'D' overlaps 'A'"},
        {"A=f16[200,80] B=f16[80,80] alpha=f32[] C=A D=A S=f32[80]", "output 'D' overlaps 'A'"},
        {"A=f16[200,80] B=f16[80,80] alpha=f32[] C=A" OUTPUTS},
    };
    evt_plan *plan = plan_for(scope, text, tensors_parse(scope, OPERANDS), (evt_options){0});
    const Device *recorder = device_recorder(scope, 90);
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Tensors tensors = recordable(scope, tensors_parse(scope, "%s", cases[row].tensors));
        Recording recording = record_launch(plan, recorder, tensors, 0, 0);
        const char *cause = cases[row].cause;
        cr_expect(cause ? recording.error.status == EVT_ERROR_ARGUMENT && strstr(recording.error.message, cause) &&
                              !recording.launches
                        : !recording.error.status && recording.launches,
                  "%s: got '%s'", cases[row].tensors, recording.error.message);
    }
}

typedef struct Call {
    evt_plan *plan;
    const Device *recorder;
    Tensors tensors;
    evt_tensor *c, *d, *s;
} Call;

static Call good_call(Scope *scope) {
    Tensors tensors = recordable(scope, tensors_parse(scope, INPUTS OUTPUTS));
    return (Call){plan_for(scope, text, tensors, (evt_options){.arch = 90}),
                  device_recorder(scope, 90),
                  tensors,
                  &tensors.items[3],
                  &tensors.items[4],
                  &tensors.items[5]};
}

static evt_status launch_with(const Call *call, uintptr_t workspace, size_t bytes) {
    error = record_launch(call->plan, call->recorder, call->tensors, workspace, bytes).error;
    return error.status;
}

/* Makes a good call, applies `change` to it, and launches. */
#define EXPECT_LAUNCH(change, status, cause)                                                                           \
    do {                                                                                                               \
        Call call = good_call(scope);                                                                                  \
        change;                                                                                                        \
        expect_status(__LINE__, launch_with(&call, 0, 0), &error, status, cause);                                      \
    } while (0)

ScopedTest(refusals, fields_of_a_tensor) {
    EXPECT_LAUNCH(call.c->name = NULL, EVT_ERROR_ARGUMENT, "a tensor has no name");
    EXPECT_LAUNCH(call.c->rank = 9, EVT_ERROR_ARGUMENT, "'C' has rank 9; the limit is 8");
    EXPECT_LAUNCH(call.c->memory = (evt_memory)2, EVT_ERROR_ARGUMENT, "neither host nor device");
    EXPECT_LAUNCH(call.c->memory = EVT_HOST, EVT_ERROR_ARGUMENT, "'C' must be in device memory");
    EXPECT_LAUNCH(call.d->memory = EVT_HOST, EVT_ERROR_ARGUMENT, "'D' must be in device memory");
    EXPECT_LAUNCH(call.c->data = NULL, EVT_ERROR_ARGUMENT, "'C' has no data");
    EXPECT_LAUNCH(call.tensors.items[2].data = NULL, EVT_ERROR_ARGUMENT, "'alpha' has no data");
    EXPECT_LAUNCH(call.c->data = (char *)call.c->data + 1, EVT_ERROR_ARGUMENT, "not a multiple of the size of f16");
    EXPECT_LAUNCH(call.c->shape[0] = 3, EVT_ERROR_SOURCE, "(3, 80)");
    EXPECT_LAUNCH(call.recorder = device_recorder(scope, 80), EVT_ERROR_UNAVAILABLE, "sm_90a cannot run");
}

/* C and D in one buffer, with these strides, and D some elements in. */
static void share(const Call *call, int64_t row_stride, int64_t column_stride, int64_t elements) {
    call->c->strides[0] = call->d->strides[0] = row_stride;
    call->c->strides[1] = call->d->strides[1] = column_stride;
    call->d->data = (uint16_t *)call->c->data + elements;
}

ScopedTest(refusals, overlaps) {
    const char *partly = "output 'D' overlaps 'C', and is not the very same view";
    EXPECT_LAUNCH(share(&call, 80, 1, 1), EVT_ERROR_ARGUMENT, partly);
    EXPECT_LAUNCH(share(&call, 80, 1, 200 * 80 - 1), EVT_ERROR_ARGUMENT, partly);
    EXPECT_LAUNCH(share(&call, 160, 1, 79), EVT_ERROR_ARGUMENT, partly);
    EXPECT_LAUNCH((share(&call, 80, 1, 0), call.d->type = EVT_BF16), EVT_ERROR_ARGUMENT, partly);
    EXPECT_LAUNCH((share(&call, 80, 1, 0), call.d->strides[0] = 88), EVT_ERROR_ARGUMENT, partly);
    EXPECT_LAUNCH(call.s->data = call.d->data, EVT_ERROR_ARGUMENT, "output 'S' overlaps 'D'");
    EXPECT_LAUNCH(share(&call, 80, 1, 16000), EVT_OK, "");
    EXPECT_LAUNCH(share(&call, 160, 1, 80), EVT_OK, "");
    EXPECT_LAUNCH(share(&call, 160, 2, 1), EVT_OK, "");
}

ScopedTest(refusals, in_place_over_what_is_read_elsewhere) {
    static const char *const texts[] = {"D = accum + transpose(C)", "D = accum + sum(C, dim=0)", "D = accum + C[::-1]"};
    for (int row = 0; row < COUNT_OF(texts); row++) {
        Tensors tensors = tensors_parse(scope, "A=f16[8,8] B=f16[8,8] C=f16[8,8] D=f16[8,8]");
        Call call = {plan_for(scope, texts[row], tensors, (evt_options){0}), device_recorder(scope, 90), tensors};
        cr_expect_eq(launch_with(&call, 0, 0), EVT_OK, "%s", texts[row]);
        tensors.items[3].data = tensors.items[2].data;
        EXPECT_REFUSED(launch_with(&call, 0, 0), "'D' cannot share the memory of 'C'");
        for (int i = 0; i < tensors.count; i++)
            tensors.items[i].memory = EVT_HOST;
        EXPECT_REFUSED(evt_interpret(call.plan, tensors.items, 4, &error), "'D' cannot share the memory of 'C'");
    }
}

ScopedTest(refusals, workspaces) {
    const uintptr_t apart = 1 << 20;
    Call call = good_call(scope);
    size_t planned = 0, needed = 0;
    cr_assert(!evt_plan_workspace_size(call.plan, NULL, 0, &planned, NULL) &&
              !evt_plan_workspace_size(call.plan, call.tensors.items, 6, &needed, NULL) && needed && planned == needed);
    cr_expect_eq(launch_with(&call, apart, needed), EVT_OK);
    EXPECT_REFUSED(launch_with(&call, apart, needed - 1), scope_printf(scope, "these tensors need %zu", needed));
    EXPECT_REFUSED(launch_with(&call, apart + 128, needed), "not aligned to 256 bytes");
    EXPECT_REFUSED(launch_with(&call, (uintptr_t)call.c->data + 256, needed), "the workspace overlaps 'C'");
    EXPECT_REFUSED(launch_with(&call, (uintptr_t)call.d->data - needed + 256, needed), "the workspace overlaps 'D'");
    cr_expect_eq(launch_with(&call, (uintptr_t)call.d->data - needed, needed), EVT_OK);
}

ScopedTest(refusals, descriptions_of_work) {
    Call call = good_call(scope);
    evt_plan_work work = {0};
    EXPECT_REFUSED(evt_plan_describe_work(call.plan, &work, &error), "size field");
    work.size = sizeof work;
    EXPECT_REFUSED(evt_plan_describe_work(NULL, &work, &error), "needs a plan");
    cr_assert_eq(evt_plan_describe_work(call.plan, &work, &error), EVT_OK);
    cr_expect(work.kernels > 1 && work.bytes_outside > 0 && work.bytes_moved > work.bytes_outside);
    cr_expect_eq(work.processor_share, 1);
}

ScopedTest(refusals, tensors_of_the_interpreter) {
    Call call = good_call(scope);
    EXPECT_REFUSED(evt_interpret(call.plan, call.tensors.items, 6, &error), "'A' must be in host memory");
    for (int i = 0; i < call.tensors.count; i++)
        call.tensors.items[i].memory = EVT_HOST;
    EXPECT_REFUSED(evt_interpret(call.plan, call.tensors.items, 5, &error), "'S' is missing");
    share(&call, 80, 1, 1);
    EXPECT_REFUSED(evt_interpret(call.plan, call.tensors.items, 6, &error), "output 'D' overlaps 'C'");
    call.d->data = NULL;
    EXPECT_REFUSED(evt_interpret(call.plan, call.tensors.items, 6, &error), "'D' has no data");
    call.d->name = "C";
    EXPECT_REFUSED(evt_interpret(call.plan, call.tensors.items, 6, &error), "'C' is bound twice");
    call.d->name = "d";
    EXPECT_REFUSED(evt_interpret(call.plan, call.tensors.items, 6, &error), "'d' is neither an input nor an output");
}

static evt_status plan_with(Scope *scope, const void *options, evt_plan **plan) {
    Call call = good_call(scope);
    return evt_plan_create(call.plan->program, call.tensors.items, 2, options, plan, &error);
}

ScopedTest(refusals, options) {
    const size_t size = sizeof(evt_options);
    const struct {
        evt_options options;
        const char *cause;
    } cases[] = {
        {{0}, "set the size field"},
        {{SIZE_MAX}, "set the size field"},
        {{size, .tuning = (evt_tuning)2}, "tuning 2"},
        {{size, .type_count = 1}, "a type_count without types"},
        {{size, &(evt_named_type){NULL, EVT_F32}, 1}, "has no name"},
        {{size, &(evt_named_type){"C", (evt_type)99}, 1}, "the unknown type 99"},
        {{size, &(evt_named_type){"Q", EVT_F32}, 1}, "'Q' is neither an input nor an output"},
        {{size, .dtype = (evt_type)-1}, "the unknown type -1"},
        {{size, .dtype = EVT_BF16}, "'A' is asked for as bf16, but its tensor is f16"},
        {{size, .arch = 70}, "sm_70 is not supported"},
        {{size, .math = (evt_math)2}, "math 2 is impossible"},
    };
    evt_plan *plan;
    for (int row = 0; row < COUNT_OF(cases); row++)
        EXPECT_REFUSED(plan_with(scope, &cases[row].options, &plan), cases[row].cause);
}

ScopedTest(options, of_older_and_newer_versions) {
    evt_plan *plan;
    const evt_options older = {offsetof(evt_options, math), .arch = 80, .math = (evt_math)77};
    cr_assert_eq(plan_with(scope, scope_copy(scope, &older, 1, older.size), &plan), EVT_OK, "%s", error.message);
    cr_expect_eq(plan_details(plan)->target.arch, 80);
    evt_plan_free(plan);
    cr_assert_eq(plan_with(scope, &older, &plan), EVT_OK, "a field past the size was read: %s", error.message);
    evt_plan_free(plan);

    struct {
        evt_options known;
        int64_t added;
    } newer = {{sizeof newer, .arch = 80}};
    cr_assert_eq(plan_with(scope, &newer, &plan), EVT_OK, "%s", error.message);
    cr_expect_eq(plan_details(plan)->target.arch, 80);
    evt_plan_free(plan);
    newer.added = 1;
    EXPECT_REFUSED(plan_with(scope, &newer, &plan), "sets a field that evtc " EVTC_VERSION " does not have");
}

ScopedTest(refusals, a_launch_without_a_gpu) {
    if (!device_cuda(&(const Device *){NULL}, NULL))
        cr_skip_test("this machine has a GPU");
    Call call = good_call(scope);
    expect_status(__LINE__, evt_launch(call.plan, call.tensors.items, 6, NULL, 0, NULL, &error), &error,
                  EVT_ERROR_UNAVAILABLE, "GPU");
}
