/* evt_check and evt_check_kernel, through evtc.h alone. */
#include "evtc.h"

#include <criterion/criterion.h>
#include <string.h>

static float a[] = {1, 2}, b[] = {3, 4, 5, 6}, c[] = {1, -1}, d[] = {12, 16};
static evt_tensor tensors[] = {
    {"A", a, EVT_HOST, EVT_F32, 2, {1, 2}, {2, 1}},
    {"B", b, EVT_HOST, EVT_F32, 2, {2, 2}, {1, 2}},
    {"C", c, EVT_HOST, EVT_F32, 2, {1, 2}, {2, 1}},
    {"D", d, EVT_HOST, EVT_F32, 2, {1, 2}, {2, 1}},
};
static evt_plan *plan;
static evt_check_result result = {sizeof result};
static evt_error error;

static void make_plan(void) {
    const char *text = "D = accum + C";
    evt_program *program;
    cr_assert_eq(evt_program_parse(NULL, text, strlen(text), &program, &error), EVT_OK, "%s", error.message);
    cr_assert_eq(evt_plan_create(program, tensors, 4, NULL, &plan, &error), EVT_OK, "%s", error.message);
    evt_program_free(program);
}

static void free_plan(void) { evt_plan_free(plan); }

TestSuite(public, .init = make_plan, .fini = free_plan);

Test(public, judges_results_and_leaves_them_alone) {
    cr_assert_eq(evt_check(plan, tensors, 4, NULL, &result, &error), EVT_OK, "%s", error.message);
    cr_expect(result.ok && !result.proved_little && result.count == 2 && result.wrong == 0, "%s", result.report);
    d[1] = 16.5F;
    cr_assert_eq(evt_check(plan, tensors, 4, NULL, &result, &error), EVT_OK, "%s", error.message);
    cr_expect(!result.ok && result.wrong == 1 && strstr(result.report, "D[0, 1]"), "%s", result.report);
    cr_expect_eq(d[1], 16.5F);
    evt_check_options options = {sizeof options, .use_tolerance = 1, .atol = 0.5};
    cr_assert_eq(evt_check(plan, tensors, 4, &options, &result, &error), EVT_OK, "%s", error.message);
    cr_expect(result.ok, "%s", result.report);
}

static void expect_refusal(evt_status status, const char *cause) {
    cr_expect(status == EVT_ERROR_ARGUMENT && strstr(error.message, cause), "'%s' is not in: %s", cause, error.message);
}

Test(public, refuses_bad_calls_with_the_cause) {
    expect_refusal(evt_check(plan, tensors, 4, NULL, &(evt_check_result){0}, &error), "size field");
    expect_refusal(evt_check(plan, tensors, 4, &(evt_check_options){0}, &result, &error), "size field");
    expect_refusal(evt_check(plan, tensors, 3, NULL, &result, &error), "'D' is missing");
    tensors[3].data = c;
    expect_refusal(evt_check(plan, tensors, 4, NULL, &result, &error), "a copy of 'C'");
}

Test(public, judges_what_is_stored_in_a_blank_cache) {
    static float cache[4000][2] = {[7] = {11, 17}};
    int32_t slot = 7;
    const evt_tensor all[] = {tensors[0],
                              tensors[1],
                              {"s", &slot, EVT_HOST, EVT_I32, 1, {1}, {1}},
                              {"K", cache, EVT_HOST, EVT_F32, 2, {4000, 2}, {2, 1}}};
    const char *text = "K[s] = accum";
    evt_program *program;
    evt_plan *stores;
    cr_assert_eq(evt_program_parse(NULL, text, strlen(text), &program, &error), EVT_OK, "%s", error.message);
    cr_assert_eq(evt_plan_create(program, all, 4, NULL, &stores, &error), EVT_OK, "%s", error.message);
    cr_expect(!evt_check(stores, all, 4, NULL, &result, &error) && result.ok, "%s", result.report);
    slot = 8;
    cr_expect(!evt_check(stores, all, 4, NULL, &result, &error) && result.wrong == 2, "%s", result.report);
    evt_plan_free(stores);
    evt_program_free(program);
}

typedef enum Conduct { IS_RIGHT, HAS_OWN_MEMORY, IGNORES_C, WRITES_PAST_THE_END, KNOWS_B, GIVES_UP } Conduct;

static int small_kernel(evt_tensor *given, size_t count, void *conduct_in) {
    static float own[2];
    Conduct conduct = *(const Conduct *)conduct_in;
    cr_assert(count == 4 && given[0].memory == EVT_HOST && given[1].strides[1] == 2 && given[0].data != a);
    if (conduct == HAS_OWN_MEMORY)
        given[3].data = own;
    const float *x = given[0].data, *w = conduct == KNOWS_B ? b : given[1].data, *addend = given[2].data;
    float *y = given[3].data;
    for (size_t i = 0; i < 2; i++)
        y[i] = x[0] * w[2 * i] + x[1] * w[2 * i + 1] + (conduct == IGNORES_C ? 0 : addend[i]);
    if (conduct == WRITES_PAST_THE_END)
        y[2] = 0;
    return conduct == GIVES_UP ? 7 : 0;
}

static evt_status check_conduct(Conduct conduct, const evt_check_options *options) {
    return evt_check_kernel(plan, tensors, 4, small_kernel, &conduct, EVT_HOST, options, &result, &error);
}

Test(public, drives_another_kernel) {
    static const char *const reports[] = {[IS_RIGHT] = "special    seed 1   ok",
                                          [HAS_OWN_MEMORY] = "special    seed 1   ok",
                                          [IGNORES_C] = "given      seed 0   FAILED",
                                          [WRITES_PAST_THE_END] = "byte 1 past its end",
                                          [KNOWS_B] = "integer    seed 0   FAILED"};
    d[0] = -1;
    for (Conduct conduct = IS_RIGHT; conduct < GIVES_UP; conduct++) {
        cr_assert_eq(check_conduct(conduct, NULL), EVT_OK, "%s", error.message);
        cr_expect(result.ok == (conduct <= HAS_OWN_MEMORY) && strstr(result.report, reports[conduct]), "%s",
                  result.report);
    }
    cr_expect_eq(d[0], -1);
    cr_expect(check_conduct(GIVES_UP, NULL) == EVT_ERROR_DEVICE && strstr(error.message, "returned 7") && !result.ok);
    evt_check_options options = {sizeof options, .fixed = (const char *[]){"B"}, .fixed_count = 1};
    cr_expect(!check_conduct(KNOWS_B, &options) && result.ok, "%s", result.report);
    tensors[1].data = NULL;
    cr_expect(!check_conduct(IS_RIGHT, NULL) && result.ok && !strstr(result.report, "given"), "%s", result.report);
    expect_refusal(check_conduct(IS_RIGHT, &options), "'B' is to keep its values, but it has no data");
    options.fixed = (const char *[]){"D"};
    expect_refusal(check_conduct(IS_RIGHT, &options), "no input");
    expect_refusal(evt_check_kernel(plan, tensors, 4, NULL, NULL, EVT_HOST, NULL, &result, &error), "a kernel");
}

static int launch_ours(evt_tensor *given, size_t count, void *failure) {
    return (int)evt_launch(plan, given, count, NULL, 0, NULL, failure);
}

Test(public, drives_a_kernel_on_the_gpu) {
    evt_error failure = {0};
    evt_status status = evt_check_kernel(plan, tensors, 4, launch_ours, &failure, EVT_DEVICE, NULL, &result, &error);
    if (status == EVT_ERROR_UNAVAILABLE)
        cr_skip_test("%s", error.message);
    cr_expect(status == EVT_OK && result.ok, "%s %s %s", error.message, failure.message, result.report);
}
