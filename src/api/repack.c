/* Which prepared tensors take another layout, and moving them into it and back. */
#include "api/handle.h"
#include "codegen/pipeline.h"
#include "interp/interpret.h"
#include "ir/build.h"
#include "support/tensor.h"

#include <string.h>

/* The planner is asked with the tensor dense, since a repacking does not depend on strides. */
const Repacking *plan_find_repacking(Scope *scope, const evt_plan *plan, const char *name, const Device *device) {
    const Plan *first = plan->first->plan;
    int count = first->launch.argument_count, place = dag_find_argument(first->dag, name);
    if (place < 0 || place >= count - first->launch.output_count || !first->has_streams || !first->dag->writes_product)
        return NULL;
    evt_tensor *tensors = scope_copy(scope, plan->first->arguments, (size_t)count, sizeof *tensors);
    tensor_make_dense(&tensors[place]);
    evt_options options = plan->options;
    options.prepared = &name;
    options.prepared_count = 1;
    Bound bound = program_bind(scope, plan->program, &options, tensors, (size_t)count);
    const Plan *probe =
        plan_build(scope, bound.dag, bound.arguments, &options, device_target(scope, device, first->target.arch));
    if (!probe->repackable.count)
        return NULL;
    probe->repackable.items->original = plan->first->arguments[place];
    return probe->repackable.items;
}

static void require_like(Scope *scope, const evt_tensor *given, const evt_tensor *expected) {
    evt_error error;
    if (tensor_validate(given, &error))
        fail_with(scope, &error);
    tensor_require_like(scope, given, expected);
}

/* Every DAG has a product, which here is empty. */
static Dag *moving_dag(Scope *scope, const Repacking *repacking, bool restores) {
    Dag *dag = dag_create(scope, sizes_create(scope));
    dag->writes_product = true;
    const Node *moved = (restores ? dag_restore_input : dag_repack_input)(dag, ARGUMENT_A, repacking);
    Size zero = size_literal(dag->sizes, 0);
    const Node *nothing = dag_input(dag, ARGUMENT_B, "nothing", EVT_F16, &(Shape){2, {zero, zero}}, false);
    dag_accum(dag, nothing, nothing, &(ProductKeywords){0});
    dag_output(dag, "moved", restores ? moved->operands[0] : moved); // which kernels need not store on the way
    return dag;
}

void repacking_move(Scope *scope, const Device *device, const Repacking *repacking, const evt_tensor *original,
                    const evt_tensor *repacked, bool restores, void *stream) {
    const evt_tensor expected = repacked_tensor(repacking);
    require_like(scope, original, &repacking->original);
    require_like(scope, repacked, &expected);
    const evt_tensor arguments[] = {*(restores ? repacked : original),
                                    {"nothing", NULL, original->memory, EVT_F16, 2},
                                    *(restores ? original : repacked)};
    evt_error error;
    if (arguments_check_memory(arguments, COUNT_OF(arguments), 1, &error))
        fail_with(scope, &error);
    const Dag *dag = moving_dag(scope, repacking, restores);
    if (!device) {
        dag_interpret(scope, dag, arguments);
        return;
    }
    if (device->is_capturing(stream))
        fail(scope, EVT_ERROR_ARGUMENT, "tensors cannot be prepared on a stream that is being captured");
    const evt_options options = {.size = sizeof options};
    Executable executable =
        executable_load(scope, device, plan_build(scope, dag, arguments, &options, device_target(scope, device, 0)));
    if (executable_launch(&executable, arguments, NULL, 0, stream, &error) || device->finish(stream, &error))
        fail_with(scope, &error);
}

typedef struct Question {
    evt_plan *plan;
    const char *name, **layout;
    evt_tensor *repacked;
} Question;

static void answer(Scope *scope, void *context) {
    const Question *question = context;
    Scope *scratch = scope_child(scope);
    const Repacking *repacking = plan_find_repacking(scratch, question->plan, question->name, NULL);
    *question->layout = repacking ? repacking_text(scope, repacking) : NULL;
    if (repacking) // whose name is the plan's
        *question->repacked = repacked_tensor(repacking);
    scope_destroy(scratch);
}

evt_status evt_plan_repacking(evt_plan *plan, const char *name, const char **layout, evt_tensor *repacked,
                              evt_error *error) {
    if (!plan || !name || !layout || !repacked)
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_plan_repacking needs a plan, a name, and places for the layout and the tensor");
    lock_acquire(&plan->lock);
    evt_status status = scope_run(plan->scope, error, answer, &(Question){plan, name, layout, repacked});
    lock_release(&plan->lock);
    return status;
}

typedef struct Moving {
    const char *layout;
    const evt_tensor *original, *repacked;
    bool restores;
    void *stream;
} Moving;

static void move(Scope *scope, void *context) {
    const Moving *moving = context;
    Repackings repackings = repackings_parse(scope, moving->layout);
    if (repackings.count != 1 || !moving->original || !moving->repacked ||
        moving->original->memory != moving->repacked->memory)
        fail(scope, EVT_ERROR_ARGUMENT, "evt_repack needs one layout, and two tensors in the same kind of memory");
    const Device *device = NULL;
    evt_error error;
    if (moving->original->memory == EVT_DEVICE && device_cuda(&device, &error))
        fail_with(scope, &error);
    repacking_move(scope, device, repackings.items, moving->original, moving->repacked, moving->restores,
                   moving->stream);
}

evt_status evt_repack(const char *layout, const evt_tensor *original, const evt_tensor *repacked, int restores,
                      void *stream, evt_error *error) {
    return scope_run_once(error, move, &(Moving){layout, original, repacked, restores, stream});
}
