#include "api/explain.h"

#include "api/handle.h"
#include "ir/convolution.h"
#include "ir/print.h"
#include "support/tensor.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

/* "512 B", "1.50 MiB" */
static const char *bytes_text(Scope *scope, int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    return scope_printf(scope, "%.*f %s", unit ? 2 : 0, amount, units[unit]);
}

static const char *declaration_text(Scope *scope, const evt_tensor *tensor) {
    Text text = {scope};
    text_printf(&text, "%s: %s", tensor->name, type_name(tensor->type));
    for (int axis = 0; axis < tensor->rank; axis++)
        text_printf(&text, "%s%" PRId64, axis ? ", " : "[", tensor->shape[axis]);
    text_append(&text, tensor->rank ? "]" : "");
    return text_string(&text);
}

static const char *storage_text(Scope *scope, const Argument *argument, const evt_tensor *tensor) {
    if (argument->by_value)
        return ", by value";
    if (argument->packing)
        return ", interleaved";
    if (tensor->rank < 2)
        return "";
    evt_tensor dense = *tensor;
    size_t bytes = tensor->rank * sizeof *dense.strides;
    tensor_make_dense(&dense);
    if (memcmp(dense.strides, tensor->strides, bytes) == 0)
        return ", row-major";
    dense.strides[dense.rank - 2] = 1;
    dense.strides[dense.rank - 1] = dense.shape[dense.rank - 2];
    if (memcmp(dense.strides, tensor->strides, bytes) == 0)
        return ", column-major";
    return scope_printf(scope, ", strides %s", extents_text(scope, tensor->rank, tensor->strides));
}

const char *argument_role(const Dag *dag, int argument) {
    if (argument <= ARGUMENT_B)
        return "operand";
    return dag->arguments.items[argument].is_output ? "output" : "input";
}

const char *explain_signature(Scope *scope, const Dag *dag, const evt_tensor *arguments) {
    const char **declarations = NEW(scope, const char *, dag->arguments.count);
    int width = 0;
    for (int i = 0; i < dag->arguments.count; i++) {
        declarations[i] = declaration_text(scope, &arguments[i]);
        width = (int)strlen(declarations[i]) > width ? (int)strlen(declarations[i]) : width;
    }
    Text text = {scope};
    if (dag->convolution)
        text_printf(&text, "problem\n  %s\n", convolution_text(scope, dag->convolution));
    text_append(&text, "signature\n");
    for (int i = 0; i < dag->arguments.count; i++)
        text_printf(&text, "  %-*s  %s%s%s\n", width, declarations[i], argument_role(dag, i),
                    argument_is_stored(&dag->arguments.items[i]) ? ", written in part" : "",
                    storage_text(scope, &dag->arguments.items[i], &arguments[i]));
    return text_string(&text);
}

const char *explain_dag(Scope *scope, const Dag *dag) {
    Text text = {scope};
    text_append(&text, "DAG\n");
    for (const char *program = dag_print_program(scope, dag); *program;) {
        int length = (int)strcspn(program, "\n");
        text_printf(&text, "  %.*s\n", length, program);
        program += length + (program[length] == '\n');
    }
    return text_string(&text);
}

const char *explain_configuration(Scope *scope, const Plan *plan) {
    Text text = {scope};
    text_printf(&text, "configuration\n  %s, %s, %d kernel%s\n", target_arch_name(scope, plan->target.arch),
                plan->config.mainloop ? plan->config.mainloop : "no product", plan->kernels.count,
                plan->kernels.count == 1 ? "" : "s");
    if (plan->config.mainloop)
        text_printf(&text, "  %s\n", config_options(scope, &plan->config));
    return text_string(&text);
}

typedef struct Compilation {
    const Plan *plan;
    Compiled cubin;
} Compilation;

static void compile_plan(Scope *scope, void *context) {
    Compilation *compilation = context;
    compilation->cubin = compile_cuda(scope, compilation->plan->source, compilation->plan->target.arch, CODE_CUBIN);
}

Compiled compile_if_possible(Scope *scope, const Plan *plan, evt_error *why_not) {
    Compilation compilation = {plan};
    why_not->status = plan->kernels.count ? scope_run(scope, why_not, compile_plan, &compilation) : EVT_OK;
    if (why_not->status && why_not->status != EVT_ERROR_UNAVAILABLE)
        fail_with(scope, why_not);
    return compilation.cubin;
}

static void append_kernel(Text *text, const KernelReport *kernel, const Compiled *cubin) {
    text_printf(text, "  %s: %s\n    %" PRId64 " block%s of %d threads, %s of shared memory", kernel->name,
                kernel->purpose, kernel->blocks, kernel->blocks == 1 ? "" : "s", kernel->threads,
                bytes_text(text->scope, kernel->shared_bytes));
    if (cubin->code) {
        KernelResources resources = compiled_resources(cubin, kernel->name);
        text_printf(text, ", %d registers, %s of spills, %s of stack", resources.registers,
                    bytes_text(text->scope, resources.spill_bytes), bytes_text(text->scope, resources.stack_bytes));
    }
    text_append(text, "\n");
}

const char *explain_work(Scope *scope, const Plan *plan, const Compiled *cubin) {
    Text text = {scope};
    text_printf(&text, "kernels\n%s", plan->kernels.count ? "" : "  none\n");
    for (int i = 0; i < plan->kernels.count; i++)
        append_kernel(&text, &plan->kernels.items[i], cubin);
    if (plan->kept_bytes)
        text_printf(&text, "once\n  kept         %s\n\n", bytes_text(scope, plan->kept_bytes));
    text_printf(&text, "each call\n  workspace    %s\n  bytes moved  %s\n  product      %.4g GFLOP\n",
                bytes_text(scope, plan->workspace_bytes - plan->kept_bytes), bytes_text(scope, plan->bytes_moved),
                plan->flops / 1e9);
    for (int i = 0; i < plan->notes.count; i++)
        text_printf(&text, "%s  %s\n", i ? "" : "decisions\n", plan->notes.items[i]);
    return text_string(&text);
}

static void explain(Scope *scope, void *context) {
    evt_plan *handle = context;
    const Plan *plan = handle->first->plan;
    evt_error why_not;
    Compiled cubin = compile_if_possible(scope, plan, &why_not);
    handle->explanation = scope_printf(scope, "%s%s%s%s", explain_signature(scope, plan->dag, handle->first->arguments),
                                       explain_dag(scope, plan->dag), explain_configuration(scope, plan),
                                       explain_work(scope, plan, &cubin));
}

evt_status evt_plan_explain(evt_plan *plan, const char **text, evt_error *error) {
    if (!plan || !text)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_plan_explain needs a plan and a place for the text");
    lock_acquire(&plan->lock);
    evt_status status = plan->explanation ? EVT_OK : scope_run(plan->scope, error, explain, plan);
    *text = plan->explanation;
    lock_release(&plan->lock);
    return status;
}
