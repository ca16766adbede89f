#pragma once

#include "base.cuh"

DEVICE bool elect_one(SIM_SITE) { return sim_calls->elect_one(site); }
template <bool RELEASES = true> DEVICE void sync_cluster(SIM_SITE) { sim_calls->sync_cluster(site); }

DEVICE void barrier_init(Shared barrier, int arrivals, SIM_SITE) { sim_calls->barrier_init(site, barrier, arrivals); }
DEVICE void fence_barrier_init() {}
DEVICE void barrier_arrive(Shared barrier, SIM_SITE) { sim_calls->barrier_arrive(site, barrier, 0); }
DEVICE void barrier_arrive_in_block(Shared barrier, int rank, SIM_SITE) {
    sim_calls->barrier_arrive_in_block(site, barrier, rank);
}
DEVICE void barrier_arrive_expecting(Shared barrier, int bytes, SIM_SITE) {
    sim_calls->barrier_arrive(site, barrier, bytes);
}
DEVICE void barrier_arrive_after_copies(Shared barrier, SIM_SITE) {
    sim_calls->barrier_arrive_after_copies(site, barrier);
}
DEVICE void store_in_block(Shared to, u32 word, Shared barrier, int rank, SIM_SITE) {
    sim_calls->store_in_block(site, to, word, barrier, rank);
}
DEVICE Words<4> load_in_block(Shared from, int rank, SIM_SITE) {
    return *static_cast<const Words<4> *>(sim_calls->read_in_block(site, from, sizeof(Words<4>), rank));
}
DEVICE void barrier_wait(Shared barrier, u32 parity, SIM_SITE) { sim_calls->barrier_wait(site, barrier, parity); }

DEVICE void fence_async_proxy() { sim_calls->fence_async_proxy(); }

DEVICE void tma_prefetch_map(const TensorMap &) {}

template <bool ONCE = false>
DEVICE void tma_load(Shared to, const TensorMap &map, int x, int y, int z, Shared barrier, SIM_SITE) {
    const int corner[] = {x, y, z};
    sim_calls->tma_load(site, to, &map, corner, barrier);
}

template <bool IS_CONSTANT, bool ONCE = false>
DEVICE void bulk_load(Shared to, const void *from, int bytes, Shared barrier, SIM_SITE) {
    sim_calls->bulk_load(site, to, from, bytes, barrier, IS_CONSTANT);
}

DEVICE void tma_load_multicast(Shared to, const TensorMap &map, int x, int y, int z, Shared barrier, u16 blocks,
                               SIM_SITE) {
    const int corner[] = {x, y, z};
    sim_calls->tma_multicast(site, to, &map, corner, barrier, blocks);
}

template <int RANK>
DEVICE void tma_load_pixels(Shared to, const TensorMap &map, int channel, const int (&corner)[RANK], int image,
                            const int (&offsets)[RANK], Shared barrier, SIM_SITE) {
    int coordinates[RANK + 2] = {channel};
    for (int i = 0; i < RANK; i++)
        coordinates[i + 1] = corner[i];
    coordinates[RANK + 1] = image;
    sim_calls->tma_load_pixels(site, to, &map, RANK + 2, coordinates, offsets, barrier);
}

DEVICE void tma_prefetch(const TensorMap &map, int x, int y, int z, SIM_SITE) {
    const int corner[] = {x, y, z};
    sim_calls->tma_prefetch(site, &map, corner);
}

template <bool ONCE = false> DEVICE void tma_store(const TensorMap &map, int x, int y, int z, Shared from, SIM_SITE) {
    const int corner[] = {x, y, z};
    sim_calls->tma_store(site, &map, corner, from);
}
DEVICE void tma_store_commit() { sim_calls->tma_store_commit(); }
template <int PENDING> DEVICE void tma_store_wait() { sim_calls->tma_store_wait(PENDING); }
