#pragma once

#include "ptx/product.cuh"

template <int REGISTERS> DEVICE void registers_shrink(SIM_SITE) { sim_calls->set_registers(site, REGISTERS, false); }
template <int REGISTERS> DEVICE void registers_grow(SIM_SITE) { sim_calls->set_registers(site, REGISTERS, true); }

DEVICE void wgmma_fence(SIM_SITE) { sim_calls->wgmma_fence(site); }
DEVICE void wgmma_commit() { sim_calls->wgmma_commit(); }
template <int PENDING> DEVICE void wgmma_wait(SIM_SITE) { sim_calls->wgmma_wait(site, PENDING); }

template <int N, Type A, Type B, bool A_MN_MAJOR, bool B_MN_MAJOR, class Sum>
DEVICE void wgmma(Sum (&d)[N / 2], u64 a, u64 b, bool accumulate, SIM_SITE) {
    static_assert(N % 64 == 0 && N <= 256);
    static_assert(A == Type::f16 || A == Type::bf16 || !(A_MN_MAJOR || B_MN_MAJOR));
    sim_calls->wgmma(site, &sim_product<A, B, N, 32, A_MN_MAJOR, B_MN_MAJOR>, d, a, b, accumulate);
}

template <int N, Type TYPE, bool B_MN_MAJOR>
DEVICE void wgmma_from_registers(float (&d)[N / 2], const u32 (&a)[4], u64 b, bool accumulate, SIM_SITE) {
    static_assert((N == 16 || N == 32 || N == 64 || N == 128) && (TYPE == Type::f16 || TYPE == Type::bf16));
    sim_calls->wgmma_from_registers(site, &sim_product<TYPE, TYPE, N, 32, false, B_MN_MAJOR>, d, a, b, accumulate);
}
