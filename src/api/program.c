#include "api/handle.h"

const char *evt_version(void) { return EVTC_VERSION; }

typedef struct Parsing {
    const char *name, *text;
    size_t length;
    evt_program *result;
} Parsing;

static void parse(Scope *scope, void *context) {
    Parsing *parsing = context;
    evt_program *handle = NEW(scope, evt_program, 1);
    handle->scope = scope;
    handle->program = frontend_parse(scope, parsing->name ? parsing->name : "<program>",
                                     parsing->text ? parsing->text : "", parsing->length);
    atomic_init(&handle->references, 1);
    parsing->result = handle;
}

evt_status evt_program_parse(const char *name, const char *text, size_t length, evt_program **program,
                             evt_error *error) {
    if (program)
        *program = NULL;
    if (!program || (!text && length))
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_program_parse needs a text and a place for the program");
    Parsing parsing = {name, text, length};
    Scope *scope = scope_create();
    evt_status status = scope_run(scope, error, parse, &parsing);
    if (status)
        scope_destroy(scope);
    *program = parsing.result;
    return status;
}

void evt_program_free(evt_program *program) {
    if (program && atomic_fetch_sub(&program->references, 1) == 1)
        scope_destroy(program->scope);
}
