#include "frontend/binding.h"

#include "ir/interleave.h"
#include "ir/matmul.h"
#include "support/suggest.h"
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
    const Port *inputs = binder->program->inputs.items;
    if (bound && bound->type == EVT_I64 && asked == EVT_I32 && port >= inputs &&
        port < inputs + binder->program->inputs.count)
        return EVT_I64; // as positions and labels are in PyTorch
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

/* Adds an input that has the shape `plain` in the program, and is stored as `packing` says. */
static const Node *add_input(const Binder *binder, int number, evt_type type, const Shape *plain, Packing packing) {
    Dag *dag = binder->dag;
    const char *name = binder->program->inputs.items[number].name;
    if (!packing)
        return dag_input(dag, number, name, type, plain, false);
    Shape packed = shape_packed(dag->sizes, name, plain, packing, dag->convolution->interleave);
    const Node *input = dag_input(dag, number, name, type, &packed, false);
    dag->arguments.items[number].packing = packing;
    return dag_unpack(dag, input, packing, plain);
}

static void settle_convolution(Binder *binder, Shape *shapes) {
    Dag *dag = binder->dag;
    const evt_convolution *options = &binder->problem->options.convolution;
    for (int operand = ARGUMENT_A; options->interleave && operand <= ARGUMENT_B; operand++)
        shapes[operand] =
            shape_unpacked(dag->sizes, binder->program->inputs.items[operand].name, &shapes[operand],
                           conv_tensor_packing(conv_tensor_at(options->kind, operand)), options->interleave);
    dag->convolution = convolution_settle(dag->sizes, options, &shapes[ARGUMENT_A], &shapes[ARGUMENT_B]);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        shapes[operand] = convolution_shape(dag->convolution, operand);
    binder->accum_shape = convolution_shape(dag->convolution, CONV_ACCUM);
}

static void require_interleaved_type(const Binder *binder, const char *name, evt_type type) {
    int interleave = binder->problem->options.convolution.interleave;
    bool suits = interleave == 32 ? type == EVT_I8 || type == EVT_U8 : type == EVT_I4;
    if (interleave && !suits)
        fail(binder->dag->scope, EVT_ERROR_ARGUMENT,
             "an interleave of 32 is for i8 and u8 operands, and 64 for i4; but it is %d, and '%s' is %s", interleave,
             name, type_name(type));
}

static evt_type operand_type(const Binder *binder, int operand) {
    const Port *port = &binder->program->inputs.items[operand];
    evt_type asked = asked_type(binder, port);
    return settled_type(binder, port, asked ? asked : binder->problem->options.dtype);
}

static void require_operands(const Binder *binder) {
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        const Port *port = &binder->program->inputs.items[operand];
        bool is_declared = binder->awaits_product && port->shape && binder->problem->sizes;
        if (!problem_tensor(binder->problem, port->name) && !is_declared)
            fail(binder->dag->scope, EVT_ERROR_ARGUMENT, "no tensor is given for '%s'", port->name);
    }
}

static void add_operands(Binder *binder) {
    Shape shapes[2];
    const Port *ports = binder->program->inputs.items;
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        shapes[operand] = shape_of_symbols(binder, problem_tensor(binder->problem, ports[operand].name), operand);
    if (binder->problem->options.convolution.kind)
        settle_convolution(binder, shapes);
    else
        binder->accum_shape = matmul_settle(binder->dag->sizes, &shapes[ARGUMENT_A], &shapes[ARGUMENT_B], false);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        evt_type type = operand_type(binder, operand);
        require_interleaved_type(binder, ports[operand].name, type);
        binder->operands[operand] =
            add_input(binder, operand, type, &shapes[operand], convolution_packing(binder->dag->convolution, operand));
    }
}

static evt_type find_default_type(const Binder *binder) {
    const Program *program = binder->program;
    for (int i = 0; i < program->inputs.count && !binder->problem->options.dtype; i++)
        if (strcmp(program->inputs.items[i].name, "C") == 0 && given_type(binder, &program->inputs.items[i]) == EVT_F32)
            return EVT_F32;
    evt_type type = operand_type(binder, ARGUMENT_A);
    if (type_is_fp8(type))
        return EVT_BF16;
    return type_is_float(type) ? type_stored(type) : EVT_F32;
}

Binder binder_create(Dag *dag, const Program *program, const Problem *problem, bool defaults_to_f32) {
    Binder binder = {dag, program, problem, .awaits_product = program->writes_product};
    dag->writes_product = program->writes_product;
    if ((unsigned)problem->options.dtype >= TYPE_COUNT)
        fail(dag->scope, EVT_ERROR_ARGUMENT, "the options' dtype is not a valid type");
    convolution_check_options(dag->scope, &problem->options.convolution);
    check_names(&binder);
    require_operands(&binder);
    if (program->writes_product && problem->options.convolution.kind)
        source_fail(dag->scope, &program->source, program->accum.span,
                    "a convolution's program cannot multiply: its accum is the convolution of A and B");
    if (!program->writes_product)
        add_operands(&binder);
    binder.default_type = defaults_to_f32 ? EVT_F32 : find_default_type(&binder);
    return binder;
}

static Size letter_of_convolution(const Dag *dag, char letter) {
    Size size = convolution_letter(dag->convolution, letter);
    if (size)
        return size;
    Text letters = {dag->scope};
    for (const char *other = CONV_LETTERS; *other; other++)
        if (convolution_letter(dag->convolution, *other))
            text_printf(&letters, "%c, ", *other);
    fail(dag->scope, EVT_ERROR_SOURCE,
         "unknown size '%c'; in a %d-D convolution a shape holds %ssize(dim) and integers", letter,
         dag->convolution->rank, text_string(&letters));
}

static int64_t extent_from_end(const evt_tensor *tensor, int back) {
    return tensor->rank >= back ? tensor->shape[tensor->rank - back] : 1;
}

/* For the shapes of inputs that are not given: what the product should come to have, or else what A @ B would. */
static Size expected_letter(const Binder *binder, char letter) {
    const Problem *problem = binder->problem;
    const evt_tensor *a = problem_tensor(problem, "A"), *b = problem_tensor(problem, "B");
    int place = (int)(strchr(GEMM_LETTERS, letter) - GEMM_LETTERS) - 1;
    int leading = problem->sizes ? problem->size_count - 3 : a->rank - 2;
    int64_t value = 1;
    for (int axis = 0; letter == 'l' && axis < leading; axis++)
        value *= (problem->sizes ? problem->sizes : a->shape)[axis];
    if (letter != 'l')
        value = problem->sizes  ? problem->sizes[leading + place]
                : letter == 'n' ? extent_from_end(b, 1)
                                : extent_from_end(a, letter == 'm' ? 2 : 1);
    return size_literal(binder->dag->sizes, value);
}

Size binder_letter(const Binder *binder, char letter) {
    if (binder->dag->convolution)
        return letter_of_convolution(binder->dag, letter);
    if (!strchr(GEMM_LETTERS, letter))
        fail(binder->dag->scope, EVT_ERROR_SOURCE,
             "unknown size '%c'; in a GEMM a shape holds l, m, n, k, size(dim) and integers", letter);
    if (binder->awaits_product)
        return expected_letter(binder, letter);
    Matmul matmul = dag_matmul(binder->dag);
    if (letter == 'l' && !matmul.leading.rank)
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "'l' is the batch size, but neither A nor B has a batch dimension");
    return matmul_letter(&matmul, letter);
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
    evt_type type = given_type(binder, port);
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

/* Where tensors of accum's shape are interleaved: whether this one is, given its shape in the program. */
static Packing packing_for(const Binder *binder, const Shape *shape) {
    Packing packing = convolution_packing(binder->dag->convolution, CONV_ACCUM);
    return packing && shape_equal(shape, &binder->accum_shape) ? packing : PACKING_NONE;
}

static Shape packed_accum_shape(const Binder *binder, const char *name, Packing packing) {
    return shape_packed(binder->dag->sizes, name, &binder->accum_shape, packing, binder->dag->convolution->interleave);
}

static Packing input_packing(const Binder *binder, const Port *port, const Shape *declared, const evt_tensor *bound) {
    Packing packing = convolution_packing(binder->dag->convolution, CONV_ACCUM);
    const Shape *accum = &binder->accum_shape;
    if (!packing || (bound && tensor_count(bound) == 1))
        return PACKING_NONE;
    if (declared || !bound) {
        Shape shape = declared ? *declared : shape_from_name(binder, port);
        return packing_for(binder, &shape);
    }
    if (has_shape(bound, accum))
        return packing; // and is then refused for its plain shape
    if (accum->extents[accum->rank - 1]->value % binder->dag->convolution->interleave)
        return PACKING_NONE;
    Shape packed = packed_accum_shape(binder, port->name, packing);
    return has_shape(bound, &packed) ? packing : PACKING_NONE;
}

static void require_packed_shape(const Binder *binder, const evt_tensor *bound, const Shape *packed) {
    if (bound && !has_shape(bound, packed))
        fail_shape(binder, bound, "of accum's shape, and so interleaved", packed);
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
    Shape shape = shape_of_symbols(binder, &tensor, number);
    evt_type type = number <= ARGUMENT_B ? operand_type(binder, number) : input_type(binder, port);
    return dag_input(binder->dag, number, port->name, type, &shape, shape.rank == 0 && tensor.memory == EVT_HOST);
}

const Node *binder_confirm_input(const Binder *binder, int number, const Shape *declared) {
    Dag *dag = binder->dag;
    const Argument *input = &dag->arguments.items[number];
    const evt_tensor *bound = problem_tensor(binder->problem, input->name);
    if (shape_equal(declared, &input->node->shape))
        return dag_reshape(dag, input->node, declared);
    if (!bound)
        fail(dag->scope, EVT_ERROR_ARGUMENT,
             "'%s' is declared with sizes of the product, which depend on it in turn: with the shape %s it would have "
             "to "
             "be %s; give its tensor, or declare the product's other inputs too",
             input->name, shape_text(dag->scope, &input->node->shape), shape_text(dag->scope, declared));
    if (number <= ARGUMENT_B || !size_is(shape_count(dag->sizes, &input->node->shape), 1))
        fail_shape(binder, bound, "declared", declared);
    return dag_broadcast(dag, dag_reshape(dag, input->node, &(Shape){0}), declared);
}

static const Node *add_port(Binder *binder, int number, const Shape *declared) {
    Dag *dag = binder->dag;
    const Port *port = &binder->program->inputs.items[number];
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    if (number <= ARGUMENT_B) {
        const Node *operand = binder->operands[number];
        if (declared && !shape_equal(declared, &operand->shape))
            fail_shape(binder, bound, "declared", declared);
        return operand;
    }
    evt_type type = input_type(binder, port);
    Packing packing = input_packing(binder, port, declared, bound);
    if (packing) {
        const Node *input = add_input(binder, number, type, &binder->accum_shape, packing);
        require_packed_shape(binder, bound, &dag->arguments.items[number].node->shape);
        return input;
    }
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

static void require_expected_sizes(const Binder *binder) {
    Matmul matmul = dag_matmul(binder->dag);
    for (const char *letter = GEMM_LETTERS; binder->problem->sizes && *letter; letter++) {
        int64_t found = matmul_letter(&matmul, *letter)->value, expected = expected_letter(binder, *letter)->value;
        if (found != expected)
            fail(binder->dag->scope, EVT_ERROR_SOURCE,
                 "this product has %c = %lld, but %lld was asked for; declare the shapes of its inputs, A and B among "
                 "them, as in 'B: bf16[k, n // 2]'",
                 *letter, (long long)found, (long long)expected);
    }
}

const Node *binder_contents(const Binder *binder, const Port *port, const Shape *declared) {
    const Program *program = binder->program;
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    int number = program->inputs.count + (int)(port - program->outputs.items);
    if (!bound && !declared)
        fail(binder->dag->scope, EVT_ERROR_SOURCE,
             "'%1$s' is written only in part, so it must be bound to a tensor by that name, or declared, as in '%1$s: "
             "bf16[4096, size(-1)]'",
             port->name);
    if (bound && declared && !has_shape(bound, declared))
        fail_shape(binder, bound, "declared", declared);
    Shape shape = declared ? *declared : shape_of_symbols(binder, bound, number);
    evt_type type = given_type(binder, port);
    const Node *contents = dag_contents(binder->dag, number, type ? type : binder->default_type, &shape);
    dag_name(binder->dag, contents, port->name);
    return contents;
}

const Node *binder_accum(Binder *binder, const Node *a, const Node *b) {
    const Node *accum = dag_accum(binder->dag, a, b);
    if (binder->awaits_product) {
        require_expected_sizes(binder);
        binder->accum_shape = accum->shape;
        binder->awaits_product = false;
    }
    evt_type asked = asked_type(binder, &binder->program->accum);
    if (asked && asked != accum->type && !(asked == EVT_F16 && accum->type == EVT_F32))
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "with %s operands accum is %s, and cannot be %s", type_name(a->type),
             accum->type == EVT_F32 ? "f32 or f16" : "i32", type_name(asked));
    return asked ? dag_cast(binder->dag, accum, asked) : accum;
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
            fail_shape(binder, bound, "computed", own);
        shape.extents[axis] = bound->shape[axis] == 1 ? size_literal(binder->dag->sizes, 1) : own->extents[next++];
    }
    while (next < own->rank && size_is(own->extents[next], 1))
        next++;
    if (next < own->rank || bound->rank == own->rank)
        fail_shape(binder, bound, "computed", own);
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
    evt_type type = given_type(binder, port);
    const Node *node = value_cast(binder->dag, value, type ? type : type_from_value(binder, port, value));
    const evt_tensor *bound = problem_tensor(binder->problem, port->name);
    Packing packing = packing_for(binder, &node->shape);
    if (packing) {
        Shape packed = packed_accum_shape(binder, port->name, packing);
        require_packed_shape(binder, bound, &packed);
        node = dag_pack(binder->dag, node, packing, &packed);
    }
    if (bound && !has_shape(bound, &node->shape))
        node = with_unit_axes_of(binder, node, bound);
    dag_output(binder->dag, port->name, node);
    binder->dag->arguments.items[binder->dag->arguments.count - 1].packing = packing;
}
