// The ring of stages between a Hopper kernel's producer and its consumers.
#pragma once

#include "mainloop/stage.cuh"
#include "operands/scales.cuh"

// Shared memory holds the stages, the warps' staging buffers, 512 bytes of barriers and flags, the warps' exchanges,
// and the stages' scales.
template <class Config, int RING_BYTES = Config::STAGES *Stage<Config>::SIZE> struct HopperMemory {
    static constexpr int WARP_BARRIERS = 4;
    static_assert(8 * (2 * Config::STAGES + 8 * WARP_BARRIERS + 1) <= 512);
    Shared base = shared_base();

    DEVICE Shared a(int stage) const { return base + stage * Stage<Config>::SIZE; }
    DEVICE Shared b(int stage) const { return Stage<Config>{a(stage)}.b(0, 0); }
    DEVICE Shared staging(int warp) const { return base + RING_BYTES + warp * Config::STAGING_BYTES; }
    DEVICE Shared full(int stage) const { return staging(8) + 8 * stage; }
    DEVICE Shared empty(int stage) const { return full(Config::STAGES + stage); }
    DEVICE Shared warp_barriers(int warp) const { return empty(Config::STAGES + warp * WARP_BARRIERS); }
    DEVICE Shared flag(int group) const { return warp_barriers(8) + 4 * group; }
    DEVICE Shared exchange(int warp) const { return staging(8) + 512 + warp * Config::EXCHANGE_BYTES; }
    DEVICE Shared scales(int stage) const { return exchange(8) + stage * ScaleLayout<Config>::STAGE_BYTES; }
};

// A position in the ring, which carries on from tile to tile.
struct RingCursor {
    u32 length, stage = 0, phase = 0;
    DEVICE void advance() {
        if (++stage == length)
            stage = 0, phase ^= 1;
    }
    DEVICE void skip(u32 steps) {
        phase ^= steps / length & 1, stage += steps % length; // which are the same for most products' tiles
        if (stage >= length)
            stage -= length, phase ^= 1;
    }
};

// One warp calls it, before the block syncs. `readers` warps release each stage, and so many arrivals fill it.
template <int STAGES, class Memory> DEVICE void init_barriers(const Memory &memory, int readers, int arrivals = 1) {
    const int lane = thread_index() % 32;
    if (lane < STAGES) {
        barrier_init(memory.full(lane), arrivals);
        barrier_init(memory.empty(lane), readers);
    }
    static_assert(8 * Memory::WARP_BARRIERS == 32);
    barrier_init(memory.warp_barriers(0) + 8 * lane, 1);
    fence_barrier_init();
}
