/* What every step of planning shares: the DAG, where its values live, and the kernels so far. */
#pragma once

#include "codegen/scalar/source.h"
#include "codegen/scalar/view.h"
#include "plan/plan.h"

/* One element, or in the product's kernel one patch or group, on its way to memory. */
typedef struct Store {
    const Buffer *buffer;
    const Index *offset;
    const Expr *value;
    const Shape *shape; // with `at`, the element of the tensor; NULL for partial results and prepared operands
    Tuple at;
    const Expr *window; // the product's columns that it covers, or NULL for all; in a kernel of rows, its step or NULL
    int group;          // it is stored once for this many columns, or WHOLE_TILE
    const Expr *when;   // NULL, or else it is dropped unless this holds
    const Expr *block;  // NULL, or a test of the column that is the same throughout a patch, which it must pass too
} Store;
typedef LIST(Store) StoreList;

enum { WHOLE_TILE = 0 };

/* The same stores for each value of `element`. */
typedef struct GeneralKernel {
    const char *purpose;
    const Expr *element;
    StoreList stores;
    bool stores_vectors; // they come in runs of 16 aligned bytes
    bool takes_rows;     // each element is a row, which a team reduces and then stores step by step
} GeneralKernel;
typedef LIST(GeneralKernel) GeneralKernelList;

/* Where kernels find a node that they do not compute from its operands. */
typedef struct Residence {
    const Buffer *buffer; // the whole value
    bool from_product;    // the product's kernel writes `buffer`
    const char *reason;   // why it has a buffer, if that is only to keep kernels short
    int computations;     // so far, over all kernels and indices

    /* Or partial results, [slots, the node's elements], which the node's reducer still has to combine. */
    const Buffer *partials, *partial_positions;
    Size slots;

    /* For a NODE_SCATTER, by line of its places: its terms in the falling order of those, and for each place, and one
     * more, how many terms have that or a later one. */
    const Buffer *order, *bounds;
} Residence;

/* An output, or one of the statements that write a part of it. */
typedef struct Write {
    const Node *value;
    const Buffer *buffer;
    const Node *store; // NULL for a whole output
    bool is_ordered;   // it may meet another such statement
} Write;

/* See quantising.h. All NULL for any other operand. */
typedef struct Quantising {
    const Node *values, *scales;
    const Buffer *scales_buffer;
    Size rows;
} Quantising;

typedef struct Lowering {
    Scope *scope;
    Sizes *sizes;
    Exprs exprs;
    Plan *plan;
    const Dag *dag;
    const evt_tensor *tensors;
    const evt_options *options;
    ProductView view;
    bool has_product; // or else accum is empty or zero
    Buffer *arguments;
    Source sources[2]; // of the product's operands
    Quantising quantisings[2];
    LIST(Write) writes;
    bool spares_outputs; // no kernel may read one back
    bool defers_rows;    // the product's kernel finishes no reduction over whole rows
    LIST(Buffer *) temporaries;
    int unrolled_exprs; // so far, in the loops of general kernels

    // By node id.
    const MathForm *forms;
    bool *needs_accum;
    int *heights; // the longest chain of operands below it
    Residence *residences;
} Lowering;

/* `dag` is optimised. Records guards that the tensors have their nodes' shapes. */
Lowering *lowering_create(Scope *scope, Plan *plan, const evt_tensor *tensors, const evt_options *options,
                          const ProductView *view);

Size lowering_literal(const Lowering *lowering, int64_t value);
Size lowering_processors(const Lowering *lowering); // of the device that a launch finds
const Buffer *lowering_temporary(Lowering *lowering, const char *name, evt_type type, Size count);
Store lowering_store(Lowering *lowering, const Buffer *buffer, const Shape *shape, const Tuple *at, const Expr *value);

/* Whether `elements` of the buffer make a multiple of `bytes`, and whether it starts on one, as far as the options
 * let a kernel assume. */
bool lowering_aligned(const Lowering *lowering, const Buffer *buffer, Size elements, int bytes);
bool lowering_starts_aligned(const Lowering *lowering, const Buffer *buffer, int bytes);

/* "'Z'" or "a reshape", for notes. */
const char *node_description(Scope *scope, const Node *node);

/* `prefix` and the user's name as an identifier, as in "t2_bias". */
const char *safe_identifier(Scope *scope, const char *prefix, int number, const char *name);

/* The values and addresses of the stores. */
ExprList stores_reachable(Lowering *lowering, const StoreList *stores);

/* Adds a line to what `explain` prints, unless it is there. */
void plan_note(Lowering *lowering, const char *note);

static inline int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }
