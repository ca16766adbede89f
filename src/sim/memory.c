#include "sim/memory.h"

#include "support/fork.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The gap keeps a short overrun from landing in the next allocation. */
enum { ALIGNMENT = 256, GAP_BYTES = 1024 };

typedef struct Allocation {
    struct Allocation *next;
    uintptr_t begin, end;
    Region region;
} Allocation;

/* One list for the process, since a Device's copies and loans do not say which device they are for. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation *allocations;

void *sim_allocate(size_t bytes) {
    void *memory;
    Allocation *allocation = malloc(sizeof *allocation);
    if (!allocation || bytes > PTRDIFF_MAX / 2 || posix_memalign(&memory, ALIGNMENT, bytes + GAP_BYTES)) {
        free(allocation);
        return NULL;
    }
    memset(memory, SIM_GARBAGE, bytes);
    uintptr_t begin = (uintptr_t)memory, end = begin + bytes;
    lock_acquire(&lock);
    *allocation = (Allocation){allocations, begin, end, {begin, end}};
    allocations = allocation;
    lock_release(&lock);
    return memory;
}

/* The link to the allocation that holds the bytes, or the list's last link. */
static Allocation **find_link(const void *first, size_t bytes) {
    uintptr_t address = (uintptr_t)first;
    Allocation **link = &allocations;
    while (*link && !((*link)->begin <= address && address <= (*link)->end && bytes <= (*link)->end - address))
        link = &(*link)->next;
    return link;
}

void sim_free(void *memory) {
    lock_acquire(&lock);
    Allocation **link = find_link(memory, 0), *allocation = *link;
    if (allocation)
        *link = allocation->next;
    lock_release(&lock);
    free(allocation);
    free(memory);
}

bool sim_is_allocated(const void *first, size_t bytes) {
    lock_acquire(&lock);
    bool found = *find_link(first, bytes) != NULL;
    lock_release(&lock);
    return found;
}

void simulator_confine(const void *first, size_t bytes, const char *name) {
    lock_acquire(&lock);
    Allocation *allocation = *find_link(first, bytes);
    if (allocation) {
        allocation->region = (Region){(uintptr_t)first, (uintptr_t)first + bytes};
        snprintf(allocation->region.name, sizeof allocation->region.name, "%s", name);
    }
    lock_release(&lock);
}

/* Returns how many there are, which may be more than it had room for. */
static int copy_regions(Region *regions, int room) {
    int count = 0;
    lock_acquire(&lock);
    for (const Allocation *allocation = allocations; allocation; allocation = allocation->next, count++)
        if (count < room)
            regions[count] = allocation->region;
    lock_release(&lock);
    return count;
}

static int compare_regions(const void *left, const void *right) {
    const Region *a = left, *b = right;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

Regions sim_regions(Scope *scope) {
    Regions regions = {0};
    int room;
    do {
        room = 2 * regions.count + 32;
        regions.items = NEW(scope, Region, room);
        regions.count = copy_regions(regions.items, room);
    } while (regions.count > room);
    qsort(regions.items, (size_t)regions.count, sizeof(Region), compare_regions);
    return regions;
}
