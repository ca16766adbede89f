/* The order of a plan's kernels, and the workspace between them. */
#pragma once

#include "codegen/product/kernel.h"
#include "codegen/scalar/general.h"

typedef struct Sequence {
    GeneralKernelList before; // the product's operands and inputs
    ProductKernel *product;   // NULL if there is none
    GeneralKernelList after;
    int kept; // the first so many of `before` depend on prepared arguments alone
} Sequence;

/* Adds general kernels for the outputs that the product's kernel does not store, and for every buffer that a kernel
 * reads and none writes. */
void sequence_general_kernels(Lowering *lowering, Sequence *sequence);

/* Lists the outputs that share an input's memory, or refuses them. One that would be written before the input's last
 * read goes through the workspace instead. Call it before the epilogue's routes are final. Returns false if a later
 * kernel reads such an output back, and the plan must be made again without that. */
bool sequence_in_place(Lowering *lowering, Sequence *sequence);

/* Gives each temporary its offset, and returns the workspace's size. */
Size sequence_workspace(Lowering *lowering, const Sequence *sequence);

/* Fills in the plan's bytes. */
void sequence_count_bytes(Lowering *lowering, const Sequence *sequence);

typedef LIST(const Buffer *) BufferList;
BufferList sequence_reads(Lowering *lowering, const Sequence *sequence, int position);

int sequence_length(const Sequence *sequence);
StoreList *sequence_stores(const Sequence *sequence, int position);

/* Moves the kernels to the front that depend on prepared arguments alone. Refuses a prepared name that is no input. */
void sequence_keep(Lowering *lowering, Sequence *sequence);
