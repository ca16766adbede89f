#pragma once

#include "base.cuh"

DEVICE Shared shared_base() { return sim_calls->shared_base(); }

template <class T> DEVICE T load_shared(Shared from, SIM_SITE) {
    return *static_cast<const T *>(sim_calls->read_shared(site, from, sizeof(T)));
}
template <class T> DEVICE void store_shared(Shared to, T value, SIM_SITE) {
    *static_cast<T *>(sim_calls->write_shared(site, to, sizeof(T))) = value;
}

template <class T> DEVICE T load_global(const void *from, SIM_SITE) {
    sim_calls->touch_global(site, "load", from, sizeof(T));
    return *static_cast<const T *>(from);
}
template <class T> DEVICE void store_global(void *to, T value, SIM_SITE) {
    sim_calls->touch_global(site, "store", to, sizeof(T));
    *static_cast<T *>(to) = value;
}

template <int SIZE>
DEVICE WordsOf<SIZE> load_global_if(bool condition, const char *base, int steps, int stride, SIM_SITE) {
    if (!condition)
        return {};
    return {load_global<Bytes<SIZE>>(base + i64(steps) * stride, site)};
}

DEVICE auto line_at(const char *first, u32 line, u32 pitch) { return first + u64(line) * pitch; }

template <class T> DEVICE void store_global_if(bool condition, void *to, T value, SIM_SITE) {
    if (condition)
        store_global(to, value, site);
}

DEVICE Words<4> load_global_fresh(const void *from, SIM_SITE) { return load_global<Words<4>>(from, site); }
DEVICE void prefetch_global(const void *address, SIM_SITE) { sim_calls->touch_global(site, "prefetch", address, 1); }

// Threads take turns only inside the machine, so a store is seen at once and these updates are atomic as they stand.
DEVICE void fence_device() {}
DEVICE u32 atomic_add(void *word, u32 term, SIM_SITE) {
    u32 old = load_global<u32>(word, site);
    store_global(word, old + term, site);
    return old;
}
template <bool CONTESTED = false> DEVICE void store_global_bits(void *byte, u32 mask, u32 bits, SIM_SITE) {
    sim_calls->touch_global(site, "store", byte, 1);
    *static_cast<u8 *>(byte) = u8((*static_cast<u8 *>(byte) & ~mask) | (bits & mask));
}

template <bool TRANSPOSE> DEVICE void load_matrices(u32 *v, Shared row, SIM_SITE) {
    sim_calls->load_matrices(site, v, row, TRANSPOSE);
}

#if EVT_ARCH >= 90
DEVICE void store_matrices(Shared row, const u32 *v, SIM_SITE) { sim_calls->store_matrices(site, row, v); }
#endif

#if EVT_ARCH >= 80
template <int SIZE = 16> DEVICE void copy_async(Shared to, const void *from, int valid_bytes, SIM_SITE) {
    sim_calls->copy_async(site, to, from, valid_bytes, SIZE);
}
DEVICE void copy_async_commit() { sim_calls->copy_async_commit(); }
template <int PENDING> DEVICE void copy_async_wait() { sim_calls->copy_async_wait(PENDING); }
#endif
