/* Expressions, statements and the program as a whole. Only calls of helpers and unpacking recurse, to MAX_NESTING. */
#include "frontend/builtins.h"
#include "frontend/inliner.h"

#include <string.h>

Span inliner_place(const Inliner *inliner, Span span) {
    return inliner->frame->is_prelude ? inliner->prelude_call : span;
}

void inliner_spend(Inliner *inliner, Span span, int steps) {
    inliner->steps += steps;
    if (inliner->steps > MAX_STEPS)
        INLINER_FAIL(inliner, span, "the program is too large: the limit is %d steps after inlining", MAX_STEPS);
}

Term *inliner_add(Inliner *inliner, TermKind kind, Span span, const Term *const *operands, int count) {
    Scope *scope = inliner->program_scope;
    Term *term = NEW(scope, Term, 1);
    term->id = inliner->program->terms.count;
    term->kind = kind;
    term->span = inliner_place(inliner, span);
    term->operand_count = count;
    term->operands = count ? scope_copy(scope, operands, (size_t)count, sizeof(Term *)) : NULL;
    PUSH(scope, inliner->program->terms, term);
    return term;
}

static const Term *inline_operation(Inliner *inliner, const Expression *expression, const Term *const *operands) {
    static const TermKind kinds[] = {
        [EXPRESSION_LITERAL] = TERM_LITERAL,     [EXPRESSION_NONE] = TERM_NONE,   [EXPRESSION_ELLIPSIS] = TERM_ELLIPSIS,
        [EXPRESSION_OPERATOR] = TERM_PRIMITIVE,  [EXPRESSION_TUPLE] = TERM_TUPLE, [EXPRESSION_LIST] = TERM_LIST,
        [EXPRESSION_SUBSCRIPT] = TERM_SUBSCRIPT, [EXPRESSION_SLICE] = TERM_SLICE,
    };
    if (expression->kind == EXPRESSION_CALL)
        return inline_call(inliner, expression, operands);
    if (expression->kind == EXPRESSION_PRODUCT)
        return inline_product(inliner, expression->focus, operands, 2);
    if (expression->kind == EXPRESSION_NAME)
        return name_read(inliner, expression->name, expression->focus);
    if (expression->kind == EXPRESSION_STRING)
        INLINER_FAIL(inliner, expression->span, "a string is not a value; write names and types without quotes");
    Term *term = inliner_add(inliner, kinds[expression->kind], expression->focus, operands, expression->child_count);
    if (term->kind == TERM_LITERAL)
        term->literal = expression->literal;
    else if (term->kind == TERM_PRIMITIVE)
        term->op = expression->op;
    return term;
}

const Term *inline_expression(Inliner *inliner, const Expression *root) {
    for (const Expression *part = expression_first(root); part; part = expression_next(root, part)) {
        inliner_spend(inliner, part->focus, 1);
        int base = inliner->stack.count - part->child_count;
        const Term *term = NULL;
        if (!call_expects_type(inliner, part))
            term = inline_operation(inliner, part, part->child_count ? inliner->stack.items + base : NULL);
        inliner->stack.count = base;
        PUSH(inliner->scope, inliner->stack, term);
    }
    return inliner->stack.items[--inliner->stack.count];
}

evt_type inline_type(Inliner *inliner, const Expression *expression) {
    static const char types[] = "one of"
#define TYPE(enumerator, name, ...) " " name
#include "support/types.def"
#undef TYPE
        ;
    if (expression->kind != EXPRESSION_NAME)
        INLINER_FAIL(inliner, expression->span, "expected a type%s, %s",
                     expression->kind == EXPRESSION_STRING ? ", without quotes" : "", types);
    evt_type type = type_from_name(expression->name);
    if (!type)
        INLINER_FAIL(inliner, expression->focus, "unknown type '%s'; write %s", expression->name, types);
    return type;
}

Annotation inline_annotation(Inliner *inliner, const Expression *annotation) {
    if (!annotation)
        return (Annotation){0};
    if (annotation->kind != EXPRESSION_SUBSCRIPT)
        return (Annotation){inline_type(inliner, annotation)};
    Annotation result = {inline_type(inliner, annotation->first_child)};
    bool was_in_shape = inliner->in_shape;
    inliner->in_shape = true;
    result.shape = inline_expression(inliner, annotation->last_child);
    inliner->in_shape = was_in_shape;
    return result;
}

static void assign(Inliner *inliner, const Expression *target, const Term *value) {
    inliner_spend(inliner, target->span, 1);
    if (target->kind == EXPRESSION_NAME) {
        name_assign(inliner, target->name, target->focus, value, (Annotation){0});
        return;
    }
    bool is_known = value->kind == TERM_TUPLE && value->operand_count == target->child_count;
    int number = 0;
    for (const Expression *child = target->first_child; child; child = child->next_sibling, number++) {
        Term *item = is_known ? NULL : inliner_add(inliner, TERM_UNPACK, target->span, &value, 1);
        if (item) {
            item->number = number;
            item->count = target->child_count;
        }
        assign(inliner, child, item ? item : value->operands[number]);
    }
}

/* A and B may be read by a statement that assigns to nothing else. */
static void permit_operands(Inliner *inliner, const Expression *target) {
    bool named[2] = {false, false};
    for (const Expression *part = expression_first(target); part; part = expression_next(target, part)) {
        if (part->kind != EXPRESSION_NAME)
            continue;
        int operand = name_operand(part->name);
        if (operand < 0)
            return;
        named[operand] = true;
    }
    memcpy(inliner->may_read, named, sizeof named);
}

static void inline_update(Inliner *inliner, const Statement *statement) {
    const Expression *target = statement->target;
    const Term *operands[] = {name_read(inliner, target->name, target->focus), NULL};
    const Variable *variable = name_find(inliner, target->name);
    if (variable ? variable->is_input : operands[0]->kind == TERM_INPUT && name_operand(target->name) < 0)
        INLINER_FAIL(inliner, statement->span,
                     "'%s' is an input, and this would not update the caller's tensor; assign the result to a new name",
                     target->name);
    operands[1] = inline_expression(inliner, statement->value);
    Term *updated = inliner_add(inliner, TERM_PRIMITIVE, statement->span, operands, 2);
    updated->op = statement->op;
    assign(inliner, target, updated);
}

static void inline_assignment(Inliner *inliner, const Statement *statement) {
    const Expression *target = statement->target;
    Annotation annotation = inline_annotation(inliner, statement->annotation);
    if (!statement->value) {
        name_declare(inliner, target->name, target->focus, annotation);
        return;
    }
    const Term *value = inline_expression(inliner, statement->value);
    if (statement->annotation)
        name_assign(inliner, target->name, target->focus, value, annotation);
    for (const Expression *each = target->first_child; each; each = each->next_sibling)
        assign(inliner, each, value);
}

const Expression *inline_body(Inliner *inliner, const Function *skipped_def) {
    const Function *function = inliner->frame->function;
    bool is_program = !inliner->frame->is_helper;
    helpers_define(inliner);
    for (int i = 0; i < function->statements.count; i++) {
        const Statement *statement = &function->statements.items[i];
        if (statement->kind == STATEMENT_RETURN)
            return statement->value;
        if (statement->kind == STATEMENT_DEF) {
            if (statement->function != skipped_def)
                helper_settle_defaults(inliner, statement->function);
            continue;
        }
        if (is_program)
            permit_operands(inliner, statement->target);
        if (statement->kind == STATEMENT_STORE)
            inline_store(inliner, statement);
        else if (statement->kind == STATEMENT_UPDATE)
            inline_update(inliner, statement);
        else
            inline_assignment(inliner, statement);
        if (is_program)
            memset(inliner->may_read, 0, sizeof inliner->may_read);
    }
    return NULL;
}

static bool is_product(const Expression *part) {
    return part->kind == EXPRESSION_PRODUCT || (part->kind == EXPRESSION_CALL && strcmp(part->name, "matmul") == 0);
}

/* The last def, unless the top level reads accum, multiplies, calls that def or returns. */
static const Function *find_program_def(const Function *top) {
    if (!top->last_def || top->has_return)
        return NULL;
    for (int i = 0; i < top->statements.count; i++) {
        const Expression *root = top->statements.items[i].value;
        for (const Expression *part = root ? expression_first(root) : NULL; part; part = expression_next(root, part))
            if (is_product(part) ||
                (part->name && strcmp(part->name, part->kind == EXPRESSION_CALL ? top->last_def->name : "accum") == 0))
                return NULL;
    }
    return top->last_def;
}

/* Marks the inputs that reach `random`, directly or through operations that keep integers. */
static void find_seeds(Scope *scope, Program *program) {
    bool *is_seed = NEW(scope, bool, program->terms.count);
    for (int id = program->terms.count - 1; id >= 0; id--) {
        const Term *term = program->terms.items[id];
        bool passes_on = term->kind == TERM_BUILTIN && term->builtin->takes_seed;
        if (is_seed[id] && term->kind == TERM_PRIMITIVE) {
            TypeRule rule = op_table[term->op].rule;
            passes_on = rule == RULE_PROMOTED || rule == RULE_BITWISE || rule == RULE_INTEGER;
        }
        for (int i = 0; passes_on && i < term->operand_count; i++)
            is_seed[term->operands[i]->id] = true;
        if (term->kind == TERM_INPUT)
            program->inputs.items[term->number].is_seed = is_seed[id];
    }
}

void inline_program(Scope *scope, Scope *scratch, Program *program, const Function *top) {
    Inliner inliner = {scratch,
                       scope,
                       program,
                       .prelude = {.is_helper = true, .is_prelude = true},
                       .declarations = {scratch},
                       .inputs = {scratch},
                       .stored = {scratch}};
    inliner.prelude.helpers.scope = scratch;
    inliner.frame = frame_create(&inliner, NULL, top);
    if (!top->statements.count)
        INLINER_FAIL(&inliner, top->span, "the program is empty; the simplest is 'D = accum'");
    PUSH(scope, program->inputs, (Port){"A"});
    PUSH(scope, program->inputs, (Port){"B"});
    program->accum.name = "accum";

    const Function *def = find_program_def(top);
    stores_find(&inliner, top);
    if (def)
        stores_find(&inliner, def);
    const Expression *returned = inline_body(&inliner, def);
    if (def) {
        inliner.frame = frame_create(&inliner, inliner.frame, def);
        for (int i = 0; i < def->parameters.count; i++)
            name_bind_input(&inliner, &def->parameters.items[i]);
        returned = inline_body(&inliner, NULL);
    }
    inline_outputs(&inliner, returned);
    find_seeds(scratch, program);
}
