#include "tune/key.h"

#include "frontend/lexer.h"
#include "frontend/program.h"
#include "plan/options.h"
#include "support/number.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

static uint64_t mix(uint64_t hash, int64_t word) {
    hash = (hash ^ (uint64_t)word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

static bool only_separates(int kind) {
    return kind == TOKEN_NEWLINE || kind == TOKEN_SEMICOLON || kind == TOKEN_INDENT || kind == TOKEN_DEDENT ||
           kind == TOKEN_STRING;
}

uint64_t hash_of_program(Scope *scope, const Program *program) {
    Lexer lexer = {scope_child(scope), &program->source};
    uint64_t hash = 1;
    for (Token token = lexer_next(&lexer); token.kind != TOKEN_END; token = lexer_next(&lexer)) {
        if (only_separates(token.kind))
            continue;
        for (int offset = token.span.begin; offset < token.span.end; offset++)
            hash = mix(hash, (unsigned char)program->source.text[offset]);
        hash = mix(hash, ' ');
    }
    scope_destroy(lexer.scope);
    return hash;
}

static const evt_tensor *filed_tensor(const Repackings *repackings, const evt_tensor *tensor) {
    const Repacking *repacking = repacking_of(repackings, tensor->name);
    return repacking ? &repacking->original : tensor;
}

uint64_t hash_of_layout(const evt_tensor *arguments, int count, const Repackings *repackings, I64Filing filing) {
    uint64_t hash = 1;
    for (int i = 0; i < count; i++) {
        const evt_tensor *tensor = filed_tensor(repackings, &arguments[i]);
        int64_t scale = tensor->type == EVT_I64 ? filing : 1;
        hash = mix(hash, tensor->rank);
        for (int axis = 0; axis < tensor->rank; axis++)
            hash = mix(mix(hash, tensor->shape[axis]), tensor->shape[axis] > 1 ? tensor->strides[axis] * scale : 0);
    }
    return hash | 1;
}

static const char *gpu_text(Scope *scope, const Device *device, int spare_processors) {
    char *text = scope_printf(scope, "%s, %d processors", device->name,
                              processors_left(device->target.processors, spare_processors));
    for (char *letter = text; *letter; letter++)
        if (*letter == '|' || *letter < ' ' || *letter > '~')
            *letter = '?';
    return text;
}

static void append_options(Text *text, const evt_options *options) {
    text_append(text, options_text(text->scope, options, OPTION_OF_PROBLEM));
    for (size_t i = 0; i < options->type_count; i++)
        if (strcmp(options->types[i].name, "accum") == 0 && options->types[i].type == EVT_F16)
            text_append(text, " --type accum=f16");
}

/* A number that nothing declares is filed as an f32, even where it is passed as an i64. */
static evt_type filed_type(const TuningSubject *subject, int argument, const evt_tensor *tensor) {
    bool is_number = subject->dag->arguments.items[argument].by_value;
    if (tensor->type != EVT_I64)
        return tensor->type;
    return is_number && !frontend_declared_type(subject->program, tensor->name) ? EVT_F32 : EVT_I32;
}

/* Names stay out, since they may hold any bytes and the program's hash covers them. */
static const char *problem_text(Scope *scope, const TuningSubject *subject, const Repackings *repackings) {
    const Dag *dag = subject->dag;
    Text text = {scope};
    text_append(&text, target_arch_name(scope, device_target(scope, subject->device, subject->options->arch).arch));
    for (int i = 0; i < dag->arguments.count; i++) {
        const evt_tensor *tensor = filed_tensor(repackings, &subject->arguments[i]);
        text_printf(&text, " %s", type_name(filed_type(subject, i, tensor)));
        if (dag->arguments.items[i].by_value)
            continue;
        text_append(&text, "[");
        for (int axis = 0; axis < tensor->rank; axis++)
            text_printf(&text, "%s%" PRId64, axis ? "," : "", tensor->shape[axis]);
        text_append(&text, "]");
    }
    if (dag->convolution)
        text_printf(&text, " %s", convolution_text(scope, dag->convolution));
    append_options(&text, subject->options);
    return text_string(&text);
}

TuningKey tuning_key(Scope *scope, const TuningSubject *subject) {
    Repackings repackings = repackings_parse(scope, subject->options->repacked);
    return (TuningKey){hash_of_program(scope, subject->program),
                       hash_of_layout(subject->arguments, subject->dag->arguments.count, &repackings, FILED_AS_HALVES),
                       gpu_text(scope, subject->device, subject->options->spare_processors),
                       problem_text(scope, subject, &repackings)};
}

bool tuning_keys_equal(const TuningKey *left, const TuningKey *right) {
    return left->program == right->program && left->layout == right->layout && strcmp(left->gpu, right->gpu) == 0 &&
           strcmp(left->problem, right->problem) == 0;
}
