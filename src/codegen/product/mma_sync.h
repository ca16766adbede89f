/* What other mainloops ask of mma.sync's. */
#pragma once

#include "codegen/product/mainloop.h"

/* Whether it would read in place what `other` copies, and so finish sooner. The lowering has mma.sync's view. */
bool mma_sync_saves_time(Lowering *lowering, const ProductKernel *other);
