/* cp.async. The destination turns to garbage at once, and the data lands only in a wait that covers its group. */
#include "sim/machine.h"

#include <string.h>

typedef struct AsyncCopy {
    const void *from;
    unsigned to;
    int valid_bytes, group;
} AsyncCopy;

void sim_copy_async(SimSite site, unsigned to, const void *from, int valid_bytes) {
    Thread *thread = sim_at(site);
    if (valid_bytes < 0 || valid_bytes > CHUNK_BYTES)
        sim_fault(thread, "copy_async of %d valid bytes, which is not from 0 to 16", valid_bytes);
    sim_check_global(thread, "copy_async", from, (size_t)valid_bytes, CHUNK_BYTES);
    memset(sim_write_as(thread, "copy_async", to, CHUNK_BYTES), SIM_GARBAGE, CHUNK_BYTES);
    SIM_PUSH(thread->copies, (AsyncCopy){from, to, valid_bytes, thread->copy_groups});
}

void sim_copy_async_commit(void) { sim_thread->copy_groups++; }

void sim_copy_async_wait(int pending) {
    Thread *thread = sim_thread;
    int landed = 0;
    while (landed < thread->copies.count && thread->copies.items[landed].group < thread->copy_groups - pending) {
        const AsyncCopy *copy = &thread->copies.items[landed++];
        void *to = memset(sim_write_as(thread, "copy_async", copy->to, CHUNK_BYTES), 0, CHUNK_BYTES);
        if (copy->valid_bytes)
            memcpy(to, copy->from, (size_t)copy->valid_bytes);
    }
    SIM_DROP_FIRST(thread->copies, landed);
}
