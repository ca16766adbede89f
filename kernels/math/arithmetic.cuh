// Primitives of an instruction or two, all exact or correctly rounded. A bool is an int that holds 0 or 1.
#pragma once

#include "ptx/convert.cuh"
#include "ptx/maths.cuh"

DEVICE float op_add(float a, float b) { return add_rn(a, b); }
DEVICE float op_subtract(float a, float b) { return add_rn(a, -b); }
DEVICE float op_multiply(float a, float b) { return multiply_rn(a, b); }
DEVICE float op_multiply_add(float a, float b, float c) { return fused_multiply_add(a, b, c); }
DEVICE float op_negative(float x) { return -x; }
DEVICE float op_abs(float x) { return magnitude(x); }
DEVICE float op_sign(float x) { return magnitude(x) > 0 ? copy_sign(1, x) : magnitude(x); }
DEVICE float op_floor(float x) { return round_down(x); }
DEVICE float op_ceil(float x) { return round_up(x); }
DEVICE float op_round(float x) { return round_to_even(x); }

// A NaN result is always the canonical one.
#if EVT_ARCH >= 80
DEVICE float op_maximum(float a, float b) { return max_or_nan(a, b); }
DEVICE float op_minimum(float a, float b) { return min_or_nan(a, b); }
#else
DEVICE float op_maximum(float a, float b) {
    return (a != a) | (b != b) ? bits_float(CANONICAL_NAN_BITS) : max_of_numbers(a, b);
}
DEVICE float op_minimum(float a, float b) {
    return (a != a) | (b != b) ? bits_float(CANONICAL_NAN_BITS) : min_of_numbers(a, b);
}
#endif

// Unsigned arithmetic wraps, where signed would be undefined.
DEVICE int op_add(int a, int b) { return int(u32(a) + u32(b)); }
DEVICE int op_subtract(int a, int b) { return int(u32(a) - u32(b)); }
DEVICE int op_multiply(int a, int b) { return int(u32(a) * u32(b)); }
DEVICE int op_negative(int x) { return op_subtract(0, x); }
DEVICE int op_abs(int x) { return x < 0 ? op_negative(x) : x; }
DEVICE int op_maximum(int a, int b) { return greatest(a, b); }
DEVICE int op_minimum(int a, int b) { return least(a, b); }

DEVICE int op_bitwise_and(int a, int b) { return a & b; }
DEVICE int op_bitwise_or(int a, int b) { return a | b; }
DEVICE int op_bitwise_xor(int a, int b) { return a ^ b; }
DEVICE int op_invert(int x) { return ~x; }
DEVICE int op_left_shift(int x, int count) { return count > 31 ? 0 : int(u32(x) << greatest(count, 0)); }
DEVICE int op_right_shift(int x, int count) { return x >> least(greatest(count, 0), 31); }

template <class T> DEVICE int op_less(T a, T b) { return a < b; }
template <class T> DEVICE int op_less_equal(T a, T b) { return a <= b; }
template <class T> DEVICE int op_greater(T a, T b) { return a > b; }
template <class T> DEVICE int op_greater_equal(T a, T b) { return a >= b; }
template <class T> DEVICE int op_equal(T a, T b) { return a == b; }
template <class T> DEVICE int op_not_equal(T a, T b) { return a != b; }
template <class T> DEVICE int op_isnan(T x) { return op_not_equal(x, x); }
template <class T> DEVICE T op_where(int condition, T a, T b) { return condition ? a : b; }
