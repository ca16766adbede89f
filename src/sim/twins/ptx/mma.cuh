#pragma once

#include "ptx/product.cuh"

template <Type A, Type B> DEVICE void mma(float *d, const u32 *a, const u32 *b, SIM_SITE) {
    static_assert(A == B && (A == Type::f16 || (EVT_ARCH >= 80 && (A == Type::bf16 || A == Type::tf32))));
    sim_calls->mma(site, &sim_product<A, B, 8, (EVT_ARCH >= 80 ? 32 : 16)>, d, a, b);
}

template <Type A, Type B> DEVICE void mma(int *d, const u32 *a, const u32 *b, SIM_SITE) {
    static_assert((A == Type::i8 || A == Type::u8) && (B == Type::i8 || B == Type::u8));
    sim_calls->mma(site, &sim_product<A, B, 8, 32>, d, a, b);
}
