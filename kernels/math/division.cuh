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
    return multiply_rn(multiply_rn(a, divisor.scale), divisor.reciprocal);
}

// One correction makes a quotient that f32 can hold exact, so that floor(6 / 3) is 2, unless the residual underflows.
DEVICE float op_divide(float a, float b) {
    maths::Divisor divisor = maths::prepare_divisor(b);
    float estimate = op_divide_coarse(a, b);
    float residual = fused_multiply_add(-divisor.scaled, estimate, multiply_rn(a, divisor.scale));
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

// Division by 0, and of the lowest integer by -1, is undefined; both leave no remainder, as 1 does.
DEVICE int defined_divisor(int b) { return u32(b) + 1 <= 1 ? 1 : b; }

// Whether a division that left this remainder rounded up, towards zero.
DEVICE bool rounded_up(int remainder, int b) { return (remainder != 0) & ((remainder ^ b) < 0); }

} // namespace maths

DEVICE int op_floor_divide(int a, int b) {
    int divisor = maths::defined_divisor(b);
    int quotient = a / divisor - maths::rounded_up(a % divisor, b);
    return op_multiply(quotient, divisor == b ? 1 : b);
}

DEVICE int op_remainder(int a, int b) {
    int truncated = a % maths::defined_divisor(b);
    return truncated + (maths::rounded_up(truncated, b) ? b : 0);
}
