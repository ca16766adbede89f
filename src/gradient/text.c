/* Copies the nodes that one program computes into a DAG of their own, and prints that. */
#include "gradient/parts.h"
#include "ir/passes.h"
#include "ir/print.h"

#include <string.h>

enum { LONGEST_STEM = 64 };

typedef struct Copier {
    const Dag *from;
    Dag *to;
    Shape accum_shape;   // of the new program
    const Node **copies; // by id
    Map taken_names;
} Copier;

static void take_name(Copier *copier, const char *name) {
    *map_slot(&copier->taken_names, name, strlen(name)) = copier->to;
}

static Copier copier_create(const Dag *from, const Shape *accum_shape) {
    Scope *scope = from->scope;
    Copier copier = {
        from, dag_create(scope, from->sizes), *accum_shape, NEW(scope, const Node *, from->nodes.count), {scope}};
    for (int i = 0; i < from->arguments.count; i++)
        take_name(&copier, from->arguments.items[i].name);
    return copier;
}

/* `stem` may be NULL. An output that takes an input's name loses its suffix. */
static const char *fresh_name(Copier *copier, const char *prefix, const char *stem) {
    Scope *scope = copier->to->scope;
    if (!stem || strlen(stem) > LONGEST_STEM)
        stem = "value";
    const char *base = scope_printf(scope, "%s%.*s", prefix, (int)strcspn(stem, "."), stem), *name = base;
    for (int number = 2; map_find(&copier->taken_names, name, strlen(name)); number++)
        name = scope_printf(scope, "%s%d", base, number);
    take_name(copier, name);
    return name;
}

/* The language's random has accum's shape, but its values depend only on their places in C order. */
static const Node *replayed(Copier *copier, const Node *random, const Node *seed) {
    Sizes *sizes = copier->to->sizes;
    if (!size_equal(shape_count(sizes, &random->shape), shape_count(sizes, &copier->accum_shape)))
        fail(copier->to->scope, EVT_ERROR_SOURCE, "a transform that reads 'random' has no gradient for these shapes");
    return dag_reshape(copier->to, dag_random(copier->to, &copier->accum_shape, seed), &random->shape);
}

/* An operand's copy may be of another float type than the operand. */
static const Node *copy_of(Copier *copier, const Node *original) {
    Node node = *original;
    node.operands = NEW(copier->to->scope, const Node *, node.operand_count);
    for (int i = 0; i < node.operand_count; i++)
        node.operands[i] = copier->copies[original->operands[i]->id];
    if (node.kind == NODE_RANDOM)
        return replayed(copier, original, node.operands[0]);
    if (node.kind == NODE_CONCAT)
        return dag_concat(copier->to, node.operands, node.operand_count, node.axis);
    if (node_is_view(&node) || node.kind == NODE_GATHER)
        node.type = node.operands[0]->type;
    const Node *copy = node_is_mark(original) ? node.operands[0] : dag_intern(copier->to, &node);
    dag_name(copier->to, copy, original->name);
    return copy;
}

bool *gradient_find_needed(const Dag *dag, const Nodes *roots, const Holders *holders) {
    bool *needed = NEW(dag->scope, bool, dag->nodes.count);
    for (int i = 0; i < roots->count; i++)
        needed[roots->items[i]->id] = true;
    for (int id = dag->nodes.count - 1; id >= 0; id--) {
        const Node *node = dag->nodes.items[id];
        for (int i = 0; needed[id] && !holder_of(holders, node) && i < node->operand_count; i++)
            needed[node->operands[i]->id] = true;
    }
    return needed;
}

/* The user's name for a value, or for what it only marks or rounds. */
static const char *stem_of(const Node *node) {
    while (!node->name && (node_is_mark(node) || node_is_map(node, OP_CAST)))
        node = node->operands[0];
    return node->name;
}

const char *gradient_print_forward(const Dag *dag, const Nodes *saved) {
    Copier copier = copier_create(dag, &dag->accum->shape);
    copier.to->writes_product = dag->writes_product;
    Nodes roots = {0};
    for (int i = 0; i < dag->arguments.count; i++)
        PUSH(dag->scope, roots, dag->arguments.items[i].node);
    for (int i = 0; i < saved->count; i++)
        PUSH(dag->scope, roots, saved->items[i]);
    const bool *needed = gradient_find_needed(dag, &roots, &(Holders){{dag->scope}, {dag->scope}});
    for (int id = 0; id < dag->nodes.count; id++)
        if (needed[id])
            copier.copies[id] = copy_of(&copier, dag->nodes.items[id]);
    for (int i = 0; i < dag->arguments.count; i++) {
        Argument argument = dag->arguments.items[i];
        argument.node = copier.copies[argument.node->id];
        PUSH(dag->scope, copier.to->arguments, argument);
    }
    for (int i = 0; i < saved->count; i++)
        dag_output(copier.to, fresh_name(&copier, "saved_", stem_of(saved->items[i])),
                   copier.copies[saved->items[i]->id]);
    copier.to->accum = copier.copies[dag->accum->id];
    return dag_print_for_any_size(dag_optimise(copier.to));
}

static const char *given_name(const StepRequest *request, const Node *node) {
    return map_find(request->names, &node->id, sizeof node->id);
}

static const char *input_name(Copier *copier, const StepRequest *request, const Node *holder) {
    if (holder->kind == NODE_ARGUMENT && holder->argument > ARGUMENT_B)
        return copier->from->arguments.items[holder->argument].name;
    if (given_name(request, holder))
        return fresh_name(copier, "d_", given_name(request, holder));
    return fresh_name(copier, "saved_", stem_of(holder));
}

static const Node *read_holder(Copier *copier, const StepRequest *request, const Node *holder, GradientStep *step) {
    Dag *to = copier->to;
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        if (holder == request->operands[operand])
            return to->arguments.items[operand].node;
    for (int i = 0; i < step->inputs.count; i++)
        if (step->inputs.items[i].tensor == holder->id)
            return to->arguments.items[ARGUMENT_B + 1 + i].node;
    const char *name = input_name(copier, request, holder);
    PUSH(to->scope, step->inputs, (StepInput){name, holder->id});
    return dag_input(to, to->arguments.count, name, holder->type, &holder->shape, false);
}

/* `offsets` may be NULL. The node is only printed, so it needs no ACCUM_GROUPS. */
static const Node *add_product(Copier *copier, const Node *a, const Node *b, const Node *offsets) {
    copier->to->accum = dag_intern(copier->to, &(Node){.kind = NODE_ACCUM,
                                                       .type = EVT_F32,
                                                       .shape = copier->accum_shape,
                                                       .operand_count = ACCUM_OFFSETS + (offsets != NULL),
                                                       .operands = (const Node *[]){a, b, offsets}});
    return copier->to->accum;
}

/* Unless the product is written out, only the types of A and B are printed, so they need no shapes. */
static void add_operands(Copier *copier, const StepRequest *request) {
    const Node *operands[2];
    for (int i = ARGUMENT_A; i <= ARGUMENT_B; i++) {
        const Node *given = request->operands[i];
        operands[i] = dag_input(copier->to, i, i == ARGUMENT_A ? "A" : "B", given ? given->type : request->operand_type,
                                given ? &given->shape : &(Shape){0}, false);
    }
    copier->to->writes_product = request->factors[0] != NULL;
    if (!copier->to->writes_product)
        add_product(copier, operands[ARGUMENT_A], operands[ARGUMENT_B], NULL);
}

/* Either answer leaves the program right, so only a match needs guards. */
static bool is_float_of_shape(const Node *node, const Shape *shape) {
    bool matches = type_is_float(node->type) && node->shape.rank == shape->rank;
    for (int axis = 0; matches && axis < shape->rank; axis++)
        matches = node->shape.extents[axis]->value == shape->extents[axis]->value;
    return matches && shape_equal(&node->shape, shape);
}

/* The shape that the epilogue's gradient walks: accum's, unless no value has that. */
static const Shape *walked_shape(const Dag *dag, const bool *needed, const Nodes *results) {
    for (int id = 0; id < dag->nodes.count; id++)
        if (needed[id] && is_float_of_shape(dag->nodes.items[id], &dag->accum->shape))
            return &dag->accum->shape;
    return &results->items[0]->shape;
}

static Shape as_matrices(const Dag *dag, const Shape *shape) {
    if (shape == &dag->accum->shape && !dag->convolution && shape->rank >= 2)
        return *shape;
    Shape rows = *shape;
    Size columns = rows.rank ? rows.extents[--rows.rank] : size_literal(dag->sizes, 1);
    return (Shape){2, {shape_count(dag->sizes, &rows), columns}};
}

static const Node *step_value(Copier *copier, const StepRequest *request, const Node *node, const Holders *holders,
                              GradientStep *step) {
    Dag *to = copier->to;
    if (request->product && node == request->product) {
        if (!request->factors[0])
            return to->accum;
        return add_product(copier, copier->copies[request->factors[0]->id], copier->copies[request->factors[1]->id],
                           request->offsets ? copier->copies[request->offsets->id] : NULL);
    }
    const Node *holder = holder_of(holders, node), *permutation = holder_permutation(holders, node);
    if (holder) {
        const Node *held = read_holder(copier, request, holder, step);
        if (permutation)
            held = gradient_unpermuted(to, permutation, dag_reshape(to, held, &permutation->shape));
        return dag_reshape(to, held, &node->shape);
    }
    if (node->kind == NODE_ACCUM)
        fail(to->scope, EVT_ERROR_INTERNAL, "a gradient reads accum, which was not kept");
    return copy_of(copier, node);
}

/* Only there do inputs have sizes that are not accum's as a rule, rather than by exception. */
static bool has_sizes_of_its_own(const Dag *dag) {
    bool has = dag->writes_product;
    for (int id = 0; id < dag->nodes.count; id++) {
        NodeKind kind = dag->nodes.items[id]->kind;
        has |= kind == NODE_GATHER || kind == NODE_SCATTER || kind == NODE_STORE;
    }
    return has;
}

static void add_sizes(Copier *copier, GradientStep *step) {
    Dag *to = copier->to;
    SizeList missing = gradient_find_missing_sizes(to);
    for (int i = 0; i < missing.count; i++) {
        const char *name = fresh_name(copier, "", "extent");
        PUSH(to->scope, step->sizes, (StepSize){name, missing.items[i]});
        dag_input(to, to->arguments.count, name, EVT_U8, &(Shape){2, {missing.items[i], size_literal(to->sizes, 0)}},
                  false);
    }
}

/* The epilogue's gradient has no product, so its accum is zero. Subtracting that changes no value, not even -0, but
 * makes the planner lay it on the tiles of the product's kernel, where column sums need no second pass. */
Shape gradient_print_step(Dag *dag, const StepRequest *request, const Holders *holders, GradientStep *step) {
    Nodes roots = {0};
    for (int i = 0; i < request->results.count; i++)
        PUSH(dag->scope, roots, request->results.items[i]);
    if (request->factors[0]) {
        const Node *multiplied[] = {request->factors[0], request->factors[1], request->product};
        for (int i = 0; i < COUNT_OF(multiplied); i++)
            PUSH(dag->scope, roots, multiplied[i]);
    }
    if (request->offsets)
        PUSH(dag->scope, roots, request->offsets);
    const bool *needed = gradient_find_needed(dag, &roots, holders);
    const Node *product = request->product;
    const Shape *walked = product ? &product->shape : walked_shape(dag, needed, &request->results);
    Shape accum_shape = product ? *walked : as_matrices(dag, walked);
    Copier copier = copier_create(dag, &accum_shape);
    Dag *to = copier.to;
    add_operands(&copier, request);
    bool *is_on_tiles = NEW(dag->scope, bool, dag->nodes.count);
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id], *holder = holder_of(holders, node);
        if (!needed[id])
            continue;
        copier.copies[id] = step_value(&copier, request, node, holders, step);
        for (int i = 0; !holder && i < node->operand_count; i++)
            is_on_tiles[id] |= is_on_tiles[node->operands[i]->id];
        if (!product && !is_on_tiles[id] && is_float_of_shape(node, walked)) {
            copier.copies[id] = dag_binary(to, OP_SUBTRACT, copier.copies[id], dag_reshape(to, to->accum, walked));
            is_on_tiles[id] = true;
        }
    }
    if (has_sizes_of_its_own(dag))
        add_sizes(&copier, step);
    for (int i = 0; i < request->results.count; i++) {
        const Node *result = request->results.items[i];
        const char *name = given_name(request, result);
        dag_output(to, fresh_name(&copier, name ? "d_" : "", name ? name : "operand"),
                   dag_cast(to, copier.copies[result->id], result->type));
        PUSH(dag->scope, step->outputs, result->id);
    }
    step->text = dag_print_for_any_size(dag_optimise(to));
    return accum_shape;
}
