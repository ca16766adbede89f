/* Runs the syntax once, without values, to make a Program. Shared by the files that do so. */
#pragma once

#include "frontend/program.h"
#include "frontend/syntax.h"
#include "support/suggest.h"

typedef struct Annotation {
    evt_type type;     // EVT_TYPE_UNSET if there is no annotation
    const Term *shape; // or NULL
} Annotation;

typedef struct Variable {
    const char *name;
    Span span; // of its last assignment
    const Term *term;
    evt_type annotated; // its last annotation, if any
    int order;          // of its last assignment in the frame
    bool is_input;      // a parameter of the program, not yet assigned
    bool is_read;       // since its last assignment
} Variable;

/* One run of a def's body, or of the top level. */
typedef struct Frame {
    struct Frame *parent; // where the def was written
    bool is_helper;
    bool is_prelude;
    Map variables, helpers;
    LIST(Variable *) assignments;
    const Function *function;
} Frame;

/* A def that can be called. */
typedef struct Helper {
    const Function *function;
    Frame *home;
    const Term **defaults; // by parameter; NULL until evaluated
    bool is_running;
} Helper;

typedef struct Inliner {
    Scope *scope; // holds the syntax and the frames, and goes when the program is made
    Scope *program_scope;
    Program *program;
    Frame *frame;
    Frame prelude;
    Span prelude_call;         // the user's call that led into the prelude
    LIST(const Term *) stack;  // of operands that wait for their operator
    Map declarations;          // name to Annotation
    Map inputs;                // name to TERM_INPUT
    const Term *operands[2];   // the present values of A and B, or NULL before their first use
    bool may_read[2];          // the statement at hand transforms A, B
    const Span *stray_read[2]; // of A or B, which only a program that writes its product may make
    bool has_assigned_accum;
    Map stored;          // name to Port: the outputs that are written in part
    LIST(Port *) stores; // the same, in order
    bool in_shape;
    int steps, depth;
} Inliner;

/* `span` is in the text being inlined; in the prelude, the user's call stands in for it. */
Span inliner_place(const Inliner *inliner, Span span);
#define INLINER_FAIL(inliner, span, ...)                                                                               \
    source_fail((inliner)->scope, &(inliner)->program->source, inliner_place(inliner, span), __VA_ARGS__)

void inliner_spend(Inliner *inliner, Span span, int steps);
Term *inliner_add(Inliner *inliner, TermKind kind, Span span, const Term *const *operands, int count);

/* Expressions. */
const Term *inline_expression(Inliner *inliner, const Expression *root);
Annotation inline_annotation(Inliner *inliner, const Expression *annotation);
evt_type inline_type(Inliner *inliner, const Expression *expression);

/* Calls. `arguments` has a term for each child of `call`. */
const Term *inline_call(Inliner *inliner, const Expression *call, const Term *const *arguments);
bool call_expects_type(Inliner *inliner, const Expression *argument);
void helpers_define(Inliner *inliner);
void helper_settle_defaults(Inliner *inliner, const Function *function);

/* Names. */
Frame *frame_create(Inliner *inliner, Frame *parent, const Function *function);
Variable *name_find(const Inliner *inliner, const char *name);
const Term *name_read(Inliner *inliner, const char *name, Span span);
bool name_is_reserved(const char *name);
int name_operand(const char *name); // ARGUMENT_A, ARGUMENT_B or -1
void name_assign(Inliner *inliner, const char *name, Span span, const Term *value, Annotation annotation);
void name_declare(Inliner *inliner, const char *name, Span span, Annotation annotation);
void name_bind_parameter(Inliner *inliner, const Parameter *parameter, const Term *value);
void name_bind_input(Inliner *inliner, const Parameter *parameter);
Annotation name_declaration(const Inliner *inliner, const char *name);

/* The product, written out. */
const Term *inline_product(Inliner *inliner, Span span, const Term *const *operands, int count);

/* Outputs that are written in part. Their names are found before anything is inlined. */
void stores_find(Inliner *inliner, const Function *function);
Port *store_find(const Inliner *inliner, const char *name);
void inline_store(Inliner *inliner, const Statement *statement);

/* Runs the statements of the current frame, and gives what it returns, not yet evaluated, or NULL. */
const Expression *inline_body(Inliner *inliner, const Function *skipped_def);

/* Settles the outputs from `returned`, or from the current frame if that is NULL. */
void inline_outputs(Inliner *inliner, const Expression *returned);

void inline_program(Scope *scope, Scope *scratch, Program *program, const Function *top);
