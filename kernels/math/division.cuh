// True division, flooring division and its remainder.
#pragma once

#include "math/arithmetic.cuh"
#include "math/polynomial.cuh"

namespace maths {

// Scaled so that the reciprocal is a normal number. A divisor that many elements share is prepared only once.
struct Divisor {
    float scale, scaled, reciprocal;
};

DEVICE Divisor prepare_divisor(float b) {
    float scale = magnitude(b) > 0x1p126f ? 0.25f : magnitude(b) < SMALLEST_NORMAL ? 0x1p24f : 1.0f;
    float scaled = multiply_rn(b, scale);
    return {scale, scaled, rcp_approx(scaled)};
}

} // namespace maths

// Exact for a power of two, but x / x may miss 1.
DEVICE float op_divide_coarse(float a, float b) {
    maths::Divisor divisor = maths::prepare_divisor(b);
    return multiply_rn(a * divisor.scale, divisor.reciprocal);
}

// One correction makes a quotient that f32 can hold exact, so that floor(6 / 3) is 2, unless the residual underflows.
DEVICE float op_divide(float a, float b) {
    maths::Divisor divisor = maths::prepare_divisor(b);
    float estimate = op_divide_coarse(a, b);
    float residual = fused_multiply_add(-divisor.scaled, estimate, a * divisor.scale);
    float corrected = fused_multiply_add(residual, divisor.reciprocal, estimate);
    return magnitude(corrected) > 0 ? corrected : estimate; // infinities make it NaN, and a zero loses its sign
}

// A quotient of floats that is not whole lies too far from the integers for f64 to round it onto one.
DEVICE_OUTLINED float op_floor_divide(float a, float b) {
    if (magnitude(a) > maths::LARGEST && b != 0)
        return a - a;
    if (magnitude(b) > maths::LARGEST && multiply_rn(a, b) < 0)
        return -1;
    return float(libdevice::floor(double(a) / double(b)));
}

DEVICE_OUTLINED float op_remainder(float a, float b) {
    float truncated = libdevice::fmod(a, b);
    if (truncated == 0)
        return copy_sign(0, b);
    return (truncated < 0) != (b < 0) ? add_rn(truncated, b) : truncated;
}

namespace maths {

// With the divisor made positive, a negative n has floor(n / d) = ~(~n / d). Unsigned division covers 2^31 as well.
// A zero divisor is taken as 1.
template <class T> DEVICE T floored_quotient(T a, T b) {
    Unsigned<T> dividend = b < 0 ? op_negative(a) : a, divisor = greatest<Unsigned<T>>(op_abs(b), 1);
    Unsigned<T> flip = (b < 0 ? a > 0 : a < 0) ? -1 : 0;
    return T((dividend ^ flip) / divisor ^ flip);
}

// A mask, because the compiler turns a condition into a branch around the division.
template <class T> DEVICE T unless_by_zero(T result, T b) { return result & -T(b != 0); }

} // namespace maths

DEVICE int op_floor_divide(int a, int b) { return maths::unless_by_zero(maths::floored_quotient(a, b), b); }
DEVICE_OUTLINED i64 op_floor_divide(i64 a, i64 b) { return maths::unless_by_zero(maths::floored_quotient(a, b), b); }
template <class T> DEVICE T op_remainder(T a, T b) {
    return maths::unless_by_zero(op_subtract(a, op_multiply(op_floor_divide(a, b), b)), b);
}
