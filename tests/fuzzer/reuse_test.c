/* A plan must be right for every problem that passes its guards, not only for the one that it was made for. */
#include "codegen/pipeline.h"
#include "fuzz/dice.h"
#include "fuzz/generate.h"
#include "harness/rows.h"
#include "runtime/launch.h"
#include "support/tensor.h"

#include <criterion/criterion.h>
#include <stdatomic.h>

enum { SEED = 1, CASES = 12, NEIGHBOURS = 4, CHANGES_TRIED = 40, MOST_ELEMENTS = 60000, MOST_PRODUCTS = 12000000 };

static atomic_int neighbours_checked;

/* Only what the operands' shapes say: the rest is among a plan's options. */
static void change_convolution(Dice *dice, ConvCase *conv) {
    ConvNumbers *numbers = &conv->numbers;
    int axis = dice_below(dice, numbers->rank), step = ONE_NUMBER(dice, -16, -8, -2, -1, -1, 1, 1, 2, 8, 16);
    int64_t *spatial = conv->kind == EVT_CONV_DGRAD || (conv->kind == EVT_CONV_FPROP && dice_percent(dice, 30))
                           ? numbers->filter
                           : numbers->input;
    int64_t *sizes[] = {&numbers->channels, &numbers->filters, &numbers->images, &spatial[axis]};
    int which = dice_below(dice, COUNT_OF(sizes));
    int64_t changed = *sizes[which] + step * (which < 2 ? numbers->groups : 1);
    *sizes[which] = changed > 0 ? changed : *sizes[which];
}

static void change_something(Dice *dice, FuzzCase *fuzz_case) {
    if (fuzz_case->conv.kind && dice_percent(dice, 60)) {
        change_convolution(dice, &fuzz_case->conv);
        return;
    }
    int64_t *size = gemm_size(&fuzz_case->gemm, dice_below(dice, 3 + fuzz_case->gemm.leading_count));
    int tensor = dice_below(dice, fuzz_case->statement_count + 2) - 2;
    Placement *placement = tensor < 0 ? &fuzz_case->placements[tensor + 2] : &fuzz_case->statements[tensor].placement;
    switch (dice_below(dice, 10)) {
    case 0:
        placement->pad = ONE_NUMBER(dice, 0, 1, 8, 16);
        break;
    case 1:
        placement->offset = ONE_NUMBER(dice, 0, 2, 16);
        break;
    case 2:
        placement->flipped ^= 1U << dice_below(dice, 2);
        break;
    case 3:
        placement->order = ONE_OF(dice, Order, ORDER_ROW, ORDER_COLUMN);
        break;
    case 4:
    case 5:
        *size = ONE_NUMBER(dice, 0, 1, 1, 2, (int)*size / 2, (int)*size * 2);
        break;
    default:
        *size += ONE_NUMBER(dice, -128, -64, -16, -8, -2, -1, 1, 2, 8, 16, 64, 128);
    }
}

typedef struct Neighbour {
    const Device *device;
    FuzzCase fuzz_case;
    Plan plan; // with the workspace and the slices of this problem
    CheckRequest request;
} Neighbour;

static void require_served(Scope *scope, void *context) {
    Neighbour *neighbour = context;
    const int64_t *size;
    for (int number = 0; (size = gemm_size(&neighbour->fuzz_case.gemm, number)); number++)
        REQUIRE(scope, *size >= 0 && *size <= 2048, "a size is out of range");
    evt_tensor accum = case_shape(&neighbour->fuzz_case, CONV_ACCUM);
    int64_t depth = neighbour->fuzz_case.conv.kind ? conv_case_depth(&neighbour->fuzz_case.conv) : 0;
    REQUIRE(scope, tensor_count(&accum) <= MOST_ELEMENTS && tensor_count(&accum) * depth <= MOST_PRODUCTS,
            "it is too large");
    neighbour->request = case_request(scope, &neighbour->fuzz_case);
    const LaunchData *launch = &neighbour->plan.launch;
    StepValues steps;
    const evt_tensor *arguments = request_addressed_arguments(scope, &neighbour->request);
    REQUIRE(scope, launch_evaluate(launch, arguments, neighbour->device->processors, &steps) == FIT_SERVES,
            "a guard fails");
    neighbour->plan.workspace_bytes = steps.values[launch->workspace_step];
    step_values_release(&steps);
    if (neighbour->plan.config.mainloop)
        neighbour->plan.errors.product.slices = neighbour->plan.config.split_k;
}

/* Wanders as far as the guards allow. False if it could not move. */
static bool wander(Scope *scope, Dice *dice, Neighbour *neighbour) {
    Neighbour *next = NEW(scope, Neighbour, 1);
    bool has_moved = false;
    for (int i = 0; i < CHANGES_TRIED; i++) {
        *next = *neighbour;
        change_something(dice, &next->fuzz_case);
        if (scope_run(scope, NULL, require_served, next) == EVT_OK) {
            *neighbour = *next;
            has_moved = true;
        }
    }
    return has_moved;
}

static void check_neighbours(Row *row) {
    Scope *scope = row->scope;
    Dice dice = {(uint64_t)row->number};
    Neighbour *neighbour = NEW(scope, Neighbour, 1);
    FuzzCase *fuzz_case = &neighbour->fuzz_case;
    fuzz_generate(scope, &(FuzzDomain){SEED}, row->number, fuzz_case);
    fuzz_case->fills = 1U << FILL_INTEGER;
    const char *planned_for = case_check_options(scope, fuzz_case);
    CheckRequest first = case_request(scope, fuzz_case);
    neighbour->device = device_simulator(scope, first.options->arch, fuzz_case->seed);
    neighbour->plan = *plan_build(scope, first.dag, request_addressed_arguments(scope, &first), first.options,
                                  neighbour->device->target);
    for (int i = 0; i < NEIGHBOURS && wander(scope, &dice, neighbour); i++) {
        const char *run_on = case_check_options(scope, fuzz_case);
        row_label(row, "case %d on %s", row->number, run_on);
        neighbour->request.device = neighbour->device;
        neighbour->request.plan = &neighbour->plan;
        CheckResult result = check_run(scope, &neighbour->request);
        REQUIRE(scope, result.ok, "%splanned for %s\nrun on %s", result.failure, planned_for, run_on);
        neighbours_checked++;
    }
}

Test(reuse, a_plan_is_right_wherever_its_guards_hold) {
    run_rows(CASES, check_neighbours, NULL);
    cr_expect_geq(neighbours_checked, CASES);
}
