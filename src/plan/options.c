#include "plan/options.h"

#include "support/text.h"
#include "support/words.h"

#include <string.h>
#include <strings.h>

const char *const mainloop_names[] = {
#define MAINLOOP(file, name) name,
#include "plan/mainloops.def"
#undef MAINLOOP
    NULL};

#define WORDS(...)                                                                                                     \
    .listed.choices = (const char *const[]) { __VA_ARGS__, NULL }
#define FLAG WORDS("false", "true"), .is_flag = true
#define NAMES(list) .listed.choices = list, .is_string = true
#define NUMBER(from, to) .listed.numbers = 1, .listed.least = from, .most = to, .placeholder = "N"
#define EXTENTS(text, count) .listed.numbers = count, .listed.least = 1, .most = INT32_MAX, .placeholder = text

const KernelOption kernel_options[] = {
#define OPTION(field, spelled, its_role, form, text)                                                                   \
    {.listed.name = #field,                                                                                            \
     .listed.help = text,                                                                                              \
     form,                                                                                                             \
     .spelling = spelled,                                                                                              \
     .role = its_role,                                                                                                 \
     .offset = offsetof(evt_options, field),                                                                           \
     .bytes = sizeof((evt_options){0}.field)},
#include "plan/options.def"
#undef OPTION
};

#define FOR_EACH_OPTION(option)                                                                                        \
    for (const KernelOption *option = kernel_options; option < kernel_options + KERNEL_OPTION_COUNT; option++)

static void *field_of(const KernelOption *option, const evt_options *options) {
    return (char *)options + option->offset;
}

static Choices choices_of(const KernelOption *option) {
    Choices choices = {option->listed.choices};
    while (choices.names[choices.count])
        choices.count++;
    return choices;
}

const KernelOption *option_find(const char *name) {
    FOR_EACH_OPTION (option)
        if (strcasecmp(name, option->listed.name) == 0 || strcasecmp(name, option->spelling) == 0)
            return option;
    return NULL;
}

const char *option_placeholder(Scope *scope, const KernelOption *option) {
    return option->placeholder ? option->placeholder : choices_text(scope, choices_of(option));
}

static void parse_numbers(Scope *scope, const KernelOption *option, const char *text, int32_t *numbers) {
    int count = option->listed.numbers, least = option->listed.least > 0;
    uint64_t *read = NEW(scope, uint64_t, count);
    bool is_right = read_extents(text, INT32_MAX, read, count) == count;
    for (int i = 0; i < count; i++)
        is_right &= read[i] >= (uint64_t)least;
    if (!is_right)
        refuse_value(scope, option->spelling,
                     count > 1 ? scope_printf(scope, "%s with positive extents", option->placeholder)
                               : scope_printf(scope, "a whole number from %d to 2^31 - 1", least),
                     text);
    for (int i = 0; i < count; i++)
        numbers[i] = (int32_t)read[i];
}

void option_parse(Scope *scope, const KernelOption *option, const char *text, evt_options *options) {
    if (option->listed.numbers) {
        parse_numbers(scope, option, text, field_of(option, options));
        return;
    }
    int place = read_choice(scope, option->spelling, choices_of(option), text);
    if (option->is_string)
        *(const char **)field_of(option, options) = option->listed.choices[place];
    else
        *(int32_t *)field_of(option, options) = place;
}

bool option_is_set(const KernelOption *option, const evt_options *options) {
    return memcmp(field_of(option, options), field_of(option, &(evt_options){0}), option->bytes) != 0;
}

void option_clear(const KernelOption *option, evt_options *options) {
    memset(field_of(option, options), 0, option->bytes);
}

void options_settle(Scope *scope, evt_options *options) {
    FOR_EACH_OPTION (option) {
        if (!option_is_set(option, options) || option->listed.numbers > 1) // a tile is refused beside those that exist
            continue;
        if (option->is_string) {
            option_parse(scope, option, *(const char **)field_of(option, options), options);
            continue;
        }
        int value = *(int32_t *)field_of(option, options);
        int most = option->listed.choices ? choices_of(option).count - 1 : option->most;
        if (value < option->listed.least || value > most)
            fail(scope, EVT_ERROR_ARGUMENT, "%s %d is impossible: it must be from %d to %d (%s)", option->listed.name,
                 value, option->listed.least, most, option->listed.help);
    }
    if (options->alignment & (options->alignment - 1))
        fail(scope, EVT_ERROR_ARGUMENT, "alignment %d is impossible: it must be a power of two, in elements",
             options->alignment);
}

const char *options_text(Scope *scope, const evt_options *options, unsigned roles) {
    Text text = {scope};
    FOR_EACH_OPTION (option) {
        if (!(option->role & roles) || !option_is_set(option, options))
            continue;
        const int32_t *numbers = field_of(option, options);
        text_printf(&text, option->is_flag ? " %s" : " %s ", option->spelling);
        for (int i = 0; i < option->listed.numbers; i++)
            text_printf(&text, "%s%d", i ? "x" : "", numbers[i]);
        if (option->listed.choices && !option->is_flag)
            text_append(&text, option->is_string ? *(const char **)field_of(option, options)
                                                 : option->listed.choices[*numbers]);
    }
    return text_string(&text);
}

bool options_set_configuration(const evt_options *options) {
    FOR_EACH_OPTION (option)
        if (option->role == OPTION_OF_CONFIG && option_is_set(option, options))
            return true;
    return false;
}

/* A Config has a member for each row of this role, under the same name. */
#define IF_OPTION_OF_CONFIG(statement) statement
#define IF_OPTION_OF_PROBLEM(statement)
#define IF_OPTION_OF_MACHINE(statement)

evt_options options_asking_for(evt_options options, const Config *config) {
#define OPTION(field, spelling, role, ...) IF_##role(memcpy(&options.field, &config->field, sizeof options.field);)
#include "plan/options.def"
#undef OPTION
    return options;
}

const char *config_options(Scope *scope, const Config *config) {
    evt_options options = options_asking_for((evt_options){0}, config);
    options.split_k_mode = options.split_k > 1 ? options.split_k_mode : EVT_SPLIT_AUTO;
    const char *text = options_text(scope, &options, OPTION_OF_CONFIG);
    return text + (*text == ' ');
}

Config config_parse(Scope *scope, const char *text) {
    evt_options options = {0};
    char *rest;
    for (char *name = strtok_r(scope_printf(scope, "%s", text), " \t", &rest); name;
         name = strtok_r(NULL, " \t", &rest)) {
        const char *value = strtok_r(NULL, " \t", &rest);
        const KernelOption *option = option_find(name);
        if (!value || !option || option->role != OPTION_OF_CONFIG)
            fail(scope, EVT_ERROR_ARGUMENT, "evtc %s does not know '%.40s %.40s'", EVTC_VERSION, name,
                 value ? value : "");
        option_parse(scope, option, value, &options);
    }
    Config config = {0};
#define OPTION(field, spelling, role, ...) IF_##role(memcpy(&config.field, &options.field, sizeof config.field);)
#include "plan/options.def"
#undef OPTION
    return config;
}
