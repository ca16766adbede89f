/* An input that is bound in another layout than the program reads, as a prepared one may be. In a DAG, views and
 * shifts between the argument and its uses give back the original. A repacking describes itself in full, so one that
 * another version wrote still gives the right values. */
#pragma once

#include "ir/dag.h"

/* Both layouts hold the same matrices, of these axes. The repacked ones may be padded at the end of each. */
enum { MATRIX_LAYER, MATRIX_COLUMN, MATRIX_DEPTH, MATRIX_RANK };

/* (position along `axis` / stride) % radix */
typedef struct MatrixDigit {
    int64_t axis, stride, radix;
} MatrixDigit;

/* The digits of a dense tensor's elements, outermost first. */
typedef struct Arrangement {
    int64_t count;
    MatrixDigit digits[EVT_MAX_RANK];
} Arrangement;

struct Repacking {
    evt_tensor original; // without data. Its strides only tell tunings apart
    evt_type unit;       // of the matrices: the original's own, or that of its fields
    evt_type type;       // of the repacked vector, each of whose elements has one unit or, if `is_joined`, is full
    bool is_joined;
    Arrangement before, after; // of the units, in C order
};
typedef LIST(Repacking) Repackings;

/* Whether each layout has every unit exactly once. */
bool repacking_is_sound(const Repacking *repacking);
int64_t arrangement_extent(const Arrangement *arrangement, int axis);

/* Without data. */
evt_tensor repacked_tensor(const Repacking *repacking);

/* One word of evt_options.repacked, and all of that, which may be NULL. */
const char *repacking_text(Scope *scope, const Repacking *repacking);
Repackings repackings_parse(Scope *scope, const char *text);

/* NULL if there is none. */
const Repacking *repacking_of(const Repackings *repackings, const char *name);

/* Adds the input in the original layout, and gives it repacked. */
const Node *dag_repack_input(Dag *dag, int number, const Repacking *repacking);

/* Adds the repacked input, and gives the original, as a node whose `restores` is set. */
const Node *dag_restore_input(Dag *dag, int number, const Repacking *repacking);
