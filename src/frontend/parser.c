#include "frontend/parser.h"

#include "ir/dag.h"

#include <string.h>

#define FAIL(parser, span, ...) source_fail((parser)->scope, (parser)->source, span, __VA_ARGS__)

void parser_advance(Parser *parser) {
    parser->previous = parser->token;
    parser->token = lexer_next(&parser->lexer);
}

void parser_fail_unexpected(const Parser *parser) {
    Token token = parser->token;
    const char *text = parser->source->text, *advice = "";
    bool in_brackets = parser->lexer.brackets.count > 0;
    if (token.kind == TOKEN_INDENT)
        FAIL(parser, token.span, "unexpected indentation");
    if (parser->previous.kind == TOKEN_NEWLINE && parser->function->parent && !parser->function->statements.count)
        FAIL(parser, parser->function->span, "'%s' needs an indented body", parser->function->name);
    if (token.span.begin == parser->source->length)
        FAIL(parser, token.span, "unexpected end of input");
    if (token.kind == TOKEN_NEWLINE)
        FAIL(parser, token.span, "unexpected end of line; a statement continues only inside brackets");
    if (token.kind == TOKEN_STRING)
        FAIL(parser, token.span, "unexpected string");
    if (token.kind == TOKEN_ASSIGN && in_brackets)
        advice = "; compare with '==', or close the bracket before it";
    else if (token.kind == TOKEN_NAME || token.kind == TOKEN_NUMBER)
        advice = in_brackets ? "; an operator, a comma or a closing bracket is missing before it"
                             : "; an operator is missing before it";
    else if (token.kind == TOKEN_DIVISION && (parser->previous.kind == TOKEN_NEWLINE || !parser->previous.kind))
        advice = "; a comment begins with '#'";
    else if (token.kind == TOKEN_AT && (parser->previous.kind == TOKEN_NEWLINE || !parser->previous.kind))
        advice = "; a def takes no decorator";
    FAIL(parser, token.span, "unexpected '%.*s'%s", token.span.end - token.span.begin, text + token.span.begin, advice);
}

void parser_fail_too_deep(const Parser *parser) {
    FAIL(parser, parser->token.span, "operators are nested too deeply; split the expression into statements");
}

static const char *name_of(const Parser *parser, Token token) {
    size_t length = (size_t)(token.span.end - token.span.begin);
    return memcpy(NEW(parser->scope, char, length + 1), parser->source->text + token.span.begin, length);
}

static void add_statement(Parser *parser, Statement statement) {
    Function *function = parser->function;
    if (function->has_return && statement.kind != STATEMENT_DEF)
        FAIL(parser, statement.span, "this statement follows a return, so it would never run");
    function->has_return |= statement.kind == STATEMENT_RETURN;
    PUSH(parser->scope, function->statements, statement);
}

void syntax_begin_function(Parser *parser, Token name) {
    Function *function = NEW(parser->scope, Function, 1);
    *function = (Function){name_of(parser, name), name.span, parser->function};
    add_statement(parser, (Statement){STATEMENT_DEF, name.span, .function = function});
    parser->function->last_def = function;
    parser->function = function;
    parser->after_star = false;
}

void syntax_parameter(Parser *parser, Token name, const Expression *annotation, const Expression *default_value) {
    Function *function = parser->function;
    Parameter parameter = {name_of(parser, name), name.span, annotation, default_value};
    if (function->parameters.count > MAX_ARGUMENTS)
        FAIL(parser, name.span, "too many parameters: the limit is %d", MAX_ARGUMENTS + 1);
    for (int i = 0; i < function->parameters.count; i++)
        if (strcmp(function->parameters.items[i].name, parameter.name) == 0)
            FAIL(parser, name.span, "'%s' has two parameters called '%s'", function->name, parameter.name);
    PUSH(parser->scope, function->parameters, parameter);
    function->positional_count += !parser->after_star;
}

void syntax_end_positional(Parser *parser) { parser->after_star = true; }

void syntax_end_function(Parser *parser) { parser->function = parser->function->parent; }

void syntax_bare_value(Parser *parser, const Expression *value) {
    if (value->kind != EXPRESSION_STRING)
        FAIL(parser, value->span, "this value goes nowhere; assign it, as in 'D = ...', or return it");
}

static bool is_sequence(const Expression *expression) {
    return expression->kind == EXPRESSION_TUPLE || expression->kind == EXPRESSION_LIST;
}

static void require_name(const Parser *parser, const Expression *target) {
    if (target->kind == EXPRESSION_SUBSCRIPT)
        FAIL(parser, target->span,
             "part of a tensor can be assigned only in a statement of its own, as in 'Cache[slots] = x'");
    if (target->kind != EXPRESSION_NAME)
        FAIL(parser, target->span, "expected a name to assign to");
}

void syntax_assignment(Parser *parser, const Expression *targets, const Expression *value) {
    const Expression *first = targets->first_child;
    if (targets->child_count == 1 && first->kind == EXPRESSION_SUBSCRIPT) {
        if (first->first_child->kind == EXPRESSION_SUBSCRIPT)
            FAIL(parser, first->span, "a store takes one subscript; join them, as in 'Cache[0, slots] = x'");
        require_name(parser, first->first_child);
        add_statement(parser, (Statement){STATEMENT_STORE, first->span, first, .value = value});
        return;
    }
    for (const Expression *part = expression_first(targets); part != targets; part = expression_next(targets, part)) {
        if (!is_sequence(part->parent))
            require_name(parser, part->parent);
        if (!is_sequence(part) || !part->child_count)
            require_name(parser, part);
    }
    add_statement(parser, (Statement){STATEMENT_ASSIGN, targets->span, targets, .value = value});
}

void syntax_update(Parser *parser, const Expression *target, Token sign, const Expression *value) {
    if (target->kind == EXPRESSION_SUBSCRIPT)
        FAIL(parser, target->span,
             "part of a tensor can be assigned, but not updated; to add at places, write 'D = C + add_along_axis(x, "
             "ids[:, None], size(0, C), dim=0)'");
    require_name(parser, target);
    add_statement(parser, (Statement){STATEMENT_UPDATE, sign.span, target, .value = value, .op = sign.op});
}

void syntax_annotated(Parser *parser, const Expression *target, const Expression *annotation, const Expression *value) {
    require_name(parser, target);
    add_statement(parser, (Statement){STATEMENT_ANNOTATE, target->span, target, annotation, value});
}

void syntax_return(Parser *parser, Token word, const Expression *value) {
    if (!value)
        FAIL(parser, word.span, "'return' needs a value");
    add_statement(parser, (Statement){STATEMENT_RETURN, word.span, .value = value});
}

static Expression *new_expression(Parser *parser, ExpressionKind kind, Span span) {
    if (++parser->expression_count > MAX_STEPS)
        FAIL(parser, span, "the program is too large: the limit is %d steps", MAX_STEPS);
    Expression *expression = NEW(parser->scope, Expression, 1);
    *expression = (Expression){kind, span, span};
    return expression;
}

static void cover(Expression *expression, Span span) {
    if (span.begin < expression->span.begin)
        expression->span.begin = span.begin;
    if (span.end > expression->span.end)
        expression->span.end = span.end;
}

Expression *syntax_append(Expression *parent, Expression *child) {
    *(parent->last_child ? &parent->last_child->next_sibling : &parent->first_child) = child;
    parent->last_child = child;
    parent->child_count++;
    child->parent = parent;
    cover(parent, child->span);
    return parent;
}

Expression *syntax_leaf(Parser *parser, Token token) {
    Expression *leaf = new_expression(parser, EXPRESSION_LITERAL, token.span);
    switch (token.kind) {
    case TOKEN_NAME:
        leaf->kind = EXPRESSION_NAME;
        leaf->name = name_of(parser, token);
        break;
    case TOKEN_STRING:
        leaf->kind = EXPRESSION_STRING;
        break;
    case TOKEN_NONE:
        leaf->kind = EXPRESSION_NONE;
        break;
    case TOKEN_ELLIPSIS:
        leaf->kind = EXPRESSION_ELLIPSIS;
        break;
    case TOKEN_NUMBER:
        leaf->literal = token.literal;
        break;
    default:
        leaf->literal = literal_of_bool(token.kind == TOKEN_TRUE);
    }
    return leaf;
}

static Expression *new_operator(Parser *parser, Op op, Token sign, Expression *first) {
    Expression *result = new_expression(parser, EXPRESSION_OPERATOR, sign.span);
    result->op = op;
    return syntax_append(result, first);
}

Expression *syntax_unary(Parser *parser, Token sign, Expression *operand) {
    Literal *literal = &operand->literal;
    bool is_number = operand->kind == EXPRESSION_LITERAL && literal->type != EVT_BOOL;
    if (sign.kind == TOKEN_TILDE || (sign.kind == TOKEN_MINUS && !is_number))
        return new_operator(parser, sign.kind == TOKEN_TILDE ? OP_INVERT : OP_NEGATIVE, sign, operand);
    if (sign.kind == TOKEN_MINUS) { // a part of the number, so that -2147483648 fits i32
        literal->value = literal->is_whole ? 0 - literal->value : -literal->value;
        literal->whole = -literal->whole;
    }
    cover(operand, sign.span);
    operand->focus = is_number ? operand->span : operand->focus;
    return operand;
}

Expression *syntax_binary(Parser *parser, Expression *left, Token sign, Expression *right) {
    return syntax_append(new_operator(parser, sign.op, sign, left), right);
}

Expression *syntax_product(Parser *parser, Expression *left, Token sign, Expression *right) {
    return syntax_append(syntax_append(new_expression(parser, EXPRESSION_PRODUCT, sign.span), left), right);
}

Expression *syntax_comparison(Parser *parser, Expression *left, Token sign, Expression *right) {
    if (left->kind == EXPRESSION_OPERATOR && op_table[left->op].rule == RULE_TEST && !left->parenthesised)
        FAIL(parser, sign.span, "comparisons cannot be chained; put each in brackets, as in (a < b) & (b < c)");
    return syntax_binary(parser, left, sign, right);
}

Expression *syntax_tuple(Parser *parser, Expression *first) {
    Expression *tuple = new_expression(parser, EXPRESSION_TUPLE, first ? first->span : parser->token.span);
    return first ? syntax_append(tuple, first) : tuple;
}

Expression *syntax_parenthesised(Expression *inner, Token open, Token close) {
    inner->parenthesised = true;
    inner->span = (Span){open.span.begin, close.span.end};
    return inner;
}

Expression *syntax_list(Parser *parser, Expression *inner, Token open, Token close) {
    Expression *list = inner->kind == EXPRESSION_TUPLE && !inner->parenthesised ? inner : syntax_tuple(parser, inner);
    list->kind = EXPRESSION_LIST;
    list->focus = list->span = (Span){open.span.begin, close.span.end};
    return list;
}

Expression *syntax_call(Parser *parser, Token name, Expression *arguments, Token close) {
    for (const Expression *argument = arguments->first_child; argument; argument = argument->next_sibling)
        if (argument->keyword && argument->next_sibling && !argument->next_sibling->keyword)
            FAIL(parser, argument->next_sibling->span, "a positional argument cannot follow a keyword argument");
    arguments->kind = EXPRESSION_CALL;
    arguments->name = name_of(parser, name);
    arguments->focus = name.span;
    arguments->span = (Span){name.span.begin, close.span.end};
    return arguments;
}

Expression *syntax_keyword(Parser *parser, Token name, Expression *value) {
    value->keyword = name_of(parser, name);
    cover(value, name.span);
    return value;
}

Expression *syntax_subscript(Parser *parser, Expression *base, Expression *index, Token close) {
    Expression *subscript = new_expression(parser, EXPRESSION_SUBSCRIPT, (Span){base->span.end, close.span.end});
    return syntax_append(syntax_append(subscript, base), index);
}

Expression *syntax_slice(Parser *parser, Token colon, Expression *start, Expression *stop, Expression *step) {
    Expression *slice = new_expression(parser, EXPRESSION_SLICE, colon.span), *parts[] = {start, stop, step};
    for (int i = 0; i < COUNT_OF(parts); i++)
        syntax_append(slice, parts[i] ? parts[i] : new_expression(parser, EXPRESSION_NONE, colon.span));
    return slice;
}

const Expression *expression_first(const Expression *root) {
    while (root->first_child)
        root = root->first_child;
    return root;
}

const Expression *expression_next(const Expression *root, const Expression *current) {
    if (current == root)
        return NULL;
    return current->next_sibling ? expression_first(current->next_sibling) : current->parent;
}

const Function *syntax_parse(Scope *scope, const Source *source) {
    Function *top = NEW(scope, Function, 1);
    Parser parser = {scope, source, {scope, source}, .function = top};
    grammar_parse(&parser);
    return top;
}
