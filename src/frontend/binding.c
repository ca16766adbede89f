/* The problem as a whole: its names, operands, letters and product. */
#include "frontend/binding_parts.h"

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

evt_type binder_asked_type(const Binder *binder, const Port *port) {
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

evt_type binder_given_type(const Binder *binder, const Port *port) {
    return settled_type(binder, port, binder_asked_type(binder, port));
}

Shape binder_symbols(const Binder *binder, const evt_tensor *tensor, int argument) {
    Shape shape = {tensor->rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = size_symbol(binder->dag->sizes, SIZE_EXTENT, argument, axis, tensor->shape[axis]);
    return shape;
}

const Node *binder_add_input(const Binder *binder, int number, evt_type type, const Shape *plain, Packing packing) {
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

evt_type binder_operand_type(const Binder *binder, int operand) {
    const Port *port = &binder->program->inputs.items[operand];
    evt_type asked = binder_asked_type(binder, port);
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
        shapes[operand] = binder_symbols(binder, problem_tensor(binder->problem, ports[operand].name), operand);
    if (binder->problem->options.convolution.kind)
        settle_convolution(binder, shapes);
    else
        binder->accum_shape = matmul_settle(binder->dag->sizes, &shapes[ARGUMENT_A], &shapes[ARGUMENT_B], false);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        evt_type type = binder_operand_type(binder, operand);
        require_interleaved_type(binder, ports[operand].name, type);
        binder->operands[operand] = binder_add_input(binder, operand, type, &shapes[operand],
                                                     convolution_packing(binder->dag->convolution, operand));
    }
}

static evt_type find_default_type(const Binder *binder) {
    const Program *program = binder->program;
    for (int i = 0; i < program->inputs.count && !binder->problem->options.dtype; i++)
        if (strcmp(program->inputs.items[i].name, "C") == 0 &&
            binder_given_type(binder, &program->inputs.items[i]) == EVT_F32)
            return EVT_F32;
    evt_type type = binder_operand_type(binder, ARGUMENT_A);
    if (type_is_float(type) && type_bits(type) <= 8)
        return EVT_BF16;
    return type_is_float(type) ? type_stored(type) : EVT_F32;
}

static void describe_originals(Binder *binder) {
    Scope *scope = binder->dag->scope;
    Repackings all = repackings_parse(scope, binder->problem->options.repacked);
    if (!all.count)
        return;
    if (!binder->program->writes_product)
        fail(scope, EVT_ERROR_ARGUMENT, "only a program that writes its product has repacked inputs");
    Problem *problem = scope_copy(scope, binder->problem, 1, sizeof *problem);
    evt_tensor *tensors = scope_copy(scope, problem->tensors, (size_t)problem->tensor_count, sizeof *tensors);
    for (int i = 0; i < binder->program->inputs.count; i++) {
        const char *name = binder->program->inputs.items[i].name;
        const Repacking *repacking = repacking_of(&all, name);
        const evt_tensor *bound = problem_tensor(problem, name);
        if (!repacking || !bound)
            continue;
        const evt_tensor expected = repacked_tensor(repacking);
        tensor_require_like(scope, bound, &expected);
        tensors[bound - problem->tensors] = repacking->original;
        PUSH(scope, binder->repackings, *repacking);
    }
    problem->tensors = tensors;
    binder->problem = problem;
}

Binder binder_create(Dag *dag, const Program *program, const Problem *problem, bool defaults_to_f32) {
    Binder binder = {dag, program, problem, .awaits_product = program->writes_product};
    dag->writes_product = program->writes_product;
    if ((unsigned)problem->options.dtype >= TYPE_COUNT)
        fail(dag->scope, EVT_ERROR_ARGUMENT, "the options' dtype is not a valid type");
    convolution_check_options(dag->scope, &problem->options.convolution);
    check_names(&binder);
    describe_originals(&binder);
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

bool tensor_has_shape(const evt_tensor *tensor, const Shape *shape) {
    bool equal = tensor->rank == shape->rank;
    for (int axis = 0; equal && axis < shape->rank; axis++)
        equal = tensor->shape[axis] == shape->extents[axis]->value;
    return equal;
}

_Noreturn void binder_fail_shape(const Binder *binder, const evt_tensor *tensor, const char *verb, const Shape *shape) {
    Scope *scope = binder->dag->scope;
    fail(scope, EVT_ERROR_ARGUMENT, "'%s' is %s with the shape %s, but its tensor has the shape %s", tensor->name, verb,
         shape_text(scope, shape), extents_text(scope, tensor->rank, tensor->shape));
}

Packing binder_packing_for(const Binder *binder, const Shape *shape) {
    Packing packing = convolution_packing(binder->dag->convolution, CONV_ACCUM);
    return packing && shape_equal(shape, &binder->accum_shape) ? packing : PACKING_NONE;
}

Shape binder_packed_accum_shape(const Binder *binder, const char *name, Packing packing) {
    return shape_packed(binder->dag->sizes, name, &binder->accum_shape, packing, binder->dag->convolution->interleave);
}

void binder_require_packed_shape(const Binder *binder, const evt_tensor *bound, const Shape *packed) {
    if (bound && !tensor_has_shape(bound, packed))
        binder_fail_shape(binder, bound, "of accum's shape, and so interleaved", packed);
}

static void require_expected_sizes(const Binder *binder) {
    const Problem *problem = binder->problem;
    Matmul matmul = dag_matmul(binder->dag);
    bool skips_l = matmul.groups && problem->size_count == 3; // the offsets say how many groups there are
    for (const char *letter = &GEMM_LETTERS[skips_l]; problem->sizes && !problem->sizes_are_hints && *letter;
         letter++) {
        int64_t found = matmul_letter(&matmul, *letter)->value, expected = expected_letter(binder, *letter)->value;
        if (found != expected)
            fail(binder->dag->scope, EVT_ERROR_SOURCE,
                 "this product has %c = %lld, but %lld was asked for; declare the shapes of its inputs, A and B among "
                 "them, as in 'B: bf16[k, n // 2]'",
                 *letter, (long long)found, (long long)expected);
    }
}

const Node *binder_accum(Binder *binder, const Node *a, const Node *b, const ProductKeywords *keywords) {
    const Node *accum = dag_accum(binder->dag, a, b, keywords);
    if (binder->awaits_product) {
        require_expected_sizes(binder);
        binder->accum_shape = accum->shape;
        binder->awaits_product = false;
    }
    evt_type asked = binder_asked_type(binder, &binder->program->accum);
    if (asked && asked != accum->type && !(asked == EVT_F16 && accum->type == EVT_F32))
        fail(binder->dag->scope, EVT_ERROR_SOURCE, "with %s operands accum is %s, and cannot be %s", type_name(a->type),
             accum->type == EVT_F32 ? "f32 or f16" : "i32", type_name(asked));
    return asked ? dag_cast(binder->dag, accum, asked) : accum;
}
