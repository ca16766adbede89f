/* Real kernels: they pass as they are, wherever their tensors lie, and fail when their source or launch is spoilt. */
#include "check/check.h"
#include "harness/gemm_job.h"
#include "harness/scoped.h"

#include <string.h>

typedef struct Sabotage {
    const char *name, *text;
    const char *from, *to;                           // an edit of the generated source
    void (*spoil)(KernelLaunch *launch, int number); // or one of each launch
} Sabotage;

/* A device's functions take no context. */
static const Sabotage *current;
static const Device *simulator;
static int launches;

static void **load_edited(Scope *scope, const Device *device, const char *source, const KernelRecipe *kernels,
                          int count) {
    (void)device;
    if (current->from) {
        const char *found = strstr(source, current->from);
        cr_assert_not_null(found, "%s: the source has no '%s'", current->name, current->from);
        source =
            scope_printf(scope, "%.*s%s%s", (int)(found - source), source, current->to, found + strlen(current->from));
    }
    return simulator->load(scope, simulator, source, kernels, count);
}

static evt_status launch_spoilt(const Device *device, const KernelLaunch *launch, evt_error *error) {
    (void)device;
    KernelLaunch spoilt = *launch;
    if (current->spoil)
        current->spoil(&spoilt, launches++);
    return spoilt.kernel ? simulator->launch(simulator, &spoilt, error) : EVT_OK;
}

static void skip_all_but_the_first(KernelLaunch *launch, int number) {
    launch->kernel = number ? NULL : launch->kernel;
}
static void skip_every_second(KernelLaunch *launch, int number) { launch->kernel = number % 2 ? NULL : launch->kernel; }

static void skip_the_first(KernelLaunch *launch, int number) { launch->kernel = number ? launch->kernel : NULL; }

static const Sabotage sabotages[] = {
    {"a wrong operation", "D = relu(accum + alpha) + C", "op_add(", "op_subtract("},
    {"a maximum that drops NaN", "D = relu(accum)", "op_maximum(", "max_of_numbers("},
    {"a coarse form for an f32 output", "D: f32 = tanh(accum)", "op_tanh(", "op_tanh_coarse("},
    {"a minimum for a maximum", "X = max(accum, dim=1)", "Max<", "Min<"},
    {"a launch that works only once", "D = accum", .spoil = skip_all_but_the_first},
    {"partial sums that are never combined", "S = sum(accum)", .spoil = skip_every_second},
    {"partial sums that are never made", "S = sum(accum)", .spoil = skip_the_first},
};

static void check_sabotaged(Scope *scope, void *context) {
    current = context;
    launches = 0;
    simulator = device_simulator(scope, ARCH_HOPPER, 0);
    Device device = *simulator;
    device.load = load_edited;
    device.launch = launch_spoilt;
    GemmJob job = gemm_job(scope, current->text, EVT_F16, (GemmSize){70, 136, 72});
    CheckResult result = check_run(scope, &(CheckRequest){job.dag, job.arguments, NULL, &job.options, &device});
    cr_expect_not(result.ok, "%s was missed:\n%s", current->name, result.summary);
}

Test(kernels, faults_in_their_source_or_launch_are_all_caught) {
    for (int row = 0; row < COUNT_OF(sabotages); row++)
        run_scoped(check_sabotaged, (void *)&sabotages[row]);
}

static void pass_wherever_tensors_lie(Scope *scope, const Device *device) {
    static const struct {
        const char *text;
        evt_type type;
        int64_t strides[2];           // of C and D
        CheckPlacement placements[4]; // A, B, C and D
        Reference reference;
    } cases[] = {
        {"D = gelu(accum) + C", EVT_BF16, {40, 1}, {{0}}, REFERENCE_DEVICE},
        {"D = accum + C", EVT_F16, {48, 1}, {[3] = {.in_place = "C"}}},
        {"D = accum * C", EVT_F32, {-1, 35}, {{1}, {3}, {5}, {7}}},
        {"C: i4[m, n]; D: i4 = accum // 64 + C", EVT_I8, {41, 1}, {[2] = {2}, [3] = {2}}},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        GemmJob job = gemm_job(scope, cases[row].text, cases[row].type, (GemmSize){33, 40, 24});
        for (int i = 2; i < 4; i++)
            memcpy(job.arguments[i].strides, cases[row].strides, sizeof cases[row].strides);
        CheckResult result = check_run(scope, &(CheckRequest){job.dag, job.arguments, cases[row].placements,
                                                              &job.options, device, .reference = cases[row].reference});
        cr_expect(result.ok && !result.weakness, "%s: %s", cases[row].text,
                  result.ok ? result.weakness : result.failure);
    }
}

ScopedTest(kernels, pass_wherever_their_tensors_lie_on_the_simulator) {
    pass_wherever_tensors_lie(scope, device_simulator(scope, ARCH_HOPPER, 0));
}

ScopedTest(kernels, pass_wherever_their_tensors_lie_on_the_gpu) {
    const Device *device;
    evt_error error;
    if (device_cuda(&device, &error))
        cr_skip_test("%s", error.message);
    pass_wherever_tensors_lie(scope, device);
}
