/* What the grammar's actions call. */
#pragma once

#include "frontend/lexer.h"
#include "frontend/syntax.h"

typedef struct Parser {
    Scope *scope;
    const Source *source;
    Lexer lexer;
    Token token, previous;
    Function *function; // the one whose statements are being read
    bool after_star;    // among its parameters
    int expression_count;
} Parser;

/* Feeds every token to the grammar. */
void grammar_parse(Parser *parser);

void parser_advance(Parser *parser);
_Noreturn void parser_fail_unexpected(const Parser *parser);
_Noreturn void parser_fail_too_deep(const Parser *parser);

void syntax_begin_function(Parser *parser, Token name);
void syntax_parameter(Parser *parser, Token name, const Expression *annotation, const Expression *default_value);
void syntax_end_positional(Parser *parser);
void syntax_end_function(Parser *parser);

void syntax_bare_value(Parser *parser, const Expression *value);
void syntax_assignment(Parser *parser, const Expression *targets, const Expression *value);
void syntax_update(Parser *parser, const Expression *target, Token sign, const Expression *value);
void syntax_annotated(Parser *parser, const Expression *target, const Expression *annotation, const Expression *value);
void syntax_return(Parser *parser, Token word, const Expression *value);

Expression *syntax_leaf(Parser *parser, Token token);
Expression *syntax_unary(Parser *parser, Token sign, Expression *operand);
Expression *syntax_binary(Parser *parser, Expression *left, Token sign, Expression *right);
Expression *syntax_product(Parser *parser, Expression *left, Token sign, Expression *right);
Expression *syntax_comparison(Parser *parser, Expression *left, Token sign, Expression *right);
Expression *syntax_tuple(Parser *parser, Expression *first); // which may be NULL
Expression *syntax_append(Expression *parent, Expression *child);
Expression *syntax_parenthesised(Expression *inner, Token open, Token close);
Expression *syntax_list(Parser *parser, Expression *inner, Token open, Token close);
Expression *syntax_call(Parser *parser, Token name, Expression *arguments, Token close);
Expression *syntax_keyword(Parser *parser, Token name, Expression *value);
Expression *syntax_subscript(Parser *parser, Expression *base, Expression *index, Token close);
Expression *syntax_slice(Parser *parser, Token colon, Expression *start, Expression *stop, Expression *step);
