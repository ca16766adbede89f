#include "ir/accuracy.h"

#include <math.h>

/* An ulp is at most this fraction of a normal number. */
#define ULP 0x1p-23

// clang-format off
#define ULPS(count) {true, {(count) * ULP, (count) * 0x1p-149}}
#define ULPS_OR_FLUSHED(count) {true, {(count) * ULP, 0x1p-126}}
#define CORRECTLY_ROUNDED {true, {0, 0}}
#define ROUNDED_FROM_F64 ULPS(0.51)

/* By MathForm: precise, fast, coarse. Each bound covers the function's polynomial and roundings, with every approximate
 * instruction as wrong as the PTX ISA allows. A primitive with no row has one form, exact or correctly rounded. */
static const struct {
    bool exists;
    OpError error;
} forms_of[OP_COUNT][MATH_COARSE + 1] = {
    [OP_DIVIDE]  = {CORRECTLY_ROUNDED, ULPS(2),   ULPS(2)},
    [OP_POWER]   = {ROUNDED_FROM_F64,  ULPS(1.5)},
    [OP_EXP]     = {ROUNDED_FROM_F64,  ULPS(3.5), ULPS_OR_FLUSHED(40)},
    [OP_EXP2]    = {ROUNDED_FROM_F64,  ULPS(2.5), ULPS_OR_FLUSHED(2.5)},
    [OP_EXPM1]   = {ROUNDED_FROM_F64,  ULPS(5)},
    [OP_LOG]     = {ROUNDED_FROM_F64,  ULPS(3.5)},
    [OP_LOG2]    = {ROUNDED_FROM_F64,  ULPS(4)},
    [OP_LOG1P]   = {ROUNDED_FROM_F64,  ULPS(3.5)},
    [OP_SQRT]    = {CORRECTLY_ROUNDED, ULPS(1.5)},
    [OP_RSQRT]   = {ROUNDED_FROM_F64,  ULPS(1.5)},
    [OP_ERF]     = {ROUNDED_FROM_F64,  ULPS(2.5), ULPS(256)},
    [OP_ERFC]    = {ROUNDED_FROM_F64,  ULPS(7),   ULPS_OR_FLUSHED(384)},
    [OP_SIN]     = {ROUNDED_FROM_F64,  ULPS(2.5)},
    [OP_COS]     = {ROUNDED_FROM_F64,  ULPS(2.5)},
    [OP_TANH]    = {ROUNDED_FROM_F64,  ULPS(4),   ULPS(4096)},
    [OP_SIGMOID] = {ROUNDED_FROM_F64,  ULPS(5.5), ULPS_OR_FLUSHED(40)},
};
// clang-format on

static MathForm form_that_serves(Op op, MathForm form) { return forms_of[op][form].exists ? form : MATH_FAST; }

OpError op_error(Op op, MathForm form) { return forms_of[op][form_that_serves(op, form)].error; }

const char *op_form_suffix(Op op, MathForm form) {
    static const char *const suffixes[] = {[MATH_PRECISE] = "_precise", [MATH_FAST] = "", [MATH_COARSE] = "_coarse"};
    return suffixes[form_that_serves(op, form)];
}

/* The table is for the fast forms, and a coarse one is at most half as long. */
int op_cost(Op op, MathForm form) { return op_table[op].cost / (form_that_serves(op, form) == MATH_COARSE ? 2 : 1); }

/* A sum may cancel, and leave an operand's error as large as the result. It takes only forms whose error is an eighth
 * of what rounding that operand to f16 would cost. */
#define TOLERANCE_WHERE_MAGNIFIED 0x1p-14

/* A quarter of the store's own rounding. One that rounds up is at a tie wherever the value is exact. */
static double tolerance_of_store(evt_type type) {
    return type_is_float(type) && type_bits(type) <= 16 && type != EVT_E8M0
               ? ldexp(1, -type_table[type].fraction_bits - 3)
               : 0;
}

/* Whether a small error in a float operand is only a small error in the node. Casts to integers and bool, argmax and
 * argmin are told by their type. */
static bool is_smooth(const Node *node) {
    return type_is_float(node->type) && node->type != EVT_E8M0 && node->kind != NODE_ACCUM && node->kind != NODE_TOP &&
           (node->kind != NODE_MAP || op_table[node->op].errors != ERRORS_JUMP);
}

/* Whether a relative error in an operand can come out larger. */
static bool magnifies(const Node *node) {
    if (node->kind == NODE_REDUCE)
        return node->reducer != REDUCE_MAX && node->reducer != REDUCE_MIN;
    return node->kind == NODE_SCATTER || (node->kind == NODE_MAP && op_table[node->op].errors != ERRORS_KEPT);
}

const MathForm *dag_math_forms(Scope *scope, const Dag *dag, evt_math math) {
    double *tolerances = NEW(scope, double, dag->nodes.count); // the relative error that every use can bear
    for (int id = 0; id < dag->nodes.count; id++)
        tolerances[id] = INFINITY; // which a value that no output depends on keeps
    for (const Argument *output = dag->arguments.items; output < dag->arguments.items + dag->arguments.count; output++)
        if (output->is_output)
            tolerances[output->node->id] = tolerance_of_store(output->node->type);
    MathForm *forms = NEW(scope, MathForm, dag->nodes.count);
    for (int id = dag->nodes.count - 1; id >= 0; id--) {
        const Node *node = dag->nodes.items[id];
        double own = tolerances[id], needed = node->kind == NODE_MAP ? op_error(node->op, MATH_COARSE).relative : 0;
        bool may_be_coarse = isfinite(own) && own > 0 && own >= needed;
        forms[id] = math == EVT_MATH_PRECISE ? MATH_PRECISE : may_be_coarse ? MATH_COARSE : MATH_FAST;
        double passed = !is_smooth(node) ? 0 : magnifies(node) ? fmin(own, TOLERANCE_WHERE_MAGNIFIED) : own;
        for (int i = 0; isfinite(own) && i < node->operand_count; i++)
            tolerances[node->operands[i]->id] = fmin(tolerances[node->operands[i]->id], passed);
    }
    return forms;
}
