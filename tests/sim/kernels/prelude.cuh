// Pasted before each test kernel file.
#include "ptx/convert.cuh"
#include "ptx/memory.cuh"
#include "ptx/mma.cuh"
#include "ptx/pairs.cuh"
#include "ptx/threads.cuh"
#if EVT_ARCH >= 90
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"
#endif

// As in trial.c.
struct Parameters {
    TensorMap maps[2];
    const char *in;
    char *out;
    int arguments[32];
};

#define TEST_KERNEL(name, threads) KERNEL(name, Parameters, threads, 1)

template <class T = u32> DEVICE T input(const Parameters &p, int index) {
    return load_global<T>(p.in + index * i64(sizeof(T)));
}
template <class T> DEVICE void output(const Parameters &p, int index, T value) {
    store_global(p.out + index * i64(sizeof(T)), value);
}

#if EVT_ARCH >= 90
// For the whole block: `count` mbarriers from `first`.
DEVICE void set_up_barriers(Shared first, int count, int arrivals) {
    if (thread_index() == 0) {
        for (int i = 0; i < count; i++)
            barrier_init(first + 8 * i, arrivals);
        fence_barrier_init();
    }
    sync_block();
}
#endif
