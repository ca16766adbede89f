/* The rows of options.def, and options as the words of a command line. */
#pragma once

#include "plan/plan.h"

enum { MOST_STAGES = 12 };

typedef enum OptionRole {
    OPTION_OF_PROBLEM = 1, // a tuning is for one value of it
    OPTION_OF_CONFIG = 2,  // the planner chooses it, or the tuner, unless it is given
    OPTION_OF_MACHINE = 4,
} OptionRole;

typedef struct KernelOption {
    evt_option listed;
    const char *spelling, *placeholder;
    OptionRole role;
    size_t offset, bytes; // of its field
    int most;
    bool is_string, is_flag;
} KernelOption;

enum {
#define OPTION(field, ...) KERNEL_OPTION_##field,
#include "plan/options.def"
#undef OPTION
    KERNEL_OPTION_COUNT
};
extern const KernelOption kernel_options[KERNEL_OPTION_COUNT];

enum {
#define MAINLOOP(file, name) MAINLOOP_##file,
#include "plan/mainloops.def"
#undef MAINLOOP
    MAINLOOP_COUNT
};
extern const char *const mainloop_names[MAINLOOP_COUNT + 1];

/* The word for an enumeration's value. */
#define OPTION_WORD(field, value) (kernel_options[KERNEL_OPTION_##field].listed.choices[value])

/* By its field's name or its spelling, in any letter case; NULL if there is none. */
const KernelOption *option_find(const char *name);

/* "N", "MxNxK" or "fast|precise" */
const char *option_placeholder(Scope *scope, const KernelOption *option);

/* Fails with what the option takes. */
void option_parse(Scope *scope, const KernelOption *option, const char *text, evt_options *options);

bool option_is_set(const KernelOption *option, const evt_options *options);
void option_clear(const KernelOption *option, evt_options *options);

/* Refuses options that are impossible whatever the program, and makes their strings the library's own. */
void options_settle(Scope *scope, evt_options *options);

/* " --math precise --alignment 2": those of these roles that are set. */
const char *options_text(Scope *scope, const evt_options *options, unsigned roles);

/* Whether the caller has made any of the choices that a Config holds. */
bool options_set_configuration(const evt_options *options);

/* What is zero in `config` is left to the planner. */
evt_options options_asking_for(evt_options options, const Config *config);

/* The options of the command line that ask for this configuration, and back. Reading fails for any other text. */
const char *config_options(Scope *scope, const Config *config);
Config config_parse(Scope *scope, const char *text);
