// Instructions on bytes, and on pairs of 16-bit floats, whose first value is the low half.
#pragma once

#include "base.cuh"

// (bits & mask) ^ flipped. Of two constants, the compiler would make two instructions.
DEVICE u32 mask_and_flip(u32 bits, u32 mask, u32 flipped) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask), "r"(flipped));
    return bits;
}

// Byte i of the result is the byte of high:low that nibble i of `choices` names, from 0 to 7.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 choices) { return __byte_perm(low, high, choices); }

// One half, twice. Arithmetic on pairs takes it so at no cost.
DEVICE u32 repeat_half(u32 pair, int half) {
    if (half)
        asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h};}" : "+r"(pair));
    else
        asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l};}" : "+r"(pair));
    return pair;
}

#if EVT_ARCH >= 80
// Of numbers, not NaNs.
DEVICE u32 greater_bf16_pairs(u32 a, u32 b) {
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
#endif

// a b + c, rounded once, to nearest even. f16; from sm_80 also bf16.
template <Type T> DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
    if constexpr (T == Type::f16)
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

#if EVT_ARCH >= 89
DEVICE u32 e4m3_pair_to_f16(u16 codes) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
    return pair;
}
#endif
