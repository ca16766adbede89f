#include "plan/plan.h"

const char *plan_standalone_source(Scope *scope, const Plan *plan) {
    return embedded_expand(scope, kernel_files, plan->source);
}
