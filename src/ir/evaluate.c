/* Each host_NAME takes exact operands and leaves the rounding to op_evaluate. */
#include "ir/evaluate.h"

#include <math.h>

#define HOST(name) static double host_##name(const double *x)

double type_least_normal(evt_type type) { return ldexp(1, 2 - (1 << (type_table[type].exponent_bits - 1))); }

/* Has the divisor's sign. fmod is exact, so only the correction can round. */
static double floored_remainder(double dividend, double divisor) {
    double remainder = fmod(dividend, divisor);
    if (remainder == 0)
        return copysign(0, divisor);
    return (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

/* The floor of the exact quotient, which may lie just below the integer that the division rounds to. */
static double floored_quotient(double dividend, double divisor) {
    if (divisor == 0)
        return dividend / divisor;
    double remainder = fmod(dividend, divisor);
    double quotient = rint((dividend - remainder) / divisor);
    if (remainder != 0 && (remainder < 0) != (divisor < 0))
        quotient -= 1;
    return quotient == 0 ? copysign(0, dividend / divisor) : quotient;
}

HOST(add) { return x[0] + x[1]; }
HOST(subtract) { return x[0] - x[1]; }
HOST(multiply) { return x[0] * x[1]; }
HOST(divide) { return x[0] / x[1]; }
HOST(floor_divide) { return floored_quotient(x[0], x[1]); }
HOST(remainder) { return floored_remainder(x[0], x[1]); }
HOST(power) { return pow(x[0], x[1]); }
HOST(negative) { return -x[0]; }

HOST(less) { return x[0] < x[1]; }
HOST(less_equal) { return x[0] <= x[1]; }
HOST(greater) { return x[0] > x[1]; }
HOST(greater_equal) { return x[0] >= x[1]; }
HOST(equal) { return x[0] == x[1]; }
HOST(not_equal) { return x[0] != x[1]; }

/* Of bools. */
HOST(bitwise_and) { return x[0] != 0 && x[1] != 0; }
HOST(bitwise_or) { return x[0] != 0 || x[1] != 0; }
HOST(bitwise_xor) { return (x[0] != 0) != (x[1] != 0); }
HOST(invert) { return x[0] == 0; }

/* Only integers are shifted. */
#define host_left_shift NULL
#define host_right_shift NULL

HOST(exp) { return exp(x[0]); }
HOST(exp2) { return exp2(x[0]); }
HOST(expm1) { return expm1(x[0]); }
HOST(log) { return log(x[0]); }
HOST(log2) { return log2(x[0]); }
HOST(log1p) { return log1p(x[0]); }
HOST(sqrt) { return sqrt(x[0]); }
HOST(rsqrt) { return 1 / sqrt(x[0]); }
HOST(abs) { return fabs(x[0]); }
HOST(sign) { return isnan(x[0]) ? x[0] : (x[0] > 0) - (x[0] < 0); }
HOST(floor) { return floor(x[0]); }
HOST(ceil) { return ceil(x[0]); }
HOST(round) { return rint(x[0]); }
HOST(erf) { return erf(x[0]); }
HOST(erfc) { return erfc(x[0]); }
HOST(sin) { return sin(x[0]); }
HOST(cos) { return cos(x[0]); }
HOST(tanh) { return tanh(x[0]); }
HOST(sigmoid) { return 1 / (1 + exp(-x[0])); }
HOST(isnan) { return isnan(x[0]) != 0; }

HOST(maximum) { return isnan(x[0]) || x[0] > x[1] || (x[0] == x[1] && !signbit(x[0])) ? x[0] : x[1]; }
HOST(minimum) { return isnan(x[0]) || x[0] < x[1] || (x[0] == x[1] && signbit(x[0])) ? x[0] : x[1]; }

/* In f64 the sum would be rounded twice. */
HOST(multiply_add) { return fmaf((float)x[0], (float)x[1], (float)x[2]); }
HOST(where) { return x[0] != 0 ? x[1] : x[2]; }
HOST(cast) { return x[0]; }
#define host_unpack NULL // its result depends on the type

static Number field_of(evt_type type, int64_t word, int64_t number) {
    return number_read(type, &(NumberBits){word}, number);
}

static int64_t negated(int64_t x) { return (int64_t) - (uint64_t)x; }

/* Wraps at 64 bits, so that its low 32 are those of the same arithmetic on i32. */
static int64_t integer_result(Op op, int64_t x, int64_t y) {
    int64_t result;
    switch (op) {
    case OP_ADD:
        return (int64_t)((uint64_t)x + (uint64_t)y);
    case OP_SUBTRACT:
        return (int64_t)((uint64_t)x - (uint64_t)y);
    case OP_MULTIPLY:
        return (int64_t)((uint64_t)x * (uint64_t)y);
    case OP_FLOOR_DIVIDE:
        return y != -1 && size_step_compute(SIZE_DIVIDE, x, y, &result) ? result : negated(x);
    case OP_REMAINDER:
        return y != -1 && size_step_compute(SIZE_MODULO, x, y, &result) ? result : 0;
    case OP_NEGATIVE:
        return negated(x);
    case OP_ABS:
        return x < 0 ? negated(x) : x;
    case OP_AND:
        return x & y;
    case OP_OR:
        return x | y;
    case OP_XOR:
        return x ^ y;
    case OP_INVERT:
        return ~x;
    case OP_LEFT_SHIFT:
        return y > 63 ? 0 : (int64_t)((uint64_t)x << (y < 0 ? 0 : y));
    case OP_RIGHT_SHIFT:
        return x >> (y < 0 ? 0 : y > 63 ? 63 : y);
    case OP_MAXIMUM:
        return x > y ? x : y;
    default:
        return x < y ? x : y;
    }
}

static bool is_integer_arithmetic(Op op, evt_type type) {
    return (type == EVT_I32 || type == EVT_I64) && op != OP_CAST && op != OP_WHERE;
}

double op_evaluate_unrounded(Op op, evt_type type, const double *operands) {
    static double (*const functions[OP_COUNT])(const double *) = {
#define OP(id, name, ...) [OP_##id] = host_##name,
#include "ir/ops.def"
#undef OP
    };
    if (op == OP_FIELD)
        return field_of(type, (int64_t)operands[0], (int64_t)operands[1]).real;
    if (!is_integer_arithmetic(op, type))
        return functions[op](operands);
    int64_t result = integer_result(op, (int64_t)operands[0], (int64_t)operands[op_table[op].arity - 1]);
    return type == EVT_I32 ? wrap_i32(result) : (double)result;
}

double op_evaluate(Op op, evt_type type, const double *operands) {
    double value = op_evaluate_unrounded(op, type, operands);
    return type == EVT_F32 ? (float)value : op == OP_FIELD ? value : number_round(type, value);
}

Number op_evaluate_numbers(Op op, evt_type type, evt_type from, const Number *operands) {
    int arity = op_table[op].arity;
    if (op == OP_CAST)
        return number_convert(type, from, operands[0]);
    if (from != EVT_I64) {
        double reals[MAX_MAP_OPERANDS] = {0};
        for (int i = 0; i < arity; i++)
            reals[i] = operands[i].real;
        return (Number){op_evaluate(op, type, reals)};
    }
    if (op == OP_FIELD)
        return field_of(type, operands[0].whole, (int64_t)operands[1].real);
    if (op == OP_WHERE)
        return operands[operands[0].real != 0 ? 1 : 2];
    int64_t x = operands[0].whole, y = operands[arity - 1].whole;
    if (op_table[op].rule == RULE_TEST) // which sees only their order
        return (Number){op_evaluate(op, type, (double[]){(x > y) - (x < y), 0})};
    return (Number){.whole = integer_result(op, x, y)};
}

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011). */
double random_element(int64_t seed, int64_t position) {
    uint64_t counter = (uint64_t)position / 4;
    uint32_t words[4] = {(uint32_t)counter, (uint32_t)(counter >> 32)};
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(((uint64_t)seed + 0x80000000) >> 32)};
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)0xD2511F53 * words[0], second = (uint64_t)0xCD9E8D57 * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key[0];
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key[1];
        words[3] = (uint32_t)first;
        key[0] += 0x9E3779B9;
        key[1] += 0xBB67AE85;
    }
    return (words[position % 4] >> 8) * 0x1p-24;
}

/* The total is that of exp(value - extreme). */
static void add_exponential(Reduction *reduction, double value, int64_t position) {
    if (position == 0 || value > reduction->extreme || isnan(value)) {
        reduction->total = position ? reduction->total * exp(reduction->extreme - value) + 1 : 1;
        reduction->extreme = value;
    } else if (isfinite(value)) {
        reduction->total += exp(value - reduction->extreme);
    }
}

static bool is_more_extreme(Reducer reducer, double value, double extreme) {
    return !isnan(extreme) && (isnan(value) || (reducer == REDUCE_ARGMAX ? value > extreme : value < extreme));
}

void reduction_add(Reduction *reduction, Reducer reducer, evt_type type, double value, int64_t position) {
    double pair[] = {reducer == REDUCE_SUM ? reduction->total : reduction->extreme, value};
    if (reducer == REDUCE_SUM) {
        reduction->total = type == EVT_I32 ? op_evaluate(OP_ADD, type, pair) : host_add(pair);
    } else if (reducer_sums_exponentials(reducer)) {
        add_exponential(reduction, value, position);
    } else if (position > 0 && !reducer_finds_position(reducer)) {
        reduction->extreme = reducer == REDUCE_MAX ? host_maximum(pair) : host_minimum(pair);
    } else if (position == 0 || is_more_extreme(reducer, value, reduction->extreme)) {
        reduction->extreme = value;
        reduction->extreme_position = position;
    }
}

double reduction_result(const Reduction *reduction, Reducer reducer) {
    if (reducer == REDUCE_SUM)
        return reduction->total;
    if (reducer == REDUCE_LOGSUMEXP)
        return reduction->extreme + log(reduction->total);
    if (reducer == REDUCE_SUMEXP)
        return isfinite(reduction->extreme) ? reduction->total : NAN;
    return reducer_finds_position(reducer) ? wrap_i32(reduction->extreme_position) : reduction->extreme;
}

void reduction_add_number(Reduction *reduction, const Node *node, Number value, int64_t position) {
    Reducer reducer = node->reducer;
    bool rises = reducer == REDUCE_MAX || reducer == REDUCE_ARGMAX;
    if (node->operands[0]->type != EVT_I64) {
        reduction_add(reduction, reducer, node->type, value.real, position);
    } else if (reducer == REDUCE_SUM) {
        reduction->whole = integer_result(OP_ADD, reduction->whole, value.whole);
    } else if (position == 0 || (rises ? value.whole > reduction->whole : value.whole < reduction->whole)) {
        reduction->whole = value.whole;
        reduction->extreme_position = position;
    }
}

Number reduction_number(const Reduction *reduction, const Node *node) {
    return node->type == EVT_I64 ? (Number){.whole = reduction->whole}
                                 : (Number){number_round(node->type, reduction_result(reduction, node->reducer))};
}
