#include "frontend/program.h"
#include "api/handle.h"
#include "ir/print.h"

#include <string.h>

const char *evt_version(void) { return EVTC_VERSION; }

static const evt_named_type *list_names(Scope *scope, const Program *program) {
    int inputs = program->inputs.count, count = inputs + program->outputs.count;
    evt_named_type *names = NEW(scope, evt_named_type, count);
    for (int i = 0; i < count; i++) {
        const char *name = i < inputs ? program->inputs.items[i].name : program->outputs.items[i - inputs].name;
        names[i] = (evt_named_type){name, frontend_declared_type(program, name)};
    }
    return names;
}

typedef struct Making {
    const Program *(*make)(Scope *scope, const void *context);
    const void *context;
    evt_program *result;
} Making;

static void make_handle(Scope *scope, void *context) {
    Making *making = context;
    evt_program *handle = NEW(scope, evt_program, 1);
    handle->scope = scope;
    handle->program = making->make(scope, making->context);
    handle->names = list_names(scope, handle->program);
    atomic_init(&handle->references, 1);
    making->result = handle;
}

evt_status program_create(const Program *(*make)(Scope *scope, const void *context), const void *context,
                          evt_program **program, evt_error *error) {
    Making making = {make, context};
    evt_status status = scope_run_to_keep(error, make_handle, &making);
    *program = making.result;
    return status;
}

typedef struct Parsing {
    const char *name, *text;
    size_t length;
} Parsing;

static const Program *parse(Scope *scope, const void *context) {
    const Parsing *parsing = context;
    return frontend_parse(scope, parsing->name, parsing->text ? parsing->text : "", parsing->length);
}

evt_status evt_program_parse(const char *name, const char *text, size_t length, evt_program **program,
                             evt_error *error) {
    if (program)
        *program = NULL;
    if (!program || (!text && length))
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_program_parse needs a text and a place for the program");
    return program_create(parse, &(Parsing){name, text, length}, program, error);
}

void evt_program_free(evt_program *program) {
    if (program && atomic_fetch_sub(&program->references, 1) == 1)
        scope_destroy(program->scope);
}

static void require_spellable(Scope *scope, void *name) {
    const char *text = scope_printf(scope, "%s = accum; return %s", (const char *)name, (const char *)name);
    if (strcmp(frontend_parse(scope, NULL, text, strlen(text))->outputs.items[0].name, name) != 0)
        fail(scope, EVT_ERROR_SOURCE, "it is read as something else");
}

static bool is_spellable(Scope *scope, const char *name) {
    evt_error error;
    evt_status status = scope_run(scope, &error, require_spellable, (void *)name);
    if (status == EVT_ERROR_MEMORY)
        fail_with(scope, &error);
    return status == EVT_OK;
}

const char *program_print_dag(Scope *scope, const evt_program *program, const Dag *dag) {
    Scope *scratch = scope_child(scope);
    Dag renamed = *dag;
    Argument *arguments = scope_copy(scratch, dag->arguments.items, (size_t)dag->arguments.count, sizeof *arguments);
    renamed.arguments.items = arguments;
    for (int i = ARGUMENT_B + 1; program->program->is_in_steps && i < dag->arguments.count; i++) {
        if (is_spellable(scratch, arguments[i].name))
            continue;
        for (int attempt = 0; program_port(program->program, arguments[i].name); attempt++)
            arguments[i].name = scope_printf(scratch, "tensor%d_%d", i, attempt);
    }
    const char *text = dag_print_program(scope, &renamed);
    scope_destroy(scratch);
    return text;
}

const evt_named_type *evt_program_names(const evt_program *program, size_t *count, size_t *output_count) {
    const Program *parsed = program ? program->program : NULL;
    if (count)
        *count = parsed ? (size_t)(parsed->inputs.count + parsed->outputs.count) : 0;
    if (output_count)
        *output_count = parsed ? (size_t)parsed->outputs.count : 0;
    return parsed ? program->names : NULL;
}

int evt_program_is_seed(const evt_program *program, const char *name) {
    return program && name && frontend_is_open_seed(program->program, name);
}

int evt_program_is_stored(const evt_program *program, const char *name) {
    return program && name && frontend_is_stored(program->program, name);
}

typedef struct Search {
    const Program *program;
    const char *name;
    int *answer;
} Search;

static void find_in_operands(Scope *scope, void *context) {
    const Search *search = context;
    *search->answer = frontend_types_operand(scope, search->program, search->name);
}

evt_status evt_program_types_operand(const evt_program *program, const char *name, int *answer, evt_error *error) {
    if (!program || !name || !answer)
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_program_types_operand needs a program, a name and a place for the answer");
    *answer = 0;
    return scope_run_once(error, find_in_operands, &(Search){program->program, name, answer});
}

int evt_program_writes_product(const evt_program *program) {
    return program && frontend_writes_product(program->program);
}
