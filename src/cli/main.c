#include "cli/options.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "support/suggest.h"
#include "support/text.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static const Command *const commands[] = {&run_command,     &check_command, &emit_command,
                                          &explain_command, &bench_command, &tune_command,
                                          &fuzz_command,    &cache_command, &doctor_command};

typedef enum ExitStatus {
    EXIT_FINE,
    EXIT_DIFFERENT,
    EXIT_BAD_INPUT,
    EXIT_MACHINE_LACKS,
    EXIT_OWN_FAULT,
    EXIT_PROVED_LITTLE
} ExitStatus;

typedef struct Invocation {
    const char *executable;
    char **words; // those that follow it
    int count;
    Report report;
    ExitStatus exit_status;
    evt_error error;
} Invocation;

static ExitStatus exit_status_for(evt_status status) {
    switch (status) {
    case EVT_ERROR_SOURCE:
    case EVT_ERROR_ARGUMENT:
        return EXIT_BAD_INPUT;
    case EVT_ERROR_MEMORY:
    case EVT_ERROR_UNAVAILABLE:
        return EXIT_MACHINE_LACKS;
    case EVT_ERROR_DEVICE: // a kernel that faults or hangs has not given the right result
        return EXIT_DIFFERENT;
    default:
        return EXIT_OWN_FAULT;
    }
}

static void show_help(Report *report, const char *help) {
    report_printf(report, "%s", help);
    report_set(report, "help", json_string(help));
}

static const char *general_help(Scope *scope) {
    Text help = {scope};
    text_append(&help,
                "evtc compiles an epilogue, such as D = relu(accum + alpha) + C, into a GEMM or convolution kernel.\n\n"
                "usage: evtc COMMAND PROGRAM [OPTION]...\n"
                "       evtc COMMAND --help\n"
                "       evtc --version\n\n"
                "PROGRAM is a file, - for standard input, or -e TEXT.\n\nCommands:\n");
    for (int i = 0; i < COUNT_OF(commands); i++)
        text_printf(&help, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
    text_append(&help,
                "\nExamples:\n"
                "  evtc check -e 'D = relu(accum + alpha) + C'\n"
                "  evtc run -e 'D = gelu(accum)' --in A=a.npy --in B=b.npy --out D=d.npy\n\n"
                "Exit status: 0 fine, 1 results differ or a kernel faulted, 2 bad program or input,\n"
                "3 the machine lacks something (GPU, NVRTC, memory), 4 a fault in evtc, 5 a check proved little.\n");
    return text_string(&help);
}

static const char *command_help(Scope *scope, const Command *command) {
    return scope_printf(scope, "evtc %s: %s\n\nusage: evtc %s %s[OPTION]...\n\n%s\nExamples:\n%s%s", command->name,
                        command->summary, command->name,
                        command->bit & (FUZZ | DOCTOR) ? ""
                        : command->bit == CACHE        ? "(list | clear) "
                                                       : "(FILE | - | -e TEXT) ",
                        command->description, command->examples, options_help(scope, command));
}

static const Command *find_command(Scope *scope, const char *name) {
    Suggestion suggestion = {name};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcasecmp(name, commands[i]->name) == 0)
            return commands[i];
        suggestion_consider(&suggestion, commands[i]->name);
    }
    suggestion_consider(&suggestion, "--help");
    suggestion_consider(&suggestion, "--version");
    fail(scope, EVT_ERROR_ARGUMENT, "'%s' is not a command%s", name,
         suggestion.nearest ? suggestion_text(scope, &suggestion) : "; the command comes first: see 'evtc --help'");
}

static bool is_json_option(const char *word) { return strcasecmp(word, "--json") == 0; }

/* Looked for ahead of parsing, so that a mistake anywhere on the line is reported in JSON. */
static bool asks_for_json(char **words, int count) {
    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++)
        if (is_json_option(words[i]))
            return true;
    return false;
}

/* False if results differ. */
static bool dispatch(Scope *scope, const char *executable, char **words, int count, Report *report) {
    for (; count > 0 && is_json_option(*words); words++)
        count--;
    if (count == 0)
        fail(scope, EVT_ERROR_ARGUMENT, "no command\n\n%s", general_help(scope));
    if (strcasecmp(words[0], "--version") == 0) {
        report_printf(report, "evtc %s\n", EVTC_VERSION);
        report_set(report, "version", json_string(EVTC_VERSION));
        return true;
    }
    if (strcasecmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 || strcasecmp(words[0], "help") == 0) {
        bool names_command = count > 1 && words[1][0] != '-';
        show_help(report, names_command ? command_help(scope, find_command(scope, words[1])) : general_help(scope));
        return true;
    }
    const Command *command = find_command(scope, words[0]);
    Settings settings = options_parse(scope, command, executable, words + 1, count - 1);
    if (!settings.help)
        return command->perform(scope, &settings, report);
    show_help(report, command_help(scope, command));
    return true;
}

static void perform(Scope *scope, void *context) {
    Invocation *invocation = context;
    Report *report = &invocation->report;
    report_begin(report, scope, asks_for_json(invocation->words, invocation->count));
    bool ok = dispatch(scope, invocation->executable, invocation->words, invocation->count, report);
    invocation->exit_status = !ok ? EXIT_DIFFERENT : report->proved_little ? EXIT_PROVED_LITTLE : EXIT_FINE;
    report_end(report, invocation->exit_status == EXIT_FINE);
}

static void report_error_in_json(Scope *scope, void *context) {
    (void)scope;
    Invocation *invocation = context;
    Report *report = &invocation->report;
    report_set(report, "error", report_string(report, invocation->error.message));
    report_set(report, "status", json_integer(invocation->exit_status));
    if (invocation->error.line) {
        report_set(report, "line", json_integer(invocation->error.line));
        report_set(report, "column", json_integer(invocation->error.column));
    }
    report_end(report, false);
}

static void print_error(const evt_error *error) {
    int length = (int)strlen(error->message);
    length -= length > 0 && error->message[length - 1] == '\n';
    progress_clear();
    fflush(stdout);
    bool has_prefix = error->status == EVT_ERROR_SOURCE && strstr(error->message, ": error: ");
    fprintf(stderr, "%s%.*s\n", has_prefix ? "" : "evtc: error: ", length, error->message);
}

int main(int count, char **words) {
    Invocation invocation = {words[0], words + 1, count - 1};
    signals_clean_up();
    Scope *scope = scope_create();
    evt_status status = scope_run(scope, &invocation.error, perform, &invocation);
    if (status != EVT_OK) {
        invocation.exit_status = exit_status_for(status);
        print_error(&invocation.error);
        if (invocation.report.as_json)
            scope_run(scope, NULL, report_error_in_json, &invocation);
    }
    scope_destroy(scope);
    return (int)invocation.exit_status;
}
