/* Call n of a builder writes line n of a program, and names its value vn. So the language's rules and messages apply as
 * they are, and a fault's line is its call. The caller's names stay out of that text: they label the parsed ports. */
#include "api/handle.h"
#include "frontend/program.h"
#include "support/number.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LONGEST_EXTENT_TEXT = 4096 };

/* A slice can be written only in an index, and a size letter only in a shape, so neither can go by a name. */
typedef enum Use { USE_ANYWHERE, USE_IN_INDEX, USE_IN_SHAPE, USE_NOWHERE } Use;

typedef struct Step {
    const char *spelling;
    Use use;
    unsigned operands_read; // bit ARGUMENT_A and bit ARGUMENT_B
    const char *port_name;  // of an input or an output
    bool is_output, lacks_type;
    Span line;
} Step;

struct evt_builder {
    Scope *scope;
    const char *name;
    Text text;
    LIST(Step) steps;
    Map port_names;
    evt_error error; // the first
};

/* The arguments of any one call. */
typedef struct Request {
    evt_builder *builder;
    const char *function, *name;
    evt_type type;
    const evt_value *values;
    const char *const *keywords;
    size_t count;
    double number;
    Step (*write)(const struct Request *request);
} Request;

static _Noreturn PRINTF_LIKE(2) void refuse(const Request *request, const char *format, ...) {
    evt_builder *builder = request->builder;
    Text cause = {builder->scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&cause, format, arguments);
    va_end(arguments);
    evt_error error;
    error_set(&error, EVT_ERROR_ARGUMENT, "%s: call %d, %s: %s", builder->name, builder->steps.count + 1,
              request->function, text_string(&cause));
    error.line = builder->steps.count + 1;
    fail_with(builder->scope, &error);
}

static const char *next_variable(const evt_builder *builder) {
    return scope_printf(builder->scope, "v%d", builder->steps.count + 1);
}

static const Step *step_of(const Request *request, size_t index, Use allowed) {
    if (!request->values)
        refuse(request, "the array of values is NULL");
    evt_value value = request->values[index];
    if (value < 1 || value > request->builder->steps.count ||
        request->builder->steps.items[value - 1].use == USE_NOWHERE)
        refuse(request, "%d is not a value of this builder", value);
    const Step *step = &request->builder->steps.items[value - 1];
    if (step->use != USE_ANYWHERE && step->use != allowed)
        refuse(request,
               step->use == USE_IN_INDEX ? "value %d is a slice, which only \"subscript\" takes"
                                         : "value %d holds a size letter, which only an input's shape takes",
               value);
    return step;
}

static const char *type_text(const Request *request) {
    if (request->type <= EVT_TYPE_UNSET || (int)request->type >= TYPE_COUNT)
        refuse(request, "%d is not a type", (int)request->type);
    return type_name(request->type);
}

static const char *annotation(const Request *request) {
    return request->type ? scope_printf(request->builder->scope, ": %s", type_text(request)) : "";
}

static bool is_named(const Request *request, const char *name) { return strcmp(request->name, name) == 0; }

static unsigned operand_bit(const Request *request) {
    return is_named(request, "A") ? 1U << ARGUMENT_A : is_named(request, "B") ? 1U << ARGUMENT_B : 0;
}

static bool is_reserved(const Request *request) { return operand_bit(request) || is_named(request, "accum"); }

static const char *claim_name(const Request *request) {
    size_t length = strlen(request->name);
    if (length > MAX_NAME_BYTES)
        refuse(request, "the name is longer than %d bytes", MAX_NAME_BYTES);
    void **slot = map_slot(&request->builder->port_names, request->name, length);
    if (*slot || is_reserved(request))
        refuse(request, "the name '%s' is taken", request->name);
    return *slot = scope_copy(request->builder->scope, request->name, length + 1, 1);
}

static const char *word(const Request *request, const char *text, const char *role) {
    if (!*text || text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")])
        refuse(request, "there is no %s '%s'", role, text);
    return text;
}

/* The values from `first` on, between `separator`s. `result` learns what they read and where they may be used. */
static const char *joined(const Request *request, size_t first, const char *separator, Use allowed, Step *result) {
    Text text = {request->builder->scope};
    for (size_t i = first; i < request->count; i++) {
        const Step *step = step_of(request, i, allowed);
        text_append(&text, i > first ? separator : "");
        if (request->keywords && request->keywords[i])
            text_printf(&text, "%s=", word(request, request->keywords[i], "keyword"));
        text_append(&text, step->spelling);
        result->operands_read |= step->operands_read;
        result->use = step->use == USE_IN_SHAPE ? USE_IN_SHAPE : result->use;
    }
    return text_string(&text);
}

static Step with_expression(const Request *request, Step step, const char *expression) {
    if (step.use != USE_ANYWHERE && strlen(expression) > LONGEST_EXTENT_TEXT)
        refuse(request, "too much arithmetic on size letters");
    step.spelling = step.use == USE_ANYWHERE ? next_variable(request->builder) : expression;
    if (step.use == USE_ANYWHERE)
        text_printf(&request->builder->text, "%s = %s", step.spelling, expression);
    return step;
}

static Step write_input(const Request *request) {
    evt_builder *builder = request->builder;
    bool has_shape = request->values || request->count;
    Step step = {next_variable(builder), .port_name = is_reserved(request) ? NULL : claim_name(request)};
    const char *variable = step.port_name ? step.spelling : request->name;
    step.operands_read = operand_bit(request);
    step.lacks_type = has_shape && !request->type;
    if (step.lacks_type && !step.port_name)
        refuse(request, "a shape for '%s' needs a type as well", request->name);
    if (request->type || has_shape) {
        text_printf(&builder->text, "%s: %s", variable, step.lacks_type ? "f32" : type_text(request));
        if (has_shape)
            text_printf(&builder->text, "[%s]",
                        request->count ? joined(request, 0, ", ", USE_IN_SHAPE, &(Step){0}) : "()");
        text_append(&builder->text, "; ");
    }
    text_printf(&builder->text, "%s = %s", step.port_name ? "_" : step.spelling, variable);
    return step;
}

static const char *float_text(Scope *scope, double value) {
    if (!isfinite(value))
        return isnan(value) ? "nan" : value < 0 ? "-inf" : "inf";
    const char *digits = "-0123456789", *text = scope_printf(scope, "%.16e", value);
    const char *point = text + strspn(text, digits); // which is the locale's
    return scope_printf(scope, "%.*s.%s", (int)(point - text), text, point + strcspn(point, digits));
}

static Step write_constant(const Request *request) {
    Scope *scope = request->builder->scope;
    const char *type = type_text(request);
    double value = request->number;
    if (!type_is_float(request->type) && !number_fits(request->type, value))
        refuse(request, "%g is not a value of %s", value, type);
    const char *text = request->type == EVT_BOOL      ? (value != 0 ? "True" : "False")
                       : type_is_float(request->type) ? float_text(scope, value)
                                                      : scope_printf(scope, "%" PRId64, (int64_t)value);
    bool is_literal = request->type == EVT_BOOL || request->type == EVT_F32 || request->type == EVT_I32;
    return with_expression(request, (Step){0}, is_literal ? text : scope_printf(scope, "cast(%s, %s)", text, type));
}

static Step write_symbol(const Request *request) {
    if (is_named(request, "None") || is_named(request, "..."))
        return with_expression(request, (Step){0}, request->name);
    if (request->name[1] || !strchr(GEMM_LETTERS CONV_LETTERS, request->name[0]))
        refuse(request, "'%s' is not \"None\", \"...\" or a size letter", request->name);
    return (Step){scope_printf(request->builder->scope, "%s", request->name), USE_IN_SHAPE};
}

static void require_positional(const Request *request, size_t least, size_t most, const char *arguments) {
    bool has_keyword = false;
    for (size_t i = 0; request->keywords && i < request->count; i++)
        has_keyword |= request->keywords[i] != NULL;
    if (has_keyword || request->count < least || request->count > most)
        refuse(request, "'%s' takes %s, without keywords", request->name, arguments);
}

static Step write_call(const Request *request) {
    Scope *scope = request->builder->scope;
    Step step = {0};
    const char *text = NULL;
    if (is_named(request, "tuple")) {
        require_positional(request, 0, SIZE_MAX, "its items");
        text = scope_printf(scope, "(%s%s)", joined(request, 0, ", ", USE_ANYWHERE, &step), request->count ? "," : "");
    } else if (is_named(request, "slice")) {
        require_positional(request, 3, 3, "a start, a stop and a step");
        text = joined(request, 0, ":", USE_ANYWHERE, &step);
        step.use = USE_IN_INDEX;
    } else if (is_named(request, "subscript")) {
        require_positional(request, 2, SIZE_MAX, "a value and its indices");
        step.operands_read = step_of(request, 0, USE_ANYWHERE)->operands_read;
        text = scope_printf(scope, "%s[%s]", step_of(request, 0, USE_ANYWHERE)->spelling,
                            joined(request, 1, ", ", USE_IN_INDEX, &step));
    } else if (is_named(request, "cast")) {
        refuse(request, "a type is not a value; call evt_build_cast");
    } else {
        text = scope_printf(scope, "%s(%s)", word(request, request->name, "operation"),
                            joined(request, 0, ", ", USE_IN_SHAPE, &step));
    }
    return with_expression(request, step, text);
}

static Step write_cast(const Request *request) {
    const Step *x = step_of(request, 0, USE_ANYWHERE);
    return with_expression(request, (Step){.operands_read = x->operands_read},
                           scope_printf(request->builder->scope, "cast(%s, %s)", x->spelling, type_text(request)));
}

static Step write_transform(const Request *request) {
    const Step *value = step_of(request, 0, USE_ANYWHERE);
    if (!operand_bit(request))
        refuse(request, "only A and B can be transformed, not '%s'", request->name);
    if (value->operands_read & ~operand_bit(request))
        refuse(request, "the new value of %s reads the other operand", request->name);
    text_printf(&request->builder->text, "%s%s = %s", request->name, annotation(request), value->spelling);
    return (Step){.use = USE_NOWHERE};
}

static Step write_output(const Request *request) {
    const Step *value = step_of(request, 0, USE_ANYWHERE);
    if (value->operands_read)
        refuse(request, "'%s' reads A or B, which can be read only to transform them", request->name);
    Step step = {next_variable(request->builder), .port_name = claim_name(request), .is_output = true};
    text_printf(&request->builder->text, "%s%s = %s", step.spelling, annotation(request), value->spelling);
    return step;
}

static void add_step(Scope *scope, void *context) {
    const Request *request = context;
    evt_builder *builder = request->builder;
    if (!request->name || !*request->name)
        refuse(request, "the name is missing or empty");
    if (builder->text.length > MAX_SOURCE_BYTES || request->count > MAX_STEPS)
        refuse(request, "the program is too large");
    int begin = (int)builder->text.length;
    Step step = request->write(request);
    step.line = (Span){begin, (int)builder->text.length};
    text_append(&builder->text, "\n");
    PUSH(scope, builder->steps, step);
}

static evt_value perform(Request request) {
    evt_builder *builder = request.builder;
    if (!builder || builder->error.status || scope_run(builder->scope, &builder->error, add_step, &request))
        return 0;
    return builder->steps.count;
}

evt_value evt_build_input(evt_builder *builder, const char *name, evt_type type, const evt_value *shape, size_t rank) {
    return perform((Request){builder, __func__, name, type, shape, .count = rank, .write = write_input});
}

evt_value evt_build_constant(evt_builder *builder, evt_type type, double value) {
    return perform((Request){builder, __func__, "constant", type, .number = value, .write = write_constant});
}

evt_value evt_build_symbol(evt_builder *builder, const char *symbol) {
    return perform((Request){builder, __func__, symbol, .write = write_symbol});
}

evt_value evt_build_call(evt_builder *builder, const char *operation, const evt_value *arguments,
                         const char *const *keywords, size_t count) {
    return perform((Request){builder, __func__, operation, .values = arguments, keywords, count, .write = write_call});
}

evt_value evt_build_cast(evt_builder *builder, evt_value value, evt_type type) {
    return perform((Request){builder, __func__, "cast", type, &value, .write = write_cast});
}

void evt_build_transform(evt_builder *builder, const char *operand, evt_value value, evt_type type) {
    perform((Request){builder, __func__, operand, type, &value, .write = write_transform});
}

evt_value evt_build_output(evt_builder *builder, const char *name, evt_value value, evt_type type) {
    return perform((Request){builder, __func__, name, type, &value, .write = write_output});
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

evt_status evt_builder_finish(const evt_builder *builder, evt_program **program, evt_error *error) {
    if (!program)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_builder_finish needs a place for the program");
    *program = NULL;
    if (!builder)
        return error_set(error, EVT_ERROR_MEMORY, "out of memory: there is no builder");
    if (builder->error.status && error)
        *error = builder->error;
    return builder->error.status ? builder->error.status : program_create(parse_steps, builder, program, error);
}
