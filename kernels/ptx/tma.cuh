// Hopper's mbarriers, clusters and tensor copies. Tiled tensor maps have rank 3, and coordinates are innermost first.
#pragma once

#include "base.cuh"

// True in one lane of a converged warp, always the same one.
DEVICE bool elect_one() {
    u32 elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
    return elected;
}

// Every thread in the cluster that has not exited. A block's rank is block_index() % the cluster's size. Unless it
// RELEASES earlier stores, which is slow, it orders only what fence_barrier_init has fenced.
template <bool RELEASES = true> DEVICE void sync_cluster() {
    if constexpr (RELEASES)
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    else
        asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

DEVICE void barrier_init(Shared barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
DEVICE void fence_barrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void barrier_arrive(Shared barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
DEVICE void barrier_arrive_in_block(Shared barrier, int rank) {
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 " mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}
DEVICE void barrier_arrive_expecting(Shared barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// One of the barrier's arrivals, once this thread's earlier calls of copy_async have landed.
DEVICE void barrier_arrive_after_copies(Shared barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Stores a word at that address in the block of that rank, and counts its four bytes on that block's barrier.
DEVICE void store_in_block(Shared to, u32 word, Shared barrier, int rank) {
    asm volatile(
        "{.reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 barrier, %2, %3;"
        " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [barrier];}" ::"r"(to),
        "r"(word), "r"(barrier), "r"(rank)
        : "memory");
}

// From that address in the block of that rank.
DEVICE Words<4> load_in_block(Shared from, int rank) {
    Words<4> v;
    asm volatile("{.reg .b32 from; mapa.shared::cluster.u32 from, %4, %5;"
                 " ld.shared::cluster.v4.b32 {%0,%1,%2,%3}, [from];}"
                 : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
                 : "r"(from), "r"(rank)
                 : "memory");
    return v;
}

// Returns once the phase of this parity has ended; on a fresh barrier, parity 1 has.
DEVICE void barrier_wait(Shared barrier, u32 parity) {
    asm volatile("{.reg .pred ended; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
                 " @!ended bra AGAIN;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// Orders this thread's ordinary accesses to shared memory before later ones by TMA or wgmma.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void tma_prefetch_map(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// L2 gives up what passes ONCE before anything else.
#define EVICTING_FIRST "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "

template <bool ONCE = false>
DEVICE void tma_load(Shared to, const TensorMap &map, int x, int y, int z, Shared barrier) {
#define TMA_LOAD "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
    if constexpr (ONCE)
        asm volatile(EVICTING_FIRST TMA_LOAD ".L2::cache_hint [%0], [%1, {%2,%3,%4}], [%5], policy;}" ::"r"(to),
                     "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier)
                     : "memory");
    else
        asm volatile(TMA_LOAD " [%0], [%1, {%2,%3,%4}], [%5];" ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(z),
                     "r"(barrier)
                     : "memory");
#undef TMA_LOAD
}

// A copy with no map. The addresses and the size are multiples of 16. Memory that no kernel ahead writes IS_CONSTANT,
// and may be read before wait_for_previous_kernel.
template <bool IS_CONSTANT, bool ONCE = false>
DEVICE void bulk_load(Shared to, const void *from, int bytes, Shared barrier) {
#define BULK_LOAD "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    if constexpr (ONCE)
        asm volatile(EVICTING_FIRST BULK_LOAD ".L2::cache_hint [%0], [%1], %2, [%3], policy;}" ::"r"(to), "l"(from),
                     "r"(bytes), "r"(barrier)
                     : "memory");
    else
        asm volatile(BULK_LOAD " [%0], [%1], %2, [%3];" ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
#undef BULK_LOAD
}

// Writes the same address, and signals the same barrier, in each block whose rank is a bit of `blocks`.
DEVICE void tma_load_multicast(Shared to, const TensorMap &map, int x, int y, int z, Shared barrier, u16 blocks) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2,%3,%4}], [%5], %6;" ::"r"(to),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"(blocks)
                 : "memory");
}

// im2col: the map's count of pixels, walking from `corner` of `image`, each moved by `offsets`; from `channel` on.
// The map has RANK + 2 axes, and both arrays have w first.
template <int RANK>
DEVICE void tma_load_pixels(Shared to, const TensorMap &map, int channel, const int (&corner)[RANK], int image,
                            const int (&offsets)[RANK], Shared barrier) {
#define IM2COL(rank) "cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
    if constexpr (RANK == 1)
        asm volatile(IM2COL("3d") " [%0], [%1, {%3,%4,%5}], [%2], {%6};" ::"r"(to), "l"(&map), "r"(barrier),
                     "r"(channel), "r"(corner[0]), "r"(image), "h"(u16(offsets[0]))
                     : "memory");
    else if constexpr (RANK == 2)
        asm volatile(IM2COL("4d") " [%0], [%1, {%3,%4,%5,%6}], [%2], {%7,%8};" ::"r"(to), "l"(&map), "r"(barrier),
                     "r"(channel), "r"(corner[0]), "r"(corner[1]), "r"(image), "h"(u16(offsets[0])),
                     "h"(u16(offsets[1]))
                     : "memory");
    else
        asm volatile(IM2COL("5d") " [%0], [%1, {%3,%4,%5,%6,%7}], [%2], {%8,%9,%10};" ::"r"(to), "l"(&map),
                     "r"(barrier), "r"(channel), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(image),
                     "h"(u16(offsets[0])), "h"(u16(offsets[1])), "h"(u16(offsets[2]))
                     : "memory");
#undef IM2COL
}

// Brings a box into L2.
DEVICE void tma_prefetch(const TensorMap &map, int x, int y, int z) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1,%2,%3}];" ::"l"(&map), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

// Clips at the far edges, but along x only to a multiple of 16 bytes. No coordinate may be negative.
template <bool ONCE = false> DEVICE void tma_store(const TensorMap &map, int x, int y, int z, Shared from) {
#define TMA_STORE "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group"
    if constexpr (ONCE)
        asm volatile(EVICTING_FIRST TMA_STORE ".L2::cache_hint [%0, {%1,%2,%3}], [%4], policy;}" ::"l"(&map), "r"(x),
                     "r"(y), "r"(z), "r"(from)
                     : "memory");
    else
        asm volatile(TMA_STORE " [%0, {%1,%2,%3}], [%4];" ::"l"(&map), "r"(x), "r"(y), "r"(z), "r"(from) : "memory");
#undef TMA_STORE
}
DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's newest PENDING groups of stores have read their shared memory.
template <int PENDING> DEVICE void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
