/* Each host_NAME takes exact operands and leaves the rounding to op_evaluate. */
#include "ir/evaluate.h"

#include <math.h>

/* `type` is the result's, which tells the integer form of a primitive from the float one. */
#define HOST(name) static double host_##name(__attribute__((unused)) evt_type type, const double *x)

double type_least_normal(evt_type type) { return ldexp(1, 2 - (1 << (type_table[type].exponent_bits - 1))); }

static int shift_count(double count) { return count < 0 ? 0 : count > 32 ? 32 : (int)count; }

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

HOST(add) { return type == EVT_I32 ? wrap_i32((int64_t)x[0] + (int64_t)x[1]) : x[0] + x[1]; }
HOST(subtract) { return type == EVT_I32 ? wrap_i32((int64_t)x[0] - (int64_t)x[1]) : x[0] - x[1]; }
HOST(multiply) { return type == EVT_I32 ? wrap_i32((int64_t)x[0] * (int64_t)x[1]) : x[0] * x[1]; }
HOST(divide) { return x[0] / x[1]; }
HOST(floor_divide) {
    if (type == EVT_I32)
        return x[1] == 0 ? 0 : wrap_i32((int64_t)floored_quotient(x[0], x[1]));
    return floored_quotient(x[0], x[1]);
}
HOST(remainder) { return type == EVT_I32 && x[1] == 0 ? 0 : floored_remainder(x[0], x[1]); }
HOST(power) { return pow(x[0], x[1]); }
HOST(negative) { return type == EVT_I32 ? wrap_i32(-(int64_t)x[0]) : -x[0]; }

HOST(less) { return x[0] < x[1]; }
HOST(less_equal) { return x[0] <= x[1]; }
HOST(greater) { return x[0] > x[1]; }
HOST(greater_equal) { return x[0] >= x[1]; }
HOST(equal) { return x[0] == x[1]; }
HOST(not_equal) { return x[0] != x[1]; }

HOST(bitwise_and) { return (int32_t)x[0] & (int32_t)x[1]; }
HOST(bitwise_or) { return (int32_t)x[0] | (int32_t)x[1]; }
HOST(bitwise_xor) { return (int32_t)x[0] ^ (int32_t)x[1]; }
HOST(invert) { return type == EVT_BOOL ? x[0] == 0 : ~(int32_t)x[0]; }
HOST(left_shift) { return wrap_i32((int64_t)((uint64_t)(int64_t)x[0] << shift_count(x[1]))); }
HOST(right_shift) { return (double)((int64_t)x[0] >> shift_count(x[1])); }

HOST(exp) { return exp(x[0]); }
HOST(exp2) { return exp2(x[0]); }
HOST(expm1) { return expm1(x[0]); }
HOST(log) { return log(x[0]); }
HOST(log2) { return log2(x[0]); }
HOST(log1p) { return log1p(x[0]); }
HOST(sqrt) { return sqrt(x[0]); }
HOST(rsqrt) { return 1 / sqrt(x[0]); }
HOST(abs) { return type == EVT_I32 ? wrap_i32((int64_t)fabs(x[0])) : fabs(x[0]); }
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

double op_evaluate_unrounded(Op op, evt_type type, const double *operands) {
    static double (*const functions[OP_COUNT])(evt_type, const double *) = {
#define OP(id, name, ...) [OP_##id] = host_##name,
#include "ir/ops.def"
#undef OP
    };
    return functions[op](type, operands);
}

double op_evaluate(Op op, evt_type type, const double *operands) {
    double value = op_evaluate_unrounded(op, type, operands);
    return type == EVT_F32 ? (float)value : number_round(type, value);
}

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011). */
double random_element(int32_t seed, int64_t position) {
    uint64_t counter = (uint64_t)position / 4;
    uint32_t words[4] = {(uint32_t)counter, (uint32_t)(counter >> 32)}, key[2] = {(uint32_t)seed};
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
        reduction->total = host_add(type, pair);
    } else if (reducer == REDUCE_LOGSUMEXP) {
        add_exponential(reduction, value, position);
    } else if (position > 0 && !reducer_finds_position(reducer)) {
        reduction->extreme = reducer == REDUCE_MAX ? host_maximum(type, pair) : host_minimum(type, pair);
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
    return reducer_finds_position(reducer) ? wrap_i32(reduction->extreme_position) : reduction->extreme;
}
