/* The bounds on accum, against a model of each way of summing that is written out here. */
#include "check/statistics.h"
#include "harness/gemm_job.h"
#include "harness/scoped.h"
#include "ir/evaluate.h"
#include "ir/matmul.h"

typedef struct Path {
    const char *name;
    evt_type type;
    ProductModel model;
} Path;

static const Path paths[] = {
    {"Hopper f16", EVT_F16, {16, 25, 23}},
    {"Hopper bf16 in 3 slices", EVT_BF16, {16, 25, 23, .slices = 3}},
    {"Ampere f16", EVT_F16, {8, 24, 23}},
    {"tf32", EVT_TF32, {8, 25, 23}},
    {"Hopper e4m3", EVT_E4M3, {32, 13, 13, .run_length = 128}},
    {"Ada e5m2", EVT_E5M2, {16, 13, 13}},
    {"split f32", EVT_F32, {8, 25, 23, .run_length = 32, .split_operands = true}},
};

enum { MOST_PRODUCTS = 32 };

static double cut(double value, int exponent, int bits) {
    return ldexp(trunc(ldexp(value, bits - exponent)), exponent - bits);
}

static int nominal_exponent(evt_type type, double value) { return ilogb(fmax(fabs(value), type_least_normal(type))); }

static double step(const Path *path, double sum, const double *a, const double *b) {
    int top = sum != 0 && isfinite(sum) ? ilogb(sum) : -400;
    double plain = sum;
    for (int i = 0; i < path->model.step_products; i++) {
        plain += a[i] * b[i];
        if (a[i] * b[i] != 0 && isfinite(a[i] * b[i]))
            top = (int)fmax(top, nominal_exponent(path->type, a[i]) + nominal_exponent(path->type, b[i]));
    }
    if (!isfinite(plain))
        return plain;
    sum = cut(sum, top, path->model.term_bits);
    for (int i = 0; i < path->model.step_products; i++)
        sum += cut(a[i] * b[i], top, path->model.term_bits);
    return sum == 0 ? 0 : (float)cut(sum, ilogb(sum), path->model.sum_bits);
}

static double part_of(double value, bool low) {
    double high = number_round(EVT_TF32, value);
    high = isinf(high) && isfinite(value) ? cut(value, ilogb(value), 10) : high;
    return low ? number_round(EVT_TF32, value - high) : high;
}

static double sum_run(const Path *path, const double *a, const double *b, int64_t begin, int64_t end) {
    double sum = 0;
    for (int64_t k = begin; k < end; k += path->model.step_products)
        for (int part = path->model.split_operands ? 2 : 0; part >= 0; part--) {
            double left[MOST_PRODUCTS] = {0}, right[MOST_PRODUCTS] = {0};
            for (int i = 0; i < path->model.step_products && k + i < end; i++) {
                bool splits = path->model.split_operands && isfinite(a[k + i] * b[k + i]);
                left[i] = splits ? part_of(a[k + i], part == 1) : part ? 0 : a[k + i];
                right[i] = splits ? part_of(b[k + i], part == 2) : part ? 0 : b[k + i];
            }
            sum = step(path, sum, left, right);
        }
    return sum;
}

static float scale_at(const GemmJob *job, GemmSize size, int64_t at, int64_t block) {
    const evt_tensor *of_a = gemm_job_tensor(job, "sa"), *of_b = gemm_job_tensor(job, "sb");
    return (float)element_at(of_a, at / size.n * of_a->shape[1] + block) *
           (float)element_at(of_b, block * size.n + at % size.n);
}

static void multiply_like(Scope *scope, const Path *path, const GemmJob *job, GemmSize size) {
    int64_t run = path->model.run_length ? path->model.run_length : path->model.slices ? size.k / 3 + 1 : size.k;
    int64_t block = dag_scale_block(job->dag);
    run = block && block < run ? block : run;
    double *a = NEW(scope, double, size.k), *b = NEW(scope, double, size.k);
    for (int64_t at = 0; at < size.m * size.n; at++) {
        for (int64_t k = 0; k < size.k; k++) {
            a[k] = number_round(path->type, element_at(&job->arguments[0], at / size.n * size.k + k));
            b[k] = number_round(path->type, element_at(&job->arguments[1], k * size.n + at % size.n));
        }
        float total = 0;
        for (int64_t k = 0; k < size.k; k += run) {
            float sum = (float)sum_run(path, a, b, k, k + run < size.k ? k + run : size.k);
            total += block ? sum * scale_at(job, size, at, k / block) : sum;
        }
        set_element(gemm_job_tensor(job, "D"), at, total);
    }
}

static CheckOutput judge_sample(Scope *scope, const GemmJob *job, Budget budget, Sample sample) {
    budget.judges_wholes = true;
    Expectation *expectation = expectation_create(scope, job->dag, budget, NULL, sample);
    const evt_tensor *result = gemm_job_tensor(job, "D");
    Comparison comparison = {job->dag->arguments.items[result - job->arguments].node, result,
                             tile_map_create(result, NULL)};
    expectation_prepare(expectation, job->arguments);
    compare_outputs(scope, expectation, &(CheckRequest){0}, false, &comparison, 1);
    statistics_judge(scope, expectation, &comparison, 1);
    return comparison.output;
}

static CheckOutput judge(Scope *scope, const GemmJob *job, Budget budget) {
    return judge_sample(scope, job, budget, (Sample){0});
}

static void try_path(Scope *scope, const Path *path, GemmSize size, Fill fill, uint64_t seed) {
    GemmJob job = gemm_job(scope, "D: f32 = accum", path->type, size);
    gemm_job_fill(scope, &job, fill, seed);
    multiply_like(scope, path, &job, size);
    const char *row = scope_printf(scope, "%s, k = %d, %s %d", path->name, (int)size.k, fill_names[fill], (int)seed);
    CheckOutput own = judge(scope, &job, budget_of_model(scope, job.dag, (ErrorModel){path->model}));
    cr_expect_eq(own.wrong, 0, "%s: %a is outside [%a, %a]", row, own.worst.result, own.worst.low, own.worst.high);
    cr_expect_eq(judge(scope, &job, budget_loosest(scope, job.dag, &job.options)).wrong, 0, "%s, loosest", row);
    if (fill == FILL_INTEGER || fill == FILL_SPARSE || fill == FILL_IDENTITY)
        cr_expect_eq(own.exact, own.count, "%s: %d are exact", row, (int)own.exact);
    if (fill == FILL_UNIFORM && size.k > 100 && path->type == EVT_F16)
        cr_expect_gt(own.bound_used, 0.05, "%s: truncation uses only %g of the bound", row, own.bound_used);
}

ScopedTest(accumulator, every_path_stays_in_its_bounds_and_the_exact_fills_are_exact) {
    static const GemmSize sizes[] = {{16, 16, 1}, {16, 16, 19}, {8, 8, 300}, {2, 2, 9000}};
    for (int path = 0; path < COUNT_OF(paths); path++)
        for (int size = 0; size < COUNT_OF(sizes); size++)
            for (int run = 0; run < 2 * FILL_COUNT; run++)
                try_path(scope, &paths[path], sizes[size], (Fill)(run / 2), (uint64_t)run % 2);
}

typedef enum Habit { AS_FILLED, HAS_OUTLIERS, HAS_MEAN, CHANGES_SIGN, IS_CONSTANT, HAS_UNEVEN_ROWS, HABIT_COUNT } Habit;

/* What real tensors have, and Gaussian ones do not. */
static void give_habit(const GemmJob *job, GemmSize size, Habit habit) {
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        for (int64_t at = 0; at < size.k * (operand ? size.n : size.m); at++) {
            int64_t k = operand ? at / size.n : at % size.k, line = operand ? at % size.n : at / size.k;
            double x = element_at(&job->arguments[operand], at);
            const double values[] = {
                [AS_FILLED] = x,       [HAS_OUTLIERS] = k % 997 == 3 ? 40 * x : x,
                [HAS_MEAN] = x + 0.05, [CHANGES_SIGN] = operand && k > size.k / 2 ? -fabs(x) : fabs(x),
                [IS_CONSTANT] = 0.1,   [HAS_UNEVEN_ROWS] = ldexp(x, (int)line % 7)};
            set_element(&job->arguments[operand], at, values[habit]);
        }
}

static void expect_careful(CheckOutput output, const char *row, const char *budget) {
    const CheckStatistics *found = &output.statistics;
    cr_expect(output.wrong == 0 && statistics_pass(found), "%s, %s: error %g of %g, bias %g of %g", row, budget,
              found->error, found->error_limit, found->bias, found->bias_limit);
}

ScopedTest(accumulator, no_path_is_too_far_off_as_a_whole) {
    static const Path others[] = {{"Volta", EVT_F16, {4, 23, 23}},
                                  {"e4m3 with no runs", EVT_E4M3, {32, 13, 13}},
                                  {"a chain of f32 sums", EVT_BF16, {1, 52, 52}}};
    static const GemmSize sizes[] = {{16, 16, 40}, {8, 8, 700}, {4, 4, 8000}};
    for (int i = 0; i < COUNT_OF(paths) + COUNT_OF(others); i++)
        for (int run = 0; run < HABIT_COUNT * COUNT_OF(sizes); run++) {
            bool is_ours = i < COUNT_OF(paths);
            const Path *path = is_ours ? &paths[i] : &others[i - COUNT_OF(paths)];
            GemmSize size = sizes[run / HABIT_COUNT];
            GemmJob job = gemm_job(scope, "D: f32 = accum", path->type, size);
            gemm_job_fill(scope, &job, FILL_GAUSSIAN, (uint64_t)run);
            give_habit(&job, size, (Habit)(run % HABIT_COUNT));
            multiply_like(scope, path, &job, size);
            const char *row = scope_printf(scope, "%s, k = %d, habit %d", path->name, (int)size.k, run % HABIT_COUNT);
            expect_careful(judge(scope, &job, budget_loosest(scope, job.dag, &job.options)), row, "loosest");
            if (is_ours)
                expect_careful(judge(scope, &job, budget_of_model(scope, job.dag, (ErrorModel){path->model})), row,
                               "own");
        }
}

static GemmJob scaled_job(Scope *scope, evt_type type, GemmSize size, int block, const char *scale_a) {
    int blocks = (int)((size.k + block - 1) / block);
    const char *text = scope_printf(scope,
                                    "sa: f32[m, %d]; sb: f32[%d, n]\n"
                                    "D: f32 = matmul(A, B, scale_a=%s, scale_b=sb, block=%d)",
                                    blocks, blocks, scale_a, block);
    return gemm_job(scope, text, type, size);
}

static void try_scaled_path(Scope *scope, const Path *path, GemmSize size, int block, Fill fill, uint64_t seed) {
    GemmJob job = scaled_job(scope, path->type, size, block, "sa");
    gemm_job_fill(scope, &job, fill, seed);
    multiply_like(scope, path, &job, size);
    const char *row = scope_printf(scope, "%s, k = %d in blocks of %d, %s %d", path->name, (int)size.k, block,
                                   fill_names[fill], (int)seed);
    Budget budget = budget_of_model(scope, job.dag, (ErrorModel){path->model});
    for (int64_t samples = 0; samples <= size.m * size.n; samples += size.m * size.n) {
        CheckOutput own = judge_sample(scope, &job, budget, (Sample){samples});
        cr_expect_eq(own.wrong, 0, "%s: %a is outside [%a, %a]", row, own.worst.result, own.worst.low, own.worst.high);
        cr_expect(statistics_pass(&own.statistics), "%s: error %g, bias %g", row, own.statistics.error,
                  own.statistics.bias);
        if (fill == FILL_INTEGER)
            cr_expect_eq(own.exact, own.count, "%s: %d are exact", row, (int)own.exact);
    }
    cr_expect_eq(judge(scope, &job, budget_loosest(scope, job.dag, &job.options)).wrong, 0, "%s, loosest", row);
    if (fill != FILL_SPARSE || path->model.split_operands)
        return;
    const evt_tensor *result = gemm_job_tensor(&job, "D");
    for (int64_t at = 0; at < size.m * size.n; at++)
        set_element(result, at, element_at(result, at) * (1 + 0x1p-20));
    cr_expect_eq(judge(scope, &job, budget).wrong, size.m * size.n, "%s: an error of 2^-20 passes", row);
}

ScopedTest(accumulator, scaled_blocks_stay_in_their_bounds) {
    static const GemmSize sizes[] = {{16, 16, 19}, {8, 8, 300}, {2, 2, 9000}};
    for (int path = 0; path < COUNT_OF(paths); path++)
        for (int size = 0; !paths[path].model.slices && size < COUNT_OF(sizes); size++)
            for (int run = 0; run < 2 * FILL_COUNT; run++)
                try_scaled_path(scope, &paths[path], sizes[size], 16 << (path + size + run / 2) % 4, (Fill)(run / 2),
                                (uint64_t)run % 2);
}

ScopedTest(accumulator, allows_for_inexact_scales) {
    GemmSize size = {8, 8, 64};
    GemmJob job = scaled_job(scope, EVT_E4M3, size, 32, "erfc(sa)"),
            given = scaled_job(scope, EVT_E4M3, size, 32, "sa");
    gemm_job_fill(scope, &job, FILL_SPARSE, 0);
    gemm_job_fill(scope, &given, FILL_SPARSE, 0);
    job.arguments[job.dag->arguments.count - 1] = *gemm_job_tensor(&given, "D");
    const Path *hopper = &paths[4];
    double allowed = op_error(OP_ERFC, MATH_FAST).relative;
    for (int times = 0; times <= 4; times += 4) {
        for (int64_t at = 0; at < 2 * size.m; at++)
            set_element(gemm_job_tensor(&given, "sa"), at,
                        erfc(element_at(gemm_job_tensor(&job, "sa"), at)) * (1 + (times + 0.9) * allowed));
        multiply_like(scope, hopper, &given, size);
        Budget budget = budget_of_model(scope, job.dag, (ErrorModel){hopper->model});
        for (int64_t samples = 0; samples <= 64; samples += 64)
            cr_expect_eq(judge_sample(scope, &job, budget, (Sample){samples}).wrong == 0, times == 0, "%d", times);
    }
}

/* After a 1, products just below the last bit that a step keeps are all lost. */
ScopedTest(accumulator, the_worst_data_uses_most_of_the_bound) {
    static const Path worst[] = {{"Hopper", EVT_BF16, {16, 25, 23}}, {"Ampere", EVT_BF16, {8, 24, 23}}};
    GemmSize size = {1, 1, 1024};
    for (const Path *path = worst; path < worst + COUNT_OF(worst); path++) {
        GemmJob job = gemm_job(scope, "D: f32 = accum", path->type, size);
        gemm_job_allocate(scope, &job);
        for (int64_t k = 0; k < size.k; k++) {
            set_element(&job.arguments[ARGUMENT_A], k, k ? ldexp(255.0 / 256, -path->model.term_bits) : 1);
            set_element(&job.arguments[ARGUMENT_B], k, 1);
        }
        multiply_like(scope, path, &job, size);
        double used = judge(scope, &job, budget_of_model(scope, job.dag, (ErrorModel){path->model})).bound_used;
        cr_expect(used > 0.7 && used <= 1, "%s uses %g", path->name, used);
    }
}

ScopedTest(accumulator, allows_for_an_inexact_transform_of_an_operand) {
    GemmSize size = {64, 8, 64};
    GemmJob job = gemm_job(scope, "A = tanh(A); D: f32 = accum", EVT_F32, size);
    gemm_job_fill(scope, &job, FILL_SPARSE, 1);
    Budget budget = budget_of_model(scope, job.dag, (ErrorModel){{1, 52, 52}}); // so that the transform alone errs
    double allowed = op_error(OP_TANH, MATH_FAST).relative;
    for (int times = 1; times <= 8; times *= 8) {
        for (int64_t at = 0; at < size.m * size.n; at++) {
            double sum = 0;
            for (int64_t k = 0; k < size.k; k++)
                sum += (float)(tanh(element_at(&job.arguments[0], at / size.n * size.k + k)) * (1 + times * allowed)) *
                       element_at(&job.arguments[1], k * size.n + at % size.n);
            set_element(&job.arguments[2], at, sum);
        }
        cr_expect_eq(judge(scope, &job, budget).wrong == 0, times == 1, "%d times the error", times);
    }
}
