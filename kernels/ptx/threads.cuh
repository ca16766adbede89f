// Who a thread is, and how threads meet. Grids and blocks are one-dimensional, and warp-wide calls need all 32 lanes.
#pragma once

#include "base.cuh"

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_index() { return blockIdx.x; }
DEVICE int block_count() { return gridDim.x; }

DEVICE void sync_warp() { __syncwarp(); }
DEVICE void sync_block() { __syncthreads(); }

// Named barriers 1 to 15 open when `threads` have synced or arrived.
DEVICE void sync_named(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
DEVICE void arrive_named(int barrier, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

DEVICE u32 shuffle_from(u32 value, int lane) { return __shfl_sync(~0u, value, lane); }
DEVICE u32 shuffle_in_octet(u32 value, int lane) { return __shfl_sync(~0u, value, lane, 8); }
DEVICE u32 shuffle_xor(u32 value, int lane_mask) { return __shfl_xor_sync(~0u, value, lane_mask); }
DEVICE int count_lanes(bool condition) { return __popc(__ballot_sync(~0u, condition)); }

// Keeps the register's definition before this point and its uses after. The compiler cannot see, for one, that a wait
// for wgmma defines the accumulators.
DEVICE void pin_register(float &x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin_register(u32 &x) { asm volatile("" : "+r"(x)::"memory"); }
DEVICE void pin_register(int &x) { asm volatile("" : "+r"(x)::"memory"); }

// A kernel that starts early must wait for the one ahead before it touches global memory.
DEVICE void wait_for_previous_kernel() {
#if EVT_ARCH >= 90
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
DEVICE void let_next_kernel_start() {
#if EVT_ARCH >= 90
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
