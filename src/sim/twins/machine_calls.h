/* What the twins in ptx/ and the machine in src/sim/ agree on. It is both C and C++, and includes nothing. */
#pragma once

/* Where a kernel called a wrapper. */
typedef struct SimSite {
    const char *file;
    int line;
} SimSite;

/* What a compiled module exports under the name of each kernel. */
typedef struct SimEntry {
    void (*run)(const void *parameters);
    int max_threads, resident_blocks;
    unsigned parameter_bytes;
} SimEntry;

/* A tensor-core instruction. Types are values of evt_type. */
typedef struct SimProduct {
    int type_a, type_b;
    int columns;
    int depth_bytes; // of one instruction; a wrapper may need several for its 32
    int a_mn_major, b_mn_major;
} SimProduct;

/* CALL(result, name, parameters...). The calling thread is implied, and a shared address is `unsigned`. */
#define SIM_CALLS(CALL)                                                                                                \
    CALL(int, thread_index, void)                                                                                      \
    CALL(int, block_index, void)                                                                                       \
    CALL(int, block_count, void)                                                                                       \
    CALL(void, wait_for_previous_kernel, void)                                                                         \
    CALL(unsigned, shared_base, void)                                                                                  \
    CALL(const void *, read_shared, SimSite site, unsigned address, unsigned bytes)                                    \
    CALL(void *, write_shared, SimSite site, unsigned address, unsigned bytes)                                         \
    CALL(void, touch_global, SimSite site, const char *action, const void *address, unsigned bytes)                    \
    CALL(void, fence_async_proxy, void)                                                                                \
    CALL(void, copy_async, SimSite site, unsigned to, const void *from, int valid_bytes, int bytes)                    \
    CALL(void, copy_async_commit, void)                                                                                \
    CALL(void, copy_async_wait, int pending)                                                                           \
    CALL(void, sync_warp, SimSite site)                                                                                \
    CALL(int, elect_one, SimSite site)                                                                                 \
    CALL(unsigned, shuffle, SimSite site, unsigned value, int lane)                                                    \
    CALL(void, load_matrices, SimSite site, unsigned *values, unsigned row, int transpose)                             \
    CALL(void, store_matrices, SimSite site, unsigned row, const unsigned *values)                                     \
    CALL(void, sync_block, SimSite site)                                                                               \
    CALL(void, sync_cluster, SimSite site)                                                                             \
    CALL(void, named_barrier, SimSite site, int number, int threads, int waits)                                        \
    CALL(void, set_registers, SimSite site, int registers, int grows)                                                  \
    CALL(void, barrier_init, SimSite site, unsigned address, int arrivals)                                             \
    CALL(void, barrier_arrive, SimSite site, unsigned address, int expected_bytes)                                     \
    CALL(void, barrier_arrive_in_block, SimSite site, unsigned address, int rank)                                      \
    CALL(void, barrier_arrive_after_copies, SimSite site, unsigned address)                                            \
    CALL(void, store_in_block, SimSite site, unsigned to, unsigned word, unsigned barrier, int rank)                   \
    CALL(const void *, read_in_block, SimSite site, unsigned address, unsigned bytes, int rank)                        \
    CALL(void, bulk_load, SimSite site, unsigned to, const void *from, int bytes, unsigned barrier, int is_constant)   \
    CALL(void, barrier_wait, SimSite site, unsigned address, unsigned parity)                                          \
    CALL(void, tma_prefetch, SimSite site, const void *map, const int *corner)                                         \
    CALL(void, tma_load, SimSite site, unsigned to, const void *map, const int *corner, unsigned barrier)              \
    CALL(void, tma_multicast, SimSite site, unsigned to, const void *map, const int *corner, unsigned barrier,         \
         unsigned ranks)                                                                                               \
    CALL(void, tma_load_pixels, SimSite site, unsigned to, const void *map, int rank, const int *corner,               \
         const int *offsets, unsigned barrier)                                                                         \
    CALL(void, tma_store, SimSite site, const void *map, const int *corner, unsigned from)                             \
    CALL(void, tma_store_commit, void)                                                                                 \
    CALL(void, tma_store_wait, int pending)                                                                            \
    CALL(void, mma, SimSite site, const SimProduct *product, void *sums, const unsigned *a, const unsigned *b)         \
    CALL(void, wgmma_fence, SimSite site)                                                                              \
    CALL(void, wgmma, SimSite site, const SimProduct *product, void *sums, unsigned long long a, unsigned long long b, \
         int accumulate)                                                                                               \
    CALL(void, wgmma_from_registers, SimSite site, const SimProduct *product, void *sums, const unsigned *a,           \
         unsigned long long b, int accumulate)                                                                         \
    CALL(void, wgmma_commit, void)                                                                                     \
    CALL(void, wgmma_wait, SimSite site, int pending)

/* A module exports a pointer to these, `sim_calls`, which the loader sets. */
typedef struct SimCalls {
#define SIM_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    SIM_CALLS(SIM_MEMBER)
#undef SIM_MEMBER
} SimCalls;
