/* Plans made through evtc.h, for tensors that are written as one string. */
#pragma once

#include "api/handle.h"

typedef struct Tensors {
    evt_tensor *items;
    int count;
} Tensors;

/* From a list such as "A=f16[4,3] B=f16[3,8]^ C=i8[4,8](16,1)+2 alpha=f32[] beta=f32[]* D=C".
 * Tensors are dense and on the device, but scalars go by value. After the extents, `^` makes the last two axes
 * column-major, `(...)` gives the strides, `+N` moves the address by N elements, and `*` puts a scalar on the device.
 * "D=C" is the very same view as C. Addresses are made up, so these tensors serve for planning only. */
Tensors tensors_parse(Scope *scope, const char *format, ...) PRINTF_LIKE(2);

/* Fails if there is none of that name. */
evt_tensor *tensors_find(Scope *scope, Tensors tensors, const char *name);

/* The plan goes with the scope. Sets the options' size. */
evt_plan *plan_for(Scope *scope, const char *text, Tensors tensors, evt_options options);

/* What was planned for the tensors that the plan was created with. */
static inline const Plan *plan_details(const evt_plan *plan) { return plan->first->plan; }

int plan_variant_count(const evt_plan *plan);

/* `options`, asking for this configuration. */
evt_options options_with_config(evt_options options, const Config *config);
const char *config_text(Scope *scope, const Config *config);
