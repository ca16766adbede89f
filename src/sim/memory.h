/* The simulator's global memory: host memory, with a record of which bytes kernels may touch. Thread-safe. */
#pragma once

#include "support/scope.h"

/* What memory holds before it is written: NaN in every float type. */
enum { SIM_GARBAGE = 0xff };

/* Narrows the allocation that holds `first` to these bytes, so that a kernel's access to the rest is a fault that names
 * the tensor. Copies and fills still reach it all. Does nothing to memory that is not the simulator's. */
void simulator_confine(const void *first, size_t bytes, const char *name);

/* NULL when out of memory. */
void *sim_allocate(size_t bytes);
void sim_free(void *memory);

/* Whether one allocation holds all of these bytes. */
bool sim_is_allocated(const void *first, size_t bytes);

/* The bytes of one allocation that kernels may touch. */
typedef struct Region {
    uintptr_t begin, end;
    char name[40]; // empty unless confined
} Region;

typedef struct Regions {
    Region *items; // by address
    int count;
} Regions;

/* A copy, which a launch can search without a lock. */
Regions sim_regions(Scope *scope);
