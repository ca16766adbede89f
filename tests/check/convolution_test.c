/* The fills and the bounds of convolutions, and checks of sampled elements. */
#include "check/dot_bounds.h"
#include "check/effort.h"
#include "check/expect.h"
#include "check/impostor.h"
#include "harness/conv_sizes.h"
#include "harness/folder.h"
#include "harness/scoped.h"
#include "interp/interpret.h"
#include "interp/strides.h"
#include "ir/convolution.h"

#include <string.h>

static const ProductModel hopper = {16, 25, 23}, split_f32 = {8, 25, 23, .run_length = 32, .split_operands = true};

static void keep_intervals(void *intervals, const WalkChunk *chunk) {
    memcpy((Interval *)intervals + chunk->first, chunk->elements, sizeof(Interval) * (size_t)chunk->count);
}

/* With `alone`, each element is summed by itself, as in a sample. */
static const Interval *accum_intervals(Scope *scope, const GemmJob *job, ProductModel model, bool alone) {
    int64_t count = node_count(job->dag->accum);
    Budget budget = budget_of_model(scope, job->dag, (ErrorModel){model});
    Expectation *expectation = expectation_create(scope, job->dag, budget, NULL, (Sample){alone ? count : 0});
    Interval *intervals = NEW(scope, Interval, count);
    expectation_prepare(expectation, job->arguments);
    expectation_walk(scope, expectation, &job->dag->accum, 1, keep_intervals, intervals);
    return intervals;
}

static void try_fill(Scope *scope, const GemmJob *job, Fill fill, uint64_t seed, const char *name) {
    gemm_job_fill(scope, job, fill, seed);
    ProductModel model = job->arguments->type == EVT_F32 ? split_f32 : hopper;
    const Interval *whole = accum_intervals(scope, job, model, false),
                   *alone = accum_intervals(scope, job, model, true);
    int count = (int)node_count(job->dag->accum), exact = 0, zeros = 0, differing = 0;
    for (int at = 0; at < count; at++) {
        exact += interval_is_exact(&whole[at]);
        zeros += whole[at].value == 0;
        // A lone sum knows its own factors, so its interval may be the narrower.
        differing += !interval_allows(&alone[at], whole[at].value) || alone[at].allows_nan > whole[at].allows_nan ||
                     alone[at].low < whole[at].low || alone[at].high > whole[at].high;
    }
    cr_expect_eq(differing, 0, "%s, %s %d", name, fill_names[fill], (int)seed);
    if (fill == FILL_INTEGER || fill == FILL_SPARSE || fill == FILL_IDENTITY)
        cr_expect(exact == count && zeros < count, "%s, %s %d: %d of %d are exact", name, fill_names[fill], (int)seed,
                  exact, count);
}

ScopedTest(convolution, exact_fills_are_exact_and_lone_sums_agree) {
    for (int row = 0; row < 2 * CONV_SIZE_COUNT; row++)
        for (evt_conv_kind kind = EVT_CONV_FPROP; kind <= EVT_CONV_WGRAD; kind++) {
            GemmJob job = conv_job(scope, "D = accum", row % 2 ? EVT_F32 : EVT_F16, kind, &conv_sizes[row / 2]);
            for (int run = 0; run < 2 * FILL_COUNT; run++)
                try_fill(scope, &job, (Fill)(run / 2), (uint64_t)run, convolution_text(scope, job.dag->convolution));
        }
    GemmJob batched = gemm_job(scope, "D = accum", EVT_F16, (GemmSize){5, 7, 40, 3, 0});
    for (int run = 0; run < 2 * FILL_COUNT; run++)
        try_fill(scope, &batched, (Fill)(run / 2), (uint64_t)run, "a GEMM");
}

ScopedTest(convolution, an_inexact_transform_widens_lone_sums_as_it_does_whole_ones) {
    GemmJob job = conv_job(scope, "A = tanh(A); D = accum", EVT_F32, EVT_CONV_DGRAD, &conv_sizes[2]);
    gemm_job_fill(scope, &job, FILL_GAUSSIAN, 0);
    ProductModel flawless = {1, 52, 52};
    const Interval *whole = accum_intervals(scope, &job, flawless, false),
                   *alone = accum_intervals(scope, &job, flawless, true);
    for (int at = 0; at < node_count(job.dag->accum); at++) {
        double ratio = (alone[at].high - alone[at].low) / (whole[at].high - whole[at].low);
        cr_assert(ratio > 0.5 && ratio < 2, "element %d: %g", at, ratio);
    }
}

ScopedTest(convolution, only_an_infinity_that_meets_padding_may_give_nan) {
    static const ConvSize size = {1, {1, 3, 1}, {1, 3, 1}, {.pad_before = {1}, .pad_after = {1}}};
    static const struct {
        evt_conv_kind kind;
        int operand; // whose first element is infinite; all others are 1
        double values[3];
        int allows_nan; // the element that does, or -1
    } rows[] = {{EVT_CONV_FPROP, ARGUMENT_B, {2, INFINITY, INFINITY}, 0},
                {EVT_CONV_FPROP, ARGUMENT_A, {INFINITY, INFINITY, 2}, -1},
                {EVT_CONV_DGRAD, ARGUMENT_B, {INFINITY, INFINITY, 2}, 2},
                {EVT_CONV_WGRAD, ARGUMENT_A, {2, INFINITY, INFINITY}, 0},
                {EVT_CONV_WGRAD, ARGUMENT_B, {INFINITY, INFINITY, 2}, -1}};
    for (int row = 0; row < 2 * COUNT_OF(rows); row++) {
        GemmJob job = conv_job(scope, "D = accum", EVT_F16, rows[row / 2].kind, &size);
        gemm_job_allocate(scope, &job);
        for (int i = 0; i < 6; i++)
            set_element(&job.arguments[i / 3], i % 3, i == 3 * rows[row / 2].operand ? INFINITY : 1);
        const Interval *intervals = accum_intervals(scope, &job, hopper, row % 2);
        for (int at = 0; at < 3; at++) {
            double value = rows[row / 2].values[at];
            cr_expect(intervals[at].low == value && intervals[at].high == value, "row %d, element %d", row / 2, at);
            cr_expect_eq(intervals[at].allows_nan, at == rows[row / 2].allows_nan, "row %d, element %d", row / 2, at);
        }
    }
}

ScopedTest(convolution, steps_and_runs_are_counted_for_each_tap) {
    static const struct {
        evt_conv_kind kind;
        double steps, runs;
    } rows[] = {{EVT_CONV_FPROP, 9 * 2, 9}, {EVT_CONV_DGRAD, 9 * 2, 9}, {EVT_CONV_WGRAD, 6, 3}}; // 84 pixels
    for (int row = 0; row < COUNT_OF(rows); row++) {
        Product product = product_of(conv_job(scope, "D = accum", EVT_F16, rows[row].kind, &conv_sizes[2]).dag);
        cr_expect_eq(summation_of(&(Budget){hopper, EVT_F32}, &product, 0).steps, rows[row].steps, "row %d", row);
        cr_expect_eq(summation_of(&(Budget){split_f32, EVT_F32}, &product, 0).runs, rows[row].runs, "row %d", row);
    }
}

static CheckRequest against_the_interpreter(Scope *scope, const GemmJob *job) {
    gemm_job_fill(scope, job, FILL_INTEGER, 0);
    dag_interpret(scope, job->dag, job->arguments);
    return (CheckRequest){job->dag, job->arguments, .options = &job->options, .against = gemm_job_tensor(job, "D"), 1};
}

ScopedTest(convolution, a_failure_maps_pixels_against_channels_and_names_its_dump) {
    GemmJob job = conv_job(scope, "D: f32 = accum", EVT_F16, EVT_CONV_FPROP, &conv_sizes[0]);
    CheckRequest request = against_the_interpreter(scope, &job);
    request.dump = temporary_folder(scope);
    set_element(request.against, 59, 1e9);
    CheckResult result = check_run(scope, &request);
    cr_assert_not(result.ok);
    cr_expect(strstr(result.failure, "D[1, 5, 4]") && strstr(result.failure, ".....\n            ....X\n"), "%s",
              result.failure);
    cr_expect(strstr(result.dump_path, "/fprop-2x11x3-5x3x3-f16-"), "%s", result.dump_path);
}

ScopedTest(sampling, holds_the_first_the_last_and_one_of_each_range) {
    static const struct {
        int first, count; // of the wrong elements, among 1512
    } rows[] = {{0, 0}, {0, 1}, {1511, 1}, {700, 62}};
    GemmJob job = conv_job(scope, "D: f32 = relu(accum + bias)", EVT_F16, EVT_CONV_FPROP, &conv_sizes[2]);
    for (int row = 0; row < COUNT_OF(rows); row++) {
        CheckRequest request = against_the_interpreter(scope, &job);
        request.samples = 50;
        for (int i = 0; i < rows[row].count; i++)
            set_element(request.against, rows[row].first + i, -1);
        CheckResult result = check_run(scope, &request);
        cr_expect_eq(result.ok, rows[row].count == 0, "row %d", row);
        cr_expect(strstr(result.summary, "in a sample of 50 of 1512 with the first and the last"), "%s",
                  result.summary);
    }
}

static void store_all_but_the_last(const Launch *launch) {
    store_results(launch);
    set_element(launch->output, tensor_count(launch->output) - 1, 1000);
}

ScopedTest(sampling, runs_kernels_on_the_exact_fills) {
    CheckRequest request = impostor_request(scope, &(Impostor){"D = accum + C"});
    request.samples = 20;
    CheckResult result = check_run(scope, &request);
    cr_expect(result.ok && result.runs.count == 3, "%s", result.summary);
    request = impostor_request(scope, &(Impostor){"D = accum + C", .store = store_all_but_the_last});
    request.samples = 20;
    result = check_run(scope, &request);
    cr_expect(!result.ok && strstr(result.failure, "1 of 20 sampled elements is wrong"), "%s", result.summary);
}

typedef struct Choice {
    CheckRequest request;
    Effort effort;
} Choice;

static void choose(Scope *scope, void *context) {
    Choice *choice = context;
    choice->effort = effort_choose(scope, &choice->request);
}

ScopedTest(sampling, is_chosen_by_size_and_what_cannot_be_held_is_refused) {
    static const struct {
        const char *text;
        ConvSize size;
        int64_t asked, samples;
        const char *refusal;
    } rows[] = {
        {"D = accum", {2, {32, 56, 56, 64}, {64, 3, 3, 64}}},
        {"D = accum", {3, {3, 32, 1000, 1000, 32}, {16, 3, 3, 3, 32}}, .samples = 1 << 20},
        {"D = accum", {3, {2, 32, 1000, 1000, 32}, {16, 4, 1000, 1000, 32}}, .samples = 32},
        {"D = sum(accum)", {1, {1, 8, 8}, {8, 1, 8}}, 5, .refusal = "cannot be checked on samples"},
        {"D = sum(accum)",
         {2, {4096, 4096, 4096, 1}, {64, 1, 1, 1}},
         .refusal = "host memory: a check of every element"},
    };
    for (int row = 0; row < COUNT_OF(rows); row++) {
        GemmJob job = conv_job(scope, rows[row].text, EVT_F32, EVT_CONV_FPROP, &rows[row].size);
        Choice choice = {{job.dag, job.arguments, .samples = rows[row].asked}};
        evt_error error = {EVT_OK};
        scope_run(scope, &error, choose, &choice);
        cr_expect(rows[row].refusal ? strstr(error.message, rows[row].refusal) != NULL : !error.status, "row %d: %s",
                  row, error.message);
        cr_expect_eq(choice.effort.sample.count, rows[row].samples, "row %d", row);
    }
}

ScopedTest(sampling, a_huge_fill_does_not_depend_on_the_strides) {
    GemmJob dense = gemm_job(scope, "D = accum", EVT_I8, (GemmSize){8192, 1, 8193}), padded = dense;
    padded.arguments = scope_copy(scope, dense.arguments, 3, sizeof(evt_tensor));
    padded.arguments[ARGUMENT_A].strides[0]++;
    gemm_job_fill(scope, &dense, FILL_SEQUENTIAL, 0);
    gemm_job_fill(scope, &padded, FILL_SEQUENTIAL, 0);
    for (int64_t row = 0; row < 8192; row++)
        cr_assert_arr_eq((char *)dense.arguments->data + row * 8193, (char *)padded.arguments->data + row * 8194, 8193);
}

static void *allocate_little(Scope *scope, const Device *device, size_t bytes) {
    (void)device;
    if (bytes > 1 << 16)
        fail(scope, EVT_ERROR_MEMORY, "out of GPU memory");
    return NEW(scope, char, bytes);
}

static void run_check(Scope *scope, void *request) { check_run(scope, request); }

ScopedTest(convolution, a_tensor_that_the_device_cannot_hold_is_named) {
    GemmJob job = conv_job(scope, "D = accum", EVT_F16, EVT_CONV_FPROP, &(ConvSize){1, {1, 1000, 1}, {64, 1, 1}});
    Device device = *device_simulator(scope, ARCH_HOPPER, 0);
    device.allocate = allocate_little;
    evt_error error;
    CheckRequest request = {job.dag, job.arguments, .options = &job.options, &device};
    cr_assert_eq(scope_run(scope, &error, run_check, &request), EVT_ERROR_MEMORY);
    cr_expect_str_eq(error.message, "no room for D: out of GPU memory");
}
