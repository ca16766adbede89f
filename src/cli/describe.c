#include "cli/describe.h"

#include "ir/convolution.h"

json_t *signature_json(const Job *job) {
    json_t *signature = json_array();
    for (int i = 0; i < job->argument_count; i++) {
        const evt_tensor *tensor = &job->arguments[i];
        json_t *entry = json_pack(
            "{so ss ss so so sb}", "name", report_string(job->report, tensor->name), "role", argument_role(job->dag, i),
            "type", type_name(tensor->type), "shape", report_extents(tensor->rank, tensor->shape), "strides",
            report_extents(tensor->rank, tensor->strides), "by_value", job->dag->arguments.items[i].by_value);
        json_array_append_new(signature, entry);
    }
    return signature;
}

void describe_signature(const Job *job) {
    report_printf(job->report, "%s", explain_signature(job->scope, job->dag, job->arguments));
    if (job->dag->convolution)
        report_set(job->report, "problem", json_string(convolution_text(job->scope, job->dag->convolution)));
    report_set(job->report, "signature", signature_json(job));
}

json_t *config_json(Scope *scope, const Config *config) {
    return json_pack("{ss s[iii] si ss? si si si ss? ss}", "mainloop", config->mainloop, "tile", config->tile[0],
                     config->tile[1], config->tile[2], "stages", config->stages, "schedule",
                     config->schedule ? OPTION_WORD(schedule, config->schedule) : NULL, "cluster", config->cluster,
                     "cluster_n", config_cluster_n(config), "split_k", config->split_k, "split_k_mode",
                     config->split_k > 1 ? OPTION_WORD(split_k_mode, config->split_k_mode) : NULL, "options",
                     config_options(scope, config));
}

void describe_plan(Report *report, const Plan *plan) {
    const char *arch = target_arch_name(report->scope, plan->target.arch);
    report_set(report, "arch", json_string(arch));
    report_set(report, "mainloop", report_string(report, plan->config.mainloop));
    report_set(report, "config", plan->config.mainloop ? config_json(report->scope, &plan->config) : json_null());
    report_set(report, "kernels", json_integer(plan->kernels.count));
    report_printf(report, "%s", explain_configuration(report->scope, plan));
}
