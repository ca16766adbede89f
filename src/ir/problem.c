#include "ir/problem.h"

#include "support/tensor.h"

#include <string.h>

const evt_tensor *problem_tensor(const Problem *problem, const char *name) {
    for (int i = 0; i < problem->tensor_count; i++)
        if (strcmp(problem->tensors[i].name, name) == 0)
            return &problem->tensors[i];
    return NULL;
}

evt_tensor *problem_arguments(Scope *scope, const Problem *problem, const Dag *dag) {
    evt_tensor *tensors = NEW(scope, evt_tensor, dag->arguments.count);
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        const evt_tensor *bound = problem_tensor(problem, argument->name);
        evt_tensor *tensor = &tensors[i];
        if (bound) {
            *tensor = *bound;
        } else {
            tensor->memory = argument->by_value ? EVT_HOST : EVT_DEVICE;
            tensor->rank = argument->node->shape.rank;
            for (int axis = 0; axis < tensor->rank; axis++)
                tensor->shape[axis] = argument->node->shape.extents[axis]->value;
            tensor_make_dense(tensor);
        }
        tensor->name = argument->name;
        tensor->type = argument->node->type;
    }
    return tensors;
}
