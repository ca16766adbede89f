#include "cli/describe.h"

#include "cli/values.h"
#include "ir/convolution.h"

#include <inttypes.h>
#include <string.h>

/* As a declaration spells it. */
static const char *type_and_shape(Scope *scope, const evt_tensor *tensor) {
    Text text = {scope};
    text_append(&text, type_name(tensor->type));
    for (int axis = 0; axis < tensor->rank; axis++)
        text_printf(&text, "%s%" PRId64, axis ? ", " : "[", tensor->shape[axis]);
    text_append(&text, tensor->rank ? "]" : "");
    return text_string(&text);
}

static bool has_layout(const evt_tensor *tensor, Layout layout) {
    evt_tensor dense = *tensor;
    operand_set_layout(&dense, layout);
    return memcmp(dense.strides, tensor->strides, tensor->rank * sizeof(int64_t)) == 0;
}

static const char *storage_text(Scope *scope, const Argument *argument, const evt_tensor *tensor) {
    if (argument->by_value)
        return ", by value";
    if (argument->packing)
        return ", interleaved";
    if (tensor->rank < 2)
        return "";
    if (has_layout(tensor, LAYOUT_ROW))
        return ", row-major";
    if (has_layout(tensor, LAYOUT_COLUMN))
        return ", column-major";
    return scope_printf(scope, ", strides %s", extents_text(scope, tensor->rank, tensor->strides));
}

static const char *role_of(const Job *job, int argument) {
    if (argument <= ARGUMENT_B)
        return "operand";
    return job->dag->arguments.items[argument].is_output ? "output" : "input";
}

json_t *signature_json(const Job *job) {
    json_t *signature = json_array();
    for (int i = 0; i < job->argument_count; i++) {
        const evt_tensor *tensor = &job->arguments[i];
        json_t *entry =
            json_pack("{so ss ss so so sb}", "name", report_string(job->report, tensor->name), "role", role_of(job, i),
                      "type", type_name(tensor->type), "shape", report_extents(tensor->rank, tensor->shape), "strides",
                      report_extents(tensor->rank, tensor->strides), "by_value", job->dag->arguments.items[i].by_value);
        json_array_append_new(signature, entry);
    }
    return signature;
}

void describe_signature(const Job *job) {
    const char **declarations = NEW(job->scope, const char *, job->argument_count);
    int width = 0;
    for (int i = 0; i < job->argument_count; i++) {
        const evt_tensor *tensor = &job->arguments[i];
        declarations[i] = scope_printf(job->scope, "%s: %s", tensor->name, type_and_shape(job->scope, tensor));
        width = (int)strlen(declarations[i]) > width ? (int)strlen(declarations[i]) : width;
    }
    if (job->dag->convolution) {
        const char *problem = convolution_text(job->scope, job->dag->convolution);
        report_printf(job->report, "problem\n  %s\n", problem);
        report_set(job->report, "problem", json_string(problem));
    }
    report_printf(job->report, "signature\n");
    for (int i = 0; i < job->argument_count; i++)
        report_printf(job->report, "  %-*s  %s%s\n", width, declarations[i], role_of(job, i),
                      storage_text(job->scope, &job->dag->arguments.items[i], &job->arguments[i]));
    report_set(job->report, "signature", signature_json(job));
}

const char *config_options(Scope *scope, const Config *config) {
    Text text = {scope};
    text_printf(&text, "--tile %dx%dx%d --stages %d", config->tile[0], config->tile[1], config->tile[2],
                config->stages);
    if (config->schedule)
        text_printf(&text, " --schedule %s", schedule_choices.names[config->schedule]);
    if (config->cluster)
        text_printf(&text, " --cluster %d", config->cluster);
    if (config->split_k)
        text_printf(&text, " --split-k %d", config->split_k);
    if (config->split_k > 1 && config->split_k_mode)
        text_printf(&text, " --split-k-mode %s", split_mode_choices.names[config->split_k_mode]);
    return text_string(&text);
}

json_t *config_json(Scope *scope, const Config *config) {
    return json_pack("{s[iii] si ss? si si ss? ss}", "tile", config->tile[0], config->tile[1], config->tile[2],
                     "stages", config->stages, "schedule",
                     config->schedule ? schedule_choices.names[config->schedule] : NULL, "cluster", config->cluster,
                     "split_k", config->split_k, "split_k_mode",
                     config->split_k > 1 ? split_mode_choices.names[config->split_k_mode] : NULL, "options",
                     config_options(scope, config));
}

void describe_plan(Report *report, const Plan *plan) {
    const char *arch = target_arch_name(report->scope, plan->target.arch);
    report_set(report, "arch", json_string(arch));
    report_set(report, "mainloop", report_string(report, plan->mainloop));
    report_set(report, "config", plan->mainloop ? config_json(report->scope, &plan->config) : json_null());
    report_set(report, "kernels", json_integer(plan->kernels.count));
    report_printf(report, "configuration\n  %s, %s, %d kernel%s\n", arch,
                  plan->mainloop ? plan->mainloop : "no product", plan->kernels.count,
                  plan->kernels.count == 1 ? "" : "s");
    if (plan->mainloop)
        report_printf(report, "  %s\n", config_options(report->scope, &plan->config));
}

const char *bytes_text(Scope *scope, int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    return scope_printf(scope, "%.*f %s", unit ? 2 : 0, amount, units[unit]);
}
