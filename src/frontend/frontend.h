/* From text to a DAG, in two steps: syntax has no shapes, and a DAG is built from it for each problem. */
#pragma once

#include "ir/problem.h"

typedef struct Program Program;

/* Copies `name` and `text`. The result never changes, so threads may share it. */
const Program *frontend_parse(Scope *scope, const char *name, const char *text, size_t length);

/* For text that has a statement for each node. Any statement may read A and B, so the caller must see to it that they
 * reach nothing but their transforms. The caller may relabel the ports. */
Program *frontend_parse_steps(Scope *scope, const char *name, const char *text, size_t length);

/* The same program, whose DAGs also hold the prelude's gradient rules, and serve only dag_gradient. */
const Program *frontend_with_rules(Scope *scope, const Program *program);

/* The program as written, with helpers inlined and every type and shape settled. Keeps no pointer to its inputs. */
Dag *frontend_build(Scope *scope, const Program *program, const Problem *problem);

/* The type that the program itself fixes for A, B, accum, an input or an output: by a declaration, an annotation or an
 * outermost cast. An undeclared input that is given to `random` counts as i32. Otherwise EVT_TYPE_UNSET. */
evt_type frontend_declared_type(const Program *program, const char *name);

/* All that a caller gives: A, B, the inputs, and the outputs that are written in part. */
const char *const *frontend_input_names(Scope *scope, const Program *program, int *count);

/* Whether it is an output of which the program writes only some places, so that the caller must bring it. */
bool frontend_is_stored(const Program *program, const char *name);

/* Whether the program says what is multiplied, and then whether it declares that input's shape. */
bool frontend_writes_product(const Program *program);
bool frontend_declares_shape(const Program *program, const char *name);

/* Whether it is an undeclared input that is given to `random`, and so may be an i64 as well as an i32. */
bool frontend_is_open_seed(const Program *program, const char *name);

/* See evt_program_types_operand. */
bool frontend_types_operand(Scope *scope, const Program *program, const char *name);
