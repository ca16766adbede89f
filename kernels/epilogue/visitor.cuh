// All that a generated visitor is built from.
#pragma once

#include "epilogue/reductions.cuh"
#include "epilogue/staging.cuh"
#include "epilogue/vectors.cuh"
