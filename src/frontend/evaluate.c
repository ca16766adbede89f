/* Builds the DAG of a program for one problem, term by term. */
#include "frontend/binding.h"
#include "frontend/builtins.h"
#include "gradient/gradient.h"
#include "ir/ranges.h"

typedef struct Evaluator {
    const Program *program;
    const Problem *problem;
    Scope *scratch;
    Dag *dag;
    Binder binder;
    Value *values;    // by term id
    const Span *span; // of what is being built, for errors; NULL before the first term
    int64_t items_handled;
    unsigned *spreads; // by term id: a bit for each operand of a written product that it is broadcast into
} Evaluator;

static unsigned reach_of_all(const Value *values, int count) {
    unsigned reach = 0;
    for (int i = 0; i < count; i++)
        reach |= values[i].reach;
    return reach;
}

static bool any_has_loose_axes(const Value *values, int count) {
    bool found = false;
    for (int i = 0; i < count; i++)
        found |= values[i].has_loose_axes;
    return found;
}

static void require_by_element(const Evaluator *evaluator, unsigned reach) {
    if (reach & (REACH_A | REACH_B))
        fail(evaluator->dag->scope, EVT_ERROR_SOURCE, "%s can be transformed only element by element",
             reach & REACH_A ? "A" : "B");
}

/* A tuple is one term however long it is, so the inliner's limit does not bound this work. */
static void count_items(Evaluator *evaluator, const Value *values, int count) {
    for (int i = 0; i < count; i++)
        evaluator->items_handled += values[i].count;
    if (evaluator->items_handled > MAX_STEPS)
        fail(evaluator->dag->scope, EVT_ERROR_SOURCE, "the program is too large: the limit is %d steps", MAX_STEPS);
}

static Value evaluate_builtin(Evaluator *evaluator, const Term *term, const Value *operands) {
    Dependence dependence = term->builtin->dependence;
    unsigned reach = dependence == DEPENDS_ON_SHAPE_ONLY ? 0 : reach_of_all(operands, term->operand_count);
    if (dependence != DEPENDS_BY_ELEMENT)
        require_by_element(evaluator, reach);
    if (dependence == DEPENDS_BY_REDUCTION && reach)
        reach = REACH_REDUCED_ACCUM;
    const Binder *binder = &evaluator->binder;
    BuiltinCall call = {evaluator->dag, term->builtin, operands, binder->awaits_product ? NULL : &binder->accum_shape};
    Value result = term->builtin->evaluate(&call);
    result.reach = reach;
    result.has_loose_axes |= any_has_loose_axes(operands, term->operand_count);
    for (int i = 0; i < result.count; i++) {
        result.items[i].reach = reach;
        result.items[i].has_loose_axes = result.has_loose_axes;
    }
    count_items(evaluator, operands, term->operand_count);
    count_items(evaluator, &result, 1);
    return result;
}

static void check_shape(Dag *dag, const char *name, const Node *node, const Value *declared) {
    Shape shape = value_shape(dag, declared);
    if (!shape_equal(&shape, &node->shape))
        fail(dag->scope, EVT_ERROR_SOURCE, "'%s' is declared with the shape %s, but its value has the shape %s", name,
             shape_text(dag->scope, &shape), shape_text(dag->scope, &node->shape));
}

/* NULL if the port has none, or if it has to wait for a written product. */
static const Shape *declared_shape(Evaluator *evaluator, const Port *port) {
    if (!port->shape || (evaluator->binder.awaits_product && problem_tensor(evaluator->problem, port->name)))
        return NULL;
    const Span *use = evaluator->span;
    evaluator->span = &port->shape->span;
    Shape shape = value_shape(evaluator->dag, &evaluator->values[port->shape->id]);
    evaluator->span = use;
    return scope_copy(evaluator->scratch, &shape, 1, sizeof shape);
}

/* Only now do the declaration's letters show which axis of an operand a vector was meant for. */
static Value confirm_input(Evaluator *evaluator, const Term *term, const Shape *declared) {
    Value value = value_of_node(binder_confirm_input(&evaluator->binder, term->number, declared));
    dag_name(evaluator->dag, value.node, evaluator->program->inputs.items[term->number].name);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        if (evaluator->spreads[term->id] >> operand & 1)
            value_require_right_axes(evaluator->dag, &value, value.node, evaluator->dag->accum->operands[operand]);
    return value;
}

static bool is_open_offsets(const Evaluator *evaluator, const Term *term) {
    const Term *product = evaluator->program->accum.term;
    const Port *port = &evaluator->program->inputs.items[term->number];
    return evaluator->binder.awaits_product && product->operand_count > MATMUL_OFFSETS &&
           product->operands[MATMUL_OFFSETS] == term && !port->shape && !problem_tensor(evaluator->problem, port->name);
}

static Value evaluate_input(Evaluator *evaluator, const Term *term) {
    int number = term->number;
    const Shape *declared = declared_shape(evaluator, &evaluator->program->inputs.items[number]);
    Value early = evaluator->values[term->id];
    if (early.node && declared)
        return confirm_input(evaluator, term, declared);
    if (early.node)
        return early;
    if (is_open_offsets(evaluator, term)) {
        const Term *b = evaluator->program->accum.term->operands[ARGUMENT_B];
        return value_of_node(binder_offsets(&evaluator->binder, number, evaluator->values[b->id].node));
    }
    bool is_operand = number <= ARGUMENT_B && !evaluator->program->writes_product;
    return (Value){VALUE_TENSOR, is_operand ? 1U << number : 0, number > ARGUMENT_B && !declared,
                   .node = binder_input(&evaluator->binder, number, declared)};
}

static Value evaluate_contents(Evaluator *evaluator, const Term *term) {
    const Port *port = evaluator->program->outputs.items;
    while (port->contents != term)
        port++;
    return value_of_node(binder_contents(&evaluator->binder, port, declared_shape(evaluator, port)));
}

static Value evaluate_transform(Dag *dag, const Term *term, const Value *old, const Value *assigned) {
    const char *name = dag->arguments.items[term->number].name;
    if (assigned->reach & ~old->reach)
        fail(dag->scope, EVT_ERROR_SOURCE, "the transform of %s cannot read the other operand", name);
    evt_type kept = old->node->type;
    if (!term->type && type_bits(kept) <= 8 && !node_suits_type(dag, value_node(dag, assigned), kept))
        fail(dag->scope, EVT_ERROR_SOURCE,
             "%1$s is %2$s, which would round or clip this value; write '%1$s: bf16 = ...' to widen it, or '%1$s: %2$s "
             "= "
             "...' if that is meant",
             name, type_name(kept));
    const Node *node = value_cast(dag, assigned, term->type ? term->type : kept);
    if (dag->writes_product)
        return value_of_node(node);
    Shape common = dag_broadcast_shapes(dag, &old->node->shape, &node->shape);
    if (!shape_equal(&common, &old->node->shape))
        fail(dag->scope, EVT_ERROR_SOURCE, "%s must keep its shape %s, but would have the shape %s", name,
             shape_text(dag->scope, &old->node->shape), shape_text(dag->scope, &common));
    if (!shape_equal(&node->shape, &common))
        node = dag_broadcast(dag, node, &common);
    return (Value){VALUE_TENSOR, old->reach, .node = node};
}

static ProductKeywords product_keywords(Dag *dag, const Term *term, const Value *operands) {
    ProductKeywords keywords = {0};
    for (int i = MATMUL_OFFSETS; i < term->operand_count; i++) {
        if (operands[i].kind == VALUE_NONE)
            continue;
        if (i == MATMUL_BLOCK)
            keywords.block = value_size(dag, &operands[i], "block");
        else
            *(i == MATMUL_OFFSETS ? &keywords.offsets : &keywords.scales[i - MATMUL_SCALES]) =
                value_node(dag, &operands[i]);
    }
    return keywords;
}

static Value evaluate_fields(Evaluator *evaluator, const Term *term, const Value *words, const Value *dim) {
    Dag *dag = evaluator->dag;
    const Node *node = value_node(dag, words);
    const Node *fields =
        dag_fields(dag, node, term->type, dim->kind == VALUE_NONE ? -1 : value_integer(dag, dim, "dim"));
    if (type_bits(term->type) < type_bits(node->type))
        require_by_element(evaluator, words->reach);
    return (Value){VALUE_TENSOR, words->reach, words->has_loose_axes, .node = fields};
}

static Value evaluate_accum(Evaluator *evaluator, const Term *term, const Value *operands) {
    Dag *dag = evaluator->dag;
    bool is_early = evaluator->binder.awaits_product;
    const Node *node = evaluator->values[term->id].node;
    if (!node) {
        const Node *a = value_node(dag, &operands[ARGUMENT_A]);
        const Node *b = value_node(dag, &operands[ARGUMENT_B]);
        ProductKeywords keywords = product_keywords(dag, term, operands);
        node = binder_accum(&evaluator->binder, a, b, &keywords);
    }
    const Term *declared = evaluator->program->accum.shape;
    if (declared && !is_early)
        check_shape(dag, "accum", node, &evaluator->values[declared->id]);
    return (Value){VALUE_TENSOR, REACH_ACCUM, .node = node};
}

static Value unpack(Dag *dag, const Term *term, const Value *tuple) {
    if (!value_is_sequence(tuple))
        fail(dag->scope, EVT_ERROR_SOURCE, "only a tuple can be unpacked; split a tensor with chunk(x, %d)",
             term->count);
    if (tuple->count != term->count)
        fail(dag->scope, EVT_ERROR_SOURCE, "cannot unpack %d values into %d names", tuple->count, term->count);
    return tuple->items[term->number];
}

static Value evaluate_rule(Dag *dag, const Value *operands) {
    Value result = operands[RULE_RESULT];
    if (!result.node || !type_is_float(result.node->type))
        return result;
    OwnRule rule = {operands[RULE_SEED].node};
    const Value *gradients = value_items(&operands[RULE_GRADIENTS], &rule.count);
    rule.arguments = NEW(dag->scope, const Node *, rule.count);
    rule.gradients = NEW(dag->scope, const Node *, rule.count);
    for (int i = 0; i < rule.count; i++) {
        rule.arguments[i] = operands[RULE_ARGUMENTS + i].node;
        rule.gradients[i] = gradients[i].node;
    }
    result.node = dag_mark_rule(dag, result.node, rule);
    return result;
}

static Value evaluate_term(Evaluator *evaluator, const Term *term) {
    Dag *dag = evaluator->dag;
    int count = term->operand_count;
    Value *operands = NEW(evaluator->scratch, Value, count), result = {VALUE_NONE};
    for (int i = 0; i < count; i++)
        operands[i] = evaluator->values[term->operands[i]->id];
    unsigned reach = reach_of_all(operands, count);
    switch (term->kind) {
    case TERM_NONE:
        break;
    case TERM_ELLIPSIS:
        return (Value){VALUE_ELLIPSIS};
    case TERM_LITERAL:
        return (Value){VALUE_LITERAL, .literal = term->literal};
    case TERM_TUPLE:
        return (Value){VALUE_TUPLE, reach, any_has_loose_axes(operands, count), .count = count, .items = operands};
    case TERM_LIST:
        return (Value){VALUE_LIST, reach, any_has_loose_axes(operands, count), .count = count, .items = operands};
    case TERM_SLICE:
        return (Value){VALUE_SLICE, reach, .count = count, .items = operands};
    case TERM_LETTER:
        if (count && !dag->convolution)
            return operands[0];
        return value_of_size(binder_letter(&evaluator->binder, term->letter));
    case TERM_INPUT:
        return evaluate_input(evaluator, term);
    case TERM_CONTENTS:
        return evaluate_contents(evaluator, term);
    case TERM_STORE:
        result = value_of_node(value_store(dag, operands[0].node, operands[1].node, &operands[2], &operands[3]));
        break;
    case TERM_TRANSFORM:
        return evaluate_transform(dag, term, &operands[0], &operands[1]);
    case TERM_ACCUM:
        return evaluate_accum(evaluator, term, operands);
    case TERM_BUILTIN:
        return evaluate_builtin(evaluator, term, operands);
    case TERM_FIELDS:
        return evaluate_fields(evaluator, term, &operands[0], &operands[1]);
    case TERM_UNPACK:
        return unpack(dag, term, operands);
    case TERM_SEED:
        return value_of_node(dag_placeholder(dag, EVT_F32, &value_node(dag, operands)->shape));
    case TERM_RULE:
        return evaluate_rule(dag, operands);
    case TERM_SUBSCRIPT:
        require_by_element(evaluator, value_is_sequence(operands) ? 0 : reach);
        return value_subscript(dag, &operands[0], &operands[1]);
    case TERM_PRIMITIVE:
        result = value_map(dag, term->op, operands);
        break;
    case TERM_CAST:
    case TERM_ANNOTATE:
        result = value_of_node(value_cast(dag, operands, term->type));
        result.has_loose_axes = operands->has_loose_axes;
        break;
    case TERM_CHECK_SHAPE:
        check_shape(dag, term->name, value_node(dag, operands), &operands[1]);
        break;
    }
    result.reach = reach;
    return result;
}

static void add_outputs(Evaluator *evaluator) {
    const Program *program = evaluator->program;
    unsigned reach = 0;
    for (int i = 0; i < program->outputs.count; i++) {
        const Port *port = &program->outputs.items[i];
        const Value *value = &evaluator->values[port->term->id];
        evaluator->span = &port->span;
        binder_output(&evaluator->binder, port, value);
        reach |= value->reach;
    }
    if (!(reach & (REACH_ACCUM | REACH_REDUCED_ACCUM)))
        fail(evaluator->dag->scope, EVT_ERROR_SOURCE, "no output depends on accum, the product of A and B");
}

static void evaluate_one(Evaluator *evaluator, const Term *term) {
    evaluator->span = &term->span;
    Value value = evaluator->values[term->id] = evaluate_term(evaluator, term);
    if (value.node)
        dag_name(evaluator->dag, value.node, term->name);
}

static bool works_by_element(const Term *term) {
    return term->kind == TERM_PRIMITIVE || term->kind == TERM_CAST || term->kind == TERM_ANNOTATE ||
           (term->kind == TERM_BUILTIN && term->builtin->dependence == DEPENDS_BY_ELEMENT);
}

static void find_spreads(Evaluator *evaluator) {
    const Program *program = evaluator->program;
    unsigned *spreads = evaluator->spreads = NEW(evaluator->scratch, unsigned, program->terms.count);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        spreads[program->accum.term->operands[operand]->id] |= 1U << operand;
    for (int id = program->accum.term->id - 1; id >= 0; id--) {
        const Term *term = program->terms.items[id];
        for (int i = 0; i < term->operand_count; i++)
            if (works_by_element(term) || (term->kind == TERM_TRANSFORM && i == 1))
                spreads[term->operands[i]->id] |= spreads[id];
    }
}

/* A written product comes first, since the shapes of all else may be stated in its sizes. So may those of its own
 * inputs, which are therefore confirmed later. Returns, by id, the terms that it reads. */
static const bool *evaluate_product(Evaluator *evaluator) {
    const Program *program = evaluator->program;
    bool *is_read = NEW(evaluator->scratch, bool, program->terms.count);
    bool *is_needed = NEW(evaluator->scratch, bool, program->terms.count);
    if (!program->writes_product)
        return is_read;
    find_spreads(evaluator);
    int last = program->accum.term->id;
    is_read[last] = is_needed[last] = true;
    for (int id = last; id >= 0; id--) {
        const Term *term = program->terms.items[id];
        const Port *input = term->kind == TERM_INPUT ? &program->inputs.items[term->number] : NULL;
        is_needed[id] |= input && term->number <= ARGUMENT_B;
        if (is_needed[id] && input && input->shape && !problem_tensor(evaluator->problem, input->name))
            is_needed[input->shape->id] = true;
        for (int i = 0; i < term->operand_count; i++) {
            is_read[term->operands[i]->id] |= is_read[id];
            is_needed[term->operands[i]->id] |= is_needed[id];
        }
    }
    for (int id = 0; id <= last; id++)
        if (is_needed[id])
            evaluate_one(evaluator, program->terms.items[id]);
    return is_read;
}

static void evaluate_terms(Scope *scope, Evaluator *evaluator, bool defaults_to_f32) {
    const Program *program = evaluator->program;
    evaluator->items_handled = 0;
    evaluator->dag = dag_create(scope, sizes_create(scope));
    evaluator->dag->is_for_gradients = program->has_rules;
    evaluator->binder = binder_create(evaluator->dag, program, evaluator->problem, defaults_to_f32);
    evaluator->values = NEW(evaluator->scratch, Value, program->terms.count);
    const bool *is_done = evaluate_product(evaluator);
    for (int id = 0; id < program->terms.count; id++) {
        const Term *term = program->terms.items[id];
        if (!is_done[id] || term->kind == TERM_INPUT || term->kind == TERM_ACCUM)
            evaluate_one(evaluator, term);
    }
}

static void evaluate_program(Scope *scope, void *context) {
    Evaluator *evaluator = context;
    evaluate_terms(scope, evaluator, false);
    if (evaluator->binder.is_outdated)
        evaluate_terms(scope, evaluator, true);
    add_outputs(evaluator);
}

Dag *frontend_build(Scope *scope, const Program *program, const Problem *problem) {
    Evaluator evaluator = {program, problem, scope_child(scope)};
    evt_error error;
    evt_status status = scope_run(scope, &error, evaluate_program, &evaluator);
    scope_destroy(evaluator.scratch);
    if (status == EVT_ERROR_SOURCE && evaluator.span)
        source_fail(scope, &program->source, *evaluator.span, "%s", error.message);
    if (status)
        fail_with(scope, &error);
    return evaluator.dag;
}
