/* Divides a program's gradient into steps: that of the epilogue, and then a product for each of A and B. A tensor's
 * number is the id of its node. */
#include "gradient/parts.h"
#include "ir/matmul.h"
#include "ir/scales.h"

static const StepKind step_order[STEP_KINDS] = {STEP_OF_EPILOGUE, STEP_OF_A, STEP_OF_B};

typedef struct Derivation {
    Dag *dag;
    const Problem *problem;
    const Node *operands[2]; // of the product, with any scales as factors of theirs
    int count;               // of those and the nodes that the program itself has
    bool *active;            // by id: a wanted gradient passes through it
    const Node **seeds;      // by argument: a placeholder for an output's gradient, if it is active
    evt_type operand_type;   // of the steps' products
    Map names;
    Layouts layouts;
} Derivation;

/* The nodes of the gradient for one set of seeds. */
typedef struct Backward {
    StepRequest steps[STEP_KINDS];
    const Node *accum_gradient, *other_operands[2];
    const Node **gradients, **contents; // by argument
} Backward;

static void require_supported(const Dag *dag) {
    const Convolution *convolution = dag->convolution;
    if (convolution && (convolution->kind != EVT_CONV_FPROP || convolution->interleave))
        fail(dag->scope, EVT_ERROR_ARGUMENT, "of convolutions, only fprop without an interleave has gradients");
    if (!type_is_float(dag->accum->type))
        fail(dag->scope, EVT_ERROR_ARGUMENT, "a product of integers has no gradients, and this one multiplies %s",
             type_name(dag->accum->operands[0]->type));
}

static bool *find_active(const Dag *dag, const bool *involved, const bool *wants_contents) {
    bool *active = NEW(dag->scope, bool, dag->nodes.count);
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *node = dag->nodes.items[id];
        bool is_wanted = node->kind == NODE_ARGUMENT && !node_is_placeholder(node) && involved[node->argument];
        is_wanted |= node->kind == NODE_CONTENTS && wants_contents[node->argument];
        if (is_wanted && !type_holds_gradient(node->type))
            fail(dag->scope, EVT_ERROR_ARGUMENT, "'%s' is %s, %s", dag->arguments.items[node->argument].name,
                 type_name(node->type),
                 type_is_float(node->type) ? "which cannot hold a gradient; pass it in a wider type, and cast it"
                                           : "and only floats have gradients");
        active[id] = is_wanted;
        bool passes = type_is_float(node->type) && !(node_is_mark(node) && node->argument == MARK_DETACHED);
        for (int i = 0; passes && i < node->operand_count; i++)
            active[id] |= active[node->operands[i]->id];
    }
    return active;
}

static void name_gradient(Derivation *derivation, const Node *gradient, const char *of) {
    void **slot = map_slot(&derivation->names, &gradient->id, sizeof gradient->id);
    *slot = *slot ? *slot : (void *)of;
}

static const Node *converted(Dag *dag, const Node *node, evt_type type) {
    return node->type == type ? node : dag_cast(dag, node, type);
}

static Shape with_last_swapped(Shape shape) {
    Size last = shape.extents[shape.rank - 1];
    shape.extents[shape.rank - 1] = shape.extents[shape.rank - 2];
    shape.extents[shape.rank - 2] = last;
    return shape;
}

/* The epilogue sums over the other batches that share the operand. */
static Shape product_shape(const Dag *dag, int operand) {
    if (dag->convolution || dag_raggedness(dag))
        return dag->accum->operands[operand]->shape;
    Matmul matmul = dag_matmul(dag);
    Shape shape = gradient_joins_batches(dag, operand) ? (Shape){0} : matmul.leading;
    shape.extents[shape.rank++] = operand == ARGUMENT_A ? matmul.m : matmul.k;
    shape.extents[shape.rank++] = operand == ARGUMENT_A ? matmul.k : matmul.n;
    return shape;
}

static const Node **sweep_product(Derivation *derivation, Backward *backward, int operand) {
    Dag *dag = derivation->dag;
    bool by_columns = derivation->layouts.products[operand];
    Shape shape = by_columns ? with_last_swapped(product_shape(dag, operand)) : product_shape(dag, operand);
    const Node *other = converted(dag, derivation->operands[1 - operand], derivation->operand_type);
    StepRequest *step = &backward->steps[operand];
    const Node *input = dag->writes_product ? gradient_write_product(dag, operand, other, by_columns, step) : NULL;
    backward->other_operands[operand] = input ? input : other;
    if (!input || input == other)
        PUSH(dag->scope, backward->steps[STEP_OF_EPILOGUE].results, other);
    const Node *product = step->product = dag_placeholder(dag, EVT_F32, &shape);
    const Node *own = derivation->operands[operand],
               *gradient = by_columns ? gradient_transposed(dag, product) : product;
    Flow seed = {own, operand == ARGUMENT_B && own->shape.rank == 1 ? dag_drop_axes(dag, gradient, 2) : gradient};
    return gradient_sweep(dag, derivation->active, derivation->count, &(Flows){&seed, 1});
}

/* An input that several steps reach has its gradient passed on unrounded, and the last of them finishes it. */
static const Node *total_gradient(Derivation *derivation, Backward *backward, const Node **const *swept,
                                  const Node *input) {
    Dag *dag = derivation->dag;
    const char *name = dag->arguments.items[input->argument].name;
    const Node *total = NULL;
    Nodes *results = NULL;
    for (int i = 0; i < STEP_KINDS; i++) {
        StepKind kind = step_order[i];
        if (!swept[kind] || !swept[kind][input->id])
            continue;
        total = gradient_add(dag, total, swept[kind][input->id]);
        results = &backward->steps[kind].results;
        name_gradient(derivation, total, name);
        PUSH(dag->scope, *results, total);
    }
    if (!total)
        return NULL;
    if (derivation->layouts.inputs[input->argument])
        total = gradient_transposed(dag, total);
    total = converted(dag, total, type_stored(input->type));
    name_gradient(derivation, total, name);
    results->items[results->count - 1] = total;
    return total;
}

/* `given` is by argument, or NULL for all. */
static Backward differentiate(Derivation *derivation, const bool *given) {
    Dag *dag = derivation->dag;
    Backward backward = {.gradients = NEW(dag->scope, const Node *, dag->arguments.count),
                         .contents = NEW(dag->scope, const Node *, dag->arguments.count)};
    Flows seeds = {0};
    for (int i = 0; i < dag->arguments.count; i++)
        if (derivation->seeds[i] && (!given || given[i])) {
            backward.gradients[i] = derivation->seeds[i];
            PUSH(dag->scope, seeds, (Flow){dag->arguments.items[i].node, derivation->seeds[i]});
        }
    const Node **swept[STEP_KINDS] = {0};
    swept[STEP_OF_EPILOGUE] = gradient_sweep(dag, derivation->active, derivation->count, &seeds);
    const Node *of_accum = swept[STEP_OF_EPILOGUE][dag->accum->id];
    if (of_accum) {
        backward.accum_gradient = converted(dag, of_accum, type_stored(derivation->operand_type));
        name_gradient(derivation, backward.accum_gradient, "accum");
        PUSH(dag->scope, backward.steps[STEP_OF_EPILOGUE].results, backward.accum_gradient);
    }
    for (int operand = ARGUMENT_A; of_accum && operand <= ARGUMENT_B; operand++)
        if (derivation->active[derivation->operands[operand]->id])
            swept[operand] = sweep_product(derivation, &backward, operand);
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        if (!argument->is_output)
            backward.gradients[i] = total_gradient(derivation, &backward, swept, argument->node);
        else if (argument_is_stored(argument))
            backward.contents[i] = total_gradient(derivation, &backward, swept, store_contents(argument->node));
    }
    return backward;
}

static void number_values(const Dag *dag, const Nodes *roots, const Holders *holders, Gradient *gradient) {
    const bool *needed = gradient_find_needed(dag, roots, holders);
    bool *is_listed = NEW(dag->scope, bool, dag->nodes.count);
    for (int i = 0; i < dag->arguments.count; i++) {
        is_listed[dag->arguments.items[i].node->id] = true;
        PUSH(dag->scope, gradient->values, dag->arguments.items[i].node->id);
    }
    Nodes saved = {0};
    for (int id = 0; id < dag->nodes.count; id++) {
        const Node *holder = needed[id] ? holder_of(holders, dag->nodes.items[id]) : NULL;
        if (!holder || is_listed[holder->id] || node_is_placeholder(holder))
            continue;
        is_listed[holder->id] = true;
        PUSH(dag->scope, saved, holder);
        PUSH(dag->scope, gradient->values, holder->id);
    }
    gradient->forward = saved.count ? gradient_print_forward(dag, &saved) : NULL;
}

static Holders plan_forward(Derivation *derivation, Gradient *gradient) {
    Dag *dag = derivation->dag;
    Backward whole = differentiate(derivation, NULL);
    Nodes roots = {0};
    for (int kind = 0; kind < STEP_KINDS; kind++)
        for (int i = 0; i < whole.steps[kind].results.count; i++)
            PUSH(dag->scope, roots, whole.steps[kind].results.items[i]);
    bool may_round = type_bits(derivation->operand_type) == 16 && derivation->problem->options.math != EVT_MATH_PRECISE;
    Holders holders = {{dag->scope}, {dag->scope}};
    gradient_choose_holders(dag, &roots, may_round ? derivation->operand_type : EVT_TYPE_UNSET, &holders);
    number_values(dag, &roots, &holders, gradient);
    return holders;
}

/* Leaves out results that exist already, and the step itself if all do. */
static void add_step(Derivation *derivation, const Backward *backward, StepKind kind, Holders *holders,
                     Gradient *gradient) {
    Dag *dag = derivation->dag;
    const StepRequest *all = &backward->steps[kind];
    StepRequest request = *all;
    request.operand_type = all->product ? derivation->operand_type : EVT_F16;
    request.results = (Nodes){0};
    request.names = &derivation->names;
    bool *is_listed = NEW(dag->scope, bool, dag->nodes.count);
    for (int i = 0; i < all->results.count; i++) {
        const Node *result = all->results.items[i];
        if (!is_listed[result->id] && (result == all->product || holder_of(holders, result) != result))
            PUSH(dag->scope, request.results, result);
        is_listed[result->id] = true;
    }
    if (!request.results.count)
        return;
    GradientStep step = {kind, .accum_gradient = NO_TENSOR, .other_operand = NO_TENSOR};
    Shape accum_shape = gradient_print_step(dag, &request, holders, &step);
    if (kind == STEP_OF_EPILOGUE) {
        gradient->tiled = accum_shape;
    } else {
        step.accum_gradient = backward->accum_gradient->id;
        step.other_operand = backward->other_operands[kind]->id;
        step.is_transposed = derivation->layouts.products[kind];
        step.is_written = request.factors[0] != NULL;
        step.joins_batches = gradient_joins_batches(dag, (int)kind);
    }
    for (int i = 0; i < request.results.count; i++)
        holder_set(holders, request.results.items[i], request.results.items[i]);
    PUSH(dag->scope, gradient->steps, step);
}

Gradient dag_gradient(Dag *dag, const Problem *problem, const bool *involved, const bool *wants_contents) {
    require_supported(dag);
    dag->sizes->wants_generality = true; // each step is planned for its own sizes later
    evt_type type = dag->accum->operands[0]->type;
    const Node *a = dag_scaled_operand(dag, ARGUMENT_A), *b = dag_scaled_operand(dag, ARGUMENT_B);
    Derivation derivation = {dag,
                             problem,
                             {a, b},
                             dag->nodes.count,
                             find_active(dag, involved, wants_contents),
                             NEW(dag->scope, const Node *, dag->arguments.count),
                             type_bits(type) <= 8 ? EVT_BF16 : type,
                             {dag->scope},
                             gradient_choose_layouts(dag, problem)};
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *output = &dag->arguments.items[i];
        if (!output->is_output || !derivation.active[output->node->id] || !type_holds_gradient(output->node->type))
            continue;
        derivation.seeds[i] = dag_placeholder(dag, type_stored(output->node->type), &output->node->shape);
        name_gradient(&derivation, derivation.seeds[i], output->name);
    }
    Gradient gradient = {.is_transposed = derivation.layouts.inputs};
    Holders holders = plan_forward(&derivation, &gradient);
    Backward backward = differentiate(&derivation, involved);
    for (int i = 0; i < STEP_KINDS; i++)
        add_step(&derivation, &backward, step_order[i], &holders, &gradient);
    for (int i = 0; i < dag->arguments.count; i++) {
        PUSH(dag->scope, gradient.gradients, backward.gradients[i] ? backward.gradients[i]->id : NO_TENSOR);
        PUSH(dag->scope, gradient.contents, backward.contents[i] ? backward.contents[i]->id : NO_TENSOR);
    }
    return gradient;
}
