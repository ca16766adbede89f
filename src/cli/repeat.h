/* Command lines that run a check again. */
#pragma once

#include "cli/settings.h"

/* The words that follow "check", with the program, whose text is `program`, and less the options in `left_out`. */
typedef LIST(const char *) Words;
Words check_words(Scope *scope, const Settings *settings, const char *program, const char *const *left_out, int count);

/* A whole command that a POSIX shell reads back unchanged. */
const char *check_command_line(Scope *scope, const Settings *settings, const Words *words);
