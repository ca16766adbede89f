/* What the handles of evtc.h hold. */
#pragma once

#include "check/check.h"
#include "frontend/frontend.h"
#include "runtime/executable.h"
#include "runtime/launch.h"
#include "support/fork.h"
#include "tune/recall.h"

#include <stdatomic.h>

struct evt_program {
    Scope *scope;
    const Program *program;
    const evt_named_type *names;
    atomic_int references; // the caller's, and one for each plan
};

/* A handle for what `make` builds in the handle's own scope. */
evt_status program_create(const Program *(*make)(Scope *scope, const void *context), const void *context,
                          evt_program **program, evt_error *error);

/* dag_print_program, with stand-ins for the names of a built program that the language cannot spell. */
const char *program_print_dag(Scope *scope, const evt_program *program, const Dag *dag);

typedef struct Loaded {
    Executable executable;
    uint64_t device_identity;
    struct Loaded *next;
} Loaded;

/* The kernels for one family of problems. Lists grow under the plan's lock and are read without it. */
typedef struct Variant {
    Scope *scope;
    const Plan *plan;
    const evt_tensor *arguments; // as planned, without data
    const evt_type *given_types; // of the caller's tensors, where f32 and tf32 may mean different programs
    Target device;               // that it was planned on; zero for none
    uint64_t tuned_layout;       // the one layout that it serves, if the plan has a tuning for it; else 0
    _Atomic(Loaded *) loaded;
    _Atomic(struct Variant *) next;
} Variant;

typedef struct Code {
    const void *data;
    size_t size;
} Code;

struct evt_plan {
    Scope *scope;
    evt_program *program;
    evt_options options;
    Tunings tunings;
    Variant *first; // for the tensors that the plan was created with
    Code code[EVT_FORMAT_DOT + 1];
    const char *explanation;
    pthread_mutex_t lock;
    Prepared *prepared; // or NULL
    Variant *as_given;  // NULL, or what `first` was before the plan repacked tensors, of which callers know nothing
};

/* The plan's program, built for other tensors of the caller's. */
typedef struct Bound {
    Dag *dag;
    evt_tensor *arguments; // in the DAG's order
} Bound;
Bound plan_bind(Scope *scope, const evt_plan *plan, const evt_tensor *tensors, size_t count);

/* The same for a program that has no plan. `options` come from options_copy. */
Bound program_bind(Scope *scope, const evt_program *program, const evt_options *options, const evt_tensor *tensors,
                   size_t count);

/* The text of evt_binding_shape_rules. `further` is one more shape to list, or NULL. */
const char *shape_rules(Scope *scope, const Dag *dag, const Shape *further);

/* The caller's options, checked and of full size. `given` may be NULL. */
evt_options options_copy(Scope *scope, const evt_options *given);

/* Runs a check with the caller's options, and fills the caller's result. */
void check_for_caller(Scope *scope, CheckRequest request, const evt_check_options *options, evt_check_result *result);

/* Refuses arguments that are missing, outside host memory, or overlapping. */
void bound_require_host_data(Scope *scope, const Bound *bound, const evt_tensor *tensors, size_t count);

/* Plans for the tensors. `device` may be NULL. The caller links the variant to the plan, which then owns it. */
evt_status variant_create(const evt_plan *plan, const evt_tensor *tensors, size_t count, const Device *device,
                          Variant **variant, evt_error *error);

/* Copies a struct that begins with its own size into one of this version's. Fields that the caller's lacks are zero,
 * and fields that this version lacks must be. */
void read_sized_struct(Scope *scope, void *ours, size_t size, const void *theirs, const char *type);

/* The other way, for as much as the caller's has room for, which is at least its size field. Texts begin at the offset
 * `first_text`, and one that is cut still ends. */
void write_sized_struct(void *theirs, const void *ours, size_t size, size_t first_text);

/* One call's tensors, and the variant that serves them. Must not be copied. */
typedef struct Selection {
    Variant *variant; // NULL after a failure
    Arguments arguments;
    StepValues steps;
} Selection;

/* Plans a new variant if it must. `device` may be NULL. Release the selection even if this fails. */
evt_status plan_select(evt_plan *plan, const evt_tensor *tensors, size_t count, const Device *device,
                       Selection *selection, evt_error *error);
void selection_release(Selection *selection);

/* evt_call_create, on any device or none. */
evt_status plan_describe_on(evt_plan *plan, const Device *device, const evt_tensor *tensors, size_t count,
                            void *workspace, size_t workspace_size, evt_format format, evt_call **call,
                            evt_error *error);

/* evt_launch, on any device. */
evt_status plan_launch_on(evt_plan *plan, const Device *device, const evt_tensor *tensors, size_t count,
                          void *workspace, size_t workspace_size, void *stream, evt_error *error);

/* evt_plan_prepare, on any device. `stream` is NULL for no copies, or else points at the stream. */
evt_status plan_prepare_on(const evt_plan *plan, const Device *device, const evt_tensor *tensors, size_t count,
                           void *const *stream, evt_plan **prepared, evt_error *error);

/* What evt_plan_repacking describes, or NULL. So may `device` be. */
const Repacking *plan_find_repacking(Scope *scope, const evt_plan *plan, const char *name, const Device *device);

/* evt_repack, on any device, or on the host if that is NULL. */
void repacking_move(Scope *scope, const Device *device, const Repacking *repacking, const evt_tensor *original,
                    const evt_tensor *repacked, bool restores, void *stream);
