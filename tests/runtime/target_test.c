#include "harness/failure.h"
#include "harness/scoped.h"
#include "runtime/device.h"

enum { KIB = 1024 };
static const Device h100 = {.name = "H100", .target = {90, 114, 227 * KIB}};
static const Device a10 = {.name = "A10", .target = {86, 72, 99 * KIB}};
static const Device b200 = {.name = "B200", .target = {100, 148, 227 * KIB}};

ScopedTest(target, what_is_chosen_for_a_device_runs_on_it) {
    static const struct {
        const Device *device;
        int arch;
        Target target;
    } cases[] = {
        {NULL, 0, {90, 132, 227 * KIB}},   {NULL, 80, {80, 108, 163 * KIB}},  {&h100, 0, {90, 114, 227 * KIB}},
        {&h100, 90, {90, 114, 227 * KIB}}, {&h100, 80, {80, 114, 163 * KIB}}, {&a10, 80, {80, 72, 99 * KIB}},
        {&a10, 75, {75, 72, 64 * KIB}},    {&b200, 0, {100, 148, 227 * KIB}},
    };
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Target target = device_target(scope, cases[row].device, cases[row].arch);
        cr_expect_arr_eq(&target, &cases[row].target, sizeof target, "row %d", row);
        if (cases[row].device)
            device_require_target(scope, cases[row].device, target);
    }
}

ScopedTest(target, any_architecture_can_be_planned_for_beside_any_gpu) {
    cr_expect_eq(device_target(scope, &a10, 90).shared_bytes, 227 * KIB);
}

typedef struct Refusal {
    const Device *device;
    int arch;
    const char *cause;
} Refusal;

static void require_target(Scope *scope, void *context) {
    const Refusal *refusal = context;
    device_require_target(scope, refusal->device, target_for_arch(scope, refusal->arch));
}

Test(target, what_a_device_cannot_run_is_refused) {
    static const Refusal cases[] = {
        {&h100, 100, "kernels for sm_100 cannot run on the H100, which is sm_90a"},
        {&a10, 90, "kernels for sm_90a cannot run on the A10"},
        {&b200, 90, "kernels for sm_90a cannot run on the B200"},
        {&a10, 80, "166912 bytes of shared memory, but the A10 has 101376"},
    };
    for (int row = 0; row < COUNT_OF(cases); row++)
        expect_failure(require_target, &cases[row], EVT_ERROR_UNAVAILABLE, cases[row].cause);
}
