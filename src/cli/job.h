/* The program of a command line, settled for its problem: the first step of every command. */
#pragma once

#include "check/placement.h"
#include "cli/inputs.h"
#include "frontend/frontend.h"

typedef struct Job {
    Scope *scope;
    const Settings *settings;
    Report *report;
    const char *text; // of the program
    const Program *program;
    InputFiles *files;
    LIST(Input) inputs;
    evt_options options;
    const Dag *dag;        // as written
    evt_tensor *arguments; // in the DAG's order; without data until job_load_inputs
    int argument_count;
} Job;

/* What to do when neither options nor files give the sizes. */
typedef enum MissingProblem { PROBLEM_NEEDS_FILES, PROBLEM_NEEDS_SIZES, PROBLEM_IS_PICKED } MissingProblem;

/* Also gives the program's text. */
const Program *program_read(Scope *scope, const Settings *settings, const char **text);

Job job_create(Scope *scope, const Settings *settings, Report *report, MissingProblem missing);

/* Fails unless --in gives every input, or `bindings` every output. */
void job_require_inputs(const Job *job);
void job_require_outputs(const Job *job, const Bindings *bindings);

/* Of ARGUMENT_A or ARGUMENT_B, if no file gives it. */
Layout job_layout(const Job *job, int operand);

/* What --place says of the tensor. */
Placement job_placement(const Job *job, const char *name);

/* Fails unless the name, which `option` gave, is an output's, or else an input's. */
void job_require_name(const Job *job, const char *option, const char *name, bool is_output);

/* An argument's name as the program writes it, which for an output may also be an input's. */
const char *job_written_name(const Job *job, int argument);

/* The argument that is the output which `option` names so. Fails if there is none. */
int job_output(const Job *job, const char *option, const char *name);

/* What `option` binds by name, under the outputs' own names. Fails for a name that is no output. */
Bindings job_output_bindings(const Job *job, const char *option, const Bindings *given);

/* Converts what --in gives to the settled types and layouts, as the data of those arguments. */
void job_load_inputs(const Job *job);

/* Refuses to write over the program's file, and over those of the inputs if `inputs_too`. */
void job_protect_sources(const Job *job, const char *path, bool inputs_too);
