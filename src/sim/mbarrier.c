/* mbarriers. The eight bytes in shared memory hold only a handle, so one that is garbage or overwritten is noticed. */
#include "sim/machine.h"

#include <string.h>

enum { HANDLE_TAG = 0x6d626172, COUNT_LIMIT = 1 << 20 };

typedef struct Handle {
    uint32_t tag, index;
} Handle;

Mbarrier *sim_mbarrier_at(const Block *block, unsigned offset) {
    Handle handle;
    memcpy(&handle, block->shared + offset, sizeof handle);
    bool is_valid = handle.tag == HANDLE_TAG && handle.index < (uint32_t)block->mbarriers.count;
    return is_valid ? &block->mbarriers.items[handle.index] : NULL;
}

static Mbarrier *require_mbarrier(const Thread *thread, const Block *block, unsigned offset) {
    Mbarrier *barrier = sim_mbarrier_at(block, offset);
    if (!barrier)
        sim_fault(thread, "the mbarrier at shared offset %u of block %d is not initialised, or has been overwritten",
                  offset, block->index);
    return barrier;
}

static unsigned handle_offset(const Thread *thread, unsigned address) {
    return sim_check_shared(thread, "mbarrier", address, sizeof(Handle), sizeof(Handle));
}

unsigned sim_check_mbarrier(const Thread *thread, const Block *block, unsigned address) {
    unsigned offset = handle_offset(thread, address);
    require_mbarrier(thread, block, offset);
    return offset;
}

Block *sim_peer(const Thread *thread, const char *action, int rank) {
    Machine *machine = thread->machine;
    if (rank < 0 || rank >= (int)machine->launch->cluster)
        sim_fault(thread, "%s rank %d, in a cluster of %u blocks", action, rank, machine->launch->cluster);
    if (machine->blocks[rank].live_threads == 0)
        sim_fault(thread, "%s block %d, which has exited", action, machine->blocks[rank].index);
    return &machine->blocks[rank];
}

void sim_barrier_init(SimSite site, unsigned address, int arrivals) {
    const Thread *thread = sim_at(site);
    Block *block = thread->block;
    unsigned offset = handle_offset(thread, address);
    if (arrivals < 1 || arrivals >= COUNT_LIMIT)
        sim_fault(thread, "an mbarrier cannot count %d arrivals", arrivals);
    if (!sim_mbarrier_at(block, offset)) {
        memcpy(block->shared + offset, &(Handle){HANDLE_TAG, (uint32_t)block->mbarriers.count}, sizeof(Handle));
        SIM_PUSH(block->mbarriers, (Mbarrier){0});
    }
    *require_mbarrier(thread, block, offset) = (Mbarrier){arrivals, arrivals};
}

/* Returns whether that woke a thread. */
static bool update(const Thread *thread, Block *block, unsigned offset, int arrivals, int bytes) {
    Mbarrier *barrier = require_mbarrier(thread, block, offset);
    int64_t pending_bytes = (int64_t)barrier->pending_bytes + bytes;
    if (pending_bytes <= -COUNT_LIMIT || pending_bytes >= COUNT_LIMIT)
        sim_fault(thread, "the byte count of the mbarrier at shared offset %u overflows its 20 bits", offset);
    if (arrivals > barrier->pending_arrivals)
        sim_fault(thread, "one arrival too many in phase %u of the mbarrier at shared offset %u, which counts %d",
                  barrier->phase, offset, barrier->arrivals);
    barrier->pending_bytes = (int)pending_bytes;
    barrier->pending_arrivals -= arrivals;
    if (barrier->pending_arrivals || barrier->pending_bytes)
        return false;
    barrier->pending_arrivals = barrier->arrivals;
    barrier->phase++;
    return sim_wake(thread->machine, block, WAIT_MBARRIER, offset);
}

void sim_deliver_bytes(const Thread *issuer, Block *block, unsigned offset, int bytes) {
    update(issuer, block, offset, 0, -bytes);
}

/* Those who waited may act before the thread goes on, which punishes a release that came too early. */
static void arrive(const Thread *thread, Block *block, unsigned address, int expected_bytes) {
    if (update(thread, block, handle_offset(thread, address), 1, expected_bytes))
        sim_yield();
}

void sim_barrier_arrive(SimSite site, unsigned address, int expected_bytes) {
    const Thread *thread = sim_at(site);
    arrive(thread, thread->block, address, expected_bytes);
}

void sim_barrier_arrive_in_block(SimSite site, unsigned address, int rank) {
    const Thread *thread = sim_at(site);
    arrive(thread, sim_peer(thread, "an arrival at", rank), address, 0);
}

void sim_store_in_block(SimSite site, unsigned to, unsigned word, unsigned barrier, int rank) {
    const Thread *thread = sim_at(site);
    Block *peer = sim_peer(thread, "a store to", rank);
    memcpy(peer->shared + sim_check_shared(thread, "store", to, sizeof word, sizeof word), &word, sizeof word);
    if (update(thread, peer, handle_offset(thread, barrier), 0, -(int)sizeof word))
        sim_yield();
}

const void *sim_read_in_block(SimSite site, unsigned address, unsigned bytes, int rank) {
    const Thread *thread = sim_at(site);
    return sim_peer(thread, "a load from", rank)->shared + sim_check_shared(thread, "load", address, bytes, bytes);
}

void sim_barrier_wait(SimSite site, unsigned address, unsigned parity) {
    const Thread *thread = sim_at(site);
    unsigned offset = handle_offset(thread, address);
    if (parity > 1)
        sim_fault(thread, "barrier_wait for parity %u, which is neither 0 nor 1", parity);
    while (require_mbarrier(thread, thread->block, offset)->phase % 2 == parity)
        sim_sleep((Wait){WAIT_MBARRIER, offset, parity});
}
