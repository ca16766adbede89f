// How threads copy an operand: by cp.async, for lines of any alignment from 4 bytes.
#pragma once

#include "ptx/memory.cuh"

enum class Access {
    k_major,  // contiguous along k
    mn_major, // along m or n; for 16-bit and 32-bit types
    elements, // any strides, one element at a time
};

#if EVT_ARCH >= 80
// Fills 16 bytes, in loads of UNIT: the first `valid_bytes` from memory, and the rest with zeros.
template <int UNIT> DEVICE void copy_in_units(Shared to, const char *from, int valid_bytes) {
    UNROLL for (int byte = 0; byte < 16; byte += UNIT) {
        copy_async<UNIT>(to + byte, from + byte,
                         UNIT == 16 ? valid_bytes : least(greatest(valid_bytes - byte, 0), UNIT));
    }
}

// Waits for all of this thread's copies.
DEVICE void copy_async_finish() {
    copy_async_commit();
    copy_async_wait<0>();
}
#endif
