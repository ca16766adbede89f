// Arithmetic instructions and libdevice functions. Nothing is volatile, so equal calls are shared and hoisted.
// The errors quoted are the PTX ISA's. Denormals are kept unless a comment says that they are flushed to zero.
#pragma once

#include "base.cuh"

// Rounded to nearest even. Unlike the operators, these are never contracted into a fused multiply-add.
DEVICE float add_rn(float a, float b) { return __fadd_rn(a, b); }
DEVICE float multiply_rn(float a, float b) { return __fmul_rn(a, b); }
DEVICE float divide_rn(float a, float b) { return __fdiv_rn(a, b); }
DEVICE float sqrt_rn(float x) { return __fsqrt_rn(x); }
DEVICE float fused_multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
DEVICE double fused_multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }

DEVICE float magnitude(float x) { return fabsf(x); }
DEVICE float copy_sign(float x, float sign) { return copysignf(x, sign); }
DEVICE float round_down(float x) { return floorf(x); }
DEVICE float round_up(float x) { return ceilf(x); }
DEVICE float round_to_even(float x) { return rintf(x); }

// Clamps to [0, 1]; NaN gives 0.
DEVICE float saturate_unit(float x) { return __saturatef(x); }

// The low word of high:low >> count, for a count below 32.
DEVICE u32 funnel_shift_right(u32 low, u32 high, u32 count) { return __funnelshift_r(low, high, count); }

// The low and the high word of a * b. Written in C++, a chain of these is widened to 64 bits, at twice the cost.
DEVICE Words<2> multiply_wide(u32 a, u32 b) {
    Words<2> product;
    asm("{.reg .b64 wide; mul.wide.u32 wide, %2, %3; mov.b64 {%0, %1}, wide;}"
        : "=r"(product.word[0]), "=r"(product.word[1])
        : "r"(a), "r"(b));
    return product;
}

// These drop a NaN, and put -0 below +0.
DEVICE float max_of_numbers(float a, float b) { return fmaxf(a, b); }
DEVICE float min_of_numbers(float a, float b) { return fminf(a, b); }

#if EVT_ARCH >= 80
DEVICE float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
DEVICE float min_or_nan(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

#define UNARY(name, instruction)                                                                                       \
    DEVICE float name(float x) {                                                                                       \
        float y;                                                                                                       \
        asm(instruction " %0, %1;" : "=f"(y) : "f"(x));                                                                \
        return y;                                                                                                      \
    }

// One instruction each. The first three flush denormal operands and results.
UNARY(ex2_approx, "ex2.approx.ftz.f32") // 2 ulp from the rounded result; exact for an integer
UNARY(rcp_approx, "rcp.approx.ftz.f32") // 1 ulp; exact for a power of two
UNARY(lg2_approx, "lg2.approx.ftz.f32") // 2^-22: absolute for an operand in (0.5, 2), else relative
UNARY(tanh_approx, "tanh.approx.f32")   // 2^-11, relative

// Four instructions each.
UNARY(ex2_approx_denormal, "ex2.approx.f32")
UNARY(lg2_approx_denormal, "lg2.approx.f32")
UNARY(sqrt_approx, "sqrt.approx.f32")   // 2^-23, relative
UNARY(rsqrt_approx, "rsqrt.approx.f32") // 2^-22.9, relative

#undef UNARY

namespace libdevice {
DEVICE float fmod(float a, float b) { return ::fmodf(a, b); }
DEVICE double floor(double x) { return ::floor(x); }
DEVICE double exp(double x) { return ::exp(x); }
DEVICE double exp2(double x) { return ::exp2(x); }
DEVICE double expm1(double x) { return ::expm1(x); }
DEVICE double log(double x) { return ::log(x); }
DEVICE double log2(double x) { return ::log2(x); }
DEVICE double log1p(double x) { return ::log1p(x); }
DEVICE double rsqrt(double x) { return ::rsqrt(x); }
DEVICE double erf(double x) { return ::erf(x); }
DEVICE double erfc(double x) { return ::erfc(x); }
DEVICE double tanh(double x) { return ::tanh(x); }
} // namespace libdevice
