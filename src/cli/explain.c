#include "cli/command.h"
#include "cli/describe.h"
#include "cli/devices.h"
#include "ir/print.h"
#include "runtime/compile.h"

#include <inttypes.h>
#include <string.h>

typedef struct Compilation {
    const Plan *plan;
    Compiled cubin;
} Compilation;

static void compile_plan(Scope *scope, void *context) {
    Compilation *compilation = context;
    compilation->cubin = compile_cuda(scope, compilation->plan->source, compilation->plan->target.arch, CODE_CUBIN);
}

/* Has no code on a machine without NVRTC. */
static Compiled compile_if_possible(Report *report, const Plan *plan) {
    Compilation compilation = {plan};
    evt_error error;
    evt_status status = plan->kernels.count ? scope_run(report->scope, &error, compile_plan, &compilation) : EVT_OK;
    if (status == EVT_ERROR_UNAVAILABLE)
        report_note(report, "registers and spills are not known: %s", error.message);
    else if (status)
        fail_with(report->scope, &error);
    return compilation.cubin;
}

static void describe_dag(Report *report, const Dag *dag) {
    const char *program = dag_print_program(report->scope, dag);
    report_set(report, "dag", report_string(report, program));
    report_printf(report, "DAG\n");
    while (*program) {
        int length = (int)strcspn(program, "\n");
        report_printf(report, "  %.*s\n", length, program);
        program += length + (program[length] == '\n');
    }
}

static json_t *describe_kernel(Report *report, const KernelReport *kernel, const Compiled *cubin) {
    report_printf(report, "  %s: %s\n    %" PRId64 " block%s of %d threads, %s of shared memory", kernel->name,
                  kernel->purpose, kernel->blocks, kernel->blocks == 1 ? "" : "s", kernel->threads,
                  bytes_text(report->scope, kernel->shared_bytes));
    json_t *entry =
        json_pack("{so so sI si si sn sn sn}", "name", report_string(report, kernel->name), "purpose",
                  report_string(report, kernel->purpose), "blocks", (json_int_t)kernel->blocks, "threads",
                  kernel->threads, "shared_bytes", kernel->shared_bytes, "registers", "spill_bytes", "stack_bytes");
    if (cubin->code) {
        KernelResources resources = compiled_resources(cubin, kernel->name);
        report_printf(report, ", %d registers, %s of spills, %s of stack", resources.registers,
                      bytes_text(report->scope, resources.spill_bytes),
                      bytes_text(report->scope, resources.stack_bytes));
        json_object_update(entry, json_pack("{si si si}", "registers", resources.registers, "spill_bytes",
                                            resources.spill_bytes, "stack_bytes", resources.stack_bytes));
        if (resources.slowed)
            report_note(report, "ptxas serialised wgmma or ignored setmaxnreg in %s, which slows it", kernel->name);
    }
    report_printf(report, "\n");
    return entry;
}

static void describe_kernels(Report *report, const Plan *plan, const Compiled *cubin) {
    json_t *launches = json_array();
    report_printf(report, "kernels\n%s", plan->kernels.count ? "" : "  none\n");
    for (int i = 0; i < plan->kernels.count; i++)
        json_array_append_new(launches, describe_kernel(report, &plan->kernels.items[i], cubin));
    report_set(report, "launches", launches);
}

static void describe_costs(Report *report, const Plan *plan) {
    report_printf(report, "each call\n  workspace    %s\n  bytes moved  %s\n  product      %.4g GFLOP\n",
                  bytes_text(report->scope, plan->workspace_bytes), bytes_text(report->scope, plan->bytes_moved),
                  plan->flops / 1e9);
    report_set(report, "workspace_bytes", json_integer(plan->workspace_bytes));
    report_set(report, "bytes_moved", json_integer(plan->bytes_moved));
    report_set(report, "flops", report_number(plan->flops));
}

static void describe_decisions(Report *report, const Plan *plan) {
    json_t *decisions = json_array();
    for (int i = 0; i < plan->notes.count; i++) {
        report_printf(report, "%s  %s\n", i ? "" : "decisions\n", plan->notes.items[i]);
        json_array_append_new(decisions, report_string(report, plan->notes.items[i]));
    }
    report_set(report, "decisions", decisions);
}

static void describe_alternatives(Report *report, const Plan *plan) {
    json_t *configs = json_array();
    const char *chosen = config_options(report->scope, &plan->config);
    report_printf(report, "configurations (* is the chosen one)\n");
    for (int i = 0; i < plan->alternatives.count; i++) {
        const char *options = config_options(report->scope, &plan->alternatives.items[i]);
        report_printf(report, "%c %s\n", strcmp(options, chosen) == 0 ? '*' : ' ', options);
        json_array_append_new(configs, config_json(report->scope, &plan->alternatives.items[i]));
    }
    report_set(report, "configs", configs);
}

static bool perform_explain(Scope *scope, const Settings *settings, Report *report) {
    Job job = job_create(scope, settings, report, PROBLEM_IS_PICKED);
    const Plan *plan = job_plan(&job);
    Compiled cubin = compile_if_possible(report, plan);
    describe_signature(&job);
    describe_dag(report, plan->dag);
    describe_plan(report, plan);
    describe_kernels(report, plan, &cubin);
    describe_costs(report, plan);
    describe_decisions(report, plan);
    if (settings->configs)
        describe_alternatives(report, plan);
    return true;
}

const Command explain_command = {
    .name = "explain",
    .bit = EXPLAIN,
    .summary = "show how a program would run, and why",
    .description =
        "Prints the signature, the optimised DAG, the configuration, each kernel's resources, the workspace,\n"
        "the bytes moved, and what could not be fused. Needs no GPU.\n",
    .examples = "  evtc explain -e 'D = softmax(accum, dim=-1)' --gemm 4096x8192x128\n"
                "  evtc explain swiglu.evt --gemm 8192x28672x4096 --dtype bf16 --configs\n"
                "  evtc explain -e 'D: f32 = accum' --conv wgrad --input 128x28x28x128 --filter 128x3x3x128 --pad 1\n",
    .perform = perform_explain,
};
