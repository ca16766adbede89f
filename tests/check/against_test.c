/* Other people's kernels, written here in f32 as libraries write them. */
#include "check/check.h"
#include "harness/failure.h"
#include "harness/gemm_job.h"
#include "harness/scoped.h"

#include <math.h>

static float gelu_by_erf(float x, float c) { return (void)c, 0.5F * x * (1 + erff(x * 0.70710678F)); }
static float gelu_by_tanh(float x, float c) {
    return (void)c, 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
}
static float dgelu_by_tanh(float x, float c) {
    float t = tanhf(0.79788456F * (c + 0.044715F * c * c * c));
    return x * (0.5F * (1 + t) + 0.5F * c * (1 - t * t) * 0.79788456F * (1 + 3 * 0.044715F * c * c));
}
static float silu_by_division(float x, float c) { return x / (1 + exp2f(x * -1.44269504F)) * c; }
static float elu_by_exp(float x, float c) { return (void)c, x > 0 ? x : expf(x) - 1; }
static float hardswish_by_division(float x, float c) { return (void)c, x * fminf(fmaxf(x + 3, 0), 6) / 6; }
static float mish_by_tanh(float x, float c) { return (void)c, x * tanhf(log1pf(expf(x))); }
static float fused(float x, float c) { return fmaf(x, 0.1F, c); }
static float unfused(float x, float c) { return x * 0.1F + c; }
static float by_reciprocal(float x, float c) { return (x + c) * (1 / 0.9F); }
static float with_f16_accum(float x, float c) { return (float)number_round(EVT_F16, x) + c; }

static const struct Case {
    const char *text;
    float (*epilogue)(float accum, float c);
    bool is_right;
} cases[] = {
    {"D = gelu(accum)", gelu_by_erf, true},
    {"D = gelu_tanh(accum)", gelu_by_tanh, true},
    {"D = dgelu_tanh(accum, C)", dgelu_by_tanh, true},
    {"D = silu(accum) * C", silu_by_division, true},
    {"D = elu(accum)", elu_by_exp, true},
    {"D = hardswish(accum)", hardswish_by_division, true},
    {"D = mish(accum)", mish_by_tanh, true},
    {"D = accum * 0.1 + C", fused, true},
    {"D = multiply_add(accum, 0.1, C)", unfused, true},
    {"D = (accum + C) / 0.9", by_reciprocal, true},
    {"D = gelu(accum)", gelu_by_tanh, false},
    {"D = accum + C", with_f16_accum, false},
};

static CheckRequest request_for(const GemmJob *job) {
    return (CheckRequest){job->dag, job->arguments, .options = &job->options, .against = gemm_job_tensor(job, "D"),
                          .against_count = 1};
}

static CheckResult judge(Scope *scope, const struct Case *row, evt_type type, Fill fill) {
    GemmSize size = {48, 48, 40};
    GemmJob job = gemm_job(scope, row->text, type, size);
    gemm_job_fill(scope, &job, fill, 0);
    for (int64_t at = 0; at < size.m * size.n; at++) {
        float sum = 0;
        for (int64_t k = size.k - 1; k >= 0; k--)
            sum += (float)element_at(&job.arguments[0], at / size.n * size.k + k) *
                   (float)element_at(&job.arguments[1], k * size.n + at % size.n);
        set_element(gemm_job_tensor(&job, "D"), at, row->epilogue(sum, (float)element_at(&job.arguments[2], at)));
    }
    CheckRequest request = request_for(&job);
    return check_run(scope, &request);
}

ScopedTest(against, the_usual_other_forms_pass_and_wrong_ones_fail) {
    static const evt_type types[] = {EVT_F32, EVT_F16, EVT_BF16};
    for (const struct Case *row = cases; row < cases + COUNT_OF(cases); row++)
        for (int i = 0; i < COUNT_OF(types); i++)
            for (Fill fill = 0; fill < FILL_COUNT; fill++) {
                if (!row->is_right && fill != FILL_GAUSSIAN)
                    continue;
                CheckResult result = judge(scope, row, types[i], fill);
                cr_expect_eq(result.ok, row->is_right, "%s, %s, %s: %s", row->text, type_name(types[i]),
                             fill_names[fill], result.ok ? "passed" : result.failure);
            }
}

static void run_request(Scope *scope, void *request) { check_run(scope, request); }

ScopedTest(against, a_result_of_another_name_or_shape_is_refused) {
    GemmJob job = gemm_job(scope, "D = accum", EVT_F16, (GemmSize){2, 3, 4});
    gemm_job_allocate(scope, &job);
    CheckRequest request = request_for(&job);
    evt_tensor theirs = *request.against;
    request.against = &theirs;
    theirs.shape[1] = 2;
    expect_failure(run_request, &request, EVT_ERROR_ARGUMENT, "has shape (2, 2), but the program's has (2, 3)");
    theirs.name = "A";
    expect_failure(run_request, &request, EVT_ERROR_ARGUMENT, "'A' is not an output");
}
