#include "harness/conv_sizes.h"
#include "harness/scoped.h"
#include "interp/interpret.h"
#include "ir/convolution.h"

#include <math.h>

#define FPROP EVT_CONV_FPROP
#define DGRAD EVT_CONV_DGRAD
#define WGRAD EVT_CONV_WGRAD

ScopedTest(convolution, gives_worked_values) {
    // clang-format off
    static const struct {
        const char *name;
        evt_conv_kind kind;
        ConvSize size;
        double a[9], b[4], expected[9];
    } rows[] = {
        {"correlation along d", FPROP, {3, {1, 3, 1, 1, 1}, {1, 2, 1, 1, 1}}, {1, 2, 3}, {1, 10}, {21, 32}},
        {"convolution along d", FPROP, {3, {1, 3, 1, 1, 1}, {1, 2, 1, 1, 1}, {.mode = EVT_CONVOLUTION}},
         {1, 2, 3}, {1, 10}, {12, 23}},
        {"h before w", FPROP, {2, {1, 3, 3, 1}, {1, 2, 2, 1}},
         {1, 2, 3, 4, 5, 6, 7, 8, 9}, {1000, 100, 10, 1}, {1245, 2356, 4578, 5689}},
        {"uneven padding and a stride", FPROP, {1, {1, 4, 1}, {1, 2, 1}, {.pad_before = {1}, .pad_after = {3}, .stride = {2}}},
         {1, 2, 3, 4}, {10, 1}, {1, 23, 40, 0}},
        {"groups", FPROP, {1, {1, 1, 4}, {2, 1, 2}, {.groups = 2}}, {1, 2, 3, 4}, {10, 1, 1, 10}, {12, 43}},
        {"padding is left out", FPROP, {1, {1, 2, 1}, {1, 2, 1}, {.pad_before = {1}}}, {1, 2}, {INFINITY, 3}, {3, INFINITY}},
        {"dgrad", DGRAD, {1, {1, 3, 1}, {1, 2, 1}}, {1, 2}, {10, 1}, {10, 21, 2}},
        {"dgrad, flipped", DGRAD, {1, {1, 3, 1}, {1, 2, 1}, {.mode = EVT_CONVOLUTION}}, {1, 2}, {10, 1}, {1, 12, 20}},
        {"dgrad, pixels without taps", DGRAD, {1, {1, 6, 1}, {1, 2, 1}, {.stride = {3}}}, {1, 2}, {10, 1}, {10, 1, 0, 20, 2, 0}},
        {"wgrad", WGRAD, {1, {1, 3, 1}, {1, 2, 1}}, {10, 1}, {1, 2, 3}, {12, 23}},
        {"wgrad, flipped and dilated", WGRAD, {1, {1, 4, 1}, {1, 2, 1}, {.mode = EVT_CONVOLUTION, .dilation = {2}}},
         {10, 1}, {1, 2, 3, 4}, {34, 12}},
    };
    // clang-format on
    for (int row = 0; row < COUNT_OF(rows); row++) {
        GemmJob job = conv_job(scope, "D = accum", EVT_F32, rows[row].kind, &rows[row].size);
        gemm_job_allocate(scope, &job);
        for (int i = 0; i < 2; i++)
            for (int at = 0; at < tensor_count(&job.arguments[i]); at++)
                set_element(&job.arguments[i], at, i == ARGUMENT_A ? rows[row].a[at] : rows[row].b[at]);
        dag_interpret(scope, job.dag, job.arguments);
        const evt_tensor *result = gemm_job_tensor(&job, "D");
        for (int at = 0; at < COUNT_OF(rows[row].expected); at++) {
            double value = at < tensor_count(result) ? element_at(result, at) : 0;
            cr_expect_eq(value, rows[row].expected[at], "%s, element %d: %g", rows[row].name, at, value);
        }
    }
}

ScopedTest(convolution, counts_products_of_ones) {
    static const struct {
        evt_conv_kind kind;
        ConvSize size;
        int count, expected;
    } rows[] = {{FPROP, {2, {1, 8, 8, 1}, {1, 3, 3, 1}, {.dilation = {2, 2}}}, 16, 9},
                {WGRAD, {2, {32, 56, 56, 8}, {8, 1, 1, 8}}, 64, 100352},
                {WGRAD, {2, {0, 4, 4, 2}, {3, 2, 2, 2}}, 24, 0}};
    for (int row = 0; row < COUNT_OF(rows); row++) {
        GemmJob job = conv_job(scope, "A = A + 1; B = B + 1; D: f32 = accum", EVT_F16, rows[row].kind, &rows[row].size);
        gemm_job_allocate(scope, &job);
        dag_interpret(scope, job.dag, job.arguments);
        const evt_tensor *result = gemm_job_tensor(&job, "D");
        cr_assert_eq(tensor_count(result), rows[row].count, "row %d", row);
        for (int at = 0; at < rows[row].count; at++)
            cr_expect_eq(element_at(result, at), rows[row].expected, "row %d: %g", row, element_at(result, at));
    }
}

/* The activation that one weight meets for one element of the forward result, or -1. */
static int64_t activation_met(const ConvSize *size, const int64_t *result_shape, int64_t result, int64_t weight) {
    const evt_convolution *options = &size->options;
    int last = size->rank + 1;
    int64_t filter = result % size->filter[0], group_channels = size->filter[last];
    int64_t group = filter / (size->filter[0] / (size->input[last] / group_channels));
    int64_t position = group * group_channels + weight % group_channels, step = size->input[last];
    for (int axis = size->rank - 1; axis >= 0; axis--) {
        result /= result_shape[axis + 2];
        weight /= size->filter[axis + 2];
        int64_t taps = size->filter[axis + 1], tap = options->mode ? taps - 1 - weight % taps : weight % taps;
        int64_t at = result % result_shape[axis + 1] * (options->stride[axis] ? options->stride[axis] : 1) +
                     tap * (options->dilation[axis] ? options->dilation[axis] : 1) - options->pad_before[axis];
        if (at < 0 || at >= size->input[axis + 1])
            return -1;
        position += at * step;
        step *= size->input[axis + 1];
    }
    return position + result / result_shape[1] * step;
}

/* Each triple of an activation, a weight and a result adds the product of two to the third, whatever the kind. */
static double *scatter(Scope *scope, const GemmJob *job, evt_conv_kind kind, const ConvSize *size) {
    const evt_tensor *tensors[CONV_TENSOR_COUNT];
    for (int place = 0; place < CONV_TENSOR_COUNT; place++)
        tensors[conv_tensor_at(kind, place)] = &job->arguments[place];
    double *sums = NEW(scope, double, tensor_count(&job->arguments[CONV_ACCUM]));
    int64_t filters = size->filter[0], weights = tensor_count(tensors[CONV_FILTER]) / filters;
    for (int64_t result = 0; result < tensor_count(tensors[CONV_RESULT]); result++)
        for (int64_t weight = result % filters * weights; weight < (result % filters + 1) * weights; weight++) {
            int64_t at[] = {activation_met(size, tensors[CONV_RESULT]->shape, result, weight), weight, result};
            if (at[CONV_ACTIVATION] >= 0)
                sums[at[conv_tensor_at(kind, CONV_ACCUM)]] +=
                    element_at(&job->arguments[ARGUMENT_A], at[conv_tensor_at(kind, ARGUMENT_A)]) *
                    element_at(&job->arguments[ARGUMENT_B], at[conv_tensor_at(kind, ARGUMENT_B)]);
        }
    return sums;
}

ScopedTest(convolution, agrees_with_the_definition_in_every_type) {
    static const evt_type types[] = {EVT_F32, EVT_TF32, EVT_F16, EVT_BF16, EVT_E4M3, EVT_E5M2, EVT_I8, EVT_U8, EVT_I4};
    for (int row = 0; row < CONV_SIZE_COUNT * COUNT_OF(types); row++)
        for (evt_conv_kind kind = FPROP; kind <= WGRAD; kind++) {
            const ConvSize *size = &conv_sizes[row % CONV_SIZE_COUNT];
            GemmJob job = conv_job(scope, "D: f32 = accum", types[row / CONV_SIZE_COUNT], kind, size);
            gemm_job_fill(scope, &job, FILL_INTEGER, (uint64_t)row);
            dag_interpret(scope, job.dag, job.arguments);
            const double *expected = scatter(scope, &job, kind, size);
            int wrong = 0;
            for (int at = 0; at < tensor_count(&job.arguments[CONV_ACCUM]); at++)
                wrong += element_at(&job.arguments[CONV_ACCUM], at) != expected[at];
            cr_expect_eq(wrong, 0, "%s, %s: %d are wrong", type_name(job.arguments->type),
                         convolution_text(scope, job.dag->convolution), wrong);
        }
}
