/* The scalar code of kernels. An Expr is one element's value, and an Index is a position or an address.
 * Both are interned, so equal ones are one object, and an Expr's operands have lower ids. */
#pragma once

#include "ir/accuracy.h"
#include "plan/launch_data.h"

typedef struct Expr Expr;

/* A digit of a variable, (variable / stride) % radix, times a weight. */
typedef struct Digit {
    const Expr *variable;
    Size stride, radix, weight;
    int64_t is_top; // no digit lies above it, so the modulo is not needed
} Digit;

/* A constant plus terms, which are ordered by variable and then by stride. Views only rearrange digits, so what an
 * address depends on, and whether it is contiguous, can be read off its terms. */
typedef struct Index {
    Size constant;
    int64_t count;
    Digit terms[];
} Index;

/* An index for each axis of a node. */
typedef struct Tuple {
    const Index *axes[EVT_MAX_RANK];
} Tuple;

/* Memory that kernels read or write: an argument, or a dense part of the workspace. */
typedef struct Buffer {
    const char *label; // an identifier that collides with nothing in kernels/
    const char *name;  // for people
    evt_type type;
    int argument; // or WORKSPACE
    Size strides[EVT_MAX_RANK];
    Size count, offset; // in the workspace: elements, and bytes from its start
    bool is_fixed;      // it is prepared, or follows from what is
} Buffer;

/* The coordinates that a kernel iterates over. */
typedef enum Coordinate {
    COORDINATE_BATCH, // the product's kernel
    COORDINATE_ROW,
    COORDINATE_COLUMN,
    COORDINATE_ROW_GROUP,
    COORDINATE_COLUMN_TILE,
    COORDINATE_ELEMENT, // the general kernel
    COORDINATE_STEP,    // its loop over a reduction
    COORDINATE_COUNT
} Coordinate;

typedef enum Reach {
    REACH_LOOP,   // the general kernel's steps
    REACH_GROUP,  // `group` adjacent columns
    REACH_ROW,    // a tile's columns
    REACH_COLUMN, // a warpgroup's rows
    REACH_TILE,   // both
} Reach;

typedef struct Contribution {
    const Expr *value, *position; // beside an extreme, where it is or what it sums to; else NULL
} Contribution;

typedef struct KernelReduction {
    Reducer reducer;
    Reach reach;
    int group;
    int count;         // if not 0, it keeps so many of the greatest elements, which EXPR_PICKED reads
    const Expr *over;  // the step variable, or the window of columns that count
    const Expr *steps; // NULL, or how many of that variable's values it takes, which is usually about `usual_steps`
    Size usual_steps;
    bool is_lookup;     // it only finds one element
    bool spans_cluster; // REACH_ROW: the blocks that share the row exchange their states
    LIST(Contribution) contributions;
    int sweep; // that feeds it
    const char *name;
} KernelReduction;

typedef enum ExprKind {
    EXPR_COORDINATE, // these four are variables, with values below `extent`
    EXPR_POSITION,   // `index`
    EXPR_CHOSEN,     // its operand, an integer; or 0 if that is out of range
    EXPR_CLAMPED,    // `index`, moved into range
    EXPR_EXISTS,     // whether its operand, an integer, lies from 0 to below `extent`
    EXPR_INTEGER,    // `index` as an i32
    EXPR_BELOW,      // whether `index` is less than `extent`
    EXPR_CONSTANT,
    EXPR_SCALAR, // `buffer`, passed by value
    EXPR_LOAD,   // from `buffer` at `index`
    EXPR_ACCUM,
    EXPR_MAP,
    EXPR_SPLIT,   // the high or low tf32 part of its operand
    EXPR_BITS,    // an i32 whose lowest bits are its operand, as that type is stored
    EXPR_RANDOM,  // element `index` for its operand, the seed
    EXPR_REDUCED, // the result of `reduction`, or the extreme that goes with it
    EXPR_PICKED,  // of the greatest elements that its operand has kept, the place of number `index`, or its value
    EXPR_AHEAD,   // in a falling run of `buffer` from `index`, how many come before a key. Has the key, the run's
                  // length, and whether equals count
} ExprKind;

struct Expr {
    // These fields are its identity, and are laid out without padding.
    ExprKind kind;
    evt_type type; // unset for variables
    int variant;   // the Coordinate, the Op, the part of accum, 1 for a low part, or 1 for an extreme or a value
    MathForm form;
    const Expr *operands[3];
    const Index *index;
    Size extent;
    const Buffer *buffer;
    const KernelReduction *reduction;
    Number constant;

    int id;
    unsigned uses;      // a bit for each Coordinate that it depends on
    int sweep;          // the first sweep over the accumulators in which it is known
    bool needs_accum;   // other than through a reduction, which shows in `sweep`
    const Expr *window; // the column variable that its `index` reads, outside whose extent that means nothing
    const char *name;   // the user's
};

typedef LIST(const Expr *) ExprList;

typedef struct Exprs {
    Scope *scope;
    Sizes *sizes;
    Map known_exprs, known_indices;
    int count;
} Exprs;

const Expr *expr_intern(Exprs *exprs, Expr expr);
const Expr *expr_coordinate(Exprs *exprs, Coordinate coordinate, Size extent);
const Expr *expr_constant(Exprs *exprs, evt_type type, double value);
const Expr *expr_number(Exprs *exprs, evt_type type, Number value);
const Expr *expr_of_index(Exprs *exprs, ExprKind kind, const Index *index, Size extent);
const Expr *expr_load(Exprs *exprs, const Buffer *buffer, const Index *offset, const char *name);

/* The primitive of a NODE_MAP. */
const Expr *expr_map(Exprs *exprs, const Node *node, MathForm form, const Expr *const *operands);

/* A primitive that the planner itself adds, with as many operands as it takes. */
#define EXPR_OF(exprs, result_type, op, ...)                                                                           \
    expr_intern(exprs, (Expr){EXPR_MAP, result_type, op, .operands = {__VA_ARGS__}})

/* The index that an integer names along an axis, and whether it is one that the axis has. */
const Index *expr_chosen(Exprs *exprs, const Expr *integer, Size extent);
const Expr *expr_exists(Exprs *exprs, const Expr *integer, Size extent);

/* The columns from `begin`, counted from there. */
const Expr *expr_window(Exprs *exprs, const Expr *column, Size begin, Size extent);

KernelReduction *reduction_create(Exprs *exprs, Reducer reducer, Reach reach, const Expr *over, const char *name);
void reduction_contribute(Exprs *exprs, KernelReduction *reduction, Contribution contribution);
void reduction_push_contributions(Scope *scope, const KernelReduction *reduction, ExprList *list);
evt_type reduction_operand_type(const KernelReduction *reduction);
int reduction_state_bytes(const KernelReduction *reduction);  // the room that it takes in shared memory
int reduction_packed_bytes(const KernelReduction *reduction); // its own size, which may be less
const Expr *expr_reduced(Exprs *exprs, const KernelReduction *reduction, bool extreme);

const Expr *expr_picked(Exprs *exprs, const Expr *reduced, const Index *number, bool is_value);

static inline bool expr_is_map(const Expr *expr, Op op) { return expr->kind == EXPR_MAP && expr->variant == (int)op; }
static inline bool expr_reads_memory(const Expr *expr) { return expr->kind == EXPR_LOAD || expr->kind == EXPR_AHEAD; }
static inline bool expr_uses(const Expr *expr, Coordinate coordinate) { return expr->uses >> coordinate & 1; }
static inline bool expr_is_variable(const Expr *expr) { return expr->kind <= EXPR_CLAMPED; }

/* Pushes what must be known before `expr`: its operands and its index's variables. */
void expr_push_operands(Scope *scope, const Expr *expr, ExprList *list);

/* The roots and all that they depend on, once each and operands first. */
ExprList exprs_reachable(Scope *scope, ExprList roots, bool into_reductions);

/* The same, but not for what the `ends`, which are sorted, depend on. */
ExprList exprs_reachable_before(Scope *scope, ExprList roots, bool into_reductions, const ExprList *ends);

bool exprs_contain(const ExprList *sorted, const Expr *expr);
