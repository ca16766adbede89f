/* The files that --out names. */
#pragma once

#include "cli/job.h"

/* An output's place: a .npy file of its own, or a name in a .safetensors file. */
typedef struct Destination {
    int argument;
    const char *path, *tensor; // no tensor for a .npy file
} Destination;
typedef LIST(Destination) Destinations;

/* Fails unless every output has one that can be written, so that a long computation does not end in a refusal. */
Destinations destinations_settle(const Job *job);

/* All the files appear, or none. */
void destinations_write(const Job *job, const Destinations *destinations);
