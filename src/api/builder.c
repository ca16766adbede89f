#include "api/builder.h"

#include "api/handle.h"
#include "frontend/program.h"

evt_error builder_fault(const evt_builder *builder, int call, const char *function, const char *cause) {
    evt_error error;
    error_set(&error, EVT_ERROR_ARGUMENT, "%s: call %d, %s: %s", builder->name, call, function, cause);
    error.line = call;
    return error;
}

typedef struct Creation {
    const char *name;
    evt_builder *result;
} Creation;

static void create(Scope *scope, void *context) {
    Creation *creation = context;
    evt_builder builder = {scope, scope_printf(scope, "%s", creation->name), {scope}, .port_names = {scope}};
    creation->result = scope_copy(scope, &builder, 1, sizeof builder);
}

evt_builder *evt_builder_create(const char *name) {
    Creation creation = {name ? name : "<builder>"};
    scope_run_to_keep(NULL, create, &creation);
    return creation.result;
}

void evt_builder_free(evt_builder *builder) {
    if (builder)
        scope_destroy(builder->scope);
}

/* Ports are in the order of their steps, and follow A and B. */
static void label_ports(Scope *scope, const evt_builder *builder, Program *program) {
    Port *input = program->inputs.items + 2, *output = program->outputs.items;
    for (int i = 0; i < builder->steps.count; i++) {
        const Step *step = &builder->steps.items[i];
        if (!step->port_name)
            continue;
        Port *port = step->is_output ? output++ : input++;
        port->name = scope_printf(scope, "%s", step->port_name);
        port->span = step->line;
        port->type = step->lacks_type ? EVT_TYPE_UNSET : port->type;
    }
}

static const Program *parse_steps(Scope *scope, const void *context) {
    const evt_builder *builder = context;
    Scope *scratch = scope_child(scope);
    Text text = {scratch};
    text_append_bytes(&text, builder->text.length ? builder->text.bytes : "", builder->text.length);
    text_append(&text, "return (");
    for (int i = 0; i < builder->steps.count; i++)
        if (builder->steps.items[i].is_output)
            text_printf(&text, "%s, ", builder->steps.items[i].spelling);
    text_append(&text, ")");
    Program *program = frontend_parse_steps(scope, builder->name, text.bytes, text.length);
    label_ports(scope, builder, program);
    scope_destroy(scratch);
    return program;
}

/* Some calls are faults only if no later call makes them good. */
static evt_error first_fault(const evt_builder *builder) {
    if (builder->error.status)
        return builder->error;
    if (builder->stray_read.status && !builder->writes_product)
        return builder->stray_read;
    for (int i = 0; i < builder->steps.count; i++)
        if (builder->steps.items[i].awaits_store)
            return builder_fault(builder, i + 1, "evt_build_stored_output",
                                 "nothing is stored in it; call evt_build_store");
    return (evt_error){EVT_OK};
}

evt_status evt_builder_finish(const evt_builder *builder, evt_program **program, evt_error *error) {
    if (!program)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_builder_finish needs a place for the program");
    *program = NULL;
    if (!builder)
        return error_set(error, EVT_ERROR_MEMORY, "out of memory: there is no builder");
    evt_error fault = first_fault(builder);
    if (fault.status && error)
        *error = fault;
    return fault.status ? fault.status : program_create(parse_steps, builder, program, error);
}
