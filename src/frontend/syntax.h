/* The program as it was written. No name is resolved yet. */
#pragma once

#include "frontend/literal.h"
#include "ir/op.h"

typedef enum ExpressionKind {
    EXPRESSION_NAME,
    EXPRESSION_LITERAL,
    EXPRESSION_STRING,
    EXPRESSION_NONE,
    EXPRESSION_ELLIPSIS,
    EXPRESSION_OPERATOR,
    EXPRESSION_PRODUCT,
    EXPRESSION_CALL,
    EXPRESSION_TUPLE,
    EXPRESSION_LIST,
    EXPRESSION_SUBSCRIPT, // the base, then an index or a tuple of them
    EXPRESSION_SLICE,     // start, stop and step, each of which may be None
} ExpressionKind;

/* A long sum is a deep tree, so there are links enough to walk one without recursion. */
typedef struct Expression {
    ExpressionKind kind;
    Span span;
    Span focus; // what an error in this very operation underlines: an operator's sign, a function's name
    struct Expression *parent, *first_child, *last_child, *next_sibling;
    int child_count;
    bool parenthesised;
    const char *name;    // EXPRESSION_NAME, EXPRESSION_CALL
    const char *keyword; // of an argument that is given by name
    Literal literal;     // EXPRESSION_LITERAL
    Op op;               // EXPRESSION_OPERATOR
} Expression;

typedef enum StatementKind {
    STATEMENT_ASSIGN,   // each child of `target` gets the value
    STATEMENT_UPDATE,   // target += value
    STATEMENT_ANNOTATE, // an assignment with an annotation or, without a value, a declaration
    STATEMENT_STORE,    // `target` is a subscript of a name
    STATEMENT_RETURN,
    STATEMENT_DEF,
} StatementKind;

typedef struct Statement {
    StatementKind kind;
    Span span;
    const Expression *target, *annotation, *value;
    Op op;                           // STATEMENT_UPDATE
    const struct Function *function; // STATEMENT_DEF
} Statement;

typedef struct Parameter {
    const char *name;
    Span span;
    const Expression *annotation, *default_value; // or NULL
} Parameter;

/* A def, or the top level. */
typedef struct Function {
    const char *name;
    Span span;
    struct Function *parent;
    LIST(Parameter) parameters;
    int positional_count; // the other parameters follow a '*'
    LIST(Statement) statements;
    const struct Function *last_def; // among the statements
    bool has_return;
} Function;

const Function *syntax_parse(Scope *scope, const Source *source);

/* Walks `root` with every expression after its children. The walk ends with NULL. */
const Expression *expression_first(const Expression *root);
const Expression *expression_next(const Expression *root, const Expression *current);
