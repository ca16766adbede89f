/* Whole programs against values that were worked out apart from the interpreter. */
#include "harness/gemm_job.h"
#include "harness/scoped.h"
#include "interp/interpret.h"

#include <math.h>
#include <string.h>

/* Tensors are written "NAME 1 2 3", in C order, and the numbers repeat to fill them. An A that is left out is the
 * identity. */
typedef struct Case {
    const char *text;
    evt_type type;
    GemmSize size;
    const char *inputs[4], *outputs[3];
    double tolerance;
} Case;

#define COUNTING "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15"

// clang-format off
static const Case cases[] = {
    {"D = accum", EVT_F16, {2, 2, 3}, {"A 1 2 3 4 5 6", "B 7 8 9 10 11 12"}, {"D 58 64 139 154"}},
    {"D = relu(accum + alpha) + C", EVT_F16, {1, 3, 1}, {"B -2 0 1", "alpha 1.5", "C 10 20 30"}, {"D 10 21.5 32.5"}},
    {"D = accum; E = relu(D) + 1", EVT_F32, {1, 2, 1}, {"B -1 2"}, {"D -1 2", "E 1 3"}},
    {"t = relu(accum); u = t * C; D = (t + 2) + t; return D", EVT_F32, {1, 2, 1}, {"B -1 3"}, {"D 2 8"}},
    {"D = accum * accum + tanh(C - C)", EVT_F32, {1, 2, 1}, {"B 3 -2", "C 5"}, {"D 9 4"}},
    {"D = accum + bias", EVT_F32, {3, 3, 3}, {"B 0", "bias 1 2 3"}, {"D 1 2 3"}},
    {"r: f32[m, 1]; D = accum + r", EVT_F32, {2, 2, 2}, {"B 0", "r 1 2"}, {"D 1 1 2 2"}},
    {"D = gelu(accum); E = gelu_tanh(accum)", EVT_F32, {1, 1, 1}, {"B -3"}, {"D -0.0040497", "E -0.0036374"}, 1e-7},
    {"D: f32 = cast(accum, bf16) - 256; E: f32 = accum - 256", EVT_BF16, {1, 1, 2}, {"A 256 1", "B 1"}, {"D 0", "E 1"}},
    {"D = accum", EVT_F32, {2, 2, 2}, {"A 1.000244140625", "B 1 0 0 1"}, {"D 1.000244140625"}},
    {"D = accum", EVT_TF32, {2, 2, 2}, {"A 1.000244140625", "B 1 0 0 1"}, {"D 1"}},
    {"bias: f32[n]; D: f32 = accum + bias", EVT_E4M3, {1, 2, 1}, {"A 0", "bias 1.000244140625"}, {"D 1.000244140625"}},
    {"D = relu(accum + C); X = max(D, dim=1)", EVT_F32, {1, 2, 1}, {"C nan 1"}, {"D nan 1", "X nan"}},
    {"D: e4m3 = accum", EVT_F32, {1, 4, 1}, {"B 448 464 465 -1000"}, {"D 448 448 448 -448"}},
    {"D: i4 = accum", EVT_F32, {1, 5, 1}, {"B 2.5 -9 7.5 nan -0.5"}, {"D 2 -8 7 0 0"}},
    {"D = accum", EVT_F32, {1, 1, 3}, {"A 16777216 1 1", "B 1"}, {"D 16777218"}}, // rounds once
    {"D: i32 = accum", EVT_I8, {1, 1, 131073}, {"A -128", "B -128"}, {"D -2147467264"}}, // 2^31 + 2^14 wraps
    {"D: i32 = accum", EVT_I4, {1, 2, 3}, {"A -8 7 1", "B 1 2 3 4 5 6"}, {"D 18 18"}},
    {"A = relu(A); B = B * 2; D = accum", EVT_F16, {1, 1, 2}, {"A -1 3", "B 5 7"}, {"D 42"}},
    {"D = accum", EVT_F32, {1, 1, 2, 2, 0}, {"A 1 2 3 4", "B 1 10"}, {"D 21 43"}},
    {"D = accum", EVT_F32, {1, 1, 2, 0, 2}, {"A 1 10", "B 1 2 3 4"}, {"D 21 43"}},
    {"D = accum", EVT_F32, {1, 1, 2, 2, 2}, {"A 1 2 3 4", "B 1 10 100 1000"}, {"D 21 4300"}},
    {"D = accum + 1", EVT_F16, {2, 3, 0}, {0}, {"D 1"}},
    {"D = accum + 1", EVT_F16, {6, 1, 133}, {"A 1", "B 1"}, {"D 134"}},
    {"D = accum + 1", EVT_F16, {8, 8, 8, 65537, 65537}, {"A 1", "B 1"}, {"D 9"}},
    {"D: f32 = relu(accum + 1)", EVT_F16, {8, 1, 4096}, {"A 1", "B -1 2"}, {"D 2049"}},

    {"F = sqrt(sum(accum * accum, dim=1))", EVT_F32, {2, 1024, 1}, {"A 1", "B 1"}, {"F 32"}},
    {"S = sum(reshape(accum, (2, 2, 2, 2)), dim=(1, 3))", EVT_F32, {4, 4, 4}, {"B " COUNTING}, {"S 10 18 42 50"}},
    {"S = sum(accum, dim=0); X = max(accum, dim=0)", EVT_F32, {7, 3, 7}, {"B -1"}, {"S -7", "X -1"}},
    {"S = sum(exp(accum), dim=1)", EVT_F32, {2, 3, 2}, {"B 0"}, {"S 3"}},
    {"D = softmax(accum, dim=1)", EVT_F32, {4, 8192, 4}, {"B 500"}, {"D 0.0001220703125"}},
    {"S = sum(accum, dim=1); T = sum(accum)", EVT_F32, {3, 400001, 1}, {"A 1 2 3", "B 1"},
     {"S 400001 800002 1200003", "T 2400006"}},
    {"I = argmax(accum, dim=1); J = argmin(accum)", EVT_F32, {2, 3, 2}, {"B 1 5 5 0 -2 -2"}, {"I 1 0", "J 4"}},
    {"I = argmax(accum + C); J = argmin(accum + C)", EVT_F32, {1, 4, 1}, {"C inf nan -inf nan"}, {"I 1", "J 1"}},
    {"L = logsumexp(accum + C, dim=1)", EVT_F32, {4, 2, 4}, {"C 1000 1000 -inf -inf inf inf -inf 3"},
     {"L 1000.693147 -inf inf 3"}, 1e-4},
    {"S = sumexp(accum + C, dim=1)", EVT_F32, {4, 2, 4}, {"C -1e30 -1e30 -inf -inf inf 0 -inf 3"}, {"S 2 nan nan 1"}},
    {"S = sum(accum, dim=1); M = mean(accum, dim=1); L = logsumexp(accum, dim=1)", EVT_F32, {2, 0, 2}, {0},
     {"S 0", "M nan", "L -inf"}},
    {"C: i32[m, n]; S = sum(accum + C)", EVT_I8, {1, 2, 1}, {"C 2147483647 3"}, {"S -2147483646"}},

    {"x = reshape(accum, (1, 2, 2)); D = silu(x[:, :, 0]) * x[:, :, 1]", EVT_F32, {1, 4, 1}, {"B 0 5 1 2"},
     {"D 0 1.4621172"}, 2e-7},
    {"D = transpose(accum)", EVT_F32, {2, 3, 2}, {"B " COUNTING}, {"D 0 3 1 4 2 5"}},
    {"D = accum[::-1, 3:0:-2]", EVT_F32, {2, 4, 2}, {"B " COUNTING}, {"D 7 5 3 1"}},
    {"x = accum + 1; D = x - transpose(x)", EVT_F32, {2, 2, 2}, {"B " COUNTING}, {"D 0 -1 1 0"}},
    {"D = concat((accum[:, 2:], accum[:, :0], -accum[:, :2]), dim=1)[:, ::-1]", EVT_F32, {2, 3, 2}, {"B " COUNTING},
     {"D -1 0 2 -4 -3 5"}},
    {"a, b = chunk(accum, 2); D = interleave(a, b)", EVT_F32, {1, 4, 1}, {"B " COUNTING}, {"D 0 2 1 3"}},
    {"D = accum + index(0) * size(1) + index(1)", EVT_F32, {2, 3, 2}, {0}, {"D 0 1 2 3 4 5"}},
    {"seed: i32; D = accum + random(seed)", EVT_F32, {1, 2, 1}, {"seed 0"}, {"D 0x.6627e8p0 0x.e169c5p0"}},
};
// clang-format on

typedef struct Written {
    evt_tensor *tensor;
    LIST(double) numbers;
} Written;

static Written parse_tensor(Scope *scope, const GemmJob *job, const char *text) {
    char *rest = strchr(text, ' ');
    Written written = {gemm_job_tensor(job, scope_printf(scope, "%.*s", (int)(rest - text), text))};
    do {
        double number = strtod(rest, &rest);
        PUSH(scope, written.numbers, number);
    } while (*rest);
    return written;
}

static void run_case(Scope *scope, void *context) {
    const Case *row = context;
    GemmJob job = gemm_job(scope, row->text, row->type, row->size);
    gemm_job_allocate(scope, &job);
    for (int64_t i = 0; i < row->size.m && i < row->size.k; i++)
        set_element(&job.arguments[ARGUMENT_A], i * row->size.k + i, 1);
    for (int i = 0; i < COUNT_OF(row->inputs) && row->inputs[i]; i++) {
        Written input = parse_tensor(scope, &job, row->inputs[i]);
        for (int64_t at = 0; at < tensor_count(input.tensor); at++)
            set_element(input.tensor, at, input.numbers.items[at % input.numbers.count]);
    }
    dag_interpret(scope, job.dag, job.arguments);
    for (int i = 0; i < COUNT_OF(row->outputs) && row->outputs[i]; i++) {
        Written output = parse_tensor(scope, &job, row->outputs[i]);
        cr_expect_geq(tensor_count(output.tensor), output.numbers.count, "%s", row->text);
        for (int64_t at = 0; at < tensor_count(output.tensor); at++) {
            double got = element_at(output.tensor, at), expected = output.numbers.items[at % output.numbers.count];
            if (!(isnan(expected) ? isnan(got) : got == expected || fabs(got - expected) <= row->tolerance))
                cr_assert_fail("%s: element %ld of %s is %.9g, not %.9g", row->text, (long)at, output.tensor->name, got,
                               expected);
        }
    }
}

Test(values, match_those_worked_out) {
    for (int row = 0; row < COUNT_OF(cases); row++)
        run_scoped(run_case, (void *)&cases[row]);
}
