#pragma once

#include "base.cuh"

DEVICE u32 float_bits(float x) {
    u32 bits;
    __builtin_memcpy(&bits, &x, 4);
    return bits;
}

DEVICE float bits_float(u32 bits) {
    float x;
    __builtin_memcpy(&x, &bits, 4);
    return x;
}

DEVICE int float_to_int(float x) {
    if (x != x)
        return 0;
    return x >= 0x1p31f ? 0x7fffffff : int(__builtin_rintf(greatest(x, -0x1p31f)));
}

DEVICE float f16_to_float(u16 bits) {
    u32 sign = u32(bits & 0x8000) << 16, magnitude = bits & 0x7fff;
    if (magnitude >= 0x7c00)
        return bits_float(magnitude == 0x7c00 ? sign | 0x7f800000 : 0x7fffffff);
    return bits_float(sign | float_bits(bits_float(magnitude << 13) * 0x1p112f));
}

// The nearest value of a narrower format, as bits. LARGEST is the code that overflow gives.
template <int EXPONENT_BITS, int FRACTION_BITS, u32 LARGEST> DEVICE u32 sim_narrow(float x) {
    constexpr u32 SIGN = 1u << (EXPONENT_BITS + FRACTION_BITS);
    constexpr int LEAST_NORMAL = 129 - (1 << (EXPONENT_BITS - 1)); // as a biased exponent of f32
    if (x != x)
        return SIGN - 1;
    u32 magnitude = float_bits(x) & 0x7fffffff;
    int exponent = greatest(int(magnitude >> 23), 1), kept_exponent = least(exponent, LEAST_NORMAL);
    u32 rebased = magnitude - (u32(kept_exponent - 1) << 23);
    int dropped = least(23 - FRACTION_BITS + LEAST_NORMAL - kept_exponent, 31);
    u32 rounded = (rebased + (1u << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
    return (float_bits(x) >> 31 ? SIGN : 0) | least(rounded, LARGEST);
}

DEVICE u32 pack_f16(float low, float high) {
    return sim_narrow<5, 10, 0x7c00>(low) | sim_narrow<5, 10, 0x7c00>(high) << 16;
}

#if EVT_ARCH >= 80
DEVICE u32 pack_bf16(float low, float high) {
    return sim_narrow<8, 7, 0x7f80>(low) | sim_narrow<8, 7, 0x7f80>(high) << 16;
}
#endif

#if EVT_ARCH >= 90
DEVICE u32 to_tf32(float x) { return sim_narrow<8, 10, 0x3fc00>(x) << 13; }
#endif

#if EVT_ARCH >= 89
template <Type TYPE> DEVICE u16 pack_fp8(float low, float high) {
    if constexpr (TYPE == Type::e4m3)
        return u16(sim_narrow<4, 3, 0x7e>(low) | sim_narrow<4, 3, 0x7e>(high) << 8);
    else
        return u16(sim_narrow<5, 2, 0x7b>(low) | sim_narrow<5, 2, 0x7b>(high) << 8);
}
#endif
