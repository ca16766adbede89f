/* Holds the twins to independent values, and to a GPU where there is one. */
#include "plan/plan.h"
#include "runtime/compile.h"
#include "support/text.h"
#include "twin_cases.h"

#include <stdlib.h>
#include <string.h>

enum { EXAMPLES = 6 };

/* Neighbouring floats are 1 apart on this scale. */
static int64_t float_position(uint32_t bits) { return bits >> 31 ? -(int64_t)(bits & 0x7fffffff) : bits; }

static void expect_same_words(Scope *scope, const TwinCase *row, const uint32_t *simulated, const uint32_t *truth) {
    size_t words = row->trial.out_bytes / 4, differing = 0, nearer_zero = 0;
    long long most_ulps = 0;
    Text report = {scope};
    for (size_t i = 0; i < words; i++) {
        if (simulated[i] == truth[i])
            continue;
        long long ulps = llabs(float_position(simulated[i]) - float_position(truth[i]));
        most_ulps = ulps > most_ulps ? ulps : most_ulps;
        nearer_zero += simulated[i] << 1 < truth[i] << 1;
        if (differing++ < EXAMPLES)
            text_printf(&report, " [%zu] %08x, not %08x;", i, simulated[i], truth[i]);
    }
    if (row->is_f32)
        text_printf(&report, " by up to %lld ulp, and %zu are nearer zero", most_ulps, nearer_zero);
    cr_expect_eq(differing, 0, "%s: %zu of %zu simulated words differ:%s", row->name, differing, words,
                 text_string(&report));
}

static const void *run_case(Scope *scope, const Device *device, const TwinCase *row) {
    evt_error error;
    const void *out = trial_try(scope, device, &row->trial, &error);
    cr_assert_not_null(out, "%s, on %s: %s", row->name, device->name, error.message);
    return out;
}

static void expect_independent_values(Scope *scope, TwinCases cases) {
    for (int i = 0; i < cases.count; i++) {
        const TwinCase *row = &cases.items[i];
        const Device *simulator = device_simulator(scope, row->trial.arch, (uint64_t)i);
        expect_same_words(scope, row, run_case(scope, simulator, row), row->expected);
    }
}

static void expect_as_on_the_gpu(Scope *scope, TwinCases (*make_cases)(Scope *scope)) {
    const Device *gpu;
    evt_error error;
    if (device_cuda(&gpu, &error))
        cr_skip_test("%s", error.message);
    int arch = gpu->target.arch;
    const Device *simulator = device_simulator(scope, arch, 1);
    TwinCases cases = make_cases(scope);
    for (const TwinCase *row = cases.items; row < cases.items + cases.count; row++) {
        if (row->trial.arch == ARCH_HOPPER ? arch != ARCH_HOPPER : arch < row->trial.arch)
            continue;
        const void *simulated = run_case(scope, simulator, row); // first: what would hang the GPU fails here
        expect_same_words(scope, row, simulated, run_case(scope, gpu, row));
    }
}

SimTest(twins, basics_give_independent_values) { expect_independent_values(scope, basic_cases(scope)); }
SimTest(twins, copies_give_independent_values) { expect_independent_values(scope, copy_cases(scope)); }
SimTest(twins, pixels_give_independent_values) { expect_independent_values(scope, pixel_cases(scope)); }
SimTest(twins, products_give_independent_values) { expect_independent_values(scope, product_cases(scope)); }

SimTest(twins, basics_match_the_gpu) { expect_as_on_the_gpu(scope, basic_cases); }
SimTest(twins, copies_match_the_gpu) { expect_as_on_the_gpu(scope, copy_cases); }
SimTest(twins, pixels_match_the_gpu) { expect_as_on_the_gpu(scope, pixel_cases); }
SimTest(twins, products_match_the_gpu) { expect_as_on_the_gpu(scope, product_cases); }

SimTest(twins, im2col_loads_that_the_hardware_cannot_make_are_faults) {
    static const struct {
        int argument, value;
        const char *cause;
    } rows[] = {{0, 1, "with 3 coordinates"}, {2, 4, "misaligned"},    {4, -2, "from w = -2"},
                {5, 6, "from h = 6"},         {7, -1, "offset of -1"}, {8, 256, "offset of 256 along h"}};
    for (int row = 0; row < COUNT_OF(rows); row++) {
        Trial trial = pixel_cases(scope).items[0].trial;
        trial.arguments[rows[row].argument] = rows[row].value;
        evt_error error = trial_error(scope, device_simulator(scope, ARCH_HOPPER, 0), &trial);
        cr_expect(error.status && strstr(error.message, rows[row].cause), "%s: %s", rows[row].cause, error.message);
    }
}

/* A kernel whose setmaxnreg is ignored, or has too few registers to move, could hang. */
SimTest(twins, kernels_compile_for_the_gpu) {
    TwinCases groups[] = {basic_cases(scope), copy_cases(scope), product_cases(scope)};
    for (const TwinCases *cases = groups; cases < groups + COUNT_OF(groups); cases++) {
        for (const TwinCase *row = cases->items; row < cases->items + cases->count; row++) {
            Compiled cubin = compile_cuda(scope, trial_source(scope, &row->trial), ARCH_HOPPER, CODE_CUBIN);
            KernelResources resources = compiled_resources(&cubin, row->trial.kernel);
            cr_expect_not(resources.slowed, "%s:\n%s", row->name, cubin.log);
            if (row->trial.threads == 384)
                cr_expect_eq(resources.registers, 168, "%s: %d registers", row->name, resources.registers);
        }
    }
}

static bool is_called(Scope *scope, const char *text, const char *name) {
    return strstr(text, scope_printf(scope, "%s(", name)) || strstr(text, scope_printf(scope, "%s<", name));
}

/* tests/maths does the same for ptx/maths.cuh. */
ScopedTest(twins, every_wrapper_is_called) {
    static const char *const files[] = {"basics.cu", "copies.cu", "products.cu"};
    Text kernels = {scope};
    for (int i = 0; i < COUNT_OF(files); i++)
        text_append(&kernels, trial_source(scope, &(Trial){files[i]}));
    int wrappers = 0;
    for (const EmbeddedFile *file = kernel_files; file->path; file++) {
        if (strncmp(file->path, "ptx/", 4) != 0 || strstr("ptx/dialect.cuh ptx/maths.cuh", file->path))
            continue;
        for (const char *at = file->text; (at = strstr(at + 1, "DEVICE ")); wrappers++) {
            const char *end = strchr(at, '('), *start = memrchr(at, ' ', (size_t)(end - at));
            const char *name = scope_printf(scope, "%.*s", (int)(end - start - 1), start + 1);
            cr_expect(is_called(scope, text_string(&kernels), name), "no test kernel calls %s", name);
        }
    }
    cr_expect_gt(wrappers, 50);
}
