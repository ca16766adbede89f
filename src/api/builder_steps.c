/* The calls that add a step. */
#include "api/builder.h"

#include "frontend/program.h"
#include "support/number.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LONGEST_EXTENT_TEXT = 4096 };

/* The arguments of any one call. */
typedef struct Request {
    evt_builder *builder;
    const char *function, *name;
    evt_type type;
    const evt_value *values;
    const char *const *keywords;
    size_t count;
    double number;
    evt_value output, stored; // of a store
    int32_t dim;              // of an unpack
    Step (*write)(const struct Request *request);
} Request;

static _Noreturn PRINTF_LIKE(2) void refuse(const Request *request, const char *format, ...) {
    evt_builder *builder = request->builder;
    Text cause = {builder->scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&cause, format, arguments);
    va_end(arguments);
    evt_error error = builder_fault(builder, builder->steps.count + 1, request->function, text_string(&cause));
    fail_with(builder->scope, &error);
}

static void note_stray_read(const Request *request, const char *subject) {
    evt_builder *builder = request->builder;
    if (!builder->stray_read.status)
        builder->stray_read = builder_fault(
            builder, builder->steps.count + 1, request->function,
            scope_printf(builder->scope, "%s, which only a program that calls \"matmul\" may do", subject));
}

static const char *next_variable(const evt_builder *builder) {
    return scope_printf(builder->scope, "v%d", builder->steps.count + 1);
}

static Step *step_numbered(const Request *request, evt_value value, Use allowed) {
    static const char *const limits[] = {
        [USE_IN_INDEX] = "is a slice, which only \"subscript\" and evt_build_store take",
        [USE_IN_SHAPE] = "holds a size letter, which only a declared shape takes",
        [USE_IN_STORE] = "is written in part, so it cannot be read",
    };
    if (value < 1 || value > request->builder->steps.count ||
        request->builder->steps.items[value - 1].use == USE_NOWHERE)
        refuse(request, "%d is not a value of this builder", value);
    Step *step = &request->builder->steps.items[value - 1];
    if (step->use != USE_ANYWHERE && step->use != allowed)
        refuse(request, "value %d %s", value, limits[step->use]);
    return step;
}

static const Step *step_of(const Request *request, size_t index, Use allowed) {
    if (!request->values)
        refuse(request, "the array of values is NULL");
    return step_numbered(request, request->values[index], allowed);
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

static void declare(const Request *request, const char *variable, Step *step) {
    Text *text = &request->builder->text;
    bool has_shape = request->values || request->count;
    step->lacks_type = has_shape && !request->type;
    if (step->lacks_type && !step->port_name)
        refuse(request, "a shape for '%s' needs a type as well", request->name);
    if (!request->type && !has_shape)
        return;
    text_printf(text, "%s: %s", variable, step->lacks_type ? "f32" : type_text(request));
    if (has_shape)
        text_printf(text, "[%s]", request->count ? joined(request, 0, ", ", USE_IN_SHAPE, &(Step){0}) : "()");
    text_append(text, "; ");
}

static Step write_input(const Request *request) {
    evt_builder *builder = request->builder;
    Step step = {next_variable(builder), .port_name = is_reserved(request) ? NULL : claim_name(request)};
    const char *variable = step.port_name ? step.spelling : request->name;
    step.operands_read = operand_bit(request);
    declare(request, variable, &step);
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
    } else if (is_named(request, "cast") || is_named(request, "unpack")) {
        refuse(request, "a type is not a value; call evt_build_%s", request->name);
    } else {
        text = scope_printf(scope, "%s(%s)", word(request, request->name, "operation"),
                            joined(request, 0, ", ", USE_IN_SHAPE, &step));
        request->builder->writes_product |= is_named(request, "matmul");
    }
    return with_expression(request, step, text);
}

static Step write_cast(const Request *request) {
    const Step *x = step_of(request, 0, USE_ANYWHERE);
    return with_expression(request, (Step){.operands_read = x->operands_read},
                           scope_printf(request->builder->scope, "cast(%s, %s)", x->spelling, type_text(request)));
}

static Step write_unpack(const Request *request) {
    const Step *x = step_of(request, 0, USE_ANYWHERE);
    return with_expression(
        request, (Step){.operands_read = x->operands_read},
        scope_printf(request->builder->scope, "unpack(%s, %s, %d)", x->spelling, type_text(request), request->dim));
}

static Step write_transform(const Request *request) {
    const Step *value = step_of(request, 0, USE_ANYWHERE);
    if (!operand_bit(request))
        refuse(request, "only A and B can be transformed, not '%s'", request->name);
    if (value->operands_read & ~operand_bit(request))
        note_stray_read(request, "the new value reads the other operand");
    text_printf(&request->builder->text, "%s%s = %s", request->name, annotation(request), value->spelling);
    return (Step){.use = USE_NOWHERE};
}

static Step write_output(const Request *request) {
    const Step *value = step_of(request, 0, USE_ANYWHERE);
    if (value->operands_read)
        note_stray_read(request, "the output reads A or B");
    Step step = {next_variable(request->builder), .port_name = claim_name(request), .is_output = true};
    text_printf(&request->builder->text, "%s%s = %s", step.spelling, annotation(request), value->spelling);
    return step;
}

static Step write_stored_output(const Request *request) {
    Step step = {next_variable(request->builder), USE_IN_STORE, .port_name = claim_name(request), .is_output = true,
                 .awaits_store = true};
    declare(request, step.spelling, &step);
    text_append(&request->builder->text, "pass");
    return step;
}

static Step write_store(const Request *request) {
    Step *output = step_numbered(request, request->output, USE_IN_STORE);
    Step read = *step_numbered(request, request->stored, USE_ANYWHERE);
    if (output->use != USE_IN_STORE)
        refuse(request, "value %d did not come from evt_build_stored_output", request->output);
    const char *index = request->count ? joined(request, 0, ", ", USE_IN_INDEX, &read) : "...";
    if (read.operands_read)
        note_stray_read(request, "the store reads A or B");
    text_printf(&request->builder->text, "%s[%s] = %s", output->spelling, index, read.spelling);
    output->awaits_store = false;
    return (Step){.use = USE_NOWHERE};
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

evt_value evt_build_unpack(evt_builder *builder, evt_value value, evt_type type, int32_t dim) {
    return perform((Request){builder, __func__, "unpack", type, &value, .dim = dim, .write = write_unpack});
}

void evt_build_transform(evt_builder *builder, const char *operand, evt_value value, evt_type type) {
    perform((Request){builder, __func__, operand, type, &value, .write = write_transform});
}

evt_value evt_build_output(evt_builder *builder, const char *name, evt_value value, evt_type type) {
    return perform((Request){builder, __func__, name, type, &value, .write = write_output});
}

evt_value evt_build_stored_output(evt_builder *builder, const char *name, evt_type type, const evt_value *shape,
                                  size_t rank) {
    return perform((Request){builder, __func__, name, type, shape, .count = rank, .write = write_stored_output});
}

void evt_build_store(evt_builder *builder, evt_value output, const evt_value *indices, size_t count, evt_value value) {
    perform((Request){builder, __func__, "store", .values = indices, .count = count, .output = output, .stored = value,
                      .write = write_store});
}
