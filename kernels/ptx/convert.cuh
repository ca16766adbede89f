// Conversion instructions. All round to nearest even, and a packed pair has its first value in the low half.
#pragma once

#include "base.cuh"

DEVICE u32 float_bits(float x) { return __float_as_uint(x); }
DEVICE float bits_float(u32 bits) { return __uint_as_float(bits); }

// Saturates; NaN gives 0.
DEVICE int float_to_int(float x) { return __float2int_rn(x); }

DEVICE float f16_to_float(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

DEVICE u32 pack_f16(float low, float high) {
    u32 pair;
#if EVT_ARCH >= 80
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(pair)
        : "f"(low), "f"(high));
#endif
    return pair;
}

#if EVT_ARCH >= 80
DEVICE u32 pack_bf16(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}
#endif

#if EVT_ARCH >= 90
// For the tensor cores, which ignore the low 13 bits.
DEVICE u32 to_tf32(float x) {
    u32 bits;
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}
#endif

#if EVT_ARCH >= 89
// Saturates, infinities too; NaN gives 0x7f.
template <Type TYPE> DEVICE u16 pack_fp8(float low, float high) {
    u16 pair;
    if constexpr (TYPE == Type::e4m3)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
    return pair;
}
#endif
