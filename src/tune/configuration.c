#include "tune/configuration.h"

#include "api/explain.h"
#include "codegen/pipeline.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool options_set_configuration(const evt_options *options) {
    return options->tile[0] || options->tile[1] || options->tile[2] || options->stages || options->schedule ||
           options->cluster || options->split_k || options->split_k_mode;
}

evt_options options_asking_for(evt_options options, const Config *config) {
    memcpy(options.tile, config->tile, sizeof options.tile);
    options.stages = config->stages;
    options.schedule = config->schedule;
    options.cluster = config->cluster;
    options.split_k = config->split_k;
    options.split_k_mode = config->split_k_mode;
    return options;
}

/* Positive numbers, with an x between each two. */
static bool read_numbers(const char *text, int *numbers, int count) {
    for (int i = 0; i < count; i++) {
        char *end;
        long number = strtol(text, &end, 10);
        if (number < 1 || number > INT32_MAX || (i + 1 < count ? *end != 'x' && *end != 'X' : *end != '\0'))
            return false;
        numbers[i] = (int)number;
        text = end + 1;
    }
    return true;
}

/* 0 if it is none of them. */
static int place_among(const char *word, const char *const *names, int count) {
    while (--count > 0 && strcasecmp(word, names[count]) != 0)
        continue;
    return count;
}

static bool read_option(Config *config, const char *name, const char *value) {
    if (strcasecmp(name, "--tile") == 0)
        return read_numbers(value, config->tile, COUNT_OF(config->tile));
    if (strcasecmp(name, "--stages") == 0)
        return read_numbers(value, &config->stages, 1);
    if (strcasecmp(name, "--cluster") == 0)
        return read_numbers(value, &config->cluster, 1);
    if (strcasecmp(name, "--split-k") == 0)
        return read_numbers(value, &config->split_k, 1);
    if (strcasecmp(name, "--schedule") == 0)
        return (config->schedule = (evt_schedule)place_among(value, schedule_names, COUNT_OF(schedule_names)));
    if (strcasecmp(name, "--split-k-mode") == 0)
        return (config->split_k_mode =
                    (evt_split_mode)place_among(value, split_mode_names, COUNT_OF(split_mode_names)));
    return false;
}

Config config_parse(Scope *scope, const char *text) {
    Config config = {0};
    char *rest;
    for (char *name = strtok_r(scope_printf(scope, "%s", text), " \t", &rest); name;
         name = strtok_r(NULL, " \t", &rest)) {
        const char *value = strtok_r(NULL, " \t", &rest);
        if (!value || !read_option(&config, name, value))
            fail(scope, EVT_ERROR_ARGUMENT, "evtc %s does not know '%.40s %.40s'", EVTC_VERSION, name,
                 value ? value : "");
    }
    return config;
}

const Plan *subject_plan(Scope *scope, const TuningSubject *subject, const Config *config) {
    Problem *problem = NEW(scope, Problem, 1);
    *problem =
        (Problem){subject->arguments, subject->dag->arguments.count, options_asking_for(*subject->options, config)};
    const Dag *dag = frontend_build(scope, subject->program, problem);
    return plan_build(scope, dag, problem_arguments(scope, problem, dag), &problem->options,
                      device_target(scope, subject->device, problem->options.arch));
}
