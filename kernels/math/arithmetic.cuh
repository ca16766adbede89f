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

// Of int and i64, whose functions are templates that the overloads for float take precedence over. Unsigned arithmetic
// wraps, where signed would be undefined.
template <class T> using Unsigned = Choose<sizeof(T) == 8, u64, u32>;
template <class T> constexpr int SIGN_PLACE = 8 * sizeof(T) - 1;

template <class T> DEVICE T op_add(T a, T b) { return T(Unsigned<T>(a) + Unsigned<T>(b)); }
template <class T> DEVICE T op_subtract(T a, T b) { return T(Unsigned<T>(a) - Unsigned<T>(b)); }
template <class T> DEVICE T op_multiply(T a, T b) { return T(Unsigned<T>(a) * Unsigned<T>(b)); }
template <class T> DEVICE T op_negative(T x) { return op_subtract(T(0), x); }
template <class T> DEVICE T op_abs(T x) { return x < 0 ? op_negative(x) : x; }
template <class T> DEVICE T op_maximum(T a, T b) { return greatest(a, b); }
template <class T> DEVICE T op_minimum(T a, T b) { return least(a, b); }

template <class T> DEVICE T op_bitwise_and(T a, T b) { return a & b; }
template <class T> DEVICE T op_bitwise_or(T a, T b) { return a | b; }
template <class T> DEVICE T op_bitwise_xor(T a, T b) { return a ^ b; }
template <class T> DEVICE T op_invert(T x) { return ~x; }
template <class T> DEVICE T op_left_shift(T x, T count) {
    return count > SIGN_PLACE<T> ? 0 : T(Unsigned<T>(x) << greatest<T>(count, 0));
}
template <class T> DEVICE T op_right_shift(T x, T count) { return x >> least<T>(greatest<T>(count, 0), SIGN_PLACE<T>); }

template <class T> DEVICE int op_less(T a, T b) { return a < b; }
template <class T> DEVICE int op_less_equal(T a, T b) { return a <= b; }
template <class T> DEVICE int op_greater(T a, T b) { return a > b; }
template <class T> DEVICE int op_greater_equal(T a, T b) { return a >= b; }
template <class T> DEVICE int op_equal(T a, T b) { return a == b; }
template <class T> DEVICE int op_not_equal(T a, T b) { return a != b; }
template <class T> DEVICE int op_isnan(T x) { return op_not_equal(x, x); }
template <class T> DEVICE T op_where(int condition, T a, T b) { return condition ? a : b; }
