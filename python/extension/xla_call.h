/* What a custom call's attributes describe. They hold no address, so a compiled function serves in any process that
 * has registered the handlers. Nothing here touches Python, since XLA calls from threads of its own. */
#pragma once

#include "evtc.h"
#include "xla_ffi.h"

#include <stdatomic.h>

enum { XLA_BY_VALUE = -1 };

typedef struct XlaSource {
    int64_t buffer; // counted through the operands and then the results; or XLA_BY_VALUE
    int64_t bits;   // of a scalar that goes by value
} XlaSource;

typedef struct XlaCall {
    evt_program *program;
    evt_options options;
    int executor; // an evt_executor, or -1 for what suits the platform
    size_t count;
    evt_tensor *tensors; // without data
    XlaSource *sources;
    _Atomic(evt_plan *) plan; // made by the first launch
} XlaCall;

/* The call for the attributes "program" and "call", of which _jax/lowering.py describes the second. It is read once and
 * remembered. On EVT_OK, pass it to xla_call_release afterwards. */
evt_status xla_call_find(XlaString program, XlaString description, XlaCall **call, evt_error *error);
void xla_call_release(XlaCall *call);

void xla_calls_forget(void);

/* Fills *error, and returns the status. */
evt_status xla_fail(evt_error *error, evt_status status, const char *message);
