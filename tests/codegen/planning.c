#include "codegen/planning.h"

#include "codegen/pipeline.h"
#include "runtime/nvrtc_library.h"
#include "support/text.h"

#include <string.h>

const Plan *planned(Scope *scope, const char *text, const char *tensors, evt_options options) {
    Tensors given = tensors_parse(scope, "%s", tensors);
    options.size = sizeof options;
    Problem problem = {given.items, given.count, options};
    Dag *dag = frontend_build(scope, frontend_parse(scope, "test", text, strlen(text)), &problem);
    return plan_build(scope, dag, problem_arguments(scope, &problem, dag), &options,
                      device_target(scope, NULL, options.arch));
}

const char *gemm_text(Scope *scope, evt_type type, int m, int n, int k) {
    return scope_printf(scope, "A=%s[%d,%d] B=%s[%d,%d]^", type_name(type), m, k, type_name(type), k, n);
}

const char *plan_remarks(Scope *scope, const Plan *plan) {
    Text text = {scope};
    for (int i = 0; i < plan->kernels.count; i++)
        text_printf(&text, "%s\n", plan->kernels.items[i].purpose);
    for (int i = 0; i < plan->notes.count; i++)
        text_printf(&text, "%s\n", plan->notes.items[i]);
    return text_string(&text);
}

static void find_nvrtc(Scope *scope, __attribute__((unused)) void *unused) { nvrtc_path(scope); }

void require_nvrtc(void) {
    Scope *scope = scope_create();
    evt_error error;
    evt_status status = scope_run(scope, &error, find_nvrtc, NULL);
    scope_destroy(scope);
    if (status)
        cr_skip_test("%s", error.message);
}

void require_clean_kernels(Scope *scope, const Plan *plan) {
    Compiled cubin = compile_cuda(scope, plan->source, plan->target.arch, CODE_CUBIN);
    for (int i = 0; i < plan->kernels.count; i++) {
        KernelResources used = compiled_resources(&cubin, plan->kernels.items[i].name);
        REQUIRE(scope, used.registers > 0 && !used.spill_bytes && !used.stack_bytes && !used.slowed,
                "%s has %d registers, %d bytes of spills and %d of stack:\n%s", plan->kernels.items[i].name,
                used.registers, used.spill_bytes, used.stack_bytes, cubin.log);
    }
    REQUIRE(scope, !strstr(cubin.log, "ptxas warning"), "%s", cubin.log);
}
