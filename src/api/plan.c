/* Making plans, and what needs no GPU: their code, and the interpreter. */
#include "api/handle.h"
#include "interp/interpret.h"
#include "ir/aliasing.h"
#include "ir/print.h"
#include "plan/options.h"
#include "runtime/compile.h"
#include "runtime/cuda_driver.h"
#include "runtime/launch.h"
#include "support/tensor.h"

#include <string.h>

_Static_assert(sizeof(evt_convolution) == 88, "fields of evt_options follow it, and callers know their places");

void read_sized_struct(Scope *scope, void *ours, size_t size, const void *theirs, const char *type) {
    enum { LARGEST_CREDIBLE = 4096 };
    size_t their_size = size;
    memset(ours, 0, size);
    if (theirs) {
        memcpy(&their_size, theirs, sizeof their_size);
        if (their_size < sizeof their_size || their_size > LARGEST_CREDIBLE)
            fail(scope, EVT_ERROR_ARGUMENT, "set the size field of an %s to its sizeof", type);
        memcpy(ours, theirs, their_size < size ? their_size : size);
    }
    for (size_t byte = size; byte < their_size; byte++)
        if (((const char *)theirs)[byte])
            fail(scope, EVT_ERROR_ARGUMENT, "the %s sets a field that evtc %s does not have", type, EVTC_VERSION);
    memcpy(ours, &size, sizeof size);
}

void write_sized_struct(void *theirs, const void *ours, size_t size, size_t first_text) {
    size_t their_size;
    memcpy(&their_size, theirs, sizeof their_size);
    size = their_size < size ? their_size : size;
    memcpy((char *)theirs + sizeof size, (const char *)ours + sizeof size, size - sizeof size);
    if (size > first_text)
        ((char *)theirs)[size - 1] = '\0';
}

static void require_type(Scope *scope, evt_type type, const char *name) {
    if ((int)type < 0 || (int)type >= TYPE_COUNT)
        fail(scope, EVT_ERROR_ARGUMENT, "the options give %s the unknown type %d", name, (int)type);
}

evt_options options_copy(Scope *scope, const evt_options *given) {
    evt_options options;
    read_sized_struct(scope, &options, sizeof options, given, "evt_options");
    if (options.type_count && !options.types)
        fail(scope, EVT_ERROR_ARGUMENT, "the options have a type_count without types");
    options_settle(scope, &options);
    require_type(scope, options.dtype, "A and B");
    evt_named_type *types = scope_copy(scope, options.types, options.type_count, sizeof *types);
    for (size_t i = 0; i < options.type_count; i++) {
        if (!types[i].name)
            fail(scope, EVT_ERROR_ARGUMENT, "a type in the options has no name");
        require_type(scope, types[i].type, types[i].name);
        types[i].name = scope_printf(scope, "%s", types[i].name);
    }
    options.types = types;
    if (options.prepared_count > MAX_ARGUMENTS || (options.prepared_count && !options.prepared))
        fail(scope, EVT_ERROR_ARGUMENT, "the options have a prepared_count without as many names");
    const char **prepared = NEW(scope, const char *, options.prepared_count);
    for (size_t i = 0; i < options.prepared_count; i++)
        prepared[i] = scope_printf(scope, "%s", options.prepared[i] ? options.prepared[i] : "");
    options.prepared = prepared;
    options.repacked = options.repacked ? scope_printf(scope, "%s", options.repacked) : NULL;
    return options;
}

Bound program_bind(Scope *scope, const evt_program *program, const evt_options *options, const evt_tensor *tensors,
                   size_t count) {
    if (!tensors || count > MAX_ARGUMENTS)
        fail(scope, EVT_ERROR_ARGUMENT, "give from 2 to %d tensors", MAX_ARGUMENTS);
    evt_error error;
    for (size_t i = 0; i < count; i++)
        if (tensor_validate(&tensors[i], &error))
            fail_with(scope, &error);
    Problem problem = {tensors, (int)count, *options};
    Dag *dag = frontend_build(scope, program->program, &problem);
    Bound bound = {dag, problem_arguments(scope, &problem, dag)};
    for (int i = 0; i < dag->arguments.count; i++)
        if (tensor_validate(&bound.arguments[i], &error))
            fail_with(scope, &error);
    return bound;
}

Bound plan_bind(Scope *scope, const evt_plan *plan, const evt_tensor *tensors, size_t count) {
    evt_options options = plan->options;
    options.repacked = plan->as_given ? NULL : options.repacked;
    return program_bind(scope, plan->program, &options, tensors, count);
}

void bound_require_host_data(Scope *scope, const Bound *bound, const evt_tensor *tensors, size_t count) {
    const Problem given = {tensors, (int)count};
    int outputs = 0;
    for (int i = 0; i < bound->dag->arguments.count; i++) {
        const evt_tensor *argument = &bound->arguments[i];
        outputs += bound->dag->arguments.items[i].is_output;
        if (!problem_tensor(&given, argument->name))
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' is missing from the tensors", argument->name);
        if (argument->memory != EVT_HOST)
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' must be in host memory", argument->name);
    }
    evt_error error;
    if (arguments_check_memory(bound->arguments, bound->dag->arguments.count, outputs, &error))
        fail_with(scope, &error);
}

typedef struct Call {
    const evt_plan *plan;
    const evt_tensor *tensors;
    size_t count;
    const Device *device;
    Variant *variant;
} Call;

static void plan_variant(Scope *scope, void *context) {
    Call *call = context;
    const evt_plan *plan = call->plan;
    Bound bound = program_bind(scope, plan->program, &plan->options, call->tensors, call->count);
    TuningSubject subject = {plan->program->program, bound.dag, bound.arguments, &plan->options, call->device};
    Variant *variant = NEW(scope, Variant, 1);
    variant->scope = scope;
    variant->plan = recalled_plan(scope, &subject, tunings_recall(scope, &plan->tunings, &subject));
    variant->tuned_layout = tunings_match_layout(&plan->tunings, bound.arguments, bound.dag->arguments.count);
    variant->arguments = bound.arguments;
    if (call->device)
        variant->device = call->device->target;
    evt_type *given_types = NEW(scope, evt_type, bound.dag->arguments.count);
    for (int i = 0; i < bound.dag->arguments.count; i++) {
        const evt_tensor *given = problem_tensor(&(Problem){call->tensors, (int)call->count}, bound.arguments[i].name);
        given_types[i] = (given ? given : &bound.arguments[i])->type;
        bound.arguments[i].data = NULL;
    }
    variant->given_types = given_types;
    call->variant = variant;
}

evt_status variant_create(const evt_plan *plan, const evt_tensor *tensors, size_t count, const Device *device,
                          Variant **variant, evt_error *error) {
    Call call = {plan, tensors, count, device};
    evt_status status = scope_run_to_keep(error, plan_variant, &call);
    *variant = call.variant;
    return status;
}

typedef struct Creation {
    evt_program *program;
    const evt_tensor *tensors;
    size_t count;
    const evt_options *options;
    bool may_start_cuda;
    evt_plan *result;
} Creation;

static void create(Scope *scope, void *context) {
    Creation *creation = context;
    evt_plan *plan = NEW(scope, evt_plan, 1);
    *plan =
        (evt_plan){scope, creation->program, options_copy(scope, creation->options), .lock = PTHREAD_MUTEX_INITIALIZER};
    plan->tunings = tunings_read(scope, plan->program->program, &plan->options);
    const Device *device = NULL;
    evt_error error;
    if (creation->may_start_cuda || cuda_has_current_context())
        device_cuda(&device, NULL);
    if (variant_create(plan, creation->tensors, creation->count, device, &plan->first, &error))
        fail_with(scope, &error);
    atomic_fetch_add(&plan->program->references, 1);
    creation->result = plan;
}

static evt_status create_plan(Creation creation, evt_plan **plan, evt_error *error) {
    if (plan)
        *plan = NULL;
    if (!creation.program || !plan)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_plan_create needs a program and a place for the plan");
    evt_status status = scope_run_to_keep(error, create, &creation);
    *plan = creation.result;
    return status;
}

/* Only the program's count of references changes. */
evt_status evt_plan_create(const evt_program *program, const evt_tensor *tensors, size_t count,
                           const evt_options *options, evt_plan **plan, evt_error *error) {
    return create_plan((Creation){(evt_program *)program, tensors, count, options, true}, plan, error);
}

evt_status evt_plan_preview(const evt_program *program, const evt_tensor *tensors, size_t count,
                            const evt_options *options, evt_plan **plan, evt_error *error) {
    return create_plan((Creation){(evt_program *)program, tensors, count, options, false}, plan, error);
}

void evt_plan_free(evt_plan *plan) {
    if (!plan)
        return;
    prepared_free(plan->prepared);
    for (Variant *variant = plan->first, *next; variant; variant = next) {
        next = variant->next;
        scope_destroy(variant->scope);
    }
    scope_destroy(plan->as_given ? plan->as_given->scope : NULL);
    evt_program_free(plan->program);
    pthread_mutex_destroy(&plan->lock);
    scope_destroy(plan->scope);
}

const evt_tensor *evt_plan_signature(const evt_plan *plan, size_t *count, size_t *output_count) {
    if (count)
        *count = plan ? (size_t)plan->first->plan->launch.argument_count : 0;
    if (output_count)
        *output_count = plan ? (size_t)plan->first->plan->launch.output_count : 0;
    return plan ? (plan->as_given ? plan->as_given : plan->first)->arguments : NULL;
}

typedef struct CodeRequest {
    evt_plan *plan;
    evt_format format;
} CodeRequest;

static void produce_code(Scope *scope, void *context) {
    const CodeRequest *request = context;
    const Plan *plan = request->plan->first->plan;
    Code *code = &request->plan->code[request->format];
    if (request->format == EVT_FORMAT_PTX || request->format == EVT_FORMAT_CUBIN) {
        Compiled compiled = compile_cuda(scope, plan->source, plan->target.arch,
                                         request->format == EVT_FORMAT_PTX ? CODE_PTX : CODE_CUBIN);
        *code = (Code){compiled.code, compiled.size};
        return;
    }
    const char *text = request->format == EVT_FORMAT_CUDA ? plan_standalone_source(scope, plan)
                       : request->format == EVT_FORMAT_IR ? program_print_dag(scope, request->plan->program, plan->dag)
                                                          : dag_print_dot(scope, plan->dag);
    *code = (Code){text, strlen(text)};
}

evt_status evt_plan_code(evt_plan *plan, evt_format format, const void **data, size_t *size, evt_error *error) {
    if (!plan || !data || (int)format < 0 || (int)format >= COUNT_OF(plan->code))
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_plan_code needs a plan, a known format and a place for the data");
    lock_acquire(&plan->lock);
    evt_status status =
        plan->code[format].data ? EVT_OK : scope_run(plan->scope, error, produce_code, &(CodeRequest){plan, format});
    *data = plan->code[format].data;
    if (size)
        *size = plan->code[format].size;
    lock_release(&plan->lock);
    return status;
}

static void interpret(Scope *scope, void *context) {
    const Call *call = context;
    Bound bound = plan_bind(scope, call->plan, call->tensors, call->count);
    bound_require_host_data(scope, &bound, call->tensors, call->count);
    dag_check_in_place(scope, bound.dag, bound.arguments);
    dag_interpret(scope, bound.dag, bound.arguments);
}

evt_status evt_interpret(const evt_plan *plan, const evt_tensor *tensors, size_t count, evt_error *error) {
    if (!plan)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_interpret needs a plan");
    return scope_run_once(error, interpret, &(Call){plan, tensors, count});
}
