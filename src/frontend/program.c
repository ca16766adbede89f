#include "frontend/inliner.h"

#include <string.h>

static const char byte_order_mark[] = "\xEF\xBB\xBF";

const Port *program_port(const Program *program, const char *name) {
    for (int i = 0; i < program->inputs.count; i++)
        if (strcmp(program->inputs.items[i].name, name) == 0)
            return &program->inputs.items[i];
    for (int i = 0; i < program->outputs.count; i++)
        if (strcmp(program->outputs.items[i].name, name) == 0)
            return &program->outputs.items[i];
    return strcmp(program->accum.name, name) == 0 ? &program->accum : NULL;
}

bool frontend_is_open_seed(const Program *program, const char *name) {
    const Port *port = program_port(program, name);
    return port && port->is_seed && !port->type;
}

bool frontend_is_stored(const Program *program, const char *name) {
    const Port *port = program_port(program, name);
    return port && port->contents;
}

bool frontend_writes_product(const Program *program) { return program->writes_product; }

bool frontend_declares_shape(const Program *program, const char *name) {
    const Port *port = program_port(program, name);
    return port && port->shape;
}

evt_type frontend_declared_type(const Program *program, const char *name) {
    const Port *port = program_port(program, name);
    if (!port)
        return EVT_TYPE_UNSET;
    return port->is_seed && !port->type ? EVT_I32 : port->type;
}

const char *const *frontend_input_names(Scope *scope, const Program *program, int *count) {
    LIST(const char *) names = {0};
    for (int i = 0; i < program->inputs.count; i++)
        PUSH(scope, names, program->inputs.items[i].name);
    for (int i = 0; i < program->outputs.count; i++)
        if (program->outputs.items[i].contents)
            PUSH(scope, names, program->outputs.items[i].name);
    *count = names.count;
    return names.items;
}

static Source copy_source(Scope *scope, const char *name, const char *text, size_t length) {
    if (length > MAX_SOURCE_BYTES)
        fail(scope, EVT_ERROR_SOURCE, "%s: error: the program is too large: the limit is %d bytes", name,
             MAX_SOURCE_BYTES);
    size_t mark = strlen(byte_order_mark);
    if (length >= mark && memcmp(text, byte_order_mark, mark) == 0) {
        text += mark;
        length -= mark;
    }
    char *copy = NEW(scope, char, length + 1);
    return (Source){scope_printf(scope, "%s", name), length ? memcpy(copy, text, length) : copy, (int)length};
}

static Program *parse(Scope *scope, const char *name, const char *text, size_t length, const Program *flags) {
    Program *program = scope_copy(scope, flags, 1, sizeof *flags);
    program->source = copy_source(scope, name ? name : "<program>", text, length);
    Scope *scratch = scope_child(scope);
    inline_program(scope, scratch, program, syntax_parse(scratch, &program->source));
    scope_destroy(scratch);
    return program;
}

const Program *frontend_parse(Scope *scope, const char *name, const char *text, size_t length) {
    return parse(scope, name, text, length, &(Program){0});
}

Program *frontend_parse_steps(Scope *scope, const char *name, const char *text, size_t length) {
    return parse(scope, name, text, length, &(Program){.is_in_steps = true});
}

const Program *frontend_with_rules(Scope *scope, const Program *program) {
    const Source *source = &program->source;
    return parse(scope, source->name, source->text, (size_t)source->length, &(Program){.has_rules = true});
}
