/* The derivative of each primitive and reducer, with PyTorch's choices at ties and special values. */
#include "gradient/parts.h"

#include <math.h>

typedef struct Local {
    Dag *dag;
    const Node *const *x; // the operands
    const Node *y, *dy;   // the result and its gradient
} Local;

#define APPLY(op, ...) dag_map(at->dag, OP_##op, (const Node *[]){__VA_ARGS__})
#define TIMES(left, right) APPLY(MULTIPLY, left, right)
#define NUMBER(value) dag_constant(at->dag, EVT_F32, value)
#define ROUGH(value) dag_mark_rough(at->dag, value)

static const Node *of_power(const Local *at, int operand) {
    const Node *base = at->x[0], *exponent = at->x[1], *zero = NUMBER(0);
    if (operand == 1) {
        const Node *is_flat = APPLY(AND, APPLY(EQUAL, base, zero), APPLY(GREATER_EQUAL, exponent, zero));
        return TIMES(at->dy, APPLY(WHERE, is_flat, zero, TIMES(ROUGH(at->y), APPLY(LOG, base))));
    }
    bool is_plain = exponent->kind == NODE_CONSTANT && exponent->constant.real != 0;
    const Node *lowered = APPLY(POWER, is_plain ? ROUGH(base) : base, APPLY(SUBTRACT, exponent, NUMBER(1)));
    const Node *gradient = TIMES(at->dy, TIMES(exponent, lowered));
    return is_plain ? gradient : APPLY(WHERE, APPLY(EQUAL, exponent, zero), zero, gradient);
}

/* Equal operands share the gradient, and with a NaN both get all of it. */
static const Node *of_extreme(const Local *at, bool is_beaten_when_less) {
    const Node *is_beaten = is_beaten_when_less ? APPLY(LESS, at->x[0], at->x[1]) : APPLY(GREATER, at->x[0], at->x[1]);
    const Node *share = APPLY(WHERE, APPLY(EQUAL, at->x[0], at->x[1]), TIMES(at->dy, NUMBER(0.5)), at->dy);
    return APPLY(WHERE, is_beaten, NUMBER(0), share);
}

static const Node *of_erf(const Local *at, double sign) {
    const Node *x = ROUGH(at->x[0]);
    return TIMES(at->dy, TIMES(APPLY(EXP, APPLY(NEGATIVE, TIMES(x, x))), NUMBER(sign * M_2_SQRTPI)));
}

/* Unlike sign(x), 0 for a NaN. */
static const Node *slope_of_abs(const Local *at) {
    const Node *x = ROUGH(at->x[0]);
    return APPLY(SUBTRACT, APPLY(GREATER, x, NUMBER(0)), APPLY(LESS, x, NUMBER(0)));
}

const Node *gradient_of_map(Dag *dag, const Node *node, int operand, const Node *gradient) {
    const Local *at = &(Local){dag, node->operands, node, gradient};
    const Node *const *x = node->operands, *y = node, *dy = gradient;
    switch (node->op) {
    case OP_ADD:
    case OP_CAST:
        return dy;
    case OP_SUBTRACT:
        return operand == 0 ? dy : APPLY(NEGATIVE, dy);
    case OP_NEGATIVE:
        return APPLY(NEGATIVE, dy);
    case OP_MULTIPLY:
    case OP_MULTIPLY_ADD:
        return operand == 2 ? dy : TIMES(dy, ROUGH(x[1 - operand]));
    case OP_DIVIDE:
        return operand == 0 ? APPLY(DIVIDE, dy, ROUGH(x[1]))
                            : TIMES(APPLY(NEGATIVE, dy), APPLY(DIVIDE, ROUGH(y), ROUGH(x[1])));
    case OP_REMAINDER:
        return operand == 0 ? dy : TIMES(APPLY(NEGATIVE, dy), APPLY(FLOOR_DIVIDE, x[0], x[1]));
    case OP_POWER:
        return of_power(at, operand);
    case OP_EXP:
        return TIMES(dy, ROUGH(y));
    case OP_EXP2:
        return TIMES(TIMES(dy, ROUGH(y)), NUMBER(M_LN2));
    case OP_EXPM1:
        return TIMES(dy, APPLY(ADD, ROUGH(y), NUMBER(1)));
    case OP_LOG:
        return APPLY(DIVIDE, dy, ROUGH(x[0]));
    case OP_LOG2:
        return APPLY(DIVIDE, dy, TIMES(ROUGH(x[0]), NUMBER(M_LN2)));
    case OP_LOG1P:
        return APPLY(DIVIDE, dy, ROUGH(APPLY(ADD, x[0], NUMBER(1))));
    case OP_SQRT:
        return APPLY(DIVIDE, dy, TIMES(ROUGH(y), NUMBER(2)));
    case OP_RSQRT:
        return TIMES(TIMES(dy, NUMBER(-0.5)), TIMES(TIMES(ROUGH(y), ROUGH(y)), ROUGH(y)));
    case OP_ABS:
        return TIMES(dy, slope_of_abs(at));
    case OP_ERF:
        return of_erf(at, 1);
    case OP_ERFC:
        return of_erf(at, -1);
    case OP_SIN:
        return TIMES(dy, ROUGH(APPLY(COS, x[0])));
    case OP_COS:
        return TIMES(APPLY(NEGATIVE, dy), ROUGH(APPLY(SIN, x[0])));
    case OP_TANH:
        return TIMES(dy, APPLY(MULTIPLY_ADD, APPLY(NEGATIVE, ROUGH(y)), ROUGH(y), NUMBER(1)));
    case OP_SIGMOID:
        return TIMES(TIMES(dy, APPLY(SUBTRACT, NUMBER(1), ROUGH(y))), ROUGH(y));
    case OP_MAXIMUM:
        return of_extreme(at, operand == 0);
    case OP_MINIMUM:
        return of_extreme(at, operand == 1);
    case OP_WHERE:
        return operand == 1 ? APPLY(WHERE, x[0], dy, NUMBER(0)) : APPLY(WHERE, x[0], NUMBER(0), dy);
    case OP_FLOOR_DIVIDE:
    case OP_SIGN:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
        return gradient_zeros(dag, &node->operands[operand]->shape);
    default:
        fail(dag->scope, EVT_ERROR_INTERNAL, "'%s' has no gradient rule", op_table[node->op].name);
    }
}

const Node *gradient_of_reduction(Dag *dag, const Node *node, const Node *gradient) {
    const Local *at = &(Local){dag};
    const Node *x = node->operands[0];
    if (node->reducer == REDUCE_SUM)
        return gradient;
    if (node->reducer == REDUCE_LOGSUMEXP)
        return TIMES(gradient, APPLY(EXP, APPLY(SUBTRACT, x, node)));
    const Node *is_extreme = APPLY(EQUAL, x, node); // ties share the gradient, as in torch.amax
    return TIMES(APPLY(DIVIDE, gradient, dag_reduce(dag, REDUCE_SUM, is_extreme, node->axes)), is_extreme);
}
