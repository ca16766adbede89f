/* The types and shapes of outputs. */
#include "frontend/binding_parts.h"

#include "ir/interleave.h"

#include <string.h>

const Node *binder_contents(const Binder *binder, const Port *port, const Shape *declared) {
    const Program *program = binder->program;
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    int number = program->inputs.count + (int)(port - program->outputs.items);
    if (!bound && !declared)
        fail(binder->dag->scope, EVT_ERROR_SOURCE,
             "'%1$s' is written only in part, so it must be bound to a tensor by that name, or declared, as in '%1$s: "
             "bf16[4096, size(-1)]'",
             port->name);
    if (bound && declared && !tensor_has_shape(bound, declared))
        binder_fail_shape(binder, bound, "declared", declared);
    Shape shape = declared ? *declared : binder_symbols(binder, bound, number);
    evt_type type = binder_given_type(binder, port);
    const Node *contents = dag_contents(binder->dag, number, type ? type : binder->default_type, &shape);
    dag_name(binder->dag, contents, port->name);
    return contents;
}

/* The type of the input whose name the output takes, or unset. */
static evt_type namesake_type(const Binder *binder, const Port *port) {
    for (int i = ARGUMENT_B + 1; i < binder->program->inputs.count; i++) {
        const Argument *input = &binder->dag->arguments.items[i];
        size_t length = strlen(input->name);
        if (strncmp(port->name, input->name, length) == 0 && strcmp(port->name + length, REASSIGNED_SUFFIX) == 0)
            return input->node->type;
    }
    return EVT_TYPE_UNSET;
}

static evt_type type_from_value(const Binder *binder, const Port *port, const Value *value) {
    evt_type type = value_node(binder->dag, value)->type, namesake = namesake_type(binder, port);
    if (type_is_float(namesake) || (namesake && namesake != EVT_BOOL && !type_is_float(type)))
        return namesake;
    if (!type_is_float(type))
        return type == EVT_BOOL ? EVT_BOOL : type_widened(type);
    return (value->reach & (REACH_ACCUM | REACH_REDUCED_ACCUM)) == REACH_REDUCED_ACCUM ? EVT_F32 : binder->default_type;
}

/* A result of shape (m,) may go to a tensor of (m, 1), and the other way round. */
static const Node *with_unit_axes_of(const Binder *binder, const Node *node, const evt_tensor *bound) {
    const Shape *own = &node->shape;
    Shape shape = {bound->rank};
    int next = 0;
    for (int axis = 0; axis < bound->rank; axis++) {
        while (bound->shape[axis] != 1 && next < own->rank && size_is(own->extents[next], 1))
            next++;
        if (bound->shape[axis] != 1 && (next == own->rank || own->extents[next]->value != bound->shape[axis]))
            binder_fail_shape(binder, bound, "computed", own);
        shape.extents[axis] = bound->shape[axis] == 1 ? size_literal(binder->dag->sizes, 1) : own->extents[next++];
    }
    while (next < own->rank && size_is(own->extents[next], 1))
        next++;
    if (next < own->rank || bound->rank == own->rank)
        binder_fail_shape(binder, bound, "computed", own);
    return dag_reshape(binder->dag, node, &shape);
}

void binder_output(const Binder *binder, const Port *port, const Value *value) {
    if (value_is_sequence(value))
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "the output '%s' is a tuple; unpack it, as in 'a, b = ...'",
             port->name);
    if (port->contents) {
        dag_output(binder->dag, port->name, value->node);
        return;
    }
    evt_type type = binder_given_type(binder, port);
    const Node *node = value_cast(binder->dag, value, type ? type : type_from_value(binder, port, value));
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    Packing packing = binder_packing_for(binder, &node->shape);
    if (packing) {
        Shape packed = binder_packed_accum_shape(binder, port->name, packing);
        binder_require_packed_shape(binder, bound, &packed);
        node = dag_pack(binder->dag, node, packing, &packed);
    }
    if (bound && !tensor_has_shape(bound, &node->shape))
        node = with_unit_axes_of(binder, node, bound);
    dag_output(binder->dag, port->name, node);
    binder->dag->arguments.items[binder->dag->arguments.count - 1].packing = packing;
}
