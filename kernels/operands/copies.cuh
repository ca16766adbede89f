// cp.async for lines of any alignment from 4 bytes.
#pragma once

#include "ptx/memory.cuh"

#if EVT_ARCH >= 80
// Fills 16 bytes, in loads of UNIT: the first `valid_bytes` from memory, and the rest with zeros.
template <int UNIT> DEVICE void copy_in_units(Shared to, const char *from, int valid_bytes) {
    UNROLL for (int byte = 0; byte < 16; byte += UNIT) {
        copy_async<UNIT>(to + byte, from + byte,
                         UNIT == 16 ? valid_bytes : least(greatest(valid_bytes - byte, 0), UNIT));
    }
}
#endif
