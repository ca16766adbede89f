#include "cli/values.h"

#include "ir/convolution.h"
#include "plan/options.h"
#include "support/tensor.h"
#include "support/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CHOICES(choices, ...)                                                                                          \
    static const char *const choices##_names[] = {__VA_ARGS__};                                                        \
    const Choices choices = {choices##_names, COUNT_OF(choices##_names)}

CHOICES(layout_choices, [LAYOUT_ROW] = "row", [LAYOUT_COLUMN] = "col");
CHOICES(device_choices, [CHOICE_AUTO] = "auto", [CHOICE_CUDA] = "cuda", [CHOICE_SIM] = "sim", [CHOICE_CPU] = "cpu");
CHOICES(format_choices, [FORMAT_CUDA] = "cuda", [FORMAT_PTX] = "ptx", [FORMAT_CUBIN] = "cubin", [FORMAT_IR] = "ir",
        [FORMAT_DOT] = "dot", [FORMAT_C] = "c");
CHOICES(reference_choices, [REFERENCE_AUTO] = "auto", [REFERENCE_HOST] = "host", [REFERENCE_DEVICE] = "device");
const Choices fill_choices = {fill_names, FILL_COUNT};
const Choices conv_kind_choices = {conv_kind_names, COUNT_OF(conv_kind_names)};
const Choices conv_mode_choices = {conv_mode_names, COUNT_OF(conv_mode_names)};

bool read_number(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    return end != text && *end == '\0';
}

void parse_flag(const OptionValue *value) { *(bool *)value->field = true; }

void parse_text(const OptionValue *value) {
    const char **field = value->field;
    if (*field)
        fail(value->scope, EVT_ERROR_ARGUMENT, "%s is given twice", value->option->name);
    *field = value->text;
}

void parse_path(const OptionValue *value) {
    if (!*value->text)
        refuse_value(value->scope, value->option->name, "a path", value->text);
    parse_text(value);
}

void parse_choice(const OptionValue *value) {
    *(int *)value->field = read_choice(value->scope, value->option->name, *value->option->choices, value->text);
}

void parse_positive(const OptionValue *value) {
    const char *rest = value->text;
    uint64_t whole;
    if (!read_whole(&rest, INT32_MAX, &whole) || *rest || whole == 0)
        refuse_value(value->scope, value->option->name, "a whole number from 1 to 2^31 - 1", value->text);
    *(int32_t *)value->field = (int32_t)whole;
}

void parse_jobs(const OptionValue *value) {
    enum { MOST_JOBS = 1024 };
    parse_positive(value);
    if (*(int32_t *)value->field > MOST_JOBS)
        fail(value->scope, EVT_ERROR_ARGUMENT, "--jobs takes at most %d, not %s", MOST_JOBS, value->text);
}

void parse_seed(const OptionValue *value) {
    const char *rest = value->text;
    if (!read_whole(&rest, UINT64_MAX, value->field) || *rest)
        refuse_value(value->scope, value->option->name, "a whole number from 0 to 2^64 - 1", value->text);
}

void parse_tolerance(const OptionValue *value) {
    Tolerance *tolerance = value->field;
    tolerance->given = true;
    if (!read_number(value->text, &tolerance->value) || !isfinite(tolerance->value) || tolerance->value < 0)
        refuse_value(value->scope, value->option->name, "a finite number of 0 or more", value->text);
}

void parse_gemm(const OptionValue *value) {
    uint64_t extents[EVT_MAX_RANK + 1];
    int leading = read_extents(value->text, TENSOR_MAX_ELEMENTS, extents, COUNT_OF(extents)) - 3;
    if (leading < 0)
        refuse_value(value->scope, value->option->name,
                     "MxNxK or LxMxNxK, such as 512x512x256, with up to six Ls and extents up to 2^48", value->text);
    GemmSizes sizes = {
        leading, {0}, (int64_t)extents[leading], (int64_t)extents[leading + 1], (int64_t)extents[leading + 2]};
    for (int axis = 0; axis < leading; axis++)
        sizes.leading[axis] = (int64_t)extents[axis];
    *(Gemm *)value->field = (Gemm){true, sizes};
}

void parse_conv_shape(const OptionValue *value) {
    uint64_t extents[MAX_SPATIAL_RANK + 2];
    Extents shape = {read_extents(value->text, TENSOR_MAX_ELEMENTS, extents, COUNT_OF(extents))};
    if (shape.rank < 3)
        refuse_value(value->scope, value->option->name, "3, 4 or 5 extents up to 2^48, channels last, such as 8x3x3x64",
                     value->text);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.values[axis] = (int64_t)extents[axis];
    *(Extents *)value->field = shape;
}

/* Reads "1,2", or with `has_pairs` also "1:0,2". False for anything else, or for a number below `least`. */
static bool read_by_axis(const char *text, uint64_t least, bool has_pairs, ByAxis *list) {
    for (list->count = 0; list->count < MAX_SPATIAL_RANK; text++) {
        uint64_t first, second;
        text += strspn(text, " ");
        if (!read_whole(&text, INT32_MAX, &first) || first < least)
            return false;
        second = first;
        if (has_pairs && *text == ':') {
            text++;
            if (!read_whole(&text, INT32_MAX, &second))
                return false;
        }
        list->first[list->count] = (int32_t)first;
        list->second[list->count++] = (int32_t)second;
        if (*text != ',')
            return !*text;
    }
    return false;
}

void parse_padding(const OptionValue *value) {
    if (!read_by_axis(value->text, 0, true, value->field))
        refuse_value(value->scope, value->option->name,
                     "up to three paddings that are not negative and fit 31 bits, such as 1 or 1,2 or 1:0,2:1",
                     value->text);
}

void parse_steps(const OptionValue *value) {
    if (!read_by_axis(value->text, 1, false, value->field))
        refuse_value(value->scope, value->option->name,
                     "up to three whole numbers from 1 to 2^31 - 1, such as 2 or 1,2", value->text);
}

void parse_interleave(const OptionValue *value) {
    if (strcmp(value->text, "32") != 0 && strcmp(value->text, "64") != 0)
        refuse_value(value->scope, value->option->name, "32 or 64", value->text);
    parse_positive(value);
}

void parse_kernel_option(const OptionValue *value) {
    option_parse(value->scope, option_find(value->option->name), value->text ? value->text : "true", value->field);
}

void parse_arch(const OptionValue *value) {
    const char *rest = value->text;
    if (strncasecmp(rest, "sm", 2) == 0)
        rest += rest[2] == '_' ? 3 : 2;
    uint64_t arch;
    if (!read_whole(&rest, INT32_MAX, &arch) || (*rest && (arch < ARCH_HOPPER || strcasecmp(rest, "a") != 0)))
        refuse_value(value->scope, value->option->name, "an architecture such as sm_80 or sm_90a", value->text);
    *(int32_t *)value->field = target_for_arch(value->scope, (int)arch).arch;
}

void parse_archs(const OptionValue *value) {
    Settings *settings = value->field;
    settings->archs.count = 0;
    for (const char *rest = value->text; rest; rest = *rest ? rest + 1 : NULL) {
        int32_t arch = 0, length = (int32_t)strcspn(rest, ",");
        parse_arch(
            &(OptionValue){value->scope, value->option, scope_printf(value->scope, "%.*s", length, rest), &arch});
        PUSH(value->scope, settings->archs, arch);
        rest += length;
    }
    settings->options.arch = settings->archs.items[0];
}

static evt_type read_type(const OptionValue *value, const char *word) {
    evt_type type = type_from_name(word);
    if (type)
        return type;
    const char *names[TYPE_COUNT] = {NULL};
    for (int i = EVT_F32; i < TYPE_COUNT; i++)
        names[i] = type_name((evt_type)i);
    return (evt_type)read_choice(value->scope, value->option->name, (Choices){names, TYPE_COUNT}, word);
}

void parse_type(const OptionValue *value) { *(evt_type *)value->field = read_type(value, value->text); }

static Binding read_binding(const OptionValue *value) {
    const char *equals = strchr(value->text, '=');
    if (!equals || equals == value->text || !equals[1])
        refuse_value(value->scope, value->option->name, value->option->placeholder, value->text);
    return (Binding){scope_printf(value->scope, "%.*s", (int)(equals - value->text), value->text), equals + 1};
}

static _Noreturn void refuse_repeated(const OptionValue *value, const char *name) {
    fail(value->scope, EVT_ERROR_ARGUMENT, "%s gives '%s' twice", value->option->name, name);
}

void parse_named_type(const OptionValue *value) {
    Settings *settings = value->field;
    Binding binding = read_binding(value);
    for (int i = 0; i < settings->types.count; i++)
        if (strcmp(settings->types.items[i].name, binding.name) == 0)
            refuse_repeated(value, binding.name);
    PUSH(value->scope, settings->types, (evt_named_type){binding.name, read_type(value, binding.value)});
}

const char *binding_find(const Bindings *bindings, const char *name) {
    for (int i = 0; i < bindings->count; i++)
        if (strcmp(bindings->items[i].name, name) == 0)
            return bindings->items[i].value;
    return NULL;
}

void parse_binding(const OptionValue *value) {
    Bindings *bindings = value->field;
    Binding binding = read_binding(value);
    if (binding_find(bindings, binding.name))
        refuse_repeated(value, binding.name);
    PUSH(value->scope, *bindings, binding);
}

void parse_tensors(const OptionValue *value) {
    if (*value->text && !strchr(value->text, '='))
        PUSH(value->scope, *(Bindings *)value->field, (Binding){WHOLE_FILE, value->text});
    else
        parse_binding(value);
}

void parse_choices(const OptionValue *value) {
    char *rest = scope_printf(value->scope, "%s", value->text);
    while (rest)
        *(unsigned *)value->field |=
            1U << read_choice(value->scope, value->option->name, *value->option->choices, strsep(&rest, ","));
}

void parse_prepared(const OptionValue *value) {
    evt_options *options = value->field;
    LIST(const char *) names = {0};
    for (size_t i = 0; i < options->prepared_count; i++)
        PUSH(value->scope, names, options->prepared[i]);
    for (char *rest = scope_printf(value->scope, "%s", value->text); rest;)
        PUSH(value->scope, names, strsep(&rest, ","));
    options->prepared = names.items;
    options->prepared_count = (size_t)names.count;
}
