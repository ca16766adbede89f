/* The checks on every access to global and shared memory. */
#include "sim/machine.h"

static bool region_holds(const Region *region, uintptr_t address, size_t bytes) {
    return region->begin <= address && address <= region->end && bytes <= region->end - address;
}

/* The region that the address is in, or else nearest to. NULL if there are none. */
static const Region *nearest_region(Regions regions, uintptr_t address) {
    if (regions.count == 0)
        return NULL;
    const Region *below = regions.items;
    for (int count = regions.count; count > 1; count -= count / 2)
        if (below[count / 2].begin <= address)
            below += count / 2;
    const Region *above = below + 1;
    if (address < below->end || above == regions.items + regions.count)
        return below;
    return above->begin - address < address - below->end ? above : below;
}

static _Noreturn void fault_global(const Thread *thread, const char *action, size_t bytes, const char *complaint,
                                   uintptr_t address) {
    const Region *region = nearest_region(thread->machine->regions, address);
    if (!region)
        sim_fault(thread, "%s global %s of %zu bytes: nothing is allocated", complaint, action, bytes);
    sim_fault(thread, "%s global %s of %zu bytes, at offset %td of %s%s, which has %zu bytes", complaint, action, bytes,
              (ptrdiff_t)(address - region->begin), *region->name ? "tensor " : "the nearest allocation", region->name,
              (size_t)(region->end - region->begin));
}

void sim_check_global(const Thread *thread, const char *action, const void *address, size_t bytes, size_t alignment) {
    Machine *machine = thread->machine;
    uintptr_t first = (uintptr_t)address;
    if (first & (alignment - 1))
        fault_global(thread, action, bytes, "misaligned", first);
    if (bytes == 0)
        return;
    if (!machine->recent_region || !region_holds(machine->recent_region, first, bytes)) {
        machine->recent_region = nearest_region(machine->regions, first);
        if (!machine->recent_region || !region_holds(machine->recent_region, first, bytes))
            fault_global(thread, action, bytes, "out-of-bounds", first);
    }
    if (!machine->previous_kernel_ended)
        sim_fault(thread, "global %s before wait_for_previous_kernel, in a kernel that starts early", action);
}

void sim_touch_global(SimSite site, const char *action, const void *address, unsigned bytes) {
    sim_check_global(sim_at(site), action, address, bytes, bytes);
}

void sim_wait_for_previous_kernel(void) { sim_thread->machine->previous_kernel_ended = true; }

unsigned sim_shared_base(void) { return sim_block_base(sim_thread->block); }

unsigned sim_check_shared(const Thread *thread, const char *action, unsigned address, unsigned bytes,
                          unsigned alignment) {
    unsigned offset = address - sim_block_base(thread->block), size = thread->machine->launch->shared_bytes;
    if (offset > size || bytes > size - offset)
        sim_fault(thread, "out-of-bounds shared %s of %u bytes, at offset %d of the block's %u bytes", action, bytes,
                  (int)offset, size);
    if (offset & (alignment - 1))
        sim_fault(thread, "misaligned shared %s: offset %u is not a multiple of %u", action, offset, alignment);
    return offset;
}

const void *sim_read_as(const Thread *thread, const char *action, unsigned address, unsigned bytes) {
    unsigned offset = sim_check_shared(thread, action, address, bytes, bytes);
    thread->block->stamps[offset / CHUNK_BYTES].read = thread->proxy_stamp;
    return thread->block->shared + offset;
}

void *sim_write_as(const Thread *thread, const char *action, unsigned address, unsigned bytes) {
    unsigned offset = sim_check_shared(thread, action, address, bytes, bytes);
    thread->block->stamps[offset / CHUNK_BYTES].written = thread->proxy_stamp;
    return thread->block->shared + offset;
}

const void *sim_read_shared(SimSite site, unsigned address, unsigned bytes) {
    return sim_read_as(sim_at(site), "load", address, bytes);
}

void *sim_write_shared(SimSite site, unsigned address, unsigned bytes) {
    return sim_write_as(sim_at(site), "store", address, bytes);
}

/* A stamp is its thread's index plus a multiple of MAX_BLOCK_THREADS, so it is unfenced while that thread still has it.
 */
void sim_fence_async_proxy(void) { sim_thread->proxy_stamp += MAX_BLOCK_THREADS; }

static bool is_unfenced(const Block *block, uint32_t stamp) {
    return block->threads[stamp % MAX_BLOCK_THREADS].proxy_stamp == stamp;
}

void sim_check_fenced(const Thread *thread, const char *action, const Block *block, unsigned offset, unsigned bytes,
                      bool overwrites) {
    for (unsigned at = offset; at < offset + bytes; at += CHUNK_BYTES) {
        ChunkStamps stamps = block->stamps[at / CHUNK_BYTES];
        bool was_written = is_unfenced(block, stamps.written);
        if (was_written || (overwrites && is_unfenced(block, stamps.read)))
            sim_fault(thread, "%s of shared offset %u, which thread %u of block %d %s with no fence_async_proxy since",
                      action, at, (was_written ? stamps.written : stamps.read) % MAX_BLOCK_THREADS, block->index,
                      was_written ? "wrote" : "read");
    }
}
