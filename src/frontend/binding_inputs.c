/* The types and shapes of inputs. */
#include "frontend/binding_parts.h"

#include "frontend/frontend.h"
#include "ir/interleave.h"
#include "support/tensor.h"

#include <string.h>

/* Takes accum's sizes where they fit, so that the plan serves other problems that relate them in the same way. */
static Shape shape_from_tensor(const Binder *binder, const evt_tensor *tensor, int argument) {
    const Shape *accum = &binder->accum_shape;
    Sizes *sizes = binder->dag->sizes;
    Shape shape = {tensor->rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        int aligned = axis + accum->rank - shape.rank;
        int64_t extent = tensor->shape[axis];
        if (aligned >= 0 && accum->extents[aligned]->value == extent)
            shape.extents[axis] = accum->extents[aligned];
        else
            shape.extents[axis] =
                extent == 1 ? size_literal(sizes, 1) : size_symbol(sizes, SIZE_EXTENT, argument, axis, extent);
    }
    return shape;
}

static bool has_capital(const Port *port) { return port->name[0] >= 'A' && port->name[0] <= 'Z'; }
static bool is_bias(const Port *port) { return strcmp(port->name, "bias") == 0; }

static Shape shape_from_name(const Binder *binder, const Port *port) {
    if (port->is_seed)
        return (Shape){0};
    if (is_bias(port) && binder->accum_shape.rank)
        return (Shape){1, {binder->accum_shape.extents[binder->accum_shape.rank - 1]}};
    return has_capital(port) ? binder->accum_shape : (Shape){0};
}

static evt_type input_type(Binder *binder, const Port *port) {
    evt_type type = binder_given_type(binder, port);
    if (port->is_seed && type_is_float(type))
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "'%s' is given to 'random', so it must be i32 or i64, not %s",
             port->name, type_name(type));
    if (type)
        return type;
    if (port->is_seed)
        return EVT_I32;
    binder->has_used_default |= shape_from_name(binder, port).rank > 0;
    return shape_from_name(binder, port).rank ? binder->default_type : EVT_F32;
}

static Packing input_packing(const Binder *binder, const Port *port, const Shape *declared, const evt_tensor *bound) {
    Packing packing = convolution_packing(binder->dag->convolution, CONV_ACCUM);
    const Shape *accum = &binder->accum_shape;
    if (!packing || (bound && tensor_count(bound) == 1))
        return PACKING_NONE;
    if (declared || !bound) {
        Shape shape = declared ? *declared : shape_from_name(binder, port);
        return binder_packing_for(binder, &shape);
    }
    if (tensor_has_shape(bound, accum))
        return packing; // and is then refused for its plain shape
    if (accum->extents[accum->rank - 1]->value % binder->dag->convolution->interleave)
        return PACKING_NONE;
    Shape packed = binder_packed_accum_shape(binder, port->name, packing);
    return tensor_has_shape(bound, &packed) ? packing : PACKING_NONE;
}

/* No tensor has that type, so the option that asks for it speaks for all that is multiplied beside A and B. */
static bool is_read_as_tf32(const Binder *binder, const Port *port) {
    return binder->problem->options.dtype == EVT_TF32 && !binder_asked_type(binder, port) &&
           frontend_types_operand(binder->dag->scope, binder->program, port->name);
}

/* The product's sizes follow from such inputs, so each has extents of its own. */
static const Node *add_before_product(Binder *binder, int number, const Shape *declared) {
    const Port *port = &binder->program->inputs.items[number];
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    if (!bound && !declared && (has_capital(port) || is_bias(port)))
        fail(binder->dag->scope, EVT_ERROR_SOURCE,
             "the product reads '%1$s', so its shape cannot come from accum's; give its tensor, or declare it, as in "
             "'%1$s: bf16[k, n // 2]'",
             port->name);
    evt_tensor tensor = bound ? *bound : (evt_tensor){.memory = EVT_HOST, .rank = declared ? declared->rank : 0};
    for (int axis = 0; !bound && axis < tensor.rank; axis++)
        tensor.shape[axis] = declared->extents[axis]->value;
    Shape shape = binder_symbols(binder, &tensor, number);
    evt_type type = number <= ARGUMENT_B ? binder_operand_type(binder, number) : input_type(binder, port);
    type = type == EVT_F32 && is_read_as_tf32(binder, port) ? EVT_TF32 : type;
    return dag_input(binder->dag, number, port->name, type, &shape, shape.rank == 0 && tensor.memory == EVT_HOST);
}

const Node *binder_offsets(Binder *binder, int number, const Node *b) {
    enum { USUAL_GROUPS = 8 };
    const Port *port = &binder->program->inputs.items[number];
    evt_type type = binder_given_type(binder, port);
    evt_tensor tensor = {.rank = 1, .shape = {b && b->shape.rank == 3 ? b->shape.extents[0]->value : USUAL_GROUPS}};
    Shape shape = binder_symbols(binder, &tensor, number);
    return dag_input(binder->dag, number, port->name, type ? type : EVT_I32, &shape, false);
}

/* NULL unless the input is repacked. */
static const Node *restored_input(const Binder *binder, int number) {
    const Port *port = &binder->program->inputs.items[number];
    const Repacking *repacking = repacking_of(&binder->repackings, port->name);
    if (!repacking)
        return NULL;
    evt_type type = number <= ARGUMENT_B ? binder_operand_type(binder, number) : binder_given_type(binder, port);
    return dag_cast(binder->dag, dag_restore_input(binder->dag, number, repacking), type);
}

const Node *binder_confirm_input(const Binder *binder, int number, const Shape *declared) {
    Dag *dag = binder->dag;
    const Node *restored = restored_input(binder, number);
    const Argument *input = &dag->arguments.items[number];
    const evt_tensor *bound = problem_tensor(binder->problem, input->name);
    const Node *node = restored ? restored : input->node;
    if (shape_equal(declared, &node->shape))
        return dag_reshape(dag, node, declared);
    if (!bound)
        fail(dag->scope, EVT_ERROR_ARGUMENT,
             "'%s' is declared with sizes of the product, which depend on it in turn: with the shape %s it would "
             "have to be %s; give its tensor, or declare the product's other inputs too",
             input->name, shape_text(dag->scope, &input->node->shape), shape_text(dag->scope, declared));
    if (number <= ARGUMENT_B || !size_is(shape_count(dag->sizes, &node->shape), 1))
        binder_fail_shape(binder, bound, "declared", declared);
    return dag_broadcast(dag, dag_reshape(dag, node, &(Shape){0}), declared);
}

static const Node *add_port(Binder *binder, int number, const Shape *declared) {
    Dag *dag = binder->dag;
    const Port *port = &binder->program->inputs.items[number];
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    if (number <= ARGUMENT_B) {
        const Node *operand = binder->operands[number];
        if (declared && !shape_equal(declared, &operand->shape))
            binder_fail_shape(binder, bound, "declared", declared);
        return operand;
    }
    evt_type type = input_type(binder, port);
    Packing packing = input_packing(binder, port, declared, bound);
    if (packing) {
        const Node *input = binder_add_input(binder, number, type, &binder->accum_shape, packing);
        binder_require_packed_shape(binder, bound, &dag->arguments.items[number].node->shape);
        return input;
    }
    if (!bound) {
        Shape shape = declared ? *declared : shape_from_name(binder, port);
        return dag_input(dag, number, port->name, type, &shape, shape.rank == 0);
    }
    bool by_value = bound->rank == 0 && bound->memory == EVT_HOST;
    if (!declared || tensor_has_shape(bound, declared)) {
        Shape shape = declared ? *declared : shape_from_tensor(binder, bound, number);
        return dag_input(dag, number, port->name, type, &shape, by_value);
    }
    if (tensor_count(bound) != 1)
        binder_fail_shape(binder, bound, "declared", declared);
    Shape ones = {0};
    while (ones.rank < bound->rank)
        dag_append_extent(dag, &ones, size_literal(dag->sizes, 1));
    const Node *element = dag_input(dag, number, port->name, type, &ones, by_value);
    return dag_broadcast(dag, dag_reshape(dag, element, &(Shape){0}), declared);
}

/* A declared extent of 1 says that the input is a vector, whatever the problem's size. */
static bool has_accums_shape(const Binder *binder, const Node *input, bool is_declared) {
    bool has = input->shape.rank == binder->accum_shape.rank;
    for (int axis = 0; has && axis < input->shape.rank; axis++) {
        Size extent = input->shape.extents[axis];
        has = !(is_declared && size_is_literally(extent, 1)) && size_equal(extent, binder->accum_shape.extents[axis]);
    }
    return has;
}

const Node *binder_input(Binder *binder, int number, const Shape *declared) {
    const Node *restored = restored_input(binder, number);
    if (restored)
        return declared && !binder->awaits_product ? binder_confirm_input(binder, number, declared) : restored;
    if (binder->awaits_product)
        return add_before_product(binder, number, declared);
    const Node *input = add_port(binder, number, declared);
    if (number > ARGUMENT_B && input->type == EVT_F32 && binder->default_type != EVT_F32 &&
        !binder->problem->options.dtype && has_accums_shape(binder, input, declared)) {
        binder->default_type = EVT_F32;
        binder->is_outdated = binder->has_used_default;
    }
    return input;
}
