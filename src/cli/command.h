/* A command is one of these, in a file of its own, and a row of the table in main.c. */
#pragma once

#include "cli/report.h"
#include "cli/settings.h"

typedef struct Command {
    const char *name;
    unsigned bit;
    const char *summary;
    const char *description, *examples; // lines for its help

    /* False if results differ. Every other trouble fails the scope. */
    bool (*perform)(Scope *scope, const Settings *settings, Report *report);
} Command;

extern const Command run_command, check_command, emit_command, explain_command, bench_command, tune_command,
    fuzz_command, cache_command, doctor_command;
