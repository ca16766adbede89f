#include "frontend/binding.h"

#include "frontend/suggest.h"
#include "support/tensor.h"
#include "support/text.h"

#include <string.h>

static _Noreturn void fail_unknown_name(const Binder *binder, const char *name) {
    const Program *program = binder->program;
    Scope *scope = binder->dag->scope;
    Suggestion suggestion = {name};
    Text names = {scope};
    int input_count = program->inputs.count;
    for (int i = 0; i < input_count + program->outputs.count; i++) {
        const Port *port = i < input_count ? &program->inputs.items[i] : &program->outputs.items[i - input_count];
        suggestion_consider(&suggestion, port->name);
        if (i)
            text_append(&names, i == input_count ? " and writes " : ", ");
        text_append(&names, port->name);
    }
    fail(scope, EVT_ERROR_ARGUMENT, "'%s' is neither an input nor an output%s (the program reads %s)", name,
         suggestion_text(scope, &suggestion), text_string(&names));
}

static void check_names(const Binder *binder) {
    const Problem *problem = binder->problem;
    Scope *scope = binder->dag->scope;
    for (int i = 0; i < problem->tensor_count; i++) {
        const evt_tensor *tensor = &problem->tensors[i];
        const Port *port = program_port(binder->program, tensor->name);
        if (!port || port == &binder->program->accum)
            fail_unknown_name(binder, tensor->name);
        if (problem_tensor(problem, tensor->name) != tensor)
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' is bound twice", tensor->name);
    }
    for (size_t i = 0; i < problem->options.type_count; i++) {
        const evt_named_type *entry = &problem->options.types[i];
        if (!entry->name || entry->type <= EVT_TYPE_UNSET || (int)entry->type >= TYPE_COUNT)
            fail(scope, EVT_ERROR_ARGUMENT, "entry %zu of the options' types lacks a name or a valid type", i);
        if (!program_port(binder->program, entry->name))
            fail_unknown_name(binder, entry->name);
    }
}

/* The program's own word, else the options', of which the last counts. */
static evt_type asked_type(const Binder *binder, const Port *port) {
    const evt_options *options = &binder->problem->options;
    for (size_t i = options->type_count; i > 0 && !port->type; i--)
        if (strcmp(options->types[i - 1].name, port->name) == 0)
            return options->types[i - 1].type;
    return port->type;
}

/* `asked`, which a bound tensor must have; else that tensor's; else unset. */
static evt_type settled_type(const Binder *binder, const Port *port, evt_type asked) {
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    if (bound && asked && type_stored(bound->type) != type_stored(asked))
        fail(binder->dag->scope, EVT_ERROR_ARGUMENT, "'%s' is %s %s, but its tensor is %s", port->name,
             port->type ? "declared" : "asked for as", type_name(asked), type_name(bound->type));
    return asked || !bound ? asked : bound->type;
}

static evt_type given_type(const Binder *binder, const Port *port) {
    return settled_type(binder, port, asked_type(binder, port));
}

static Shape shape_of_symbols(const Binder *binder, const evt_tensor *tensor, int argument) {
    Shape shape = {tensor->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = size_symbol(binder->dag->sizes, SIZE_EXTENT, argument, axis, tensor->shape[axis]);
    return shape;
}

static void add_operands(Binder *binder) {
    Shape shapes[2];
    const Port *ports = binder->program->inputs.items;
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        const evt_tensor *tensor = problem_tensor(binder->problem, ports[operand].name);
        if (!tensor)
            fail(binder->dag->scope, EVT_ERROR_ARGUMENT, "no tensor is given for '%s'", ports[operand].name);
        shapes[operand] = shape_of_symbols(binder, tensor, operand);
    }
    Shape *a = &shapes[ARGUMENT_A], *b = &shapes[ARGUMENT_B];
    binder->accum_shape = dag_product_shape(binder->dag, a, b);
    b->extents[b->rank - 2] = a->extents[a->rank - 1];
    if (b->rank == 3)
        b->extents[0] = binder->accum_shape.extents[0];
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        evt_type asked = asked_type(binder, &ports[operand]);
        evt_type type = settled_type(binder, &ports[operand], asked ? asked : binder->problem->options.dtype);
        dag_input(binder->dag, operand, ports[operand].name, type, &shapes[operand], false);
    }
}

static evt_type find_default_type(const Binder *binder) {
    const Program *program = binder->program;
    for (int i = 0; i < program->inputs.count && !binder->problem->options.dtype; i++)
        if (strcmp(program->inputs.items[i].name, "C") == 0 && given_type(binder, &program->inputs.items[i]) == EVT_F32)
            return EVT_F32;
    evt_type type = binder->dag->arguments.items[ARGUMENT_A].node->type;
    if (type_is_fp8(type))
        return EVT_BF16;
    return type_is_float(type) ? type_stored(type) : EVT_F32;
}

Binder binder_create(Dag *dag, const Program *program, const Problem *problem) {
    Binder binder = {dag, program, problem};
    if ((unsigned)problem->options.dtype >= TYPE_COUNT)
        fail(dag->scope, EVT_ERROR_ARGUMENT, "the options' dtype is not a valid type");
    check_names(&binder);
    add_operands(&binder);
    binder.default_type = find_default_type(&binder);
    return binder;
}

Size binder_letter(const Binder *binder, char letter) {
    const Shape *accum = &binder->accum_shape, *a = &binder->dag->arguments.items[ARGUMENT_A].node->shape;
    if (letter == 'k')
        return a->extents[a->rank - 1];
    if (letter == 'l' && accum->rank < 3)
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "'l' is the batch size, but neither A nor B has a batch dimension");
    return accum->extents[accum->rank - 1 - ('n' - letter)];
}

static bool has_shape(const evt_tensor *tensor, const Shape *shape) {
    bool equal = tensor->rank == shape->rank;
    for (int axis = 0; equal && axis < shape->rank; axis++)
        equal = tensor->shape[axis] == shape->extents[axis]->value;
    return equal;
}

static _Noreturn void fail_shape(const Binder *binder, const evt_tensor *tensor, const char *verb, const Shape *shape) {
    Scope *scope = binder->dag->scope;
    fail(scope, EVT_ERROR_ARGUMENT, "'%s' is %s with the shape %s, but its tensor has the shape %s", tensor->name, verb,
         shape_text(scope, shape), extents_text(scope, tensor->rank, tensor->shape));
}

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

static Shape shape_from_name(const Binder *binder, const Port *port) {
    if (port->is_seed)
        return (Shape){0};
    if (strcmp(port->name, "bias") == 0)
        return (Shape){1, {binder_letter(binder, 'n')}};
    return port->name[0] >= 'A' && port->name[0] <= 'Z' ? binder->accum_shape : (Shape){0};
}

static evt_type input_type(const Binder *binder, const Port *port) {
    evt_type type = given_type(binder, port);
    if (port->is_seed && type_is_float(type))
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "'%s' is given to 'random', so it must be i32, not %s", port->name,
             type_name(type));
    if (type)
        return type;
    if (port->is_seed)
        return EVT_I32;
    return shape_from_name(binder, port).rank ? binder->default_type : EVT_F32;
}

const Node *binder_input(const Binder *binder, int number, const Shape *declared) {
    Dag *dag = binder->dag;
    const Port *port = &binder->program->inputs.items[number];
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    if (number <= ARGUMENT_B) {
        const Node *operand = dag->arguments.items[number].node;
        if (declared && !shape_equal(declared, &operand->shape))
            fail_shape(binder, bound, "declared", declared);
        return operand;
    }
    evt_type type = input_type(binder, port);
    if (!bound) {
        Shape shape = declared ? *declared : shape_from_name(binder, port);
        return dag_input(dag, number, port->name, type, &shape, shape.rank == 0);
    }
    bool by_value = bound->rank == 0 && bound->memory == EVT_HOST;
    if (!declared || has_shape(bound, declared)) {
        Shape shape = declared ? *declared : shape_from_tensor(binder, bound, number);
        return dag_input(dag, number, port->name, type, &shape, by_value);
    }
    if (tensor_count(bound) != 1)
        fail_shape(binder, bound, "declared", declared);
    Shape ones = {0};
    while (ones.rank < bound->rank)
        dag_append_extent(dag, &ones, size_literal(dag->sizes, 1));
    const Node *element = dag_input(dag, number, port->name, type, &ones, by_value);
    return dag_broadcast(dag, dag_reshape(dag, element, &(Shape){0}), declared);
}

const Node *binder_accum(const Binder *binder, const Node *a, const Node *b) {
    const Node *accum = dag_accum(binder->dag, a, b);
    evt_type asked = asked_type(binder, &binder->program->accum);
    if (asked && asked != accum->type && !(asked == EVT_F16 && accum->type == EVT_F32))
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "with %s operands accum is %s, and cannot be %s", type_name(a->type),
             accum->type == EVT_F32 ? "f32 or f16" : "i32", type_name(asked));
    return asked ? dag_cast(binder->dag, accum, asked) : accum;
}

static evt_type type_from_value(const Binder *binder, const Value *value) {
    evt_type type = value_node(binder->dag, value)->type;
    if (!type_is_float(type))
        return type == EVT_BOOL ? EVT_BOOL : EVT_I32;
    return (value->reach & (REACH_ACCUM | REACH_REDUCED_ACCUM)) == REACH_REDUCED_ACCUM ? EVT_F32 : binder->default_type;
}

void binder_output(const Binder *binder, const Port *port, const Value *value) {
    if (value_is_sequence(value))
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "the output '%s' is a tuple; unpack it, as in 'a, b = ...'",
             port->name);
    evt_type type = given_type(binder, port);
    const Node *node = value_cast(binder->dag, value, type ? type : type_from_value(binder, value));
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    if (bound && !has_shape(bound, &node->shape))
        fail_shape(binder, bound, "computed", &node->shape);
    dag_output(binder->dag, port->name, node);
}
