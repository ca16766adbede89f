/* Any text must give a DAG or an error. A DAG must name its arguments apart, and print as a program with the same
 * signature. */
#include "frontend/frontend.h"
#include "ir/passes.h"
#include "ir/print.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Trial {
    const char *text;
    size_t length;
    Dag *dag;
} Trial;

static void build(Scope *scope, void *context) {
    static const evt_tensor operands[] = {{"A", NULL, EVT_DEVICE, EVT_F16, 2, {6, 5}, {5, 1}},
                                          {"B", NULL, EVT_DEVICE, EVT_F16, 2, {5, 8}, {8, 1}}};
    Trial *trial = context;
    const Program *program = frontend_parse(scope, "fuzz", trial->text, trial->length);
    trial->dag = frontend_build(scope, program, &(Problem){operands, COUNT_OF(operands)});
    for (int i = 0; i < trial->dag->arguments.count; i++)
        if (dag_find_argument(trial->dag, trial->dag->arguments.items[i].name) != i)
            fail(scope, EVT_ERROR_INTERNAL, "two arguments are called '%s'", trial->dag->arguments.items[i].name);
}

static bool same_argument(Scope *scope, const Argument *original, const Argument *printed) {
    bool is_renamed = strcmp(original->name, "accum" REASSIGNED_SUFFIX) == 0; // to be given its type
    return (is_renamed || strcmp(original->name, printed->name) == 0) && original->is_output == printed->is_output &&
           original->by_value == printed->by_value && original->node->type == printed->node->type &&
           strcmp(shape_text(scope, &original->node->shape), shape_text(scope, &printed->node->shape)) == 0;
}

static void build_printed(Scope *scope, void *context) {
    const Dag *dag = context, *optimised = dag_optimise(dag);
    dag_print_dot(scope, optimised);
    Trial printed = {dag_print_program(scope, optimised)};
    printed.length = strlen(printed.text);
    build(scope, &printed);
    bool same = printed.dag->arguments.count == dag->arguments.count;
    for (int i = 0; same && i < dag->arguments.count; i++)
        same = same_argument(scope, &dag->arguments.items[i], &printed.dag->arguments.items[i]);
    if (!same)
        fail(scope, EVT_ERROR_INTERNAL, "another signature comes from\n%s", printed.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { PRINTED_NODES = MAX_NODES / 10 }; // a printed program is longer, so one near the limits may pass them
    Scope *scope = scope_create();
    Trial trial = {(const char *)data, size};
    evt_error error;
    evt_status status = scope_run(scope, &error, build, &trial);
    bool fine = status == EVT_OK || status == EVT_ERROR_SOURCE || status == EVT_ERROR_ARGUMENT;
    if (status == EVT_OK && trial.dag->nodes.count < PRINTED_NODES)
        fine = scope_run(scope, &error, build_printed, trial.dag) == EVT_OK;
    scope_destroy(scope);
    if (!fine) {
        fprintf(stderr, "%s\n", error.message);
        abort();
    }
    return 0;
}
