// Shared by the twins of mma.cuh and wgmma.cuh.
#pragma once

#include "base.cuh"

// Type is in the order of evt_type, which starts at 1.
template <Type A, Type B, int COLUMNS, int DEPTH_BYTES, bool A_MN_MAJOR = false, bool B_MN_MAJOR = false>
constexpr SimProduct sim_product = {int(A) + 1, int(B) + 1, COLUMNS, DEPTH_BYTES, A_MN_MAJOR, B_MN_MAJOR};
