/* A call's tensors, with the same layout on the host and on a device. Each lies between margins, and every byte that
 * is not filled is 0xff, a NaN in every float type. A wrong result fails the scope. */
#pragma once

#include "harness/plans.h"

typedef struct Mirror {
    Scope *scope;
    const Device *device;
    Tensors given;     // on the host, before the launch. All three are in the signature's order
    Tensors on_device; // what a launch takes
    Tensors result;    // on the host, after it
    int input_count;   // A and B too
    struct Extent *extents;
    void *workspace; // NULL to borrow one
    size_t workspace_bytes;
} Mirror;

/* `tensors` come from tensors_parse, and the plan's program settles the rest. */
Mirror mirror_create(Scope *scope, const Device *device, const evt_plan *plan, Tensors tensors);

/* Gives the mirror a workspace full of 0xff, of just the size that the plan asks for. */
void mirror_add_workspace(Mirror *mirror, evt_plan *plan);

/* Integers from -2 to 2 keep sums exact in any order; fractions make the order show. */
typedef enum Values { VALUES_INTEGERS, VALUES_FRACTIONS } Values;
void mirror_fill(const Mirror *mirror, Values values, uint64_t seed);
void mirror_set(const Mirror *mirror, const char *name, double value);

void mirror_upload(const Mirror *mirror);
void mirror_launch(const Mirror *mirror, evt_plan *plan, void *stream);
void mirror_download(const Mirror *mirror);
void mirror_run(const Mirror *mirror, evt_plan *plan); // all three

void mirror_require_all(const Mirror *mirror, const char *name, double value);

/* The outputs equal the interpreter's, and no other byte has changed. */
void mirror_require_interpreted(const Mirror *mirror, const evt_plan *plan);

/* Of every byte of the result. */
uint64_t mirror_hash(const Mirror *mirror);

/* The next of a seeded sequence. */
uint32_t random_below(uint64_t *state, uint32_t limit);
