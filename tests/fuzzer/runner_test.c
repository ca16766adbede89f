/* Faults are planted by standing in for the trial: mostly by rules, which compile nothing, and once in real kernels. */
#include "fuzz/fuzz.h"
#include "harness/failure.h"
#include "harness/scoped.h"
#include "ir/matmul.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

static bool has_op(const Dag *dag, Op op) {
    for (int id = 0; id < dag->nodes.count; id++)
        if (node_is_map(dag->nodes.items[id], op))
            return true;
    return false;
}

static void pass(__attribute__((unused)) Scope *scope, __attribute__((unused)) const FuzzCase *fuzz_case,
                 Outcome *outcome) {
    *outcome = (Outcome){VERDICT_PASSED, 1U << FEATURE_FUSED};
}

/* Programs that slice are spared, since a slice can fix n, which could then not shrink to 65. */
static void wrong_for_wide_split_maximum(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    bool is_wrong = has_op(case_request(scope, fuzz_case).dag, OP_MAXIMUM) && fuzz_case->gemm.n > 64 &&
                    fuzz_case->options.split_k > 1 && !strstr(case_check_options(scope, fuzz_case), "[...");
    *outcome = (Outcome){is_wrong ? VERDICT_WRONG : VERDICT_PASSED};
}

ScopedTest(runner, a_failure_shrinks_to_what_causes_it) {
    FuzzResult result =
        fuzz_run(scope, &(FuzzRequest){{3}, .count = 500, .jobs = 2, .trial = wrong_for_wide_split_maximum});
    cr_assert_gt(result.failures.count, 0);
    cr_expect_eq(result.passed + result.failures.count, 500);
    for (int i = 0; i < result.failures.count; i++) {
        const FuzzFailure *failure = result.failures.items[i];
        const FuzzCase *shrunk = &failure->shrunk;
        const char *command = case_check_options(scope, shrunk);
        cr_expect(failure->is_minimal && failure->outcome.verdict == VERDICT_WRONG, "%s", command);
        cr_expect(shrunk->statement_count <= 2 && shrunk->options.split_k == 2, "%s", command);
        cr_expect(strstr(command, "--gemm 1x65x1 --dtype f16"), "%s", command);
        cr_expect(!strstr(command, "--place") && !strstr(command, "--tile"), "%s", command);
    }
}

static void wrong_for_strided_groups(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    const ConvNumbers *numbers = &fuzz_case->conv.numbers;
    case_request(scope, fuzz_case); // fails if shrinking has broken the case
    *outcome = (Outcome){numbers->groups > 1 && numbers->stride[0] > 1 ? VERDICT_WRONG : VERDICT_PASSED};
}

ScopedTest(runner, a_convolution_shrinks_too) {
    FuzzRequest request = {
        {3, .conv_kinds = 1 << EVT_CONV_DGRAD}, .count = 150, .jobs = 2, .trial = wrong_for_strided_groups};
    FuzzResult result = fuzz_run(scope, &request);
    cr_assert_gt(result.failures.count, 0);
    for (int i = 0; i < result.failures.count; i++) {
        const ConvNumbers *numbers = &result.failures.items[i]->shrunk.conv.numbers;
        cr_expect(numbers->groups == 2 && numbers->channels <= 2 && numbers->stride[0] == 2 && numbers->input[0] == 1,
                  "%s", case_check_options(scope, &result.failures.items[i]->shrunk));
    }
}

static void wrong_for_joined_b_and_a_store(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    const Dag *dag = case_request(scope, fuzz_case).dag;
    const Node *b = dag->accum->operands[ARGUMENT_B];
    while (node_is_view(b))
        b = b->operands[0];
    bool stores = false;
    for (int i = 0; i < dag->arguments.count; i++)
        stores |= argument_is_stored(&dag->arguments.items[i]);
    *outcome = (Outcome){stores && b->kind == NODE_CONCAT && !dag_raggedness(dag) ? VERDICT_WRONG : VERDICT_PASSED};
}

ScopedTest(runner, a_written_product_and_stores_shrink_too) {
    FuzzResult result =
        fuzz_run(scope, &(FuzzRequest){{3}, .count = 600, .jobs = 2, .trial = wrong_for_joined_b_and_a_store});
    cr_assert_gt(result.failures.count, 2);
    for (int i = 0; i < result.failures.count; i++) {
        const FuzzCase *shrunk = &result.failures.items[i]->shrunk;
        int roles[ROLE_STORE + 1] = {0};
        for (int statement = 0; statement < shrunk->statement_count; statement++)
            roles[shrunk->statements[statement].role]++;
        const char *command = case_check_options(scope, shrunk);
        cr_expect(result.failures.items[i]->is_minimal && roles[ROLE_STORE] == 1 && strstr(command, "accum = A @ "),
                  "%s", command);
    }
}

static void wrong_for_three_groups(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    const Dag *dag = case_request(scope, fuzz_case).dag;
    bool is_wrong = dag_raggedness(dag) == RAGGED_ROWS && dag_matmul(dag).groups->value >= 3;
    *outcome = (Outcome){is_wrong ? VERDICT_WRONG : VERDICT_PASSED};
}

ScopedTest(runner, groups_shrink_too) {
    FuzzRequest request = {{3, .is_ragged = true}, .count = 30, .jobs = 2, .trial = wrong_for_three_groups};
    FuzzResult result = fuzz_run(scope, &request);
    cr_assert_gt(result.failures.count, 5);
    for (int i = 0; i < result.failures.count; i++) {
        const char *command = case_check_options(scope, &result.failures.items[i]->shrunk);
        cr_expect(strstr(command, "[3, k, n]; ends: i") && strstr(command, "[3]; accum = matmul(A, B, offsets=ends); "),
                  "%s", command);
    }
}

static void wrong_for_a_scale_of_b(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    const Dag *dag = case_request(scope, fuzz_case).dag;
    *outcome = (Outcome){dag_scale(dag, ARGUMENT_B) && !dag_raggedness(dag) ? VERDICT_WRONG : VERDICT_PASSED};
}

ScopedTest(runner, packed_operands_and_scales_shrink_too) {
    FuzzRequest request = {{3, .is_quantised = true}, .count = 40, .jobs = 2, .trial = wrong_for_a_scale_of_b};
    FuzzResult result = fuzz_run(scope, &request);
    cr_assert_gt(result.failures.count, 5);
    for (int i = 0; i < result.failures.count; i++) {
        const char *command = case_check_options(scope, &result.failures.items[i]->shrunk);
        cr_expect(strstr(command, "matmul(A, B, scale_b=") && !strstr(command, "--prepare"), "%s", command);
    }
}

static void die_on_sm_75(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    if (fuzz_case->options.arch == 75)
        raise(SIGKILL);
    pass(scope, fuzz_case, outcome);
}

static void hang_on_sm_75(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    while (fuzz_case->options.arch == 75)
        pause();
    pass(scope, fuzz_case, outcome);
}

/* Like a CUDA context, the process is of no use afterwards. */
static void fault_on_sm_75(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    static bool is_poisoned;
    is_poisoned |= fuzz_case->options.arch == 75;
    if (is_poisoned)
        fail(scope, EVT_ERROR_DEVICE, "an illegal address");
    pass(scope, fuzz_case, outcome);
}

static void refuse_sm_75(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    if (fuzz_case->options.arch == 75)
        fail(scope, EVT_ERROR_ARGUMENT, "no tile");
    pass(scope, fuzz_case, outcome);
}

ScopedTest(runner, trouble_of_any_kind_fails_only_its_own_case) {
    static const struct {
        void (*trial)(Scope *, const FuzzCase *, Outcome *);
        Verdict verdict;
        const char *message;
    } rows[] = {
        {die_on_sm_75, VERDICT_CRASHED, "Killed"},
        {hang_on_sm_75, VERDICT_HUNG, "did not end"},
        {fault_on_sm_75, VERDICT_FAULTED, "an illegal address"},
        {refuse_sm_75, VERDICT_REFUSED, "no tile"},
    };
    FuzzRequest request = {{1}, .jobs = 1, .case_timeout = 3, .shrink_time = 1e-9};
    FuzzCase *fuzz_case = NEW(scope, FuzzCase, 1);
    int64_t culprit = -1;
    while (fuzz_case->options.arch != 75)
        fuzz_generate(scope, &request.domain, ++culprit, fuzz_case);
    request.count = culprit + 2;
    for (int row = 0; row < COUNT_OF(rows); row++) {
        request.trial = rows[row].trial;
        FuzzResult result = fuzz_run(scope, &request);
        cr_assert_eq(result.failures.count, 1, "%s", rows[row].message);
        const FuzzFailure *failure = result.failures.items[0];
        cr_expect(failure->number == culprit && !failure->is_minimal, "%s", rows[row].message);
        cr_expect_eq(failure->outcome.verdict, rows[row].verdict, "%s", rows[row].message);
        cr_expect(strstr(failure->outcome.message, rows[row].message), "%s", failure->outcome.message);
        cr_expect_eq(result.features[FEATURE_FUSED], request.count - 1, "%s", rows[row].message);
    }
}

ScopedTest(runner, a_run_stops_at_its_time_limit_or_after_many_failures) {
    FuzzResult timed = fuzz_run(scope, &(FuzzRequest){.count = INT32_MAX, .jobs = 2, .time_limit = 0.5, .trial = pass});
    cr_expect(timed.passed == timed.checked && timed.checked < INT32_MAX);
    FuzzResult failed = fuzz_run(
        scope, &(FuzzRequest){{0, 75}, .count = INT32_MAX, .jobs = 1, .shrink_time = 1e-9, .trial = refuse_sm_75});
    cr_expect(failed.checked == MOST_FAILURES && failed.failures.count == MOST_FAILURES);
}

static void lack_a_compiler(Scope *scope, __attribute__((unused)) const FuzzCase *fuzz_case,
                            __attribute__((unused)) Outcome *outcome) {
    fail(scope, EVT_ERROR_UNAVAILABLE, "no compiler");
}

static void run_request(Scope *scope, void *request) { fuzz_run(scope, request); }

Test(runner, what_the_machine_lacks_is_no_failure_of_a_case) {
    expect_failure(run_request, &(FuzzRequest){.count = 5, .trial = lack_a_compiler}, EVT_ERROR_UNAVAILABLE,
                   "no compiler");
}

static Device simulator; // as it was before its `load` was replaced

static void **load_with_minimum_for_maximum(Scope *scope, const Device *device, const char *source,
                                            const KernelRecipe *kernels, int count) {
    char *changed = scope_printf(scope, "%s", source);
    for (char *at = changed; (at = strstr(at, "op_maximum("));) {
        at[strlen("op_m")] = 'i';
        at[strlen("op_ma")] = 'n';
    }
    return simulator.load(scope, device, changed, kernels, count);
}

/* Only cases that can show the fault are compiled. */
static void run_faulty_kernels(Scope *scope, const FuzzCase *fuzz_case, Outcome *outcome) {
    if (!strstr(case_program(scope, fuzz_case), " relu(")) {
        pass(scope, fuzz_case, outcome);
        return;
    }
    Device *device = (Device *)device_simulator(scope, fuzz_case->options.arch, fuzz_case->seed);
    simulator = *device;
    device->load = load_with_minimum_for_maximum;
    trial_run(scope, device, fuzz_case, false, outcome);
}

ScopedTest(runner, a_fault_planted_in_the_kernels_is_found_and_shrunk) {
    FuzzRequest request = {{1, 80}, .count = 1, .trial = run_faulty_kernels};
    FuzzResult result = {0};
    for (; request.first < 200 && result.failures.count == 0; request.first++)
        result = fuzz_run(scope, &request);
    cr_assert_eq(result.failures.count, 1);
    const FuzzFailure *failure = result.failures.items[0];
    const char *command = case_check_options(scope, &failure->shrunk);
    cr_expect(failure->is_minimal && failure->outcome.verdict == VERDICT_WRONG, "%s", failure->outcome.message);
    cr_expect(failure->shrunk.statement_count == 1 && strstr(command, "--gemm 1x1x1 "), "%s", command);
}
