/* What other mainloops ask of mma.sync's. */
#pragma once

#include "codegen/product/mainloop.h"

/* Whether it would finish sooner than `other`, mostly by reading in place what that copies. The lowering has mma.sync's
 * view. */
bool mma_sync_saves_time(Lowering *lowering, const ProductKernel *other);
