// Sine and cosine of any float, with no branch and no table in memory.
#pragma once

#include "math/polynomial.cuh"
#include "ptx/convert.cuh"

namespace maths {

// |x| / (pi / 2) modulo 4, with 62 bits of fraction, for |x| >= 1. Payne and Hanek's method: the bits of 2 / pi that
// x's exponent puts above the result add whole turns, so only a window of 96 is multiplied.
DEVICE u64 quarter_turns(float x) {
    // floor(2^199 / pi), low word first
    u32 window[7] = {0x10e4107f, 0xd8a5664f, 0x4d377036, 0x09d5f47d, 0x91054a7f, 0xbe60db93, 0x28};
    u32 shift = 254 - (float_bits(x) >> 23);
    UNROLL for (int i = 0; i < 5; i++) window[i] = shift & 64 ? window[i + 2] : window[i];
    UNROLL for (int i = 0; i < 4; i++) window[i] = shift & 32 ? window[i + 1] : window[i];
    UNROLL for (int i = 0; i < 3; i++) window[i] = funnel_shift_right(window[i], window[i + 1], shift & 31);
    u64 significand = (float_bits(x) & 0x7fffff) | 0x800000;
    return (significand * window[0] >> 32) + significand * window[1] + (significand * window[2] << 32);
}

// Both for |x| <= 1.
DEVICE float sine_near_zero(float x) {
    return multiply_rn(x, polynomial(multiply_rn(x, x), 1.0f, -0.16666615f, 0.008330249f, -0.00019313702f));
}
DEVICE float cosine_near_zero(float x) {
    return polynomial(multiply_rn(x, x), 1.0f, -0.49999997f, 0.041666415f, -0.001388211f, 2.4071975e-05f);
}
DEVICE double sine_near_zero(double x) {
    return x *
           polynomial(x * x, 1.0, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800);
}
DEVICE double cosine_near_zero(double x) {
    return polynomial(x * x, 1.0, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800, 1.0 / 479001600);
}

// sin(|x| + quarters * pi / 2), computed in T.
template <class T> DEVICE float shifted_sine(float x, u32 quarters) {
    constexpr T RADIANS_PER_UNIT = T(0x1.921fb54442d18p-64);
    u64 turns = quarter_turns(x);
    T reduced = T(i64(turns << 2)) * RADIANS_PER_UNIT;
    u32 nearest_quarter = (u32(turns >> 32) + (1u << 29)) >> 30;

    bool small = magnitude(x) < 1;
    T angle = small ? T(magnitude(x)) : reduced;
    u32 quadrant = quarters + (small ? 0 : nearest_quarter);
    T sine = sine_near_zero(angle), cosine = cosine_near_zero(angle);
    float result = bits_float(float_bits(float(quadrant & 1 ? cosine : sine)) ^ (quadrant & 2) << 30);
    return fused_multiply_add(magnitude(x), -0.0f, result); // changes only the result for an infinity or a NaN
}

template <class T> DEVICE float sine(float x) {
    return bits_float(float_bits(shifted_sine<T>(x, 0)) ^ (float_bits(x) & 0x80000000));
}

} // namespace maths

// Calls, because a copy for each element of a tile takes seconds to compile.
DEVICE_OUTLINED float op_sin(float x) { return maths::sine<float>(x); }
DEVICE_OUTLINED float op_cos(float x) { return maths::shifted_sine<float>(x, 1); }
DEVICE_OUTLINED float op_sin_precise(float x) { return maths::sine<double>(x); }
DEVICE_OUTLINED float op_cos_precise(float x) { return maths::shifted_sine<double>(x, 1); }
