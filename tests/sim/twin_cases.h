/* Launches that between them call every wrapper, each with an output worked out without the simulator. */
#pragma once

#include "trial.h"

typedef struct TwinCase {
    const char *name;
    Trial trial;
    const void *expected; // on the architecture that the trial is planned for
    bool is_f32;          // differences are then also reported in ulps
} TwinCase;

typedef LIST(TwinCase) TwinCases;

TwinCases basic_cases(Scope *scope);
TwinCases copy_cases(Scope *scope);
TwinCases pixel_cases(Scope *scope); // im2col
TwinCases product_cases(Scope *scope);
