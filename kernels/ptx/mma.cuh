// mma.sync: one warp adds a 16 x 8 product, 32 bytes of k deep, to d. Turing takes it in smaller steps.
// With g = lane / 4, t = lane % 4 and E elements to a register: a[j] is row g + 8 (j % 2) from k = E (t + 4 (j / 2)),
// b[j] is column g from k = E (t + 4 j), and d[i] is row g + 8 (i / 2), column 2 t + i % 2.
#pragma once

#include "base.cuh"

#define MMA(shape_and_types, kind)                                                                                     \
    asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                   \
        : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])                                                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// f16; from sm_80 also bf16 and tf32, whose low 13 bits are ignored.
template <Type A, Type B> DEVICE void mma(float *d, const u32 *a, const u32 *b) {
    static_assert(A == B);
#if EVT_ARCH >= 80
    if constexpr (A == Type::f16)
        MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    else if constexpr (A == Type::bf16)
        MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    else
        MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
#else
    static_assert(A == Type::f16);
    UNROLL for (int half = 0; half < 2; half++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
#endif
}

#if EVT_ARCH >= 80
#define MMA_INTEGER(types) MMA("m16n8k32.row.col.s32." types ".s32", "+r")
#else
#define MMA_INTEGER(types)                                                                                             \
    UNROLL for (int j = 0; j < 4; j++) {                                                                               \
        asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0,%1}, {%2}, {%3}, {%0,%1};"                         \
            : "+r"(d[j % 2 * 2]), "+r"(d[j % 2 * 2 + 1])                                                               \
            : "r"(a[j]), "r"(b[j / 2]));                                                                               \
    }
#endif

// i8 or u8 on either side. The sum wraps.
template <Type A, Type B> DEVICE void mma(int *d, const u32 *a, const u32 *b) {
    if constexpr (A == Type::i8 && B == Type::i8) {
        MMA_INTEGER("s8.s8");
    } else if constexpr (A == Type::i8) {
        MMA_INTEGER("s8.u8");
    } else if constexpr (B == Type::i8) {
        MMA_INTEGER("u8.s8");
    } else {
        MMA_INTEGER("u8.u8");
    }
}

#undef MMA
#undef MMA_INTEGER
