/* The order of a plan's kernels, and the workspace between them. */
#pragma once

#include "codegen/emit.h"

typedef struct Schedule {
    GeneralKernelList before; // the product's operands and inputs
    ProductKernel *product;   // NULL if there is none
    GeneralKernelList after;
} Schedule;

/* Adds general kernels for the outputs that the product's kernel does not store, and for every buffer that a kernel
 * reads and none writes. */
void schedule_general_kernels(Lowering *lowering, Schedule *schedule);

/* A kernel that copies a tensor of that shape, or, if `from` is NULL, zeroes it. */
GeneralKernel copying_kernel(Lowering *lowering, const char *purpose, const Buffer *to, const Buffer *from,
                             const Shape *shape);

/* Lists the outputs that share an input's memory, or refuses them. One that would be written before the input's last
 * read goes through the workspace instead. Call it before the epilogue's routes are final. */
void schedule_in_place(Lowering *lowering, Schedule *schedule);

/* Gives each temporary its offset, and returns the workspace's size. */
Size schedule_workspace(Lowering *lowering, const Schedule *schedule);

/* Fills in the plan's bytes. */
void schedule_count_bytes(Lowering *lowering, const Schedule *schedule);

typedef LIST(const Buffer *) BufferList;
BufferList buffers_read(Lowering *lowering, const StoreList *stores);

int schedule_length(const Schedule *schedule);
StoreList *schedule_stores(const Schedule *schedule, int position);
