/* What the files of the gradient pass share. It adds the gradients' nodes to the DAG, and then cuts programs from it.
 */
#pragma once

#include "gradient/gradient.h"
#include "ir/build.h"

/* A mark is a broadcast to its operand's own shape, told apart by `argument`: one of these, or its rule's place plus 1.
 * MARK_ZEROS is on a gradient that reads no seed. It must not be taken for a value of the forward call, which does not
 * know which outputs will get gradients. */
enum { MARK_ROUGH = -1, MARK_ZEROS = -2, MARK_DETACHED = -3 };

static inline bool node_is_mark(const Node *node) { return node->kind == NODE_BROADCAST && node->argument; }
static inline bool node_is_placeholder(const Node *node) { return node->kind == NODE_ARGUMENT && node->argument < 0; }

static inline const Node *store_contents(const Node *store) {
    while (store->kind == NODE_STORE)
        store = store->operands[STORE_BEFORE];
    return store;
}

typedef LIST(const Node *) Nodes;

/* A gradient has its value's shape, and any float type. */
typedef struct Flow {
    const Node *value, *gradient;
} Flow;
typedef LIST(Flow) Flows;

/* gradient_sweep.c: the gradients of the first `count` nodes, by id, or NULL where none arrives. Nothing flows into a
 * node that is not `active`, or through accum. A seed's gradient may be broadcast from its value. */
const Node **gradient_sweep(Dag *dag, const bool *active, int count, const Flows *seeds);
const Node *gradient_unpermuted(Dag *dag, const Node *permutation, const Node *value);
const Node *gradient_zeros(Dag *dag, const Shape *shape);
const Node *gradient_add(Dag *dag, const Node *left, const Node *right); // either may be NULL

/* gradient_rules.c: what one operand gets of the gradient of a map or a reduction, before it is summed or spread. */
const Node *gradient_of_map(Dag *dag, const Node *node, int operand, const Node *gradient);
const Node *gradient_of_reduction(Dag *dag, const Node *node, const Node *gradient);

/* gradient_slices.c: what a node gets from its slices. */
const Node *gradient_of_slices(Dag *dag, const Node *whole, const Flows *slices);

/* layout.c: which gradients are computed as their transposes. */
typedef struct Layouts {
    bool *inputs;     // by argument
    bool products[2]; // by operand
} Layouts;
Layouts gradient_choose_layouts(const Dag *dag, const Problem *problem);

/* sizes.c: those that a step's nodes use, and that follow neither from its accum nor from its inputs. */
typedef LIST(Size) SizeList;
SizeList gradient_find_missing_sizes(const Dag *step);

/* Where a program finds a node, instead of computing it: the node itself, or a cast or rearrangement of it. */
typedef struct Holders {
    Map nodes, permutations; // by id
} Holders;
const Node *holder_of(const Holders *holders, const Node *node);          // NULL if there is none
const Node *holder_permutation(const Holders *holders, const Node *node); // the one to undo, or NULL
void holder_set(Holders *holders, const Node *node, const Node *holder);

/* gradient_saved.c: gives holders to the nodes that cut `roots` off from accum with the fewest new bytes. A rough value
 * may be held in `rough_type`, unless that is unset. */
void gradient_choose_holders(Dag *dag, const Nodes *roots, evt_type rough_type, Holders *holders);

/* gradient_text.c. By id, the nodes that `roots` read, as far as those that have holders. */
bool *gradient_find_needed(const Dag *dag, const Nodes *roots, const Holders *holders);
const char *gradient_print_forward(const Dag *dag, const Nodes *saved);

typedef struct StepRequest {
    const Node *product; // the placeholder that is accum in a product's step, else NULL
    evt_type operand_type;
    Nodes results;
    const Map *names; // of the results and placeholders, by id

    /* Unless these are NULL, the step writes its product out: what it multiplies, and what it gets as A and B. */
    const Node *factors[2], *operands[2];
    const Node *offsets; // NULL unless that product is ragged
} StepRequest;

/* factors.c: what the step for A or B multiplies. */
const Node *gradient_transposed(Dag *dag, const Node *node);
bool gradient_joins_batches(const Dag *dag, int operand); // all batches share B, so their rows join the product's sum

/* The input that supplies `other`, the operand that the step for `operand` reads, or NULL if there is none. Unless that
 * is `other` itself, it has the step write its product out, so that `other` need not be computed beforehand. A ragged
 * product is always written out, and `other` stands in for a missing input. */
const Node *gradient_write_product(Dag *dag, int operand, const Node *other, bool is_transposed, StepRequest *request);

/* Fills the step's text, inputs and outputs. Returns the shape of its accum. */
Shape gradient_print_step(Dag *dag, const StepRequest *request, const Holders *holders, GradientStep *step);
