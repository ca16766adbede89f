// The syntax of the language. The lexer supplies NEWLINE, INDENT and DEDENT as Python's does, and itself refuses the
// parts of Python that have no rule here. Actions build syntax in a scope, and an error jumps out, so nothing needs a
// destructor.

%include {
#include "frontend/parser.h"

#include <stdlib.h>
}

%name           grammar_
%token_prefix   TOKEN_
%extra_context  { Parser *parser }
%token_type     { Token }
%default_type   { Expression * }
%syntax_error   { parser_fail_unexpected(parser); }
%stack_overflow { parser_fail_too_deep(parser); }

// Enough for every operator at each of MAX_NESTING levels of brackets.
%stack_size 8192

%left COMPARISON.
%left BAR.
%left CARET.
%left AMPERSAND.
%left SHIFT.
%left PLUS MINUS.
%left STAR DIVISION AT.
%right TILDE.
%right POWER.
%left LEFT_BRACKET.

program ::= block.

block ::= .
block ::= block line.
block ::= block header body. { syntax_end_function(parser); }

// Functions

header ::= function_name LEFT_PARENTHESIS parameter_list RIGHT_PARENTHESIS COLON.
function_name ::= DEF NAME(name). { syntax_begin_function(parser, name); }
body ::= line.
body ::= NEWLINE INDENT block DEDENT.

parameter_list ::= .
parameter_list ::= parameters.
parameter_list ::= parameters COMMA.
parameters ::= parameter.
parameters ::= parameters COMMA parameter.
parameter ::= NAME(name) annotation(type) default_value(value). { syntax_parameter(parser, name, type, value); }
parameter ::= STAR. { syntax_end_positional(parser); }

annotation(result) ::= . { result = NULL; }
annotation(result) ::= COLON expression(type). { result = type; }
default_value(result) ::= . { result = NULL; }
default_value(result) ::= ASSIGN expression(value). { result = value; }

// Statements

line ::= statements NEWLINE.
line ::= statements SEMICOLON NEWLINE.
statements ::= statement.
statements ::= statements SEMICOLON statement.

statement ::= PASS.
statement ::= values(value). { syntax_bare_value(parser, value); }
statement ::= targets(list) values(value). { syntax_assignment(parser, list, value); }
statement ::= values(name) UPDATE(sign) values(value). { syntax_update(parser, name, sign, value); }
statement ::= expression(name) COLON expression(type). { syntax_annotated(parser, name, type, NULL); }
statement ::= expression(name) COLON expression(type) ASSIGN values(value). {
    syntax_annotated(parser, name, type, value);
}
statement ::= RETURN(word) values(value). { syntax_return(parser, word, value); }
statement ::= RETURN(word). { syntax_return(parser, word, NULL); }

targets(result) ::= values(target) ASSIGN. { result = syntax_tuple(parser, target); }
targets(result) ::= targets(list) values(target) ASSIGN. { result = syntax_append(list, target); }

// One expression, or a tuple without its brackets.
values(result) ::= expression(value). { result = value; }
values(result) ::= items(list). { result = list; }
values(result) ::= items(list) expression(last). { result = syntax_append(list, last); }
items(result) ::= expression(first) COMMA. { result = syntax_tuple(parser, first); }
items(result) ::= items(list) expression(next) COMMA. { result = syntax_append(list, next); }

// Expressions

expression(result) ::= NAME(token). { result = syntax_leaf(parser, token); }
expression(result) ::= NUMBER|STRING|TRUE|FALSE|NONE|ELLIPSIS(token). { result = syntax_leaf(parser, token); }

expression(result) ::= expression(left) COMPARISON(sign) expression(right). {
    result = syntax_comparison(parser, left, sign, right);
}
expression(result) ::= expression(left) BAR(sign) expression(right). {
    result = syntax_binary(parser, left, sign, right);
}
expression(result) ::= expression(left) CARET(sign) expression(right). {
    result = syntax_binary(parser, left, sign, right);
}
expression(result) ::= expression(left) AMPERSAND(sign) expression(right). {
    result = syntax_binary(parser, left, sign, right);
}
expression(result) ::= expression(left) SHIFT(sign) expression(right). {
    result = syntax_binary(parser, left, sign, right);
}
expression(result) ::= expression(left) PLUS|MINUS(sign) expression(right). {
    result = syntax_binary(parser, left, sign, right);
}
expression(result) ::= expression(left) STAR|DIVISION(sign) expression(right). {
    result = syntax_binary(parser, left, sign, right);
}
expression(result) ::= expression(left) AT(sign) expression(right). {
    result = syntax_product(parser, left, sign, right);
}
expression(result) ::= expression(left) POWER(sign) expression(right). {
    result = syntax_binary(parser, left, sign, right);
}
expression(result) ::= PLUS|MINUS|TILDE(sign) expression(operand). [TILDE] {
    result = syntax_unary(parser, sign, operand);
}

expression(result) ::= LEFT_PARENTHESIS(open) contents(inner) RIGHT_PARENTHESIS(close). {
    result = syntax_parenthesised(inner, open, close);
}
expression(result) ::= LEFT_BRACKET(open) contents(inner) RIGHT_BRACKET(close). {
    result = syntax_list(parser, inner, open, close);
}
contents(result) ::= . { result = syntax_tuple(parser, NULL); }
contents(result) ::= values(value). { result = value; }

expression(result) ::= NAME(name) LEFT_PARENTHESIS argument_list(list) RIGHT_PARENTHESIS(close). {
    result = syntax_call(parser, name, list, close);
}
argument_list(result) ::= arguments(list). { result = list; }
argument_list(result) ::= arguments(list) argument(last). { result = syntax_append(list, last); }
arguments(result) ::= . { result = syntax_tuple(parser, NULL); }
arguments(result) ::= arguments(list) argument(next) COMMA. { result = syntax_append(list, next); }
argument(result) ::= expression(value). { result = value; }
argument(result) ::= NAME(name) ASSIGN expression(value). { result = syntax_keyword(parser, name, value); }

expression(result) ::= expression(base) LEFT_BRACKET subscript(inner) RIGHT_BRACKET(close). {
    result = syntax_subscript(parser, base, inner, close);
}
subscript(result) ::= index(only). { result = only; }
subscript(result) ::= indices(list). { result = list; }
subscript(result) ::= indices(list) index(last). { result = syntax_append(list, last); }
indices(result) ::= index(first) COMMA. { result = syntax_tuple(parser, first); }
indices(result) ::= indices(list) index(next) COMMA. { result = syntax_append(list, next); }
index(result) ::= expression(value). { result = value; }
index(result) ::= bound(start) COLON(colon) bound(stop). { result = syntax_slice(parser, colon, start, stop, NULL); }
index(result) ::= bound(start) COLON(colon) bound(stop) COLON bound(step). {
    result = syntax_slice(parser, colon, start, stop, step);
}
bound(result) ::= . { result = NULL; }
bound(result) ::= expression(value). { result = value; }

%code {
void grammar_parse(Parser *parser) {
    yyParser *engine = malloc(sizeof *engine); // large and mostly unused, so not worth the scope's zeroing
    if (!engine)
        fail(parser->scope, EVT_ERROR_MEMORY, "out of memory");
    scope_defer(parser->scope, free, engine);
    grammar_Init(engine, parser);
    do {
        parser_advance(parser);
        grammar_(engine, parser->token.kind, parser->token);
    } while (parser->token.kind != TOKEN_END);
}
}
