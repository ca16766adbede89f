/* What it means to read, assign and declare a name, and which names are outputs. */
#include "frontend/inliner.h"

#include <math.h>
#include <string.h>

static bool is_accum(const char *name) { return strcmp(name, "accum") == 0; }

int name_operand(const char *name) {
    if (strcmp(name, "A") == 0)
        return ARGUMENT_A;
    return strcmp(name, "B") == 0 ? ARGUMENT_B : -1;
}

/* NULL unless the name is one of the language's constants. */
static const double *named_constant(const char *name) {
    static const struct {
        const char *name;
        double value;
    } constants[] = {{"inf", INFINITY}, {"nan", NAN}, {"pi", M_PI}};
    for (int i = 0; i < COUNT_OF(constants); i++)
        if (strcmp(name, constants[i].name) == 0)
            return &constants[i].value;
    return NULL;
}

bool name_is_reserved(const char *name) { return is_accum(name) || name_operand(name) >= 0 || named_constant(name); }

static void *find(const Map *map, const char *name) { return map_find(map, name, strlen(name)); }

static const char *lasting_copy(const Inliner *inliner, const char *name) {
    return scope_copy(inliner->program_scope, name, strlen(name) + 1, 1);
}

Frame *frame_create(Inliner *inliner, Frame *parent, const Function *function) {
    Frame *frame = NEW(inliner->scope, Frame, 1);
    frame->parent = parent;
    frame->is_prelude = parent && parent->is_prelude;
    frame->variables.scope = frame->helpers.scope = inliner->scope;
    frame->function = function;
    return frame;
}

Variable *name_find(const Inliner *inliner, const char *name) {
    Variable *variable = NULL;
    for (const Frame *frame = inliner->frame; frame && !variable; frame = frame->parent)
        variable = find(&frame->variables, name);
    return variable;
}

Annotation name_declaration(const Inliner *inliner, const char *name) {
    const Annotation *declared = find(&inliner->declarations, name);
    return declared ? *declared : (Annotation){0};
}

static void open_port(const Inliner *inliner, Port *port, const Term *term) {
    Annotation declared = name_declaration(inliner, port->name);
    *port = (Port){port->name, term->span, declared.type, declared.shape, term};
}

static const Term *read_input(Inliner *inliner, const char *name, Span span) {
    void **slot = map_slot(&inliner->inputs, name, strlen(name));
    if (*slot)
        return *slot;
    Program *program = inliner->program;
    Term *term = inliner_add(inliner, TERM_INPUT, span, NULL, 0);
    term->number = name_operand(name);
    if (term->number < 0) {
        if (program->inputs.count == MAX_ARGUMENTS)
            INLINER_FAIL(inliner, span, "too many inputs: the limit is %d, with A, B and the outputs", MAX_ARGUMENTS);
        term->number = program->inputs.count;
        PUSH(inliner->program_scope, program->inputs, (Port){lasting_copy(inliner, name)});
    }
    open_port(inliner, &program->inputs.items[term->number], term);
    *slot = term;
    return term;
}

static const Term *read_operand(Inliner *inliner, int operand, Span span) {
    if (!inliner->operands[operand])
        inliner->operands[operand] = read_input(inliner, inliner->program->inputs.items[operand].name, span);
    return inliner->operands[operand];
}

static const Term *read_accum(Inliner *inliner, Span span) {
    Port *accum = &inliner->program->accum;
    if (!accum->term) {
        read_operand(inliner, ARGUMENT_A, span);
        read_operand(inliner, ARGUMENT_B, span);
        open_port(inliner, accum, inliner_add(inliner, TERM_ACCUM, span, inliner->operands, 2));
    }
    return accum->term;
}

const Term *inline_product(Inliner *inliner, Span span, const Term *const *operands, int count) {
    Program *program = inliner->program;
    if (program->accum.term)
        INLINER_FAIL(inliner, span,
                     "a program has one product, and %s; join the operands, as in concat((A, U), dim=-1) @ concat((B, "
                     "V), dim=0), or make a second call",
                     program->writes_product ? "this is a second" : "accum was read before this, as A @ B");
    program->writes_product = true;
    read_operand(inliner, ARGUMENT_A, span);
    read_operand(inliner, ARGUMENT_B, span);
    open_port(inliner, &program->accum, inliner_add(inliner, TERM_ACCUM, span, operands, count));
    return program->accum.term;
}

static void assign_accum(Inliner *inliner, Span span, const Term *value, Annotation annotation) {
    Port *accum = &inliner->program->accum;
    if (inliner->has_assigned_accum)
        INLINER_FAIL(inliner, span, "'accum' is assigned a second time, but it is the product; assign to another name");
    if (inliner->frame->is_helper || !inliner->program->writes_product || value != accum->term)
        INLINER_FAIL(inliner, span,
                     "'accum' is reserved for the product, as in 'accum = A[rows] @ B'; assign to another name");
    inliner->has_assigned_accum = true;
    accum->type = annotation.type ? annotation.type : accum->type;
}

static const Term *read_unassigned(Inliner *inliner, const char *name, Span span) {
    const double *constant = named_constant(name);
    if (constant) {
        Term *term = inliner_add(inliner, TERM_LITERAL, span, NULL, 0);
        term->literal = (Literal){EVT_F32, .value = *constant};
        return term;
    }
    if (is_accum(name))
        return read_accum(inliner, span);
    int operand = name_operand(name);
    if (store_find(inliner, name))
        INLINER_FAIL(inliner, span,
                     "'%s' is written in part, so it cannot be read; to change part of a value, build the whole with "
                     "where() or concat()",
                     name);
    if (operand >= 0 && !inliner->may_read[operand] && !inliner->program->is_in_steps &&
        !inliner->stray_read[operand]) {
        Span place = inliner_place(inliner, span);
        inliner->stray_read[operand] = scope_copy(inliner->scope, &place, 1, sizeof place);
    }
    if (operand >= 0)
        return read_operand(inliner, operand, span);
    if (inliner->in_shape && !find(&inliner->inputs, name))
        INLINER_FAIL(inliner, span, "unknown size '%s'; a shape holds the problem's letters, size(dim) and integers",
                     name);
    return read_input(inliner, name, span);
}

/* A GEMM's program may use a convolution's letter for a size of its own, as in `h = 64`. */
static const Term *read_letter(Inliner *inliner, char letter, Span span, Variable *variable) {
    bool has_own_meaning = variable && !strchr(GEMM_LETTERS, letter);
    if (has_own_meaning)
        variable->is_read = true;
    Term *term = inliner_add(inliner, TERM_LETTER, span, has_own_meaning ? &variable->term : NULL, has_own_meaning);
    term->letter = letter;
    return term;
}

const Term *name_read(Inliner *inliner, const char *name, Span span) {
    Variable *variable = name_find(inliner, name);
    if (inliner->in_shape && !name[1] && strchr(GEMM_LETTERS CONV_LETTERS, name[0]))
        return read_letter(inliner, name[0], span, variable);
    if (!variable)
        return read_unassigned(inliner, name, span);
    variable->is_read = true;
    return variable->term;
}

static void check_shape(Inliner *inliner, const char *name, Span span, const Term *value, const Term *shape) {
    if (shape)
        inliner_add(inliner, TERM_CHECK_SHAPE, span, (const Term *[]){value, shape}, 2)->name =
            lasting_copy(inliner, name);
}

static const Term *converted(Inliner *inliner, Span span, const Term *value, evt_type type) {
    if (!type)
        return value;
    Term *term = inliner_add(inliner, TERM_ANNOTATE, span, &value, 1);
    term->type = type;
    return term;
}

static Variable *set_variable(Inliner *inliner, const char *name, Span span, const Term *value) {
    Frame *frame = inliner->frame;
    void **slot = map_slot(&frame->variables, name, strlen(name));
    if (!*slot)
        *slot = NEW(inliner->scope, Variable, 1);
    Variable *variable = *slot;
    *variable = (Variable){name, span, value, variable->annotated, frame->assignments.count};
    return variable;
}

static void refuse_constant(Inliner *inliner, const char *name, Span span) {
    if (named_constant(name))
        INLINER_FAIL(inliner, span, "'%s' is a reserved constant; choose another name", name);
}

static void transform_operand(Inliner *inliner, const char *name, Span span, const Term *value, evt_type type) {
    int operand = name_operand(name);
    if (inliner->frame->is_helper)
        INLINER_FAIL(inliner, span, "'%s' is reserved, and only the program itself can transform it", name);
    if (inliner->program->accum.term)
        INLINER_FAIL(inliner, span, "'%s' is an operand of the product, and can be assigned only before accum is used",
                     name);
    const Term *operands[] = {read_operand(inliner, operand, span), value};
    Term *term = inliner_add(inliner, TERM_TRANSFORM, span, operands, 2);
    term->number = operand;
    term->type = type;
    inliner->operands[operand] = term;
}

void name_assign(Inliner *inliner, const char *name, Span span, const Term *value, Annotation annotation) {
    Frame *frame = inliner->frame;
    refuse_constant(inliner, name, span);
    check_shape(inliner, name, span, value, annotation.shape);
    if (!find(&frame->variables, name)) { // a helper's parameter may take a reserved name
        if (is_accum(name)) {
            assign_accum(inliner, span, value, annotation);
            return;
        }
        if (!frame->is_helper && store_find(inliner, name))
            INLINER_FAIL(inliner, store_find(inliner, name)->span,
                         "cannot assign to part of '%s', which the program computes; build the whole with where() or "
                         "concat()",
                         name);
        if (name_operand(name) >= 0) {
            transform_operand(inliner, name, span, value, annotation.type);
            return;
        }
    }
    if (!annotation.type && !frame->is_helper && !find(&inliner->inputs, name))
        annotation.type = name_declaration(inliner, name).type;
    value = converted(inliner, span, value, annotation.type);
    Term *term = inliner->program->terms.items[value->id];
    if (!term->name && !frame->is_prelude)
        term->name = lasting_copy(inliner, name);
    Variable *variable = set_variable(inliner, name, span, term);
    if (annotation.type)
        variable->annotated = annotation.type;
    PUSH(inliner->scope, frame->assignments, variable);
}

void name_declare(Inliner *inliner, const char *name, Span span, Annotation annotation) {
    refuse_constant(inliner, name, span);
    if (inliner->frame->is_helper)
        INLINER_FAIL(inliner, span, "a helper cannot declare '%s'; declare inputs in the program itself", name);
    void **slot = map_slot(&inliner->declarations, name, strlen(name));
    if (*slot)
        INLINER_FAIL(inliner, span, "'%s' is declared twice", name);
    *slot = scope_copy(inliner->scope, &annotation, 1, sizeof annotation);

    const Variable *variable = find(&inliner->frame->variables, name);
    const Port *stored = store_find(inliner, name);
    if (variable && variable->is_input && !variable->is_read) { // a parameter, declared in the body
        Term *term = inliner->program->terms.items[variable->term->id];
        Term *moved = inliner_add(inliner, TERM_INPUT, span, NULL, 0);
        moved->number = term->number;
        term->kind = TERM_NONE;
        open_port(inliner, &inliner->program->inputs.items[moved->number], moved);
        *map_slot(&inliner->inputs, name, strlen(name)) = moved;
        set_variable(inliner, name, span, moved)->is_input = true;
    } else if (variable || find(&inliner->inputs, name) || (stored && stored->term) ||
               (is_accum(name) && inliner->program->accum.term)) {
        INLINER_FAIL(inliner, span, "'%s' must be declared before it is used", name);
    }
}

void name_bind_parameter(Inliner *inliner, const Parameter *parameter, const Term *value) {
    refuse_constant(inliner, parameter->name, parameter->span);
    Annotation annotation = inline_annotation(inliner, parameter->annotation);
    check_shape(inliner, parameter->name, parameter->span, value, annotation.shape);
    set_variable(inliner, parameter->name, parameter->span,
                 converted(inliner, parameter->span, value, annotation.type));
}

void name_bind_input(Inliner *inliner, const Parameter *parameter) {
    const char *name = parameter->name;
    refuse_constant(inliner, name, parameter->span);
    if (parameter->annotation)
        name_declare(inliner, name, parameter->span, inline_annotation(inliner, parameter->annotation));
    if (!name_is_reserved(name) && !store_find(inliner, name))
        set_variable(inliner, name, parameter->span, read_input(inliner, name, parameter->span))->is_input = true;
}

static void add_port(Inliner *inliner, Port port) {
    Program *program = inliner->program;
    bool is_d = strcmp(port.name, "D") == 0 || strcmp(port.name, "D" REASSIGNED_SUFFIX) == 0;
    if (program_port(program, port.name))
        INLINER_FAIL(inliner, port.span, "'%s' is returned twice%s", port.name,
                     is_d ? ": an expression without a name is called D, so name the others" : "");
    if (program->inputs.count + program->outputs.count == MAX_ARGUMENTS)
        INLINER_FAIL(inliner, port.span, "too many outputs: the limit is %d, with A, B and the inputs", MAX_ARGUMENTS);
    PUSH(inliner->program_scope, program->outputs, port);
}

static void add_output(Inliner *inliner, const Variable *variable, Span span) {
    const char *name = variable->name;
    if (find(&inliner->inputs, name) || is_accum(name)) // tensors bind by name, so the two need different ones
        name = scope_printf(inliner->scope, "%s" REASSIGNED_SUFFIX, name);
    check_shape(inliner, name, variable->span, variable->term, name_declaration(inliner, name).shape);
    evt_type type = variable->term->kind == TERM_CAST ? variable->term->type : variable->annotated;
    add_port(inliner, (Port){lasting_copy(inliner, name), span, type, NULL, variable->term});
}

/* NULL for an expression, an input or accum. */
static const Variable *assigned_variable(const Inliner *inliner, const Expression *item) {
    const Variable *variable = item->kind == EXPRESSION_NAME ? name_find(inliner, item->name) : NULL;
    return variable && !variable->is_input ? variable : NULL;
}

/* Whether an input or accum that is returned must leave the name D to another item. */
static bool yields_d(const Inliner *inliner, const Expression *item) {
    for (const Expression *later = item->next_sibling; later; later = later->next_sibling)
        if (later->kind != EXPRESSION_NAME || strcmp(later->name, "D") == 0)
            return true;
    return program_port(inliner->program, find(&inliner->inputs, "D") ? "D" REASSIGNED_SUFFIX : "D");
}

static const Port *stored_output(const Inliner *inliner, const Expression *item) {
    return item->kind == EXPRESSION_NAME ? store_find(inliner, item->name) : NULL;
}

static void add_unnamed(Inliner *inliner, const Expression *item, const Term *term) {
    Variable unnamed = {"D", item->span, .annotated = name_declaration(inliner, "D").type};
    if (item->kind == EXPRESSION_NAME && !named_constant(item->name) && yields_d(inliner, item))
        unnamed = (Variable){item->name, item->span};
    unnamed.term = converted(inliner, item->span, term, unnamed.annotated);
    add_output(inliner, &unnamed, item->span);
}

/* All items are read before any is named, since a later one may be the first to read an input of that name. */
static void add_returned(Inliner *inliner, const Expression *returned) {
    bool is_list = returned->kind == EXPRESSION_TUPLE || returned->kind == EXPRESSION_LIST;
    const Expression *first = is_list ? returned->first_child : returned, *item = first;
    int count = is_list ? returned->child_count : 1;
    const Term **unnamed = NEW(inliner->scope, const Term *, count);
    for (int i = 0; i < count; i++, item = item->next_sibling)
        if (!stored_output(inliner, item) && !assigned_variable(inliner, item))
            unnamed[i] = inline_expression(inliner, item);
    item = first;
    for (int i = 0; i < count; i++, item = item->next_sibling) {
        const Port *stored = stored_output(inliner, item);
        if (unnamed[i])
            add_unnamed(inliner, item, unnamed[i]);
        else if (stored)
            add_port(inliner, *stored);
        else
            add_output(inliner, assigned_variable(inliner, item), item->span);
    }
}

static void add_unread(Inliner *inliner) {
    const Frame *frame = inliner->frame;
    const Variable *d = find(&frame->variables, "D");
    if (d && !d->is_input)
        add_output(inliner, d, d->span);
    for (int i = 0; i < frame->assignments.count; i++) {
        const Variable *variable = frame->assignments.items[i];
        if (variable != d && variable->order == i && !variable->is_read && variable->name[0] != '_')
            add_output(inliner, variable, variable->span);
    }
}

void inline_outputs(Inliner *inliner, const Expression *returned) {
    const Program *program = inliner->program;
    if (returned)
        add_returned(inliner, returned);
    else
        add_unread(inliner);
    for (int i = 0; i < inliner->stores.count; i++) {
        const Port *listed = program_port(program, inliner->stores.items[i]->name);
        if (!listed || !listed->contents)
            add_port(inliner, *inliner->stores.items[i]);
    }

    for (int operand = ARGUMENT_A; !program->writes_product && operand <= ARGUMENT_B; operand++)
        if (inliner->stray_read[operand])
            INLINER_FAIL(inliner, *inliner->stray_read[operand],
                         "'%1$s' can be read only to transform it, as in '%1$s = relu(%1$s)', before accum is used, or "
                         "in a program that writes its product, as in 'accum = A @ B'",
                         program->inputs.items[operand].name);
    if (!program->outputs.count)
        INLINER_FAIL(inliner, returned ? returned->span : inliner->frame->function->span,
                     "the program has no output; assign to D, or return something");
    for (int i = 0; !program->accum.term && i < program->inputs.count; i++) {
        Suggestion suggestion = {program->inputs.items[i].name};
        suggestion_consider(&suggestion, "accum");
        if (suggestion.nearest)
            INLINER_FAIL(inliner, program->inputs.items[i].span, "no output depends on accum%s",
                         suggestion_text(inliner->scope, &suggestion));
    }
    if (!program->accum.term)
        INLINER_FAIL(inliner, program->outputs.items[0].span, "no output depends on accum, the product of A and B");
}
