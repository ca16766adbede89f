#include "cli/command.h"
#include "cli/describe.h"
#include "cli/devices.h"
#include "ir/print.h"

#include <string.h>

static json_t *kernel_json(Report *report, const KernelReport *kernel, const Compiled *cubin) {
    json_t *entry =
        json_pack("{so so sI si si sn sn sn}", "name", report_string(report, kernel->name), "purpose",
                  report_string(report, kernel->purpose), "blocks", (json_int_t)kernel->blocks, "threads",
                  kernel->threads, "shared_bytes", kernel->shared_bytes, "registers", "spill_bytes", "stack_bytes");
    if (cubin->code) {
        KernelResources resources = compiled_resources(cubin, kernel->name);
        json_object_update(entry, json_pack("{si si si}", "registers", resources.registers, "spill_bytes",
                                            resources.spill_bytes, "stack_bytes", resources.stack_bytes));
        if (resources.slowed)
            report_note(report, "ptxas serialised wgmma or ignored setmaxnreg in %s, which slows it", kernel->name);
    }
    return entry;
}

static void describe_work(Report *report, const Plan *plan, const Compiled *cubin) {
    report_printf(report, "%s", explain_work(report->scope, plan, cubin));
    json_t *launches = json_array(), *decisions = json_array();
    for (int i = 0; i < plan->kernels.count; i++)
        json_array_append_new(launches, kernel_json(report, &plan->kernels.items[i], cubin));
    for (int i = 0; i < plan->notes.count; i++)
        json_array_append_new(decisions, report_string(report, plan->notes.items[i]));
    report_set(report, "launches", launches);
    report_set(report, "workspace_bytes", json_integer(plan->workspace_bytes));
    report_set(report, "bytes_moved", json_integer(plan->bytes_moved));
    report_set(report, "flops", report_number(plan->flops));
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
    evt_error why_not;
    Compiled cubin = compile_if_possible(scope, plan, &why_not);
    if (why_not.status)
        report_note(report, "registers and spills are not known: %s", why_not.message);
    describe_signature(&job);
    report_printf(report, "%s", explain_dag(scope, plan->dag));
    report_set(report, "dag", report_string(report, dag_print_program(scope, plan->dag)));
    describe_plan(report, plan);
    describe_work(report, plan, &cubin);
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
