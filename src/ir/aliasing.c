#include "ir/aliasing.h"

#include "ir/passes.h"
#include "support/overlap.h"

typedef enum Reading { READ_NOT, READ_ALIGNED, READ_ELSEWHERE } Reading;

/* By node id: whether the node reads the input, and if so, whether each element reads only its own counterpart. */
static const Reading *find_readings(Scope *scope, const Dag *dag, const Node *input) {
    Reading *readings = NEW(scope, Reading, dag->nodes.count);
    readings[input->id] = READ_ALIGNED;
    for (int id = input->id + 1; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        bool keeps_order = node->kind == NODE_MAP || node->kind == NODE_RESHAPE || node->kind == NODE_BROADCAST;
        for (int i = 0; i < node->operand_count; i++) {
            Reading reading = readings[node->operands[i]->id];
            if (reading && !(keeps_order &&
                             size_equal(shape_count(dag->sizes, &node->shape), shape_count(dag->sizes, &input->shape))))
                reading = READ_ELSEWHERE;
            readings[id] = reading > readings[id] ? reading : readings[id];
        }
    }
    return readings;
}

/* Two arguments that are interleaved alike correspond exactly where their plain forms do. */
static bool reads_elsewhere(Scope *scope, const Dag *dag, int output, int input) {
    if (dag->arguments.items[output].packing == dag->arguments.items[input].packing)
        dag = dag_without_interleaving(scope, dag);
    const Argument *all = dag->arguments.items;
    return find_readings(scope, dag, all[input].node)[all[output].node->id] == READ_ELSEWHERE;
}

bool is_in_place(const Dag *dag, const evt_tensor *arguments, int output, int input) {
    const Argument *all = dag->arguments.items;
    return all[output].is_output && input > ARGUMENT_B && !all[input].is_output && arguments[output].data &&
           tensors_are_one_view(&arguments[input], &arguments[output]);
}

void dag_check_in_place(Scope *scope, const Dag *dag, const evt_tensor *arguments) {
    for (int output = 0; output < dag->arguments.count; output++)
        for (int input = 0; input < output; input++)
            if (is_in_place(dag, arguments, output, input) && argument_is_stored(&dag->arguments.items[output]))
                fail(scope, EVT_ERROR_ARGUMENT, "'%s' is written only in part, so it cannot share the memory of '%s'",
                     arguments[output].name, arguments[input].name);
            else if (is_in_place(dag, arguments, output, input) && reads_elsewhere(scope, dag, output, input))
                fail(
                    scope, EVT_ERROR_ARGUMENT,
                    "'%s' cannot share the memory of '%s', which it reads at other elements than the one being written",
                    arguments[output].name, arguments[input].name);
}
