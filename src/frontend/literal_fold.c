#include "frontend/literal.h"

#include "ir/evaluate.h"

static bool power(__int128 base, __int128 exponent, __int128 *result) {
    for (*result = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return false;
    return exponent == 0;
}

/* A zero divisor gives 0, and a negative shift none, as they do for tensors. */
static bool fold_integers(Op op, __int128 x, __int128 y, __int128 *result) {
    __int128 remainder = y && y != -1 ? x % y : 0;
    bool rounded_up = remainder != 0 && (remainder < 0) != (y < 0);
    switch (op) {
    case OP_ADD:
        return !__builtin_add_overflow(x, y, result);
    case OP_SUBTRACT:
        return !__builtin_sub_overflow(x, y, result);
    case OP_MULTIPLY:
        return !__builtin_mul_overflow(x, y, result);
    case OP_NEGATIVE:
    case OP_ABS:
        return !__builtin_mul_overflow(x, op == OP_NEGATIVE || x < 0 ? -1 : 1, result);
    case OP_POWER:
        return power(x, y, result);
    case OP_LEFT_SHIFT:
        return power(2, y < 0 || x == 0 ? 0 : y, result) && !__builtin_mul_overflow(*result, x, result);
    case OP_RIGHT_SHIFT:
        *result = x >> (y < 0 ? 0 : y > 127 ? 127 : (int)y);
        return true;
    case OP_FLOOR_DIVIDE:
        *result = y && y != -1 ? x / y - rounded_up : 0;
        return y != -1 || !__builtin_sub_overflow(0, x, result);
    case OP_REMAINDER:
        *result = remainder + (rounded_up ? y : 0);
        return true;
    case OP_MAXIMUM:
    case OP_MINIMUM:
        *result = (x > y) == (op == OP_MAXIMUM) ? x : y;
        return true;
    default:
        *result = op == OP_AND ? x & y : op == OP_OR ? x | y : op == OP_XOR ? x ^ y : ~x;
        return op_table[op].rule == RULE_BITWISE;
    }
}

bool literal_fold(Op op, Literal left, Literal right, Literal *result) {
    TypeRule rule = op_table[op].rule;
    bool are_whole = left.is_whole && right.is_whole;
    double values[] = {left.value, right.value};
    __int128 whole;
    if (left.type == EVT_BOOL && right.type == EVT_BOOL)
        return false;
    if (rule == RULE_TEST) {
        double order[] = {(left.whole > right.whole) - (left.whole < right.whole), 0};
        *result = literal_of_bool(op_evaluate(op, EVT_BOOL, are_whole ? order : values) != 0);
    } else if (are_whole && fold_integers(op, left.whole, right.whole, &whole)) {
        bool is_power = op == OP_POWER || (rule == RULE_PROMOTED && (left.type == EVT_F32 || right.type == EVT_F32));
        *result = (Literal){is_power                  ? EVT_F32
                            : whole == (int32_t)whole ? EVT_I32
                                                      : EVT_I64,
                            true, (double)whole, whole};
    } else if (op == OP_LEFT_SHIFT && are_whole) {
        *result = (Literal){EVT_F32, .value = left.value * op_evaluate_unrounded(OP_EXP2, EVT_F32, &right.value)};
    } else if (rule == RULE_PROMOTED || op == OP_DIVIDE || op == OP_POWER) {
        *result = (Literal){EVT_F32, .value = op_evaluate_unrounded(op, EVT_F32, values)};
    } else {
        return false;
    }
    return true;
}
