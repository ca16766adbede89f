#pragma once

#include "ptx/convert.cuh"

DEVICE u32 mask_and_flip(u32 bits, u32 mask, u32 flipped) { return (bits & mask) ^ flipped; }

DEVICE u32 permute_bytes(u32 low, u32 high, u32 choices) {
    u32 chosen = 0;
    for (int i = 0; i < 4; i++)
        chosen |= u32((u64(high) << 32 | low) >> 8 * (choices >> 4 * i & 7) & 0xff) << 8 * i;
    return chosen;
}

DEVICE u32 repeat_half(u32 pair, int half) { return (pair >> 16 * half & 0xffff) * 0x10001; }

#if EVT_ARCH >= 80
DEVICE u32 greater_bf16_pairs(u32 a, u32 b) {
    const auto greater = [&](int shift) {
        return (bits_float(a >> shift << 16) > bits_float(b >> shift << 16) ? a : b) & 0xffffu << shift;
    };
    return greater(0) | greater(16);
}
#endif

// Rounded to odd, so that a second rounding is the only one that counts. The product is exact.
DEVICE float sim_multiply_add_to_odd(double a, double b, double c) {
    const double product = a * b, sum = product + c, back = sum - product;
    const float nearest = float(sum);
    const double excess = (nearest - sum) - ((product - (sum - back)) + (c - back));
    const u32 bits = float_bits(nearest);
    if (!__builtin_isfinite(nearest) || excess == 0 || bits & 1)
        return nearest;
    return bits_float((excess > 0) == !(bits >> 31) ? bits - 1 : bits + 1);
}

template <Type T> DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
    static_assert(T == Type::f16 || EVT_ARCH >= 80);
    u32 pair = 0;
    for (int shift = 0; shift < 32; shift += 16) {
        const auto half = [&](u32 x) {
            return T == Type::f16 ? f16_to_float(u16(x >> shift)) : bits_float(x >> shift << 16);
        };
        const float sum = sim_multiply_add_to_odd(half(a), half(b), half(c));
        pair |= (T == Type::f16 ? sim_narrow<5, 10, 0x7c00>(sum) : sim_narrow<8, 7, 0x7f80>(sum)) << shift;
    }
    return pair;
}

#if EVT_ARCH >= 89
DEVICE u32 e4m3_pair_to_f16(u16 codes) {
    const auto value = [](u32 code) {
        return 256 * f16_to_float((code & 0x7f) == 0x7f ? 0x7fff : (code & 0x80) << 8 | (code & 0x7f) << 7);
    };
    return pack_f16(value(codes), value(codes >> 8));
}
#endif
