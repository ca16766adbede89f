/* The one table of options, which drives both parsing and help. */
#pragma once

#include "cli/command.h"

/* An option's value, on its way to its field of the Settings. */
typedef struct OptionValue {
    Scope *scope;
    const struct Option *option;
    const char *text;
    void *field;
} OptionValue;

typedef void ValueParser(const OptionValue *value);

typedef struct Option {
    const char *name;        // "--output"
    const char *placeholder; // for its value in help; NULL for a flag, or to list the choices
    unsigned commands;       // the bits of those that take it
    ValueParser *parse;
    size_t offset; // of its field
    const char *help;
    const struct Choices *choices;
    const char *alias; // "-o"
} Option;

/* Reads the words that follow the command's name. */
Settings options_parse(Scope *scope, const Command *command, const char *executable, char **words, int count);

/* The first of these options that the command line has, or NULL. */
const char *option_given(const Settings *settings, const char *const *names, int count);

/* The command's options, under headings. */
const char *options_help(Scope *scope, const Command *command);
