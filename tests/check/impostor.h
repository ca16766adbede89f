/* A device that runs no kernels: it interprets a program of the test's choice, so that any fault can be planted. */
#pragma once

#include "check/check.h"
#include "harness/gemm_job.h"

/* One launch, as a fault sees it. All memory is the host's. */
typedef struct Launch {
    int number;                // from 0
    const evt_tensor *inputs;  // A, B and the others
    const evt_tensor *output;  // the last
    const evt_tensor *results; // what the impostor's program gave for it, in the type that that program says
    unsigned char *workspace;
} Launch;

typedef struct Impostor {
    const char *text;                    // the program that is checked
    const char *instead;                 // the one that runs; NULL for the same
    evt_type type;                       // by default f16
    GemmSize size;                       // by default small, ragged and square
    void (*store)(const Launch *launch); // by default store_results
} Impostor;

void store_results(const Launch *launch);

/* A check with default settings, but that the output's rows are padded. Only one may be in use at a time. */
CheckRequest impostor_request(Scope *scope, const Impostor *impostor);
