/* cp.async. The destination turns to garbage at once, and the data lands only in a wait that covers its group. */
#include "sim/machine.h"

#include <string.h>

typedef struct AsyncCopy {
    const void *from;
    unsigned to;
    int valid_bytes, bytes, group;
} AsyncCopy;

void sim_copy_async(SimSite site, unsigned to, const void *from, int valid_bytes, int bytes) {
    Thread *thread = sim_at(site);
    if (valid_bytes < 0 || valid_bytes > bytes)
        sim_fault(thread, "copy_async of %d valid bytes, which is not from 0 to %d", valid_bytes, bytes);
    sim_check_global(thread, "copy_async", from, (size_t)valid_bytes, (size_t)bytes);
    memset(sim_write_as(thread, "copy_async", to, (unsigned)bytes), SIM_GARBAGE, (size_t)bytes);
    SIM_PUSH(thread->copies, (AsyncCopy){from, to, valid_bytes, bytes, thread->copy_groups});
}

void sim_copy_async_commit(void) { sim_thread->copy_groups++; }

static void land(Thread *thread, int end_group) {
    int landed = 0;
    while (landed < thread->copies.count && thread->copies.items[landed].group < end_group) {
        const AsyncCopy *copy = &thread->copies.items[landed++];
        void *to = memset(sim_write_as(thread, "copy_async", copy->to, (unsigned)copy->bytes), 0, (size_t)copy->bytes);
        if (copy->valid_bytes)
            memcpy(to, copy->from, (size_t)copy->valid_bytes);
    }
    SIM_DROP_FIRST(thread->copies, landed);
}

void sim_copy_async_wait(int pending) { land(sim_thread, sim_thread->copy_groups - pending); }

/* The copies land at once, and count as fenced: that is for whoever waits on the barrier, which is not checked. */
void sim_barrier_arrive_after_copies(SimSite site, unsigned address) {
    land(sim_at(site), INT32_MAX);
    sim_fence_async_proxy();
    sim_barrier_arrive(site, address, 0);
}
