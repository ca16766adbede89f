/* Estimates of a tiled product's time, in clocks of an H100, from rates fitted to its timings. */
#pragma once

#include "codegen/product/tiling.h"

TileEstimate estimate_persistent, estimate_resident, estimate_packed;
