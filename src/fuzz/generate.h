#pragma once

#include "fuzz/case.h"

/* All that a case depends on, but for its number. */
typedef struct FuzzDomain {
    uint64_t seed;
    int arch;     // 0 for a mix
    int gpu_arch; // of the GPU, which must be able to run the mix; 0 on the simulator, where problems are smaller
    unsigned
        conv_kinds; // bit i: every case is a convolution, and evt_conv_kind i may be its kind. 0 for a mix with GEMMs
    bool is_ragged; // every case is a ragged product
    bool is_quantised; // every case has a packed operand, or scales
} FuzzDomain;

/* Builds the case in place, so if the compiler crashes on the way, what it crashed on is left behind. */
void fuzz_generate(Scope *scope, const FuzzDomain *domain, int64_t number, FuzzCase *fuzz_case);
