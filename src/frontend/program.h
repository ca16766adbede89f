/* A program with its names resolved and its helpers inlined: a list of terms, each after its operands. It has no shapes
 * yet, so building a DAG from it is one loop for each problem. */
#pragma once

#include "frontend/frontend.h"
#include "frontend/literal.h"
#include "ir/convolution.h"

#define GEMM_LETTERS "lmnk"

typedef enum TermKind {
    TERM_LITERAL,
    TERM_NONE,
    TERM_ELLIPSIS,
    TERM_TUPLE,
    TERM_LIST,
    TERM_SLICE,     // start, stop and step
    TERM_LETTER,    // in a declared shape; an operand is its meaning in problems that lack the letter
    TERM_INPUT,     // A, B or an input, by its number
    TERM_TRANSFORM, // the new value of A or B, by its number, from the old one and what was assigned
    TERM_ACCUM,     // of the last values of A and B, or of what the program multiplies
    TERM_CONTENTS,  // of an output that is written in part
    TERM_STORE,     // its contents, that output so far, a subscript, and the value for it
    TERM_PRIMITIVE,
    TERM_BUILTIN, // an operand for each parameter, None where it was left out
    TERM_SUBSCRIPT,
    TERM_UNPACK, // item `number` of a tuple that must have `count`
    TERM_CAST,   // a call of cast
    TERM_FIELDS, // a call of unpack: its words, and dim or None
    TERM_ANNOTATE,
    TERM_CHECK_SHAPE, // fails unless its first operand has its second for a shape
    TERM_SEED,        // stands for its operand's gradient
    TERM_RULE,        // a call of a prelude function, with its gradient rule
} TermKind;

/* The further operands of a TERM_ACCUM that calls matmul, None where they were left out. */
enum { MATMUL_OFFSETS = 2, MATMUL_SCALES, MATMUL_BLOCK = MATMUL_SCALES + 2, MATMUL_PARAMETERS };

/* The operands of TERM_RULE. The gradients are those of the first arguments. */
enum { RULE_RESULT, RULE_SEED, RULE_GRADIENTS, RULE_ARGUMENTS };

typedef struct Term {
    int id; // its place in Program.terms
    TermKind kind;
    Span span;        // in the user's text, even if the prelude made the term
    const char *name; // the first that the user gave it, or NULL
    int operand_count;
    const struct Term **operands;
    union {
        Literal literal;
        char letter;
        Op op;
        const struct Builtin *builtin;
        struct {
            int number, count;
            evt_type type; // of a cast, unpack, annotation or transform; a transform's may be unset
        };
    };
} Term;

/* A name that a tensor can be bound to, or accum. */
typedef struct Port {
    const char *name;
    Span span;
    evt_type type;     // that the program fixes, or EVT_TYPE_UNSET
    const Term *shape; // that it declares for an input or for contents, or NULL
    const Term *term;
    bool is_seed;         // an input that reaches `random`
    const Term *contents; // of an output that is written in part
} Port;

struct Program {
    Source source;
    LIST(Term *) terms;
    LIST(Port) inputs; // A and B first
    LIST(Port) outputs;
    Port accum;
    bool writes_product;
    bool is_in_steps; // see frontend_parse_steps
    bool has_rules;   // see frontend_with_rules
};

/* Among the inputs, the outputs and accum; NULL if it is none of them. */
const Port *program_port(const Program *program, const char *name);
