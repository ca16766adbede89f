// The device side of every primitive in src/ir/ops.def but cast. op_NAME is the fast form; op_NAME_precise and
// op_NAME_coarse exist only where they differ from it. src/ir/accuracy.c states the error of each.
#pragma once

#include "math/arithmetic.cuh"
#include "math/coarse.cuh"
#include "math/division.cuh"
#include "math/functions.cuh"
#include "math/precise.cuh"
#include "math/trigonometry.cuh"
