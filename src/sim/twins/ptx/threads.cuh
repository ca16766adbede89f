#pragma once

#include "base.cuh"

DEVICE int thread_index() { return sim_calls->thread_index(); }
DEVICE int block_index() { return sim_calls->block_index(); }
DEVICE int block_count() { return sim_calls->block_count(); }

DEVICE void sync_warp(SIM_SITE) { sim_calls->sync_warp(site); }
DEVICE void sync_block(SIM_SITE) { sim_calls->sync_block(site); }

DEVICE void sync_named(int barrier, int threads, SIM_SITE) { sim_calls->named_barrier(site, barrier, threads, true); }
DEVICE void arrive_named(int barrier, int threads, SIM_SITE) {
    sim_calls->named_barrier(site, barrier, threads, false);
}

DEVICE u32 shuffle_from(u32 value, int lane, SIM_SITE) { return sim_calls->shuffle(site, value, lane); }
DEVICE u32 shuffle_in_octet(u32 value, int lane, SIM_SITE) {
    return sim_calls->shuffle(site, value, (thread_index() & 24) | (lane & 7));
}
DEVICE u32 shuffle_xor(u32 value, int lane_mask, SIM_SITE) {
    return sim_calls->shuffle(site, value, thread_index() ^ lane_mask);
}
DEVICE int count_lanes(bool condition, SIM_SITE) {
    u32 count = condition;
    for (int mask = 1; mask < 32; mask *= 2)
        count += shuffle_xor(count, mask, site);
    return int(count);
}

// The machine holds the accumulators' address, so the compiler already assumes that a wait changes them.
DEVICE void pin_register(float &) {}
DEVICE void pin_register(u32 &) {}
DEVICE void pin_register(int &) {}

DEVICE void wait_for_previous_kernel() {
#if EVT_ARCH >= 90
    sim_calls->wait_for_previous_kernel();
#endif
}
DEVICE void let_next_kernel_start() {}
