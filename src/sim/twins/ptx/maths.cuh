// Twins of the arithmetic instructions. An approximate one errs by up to its documented bound, in a direction that
// depends only on the operand, so that code which leans on more accuracy than the hardware promises fails here too.
#pragma once

#include "ptx/convert.cuh"

// The host compiler must be run with -ffp-contract=off.
DEVICE float add_rn(float a, float b) { return a + b; }
DEVICE float multiply_rn(float a, float b) { return a * b; }
DEVICE float divide_rn(float a, float b) { return a / b; }
DEVICE float sqrt_rn(float x) { return __builtin_sqrtf(x); }
DEVICE float fused_multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE double fused_multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

DEVICE float magnitude(float x) { return __builtin_fabsf(x); }
DEVICE float copy_sign(float x, float sign) { return __builtin_copysignf(x, sign); }
DEVICE float round_down(float x) { return __builtin_floorf(x); }
DEVICE float round_up(float x) { return __builtin_ceilf(x); }
DEVICE float round_to_even(float x) { return __builtin_rintf(x); }

DEVICE float saturate_unit(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

DEVICE u32 funnel_shift_right(u32 low, u32 high, u32 count) { return u32((u64(high) << 32 | low) >> count); }
DEVICE Words<2> multiply_wide(u32 a, u32 b) { return {{a * b, u32(u64(a) * b >> 32)}}; }

DEVICE float max_of_numbers(float a, float b) { return b != b || a > b || (a == b && __builtin_signbit(b)) ? a : b; }
DEVICE float min_of_numbers(float a, float b) { return -max_of_numbers(-a, -b); }

#if EVT_ARCH >= 80
DEVICE float max_or_nan(float a, float b) {
    return a != a || b != b ? bits_float(CANONICAL_NAN_BITS) : max_of_numbers(a, b);
}
DEVICE float min_or_nan(float a, float b) {
    return a != a || b != b ? bits_float(CANONICAL_NAN_BITS) : min_of_numbers(a, b);
}
#endif

namespace approximation {

DEVICE float flushed(float x) { return magnitude(x) < 0x1p-126f ? copy_sign(0, x) : x; }

DEVICE double ulp(double x) { return __builtin_fmax(__builtin_exp2(__builtin_logb(x) - 23), 0x1p-149); }

// In [-1, 1).
DEVICE double noise(float operand) {
    u32 hash;
    __builtin_memcpy(&hash, &operand, sizeof hash);
    hash *= 0x9e3779b1u;
    return int((hash ^ hash >> 15) * 0x85ebca6bu) * 0x1p-31;
}

// A float within `bound` of `exact`; the nearest one if `exact` is a zero, not finite, or a power of two.
DEVICE float within(double bound, double exact, float operand) {
    int exponent;
    double fraction = __builtin_fabs(__builtin_frexp(exact, &exponent));
    if (!(fraction > 0.5 && fraction < 1))
        return float(exact);
    float result = float(exact + bound * noise(operand));
    return __builtin_fabs(result - exact) <= bound && result * exact >= 0 ? result : float(exact);
}

} // namespace approximation

DEVICE float ex2_approx_denormal(float x) {
    double rounded = float(__builtin_exp2(x));
    return approximation::within(2 * approximation::ulp(rounded), rounded, x);
}

// The hardware is exact for a power of two as far as is known, but that is not promised, and nothing relies on it.
DEVICE float lg2_approx_denormal(float x) {
    double exact = __builtin_log2(x);
    return approximation::within(0x1p-22 * __builtin_fmax(__builtin_fabs(exact), 1), exact, x);
}

DEVICE float sqrt_approx(float x) {
    double exact = __builtin_sqrt(x);
    return approximation::within(0x1p-23 * exact, exact, x);
}

DEVICE float rsqrt_approx(float x) {
    double exact = 1 / __builtin_sqrt(x);
    return approximation::within(__builtin_exp2(-22.9) * exact, exact, x);
}

DEVICE float ex2_approx(float x) { return approximation::flushed(ex2_approx_denormal(x)); }
DEVICE float lg2_approx(float x) { return lg2_approx_denormal(approximation::flushed(x)); }

DEVICE float rcp_approx(float x) {
    double exact = 1.0 / approximation::flushed(x);
    return approximation::flushed(approximation::within(approximation::ulp(exact), exact, x));
}

DEVICE float tanh_approx(float x) {
    if (approximation::flushed(x) == 0)
        return x;
    double exact = __builtin_tanh(x);
    float result = approximation::within(0x1p-11 * __builtin_fabs(exact), exact, x);
    return magnitude(result) > 1 ? copy_sign(1, x) : result;
}

// Their errors, a few ulp of f64, vanish in the rounding to f32.
namespace libdevice {
DEVICE float fmod(float a, float b) { return __builtin_fmodf(a, b); }
DEVICE double floor(double x) { return __builtin_floor(x); }
DEVICE double exp(double x) { return __builtin_exp(x); }
DEVICE double exp2(double x) { return __builtin_exp2(x); }
DEVICE double expm1(double x) { return __builtin_expm1(x); }
DEVICE double log(double x) { return __builtin_log(x); }
DEVICE double log2(double x) { return __builtin_log2(x); }
DEVICE double log1p(double x) { return __builtin_log1p(x); }
DEVICE double rsqrt(double x) { return 1 / __builtin_sqrt(x); }
DEVICE double erf(double x) { return __builtin_erf(x); }
DEVICE double erfc(double x) { return __builtin_erfc(x); }
DEVICE double tanh(double x) { return __builtin_tanh(x); }
} // namespace libdevice
