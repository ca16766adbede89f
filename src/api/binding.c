/* Programs settled for some tensors: their shapes, and the runs and checks that wait for their results. */
#include "api/handle.h"
#include "api/host_run.h"
#include "interp/interpret.h"
#include "interp/strides.h"
#include "ir/aliasing.h"
#include "ir/splitting.h"
#include "runtime/host_copy.h"
#include "runtime/launch.h"
#include "support/tensor.h"
#include "support/text.h"

#include <inttypes.h>

struct evt_binding {
    Scope *scope;
    const evt_program *program;
    evt_options options;
    const evt_tensor *tensors; // as given
    size_t count;
    Bound bound;
    int output_count;
    const char *shape_rules;
};

static void append_step(Text *json, const SizeStep *step) {
    static const char *const names[] = {
        [SIZE_EXTENT] = "extent", [SIZE_ADD] = "+",    [SIZE_SUBTRACT] = "-",  [SIZE_MULTIPLY] = "*",
        [SIZE_DIVIDE] = "//",     [SIZE_MODULO] = "%", [SIZE_MINIMUM] = "min", [SIZE_MAXIMUM] = "max"};
    if (step->op == SIZE_LITERAL || step->op == SIZE_SETTING)
        text_printf(json, "[\"number\", %" PRId64 "]", step->left);
    else if (names[step->op])
        text_printf(json, "[\"%s\", %" PRId64 ", %" PRId64 "]", names[step->op], step->left, step->right);
    else
        fail(json->scope, EVT_ERROR_INTERNAL, "a shape depends on more than extents");
}

const char *shape_rules(Scope *scope, const Dag *dag, const Shape *further) {
    static const char *const relations[] = {
        [RELATION_EQUAL] = "==", [RELATION_UNEQUAL] = "!=", [RELATION_AT_MOST] = "<=", [RELATION_GREATER] = ">"};
    Text json = {scope};
    text_append(&json, "{\"steps\": [");
    for (int i = 0; i < dag->sizes->steps.count; i++) {
        text_append(&json, i ? ", " : "");
        append_step(&json, &dag->sizes->steps.items[i]);
    }
    text_append(&json, "], \"guards\": [");
    for (int i = 0; i < dag->sizes->guards.count; i++) {
        const Guard *guard = &dag->sizes->guards.items[i];
        text_printf(&json, "%s[\"%s\", %d, %d]", i ? ", " : "", relations[guard->relation], guard->left, guard->right);
    }
    text_append(&json, "], \"shapes\": [");
    for (int i = 0; i < dag->arguments.count + (further != NULL); i++) {
        const Shape *shape = i < dag->arguments.count ? &dag->arguments.items[i].node->shape : further;
        text_append(&json, i ? ", [" : "[");
        for (int axis = 0; axis < shape->rank; axis++)
            text_printf(&json, "%s%d", axis ? ", " : "", shape->extents[axis]->step);
        text_append(&json, "]");
    }
    text_append(&json, "]}");
    return text_string(&json);
}

typedef struct Creation {
    const evt_program *program;
    const evt_tensor *tensors;
    size_t count;
    const evt_options *options;
    evt_binding *result;
} Creation;

static void create(Scope *scope, void *context) {
    Creation *creation = context;
    evt_binding *binding = NEW(scope, evt_binding, 1);
    *binding = (evt_binding){scope, creation->program, options_copy(scope, creation->options)};
    Bound bound = program_bind(scope, binding->program, &binding->options, creation->tensors, creation->count);
    binding->bound = bound;
    evt_tensor *tensors = scope_copy(scope, creation->tensors, creation->count, sizeof *tensors);
    for (size_t i = 0; i < creation->count; i++)
        tensors[i].name = scope_printf(scope, "%s", tensors[i].name);
    binding->tensors = tensors;
    binding->count = creation->count;
    for (int i = 0; i < bound.dag->arguments.count; i++)
        binding->output_count += bound.dag->arguments.items[i].is_output;
    binding->shape_rules = shape_rules(scope, bound.dag, NULL);
    creation->result = binding;
}

evt_status evt_binding_create(const evt_program *program, const evt_tensor *tensors, size_t count,
                              const evt_options *options, evt_binding **binding, evt_error *error) {
    if (binding)
        *binding = NULL;
    if (!program || !binding)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_binding_create needs a program and a place for the binding");
    Creation creation = {program, tensors, count, options};
    evt_status status = scope_run_to_keep(error, create, &creation);
    *binding = creation.result;
    return status;
}

void evt_binding_free(evt_binding *binding) { scope_destroy(binding ? binding->scope : NULL); }

const evt_tensor *evt_binding_signature(const evt_binding *binding, size_t *count, size_t *output_count) {
    if (count)
        *count = binding ? (size_t)binding->bound.dag->arguments.count : 0;
    if (output_count)
        *output_count = binding ? (size_t)binding->output_count : 0;
    return binding ? binding->bound.arguments : NULL;
}

const char *evt_binding_shape_rules(const evt_binding *binding) { return binding ? binding->shape_rules : NULL; }

typedef struct Split {
    const evt_binding *binding;
    int32_t axis, *axes;
} Split;

static void split(Scope *scope, void *context) {
    const Split *request = context;
    dag_split(scope, request->binding->bound.dag, request->axis, request->axes);
}

evt_status evt_binding_split(const evt_binding *binding, int32_t axis, int32_t *axes, evt_error *error) {
    if (!binding || !axes)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_binding_split needs a binding and a place for the axes");
    return scope_run_once(error, split, &(Split){binding, axis, axes});
}

/* NULL for the interpreter. */
static const Device *open_executor(Scope *scope, const evt_binding *binding, evt_executor executor) {
    if ((unsigned)executor > EVT_RUN_CUDA)
        fail(scope, EVT_ERROR_ARGUMENT, "the executor %d is unknown", (int)executor);
    if (executor == EVT_RUN_SIMULATOR)
        return device_simulator(scope, binding->options.arch ? binding->options.arch : ARCH_HOPPER, 0);
    return executor == EVT_RUN_CUDA ? device_require_gpu(scope) : NULL;
}

/* Keeps what lies between the elements, which may be another output. */
static void deliver(Scope *scope, const evt_tensor *to, const evt_tensor *from) {
    ByteRange range = tensor_bytes(to);
    if (range.end == range.begin)
        return;
    evt_tensor host = tensor_on_host(scope, to);
    copy_elements(&host, from);
    if (to->memory == EVT_DEVICE)
        device_require_gpu(scope)->upload(scope, (char *)to->data + range.begin, (char *)host.data + range.begin,
                                          (size_t)(range.end - range.begin));
}

typedef struct Call {
    const evt_binding *binding;
    evt_executor executor;
    const evt_check_options *options;
    evt_check_result *result;
} Call;

/* Planning adds to a DAG, and threads may share the binding, so each call builds its own. */
static Bound bind_again(Scope *scope, const evt_binding *binding) {
    return program_bind(scope, binding->program, &binding->options, binding->tensors, binding->count);
}

static const evt_options *tuned_options(Scope *scope, const evt_binding *binding, const Bound *bound,
                                        const Device *device) {
    TuningSubject subject = {binding->program->program, bound->dag, bound->arguments, &binding->options, device};
    return tuning_recall(scope, &subject).options;
}

static void require_sound_memory(Scope *scope, const evt_tensor *arguments, int count, int output_count) {
    evt_error error;
    if (arguments_check_memory(arguments, count, output_count, &error))
        fail_with(scope, &error);
}

static void run(Scope *scope, void *context) {
    const Call *call = context;
    Bound bound = bind_again(scope, call->binding);
    int count = bound.dag->arguments.count, first_output = count - call->binding->output_count;
    require_sound_memory(scope, bound.arguments, count, call->binding->output_count);
    dag_check_in_place(scope, bound.dag, bound.arguments);
    const Device *device = open_executor(scope, call->binding, call->executor);
    evt_tensor *host = NEW(scope, evt_tensor, count);
    for (int i = 0; i < count; i++) {
        const evt_tensor *argument = &bound.arguments[i];
        bool is_staged_output = i >= first_output && (device || argument->memory == EVT_DEVICE);
        host[i] = is_staged_output ? tensor_host_twin(scope, argument) : tensor_on_host(scope, argument);
        if (is_staged_output && argument_is_stored(&bound.dag->arguments.items[i])) {
            evt_tensor contents = tensor_on_host(scope, argument);
            copy_elements(&host[i], &contents);
        }
    }
    if (device)
        run_from_host(scope, device, bound.dag, host, tuned_options(scope, call->binding, &bound, device));
    else
        dag_interpret(scope, bound.dag, host);
    for (int i = first_output; i < count; i++)
        if (host[i].data != bound.arguments[i].data)
            deliver(scope, &bound.arguments[i], &host[i]);
}

static void check(Scope *scope, void *context) {
    const Call *call = context;
    Bound bound = bind_again(scope, call->binding);
    int count = bound.dag->arguments.count, first_output = count - call->binding->output_count;
    require_sound_memory(scope, bound.arguments, first_output, 0);
    for (int i = 0; i < count; i++) {
        evt_tensor *input = &bound.arguments[i];
        if (i < first_output || (input->data && argument_is_stored(&bound.dag->arguments.items[i])))
            *input = tensor_count(input) ? tensor_on_host(scope, input) : tensor_host_twin(scope, input);
    }
    const Device *device = open_executor(scope, call->binding, call->executor);
    CheckRequest request = {.dag = bound.dag,
                            .arguments = bound.arguments,
                            .options = tuned_options(scope, call->binding, &bound, device),
                            .device = device};
    check_for_caller(scope, request, call->options, call->result);
}

static evt_status perform(void (*body)(Scope *scope, void *context), Call call, evt_error *error) {
    return scope_run_once(error, body, &call);
}

evt_status evt_binding_run(const evt_binding *binding, evt_executor executor, evt_error *error) {
    if (!binding)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_binding_run needs a binding");
    return perform(run, (Call){binding, executor}, error);
}

evt_status evt_binding_check(const evt_binding *binding, evt_executor executor, const evt_check_options *options,
                             evt_check_result *result, evt_error *error) {
    if (!binding || executor == EVT_RUN_INTERPRETER || !result ||
        result->size < offsetof(evt_check_result, proved_little))
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_binding_check needs a binding, an executor of kernels, and a result whose size field is "
                         "set to its sizeof");
    result->ok = 0;
    return perform(check, (Call){binding, executor, options, result}, error);
}
