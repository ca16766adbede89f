#include "tune/subject.h"

#include "codegen/pipeline.h"

const Plan *subject_plan(Scope *scope, const TuningSubject *subject, const Config *config) {
    Problem *problem = NEW(scope, Problem, 1);
    *problem =
        (Problem){subject->arguments, subject->dag->arguments.count, options_asking_for(*subject->options, config)};
    const Dag *dag = frontend_build(scope, subject->program, problem);
    return plan_build(scope, dag, problem_arguments(scope, problem, dag), &problem->options,
                      device_target(scope, subject->device, problem->options.arch));
}
