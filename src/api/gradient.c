/* The programs that compute a call's gradients, described in JSON. */
#include "gradient/gradient.h"
#include "api/handle.h"
#include "frontend/program.h"
#include "support/text.h"

#include <string.h>

struct evt_gradient {
    Scope *scope;
    const char *text;
};

/* In programs and names, only the ends of lines need escaping. */
static void append_string(Text *json, const char *string) {
    text_append(json, string ? "\"" : "null");
    for (const char *at = string; at && *at; at++)
        if (*at == '\n')
            text_append(json, "\\n");
        else
            text_append_bytes(json, at, 1);
    text_append(json, string ? "\"" : "");
}

static void append_numbers(Text *json, const char *key, const TensorNumbers *numbers) {
    text_printf(json, ", \"%s\": [", key);
    for (int i = 0; i < numbers->count; i++)
        text_printf(json, "%s%d", i ? ", " : "", numbers->items[i]);
    text_append(json, "]");
}

static void append_step(Text *json, const GradientStep *step) {
    static const char *const kinds[] = {[STEP_OF_A] = "A", [STEP_OF_B] = "B", [STEP_OF_EPILOGUE] = "epilogue"};
    text_printf(json, "{\"kind\": \"%s\", \"factors\": [%d, %d], \"transposed\": %s, \"joined\": %s, ",
                kinds[step->kind], step->accum_gradient, step->other_operand, step->is_transposed ? "true" : "false",
                step->joins_batches ? "true" : "false");
    text_printf(json, "\"written\": %s, \"program\": ", step->is_written ? "true" : "false");
    append_string(json, step->text);
    text_append(json, ", \"inputs\": {");
    for (int i = 0; i < step->inputs.count; i++)
        text_printf(json, "%s\"%s\": %d", i ? ", " : "", step->inputs.items[i].name, step->inputs.items[i].tensor);
    text_append(json, "}, \"sizes\": {");
    for (int i = 0; i < step->sizes.count; i++)
        text_printf(json, "%s\"%s\": %d", i ? ", " : "", step->sizes.items[i].name, step->sizes.items[i].size->step);
    text_append(json, "}");
    append_numbers(json, "outputs", &step->outputs);
    text_append(json, "}");
}

static const char *gradient_json(Scope *scope, const Dag *dag, const Gradient *gradient) {
    Text json = {scope};
    text_append(&json, "{\"forward\": ");
    append_string(&json, gradient->forward);
    append_numbers(&json, "values", &gradient->values);
    append_numbers(&json, "gradients", &gradient->gradients);
    append_numbers(&json, "contents", &gradient->contents);
    TensorNumbers transposed = {0}, ranks = {0};
    for (int i = 0; i < dag->arguments.count; i++)
        if (gradient->is_transposed[i])
            PUSH(scope, transposed, i);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++)
        PUSH(scope, ranks, dag->accum->operands[operand]->shape.rank);
    append_numbers(&json, "transposed", &transposed);
    append_numbers(&json, "ranks", &ranks);
    text_append(&json, ", \"steps\": [");
    for (int i = 0; i < gradient->steps.count; i++) {
        text_append(&json, i ? ", " : "");
        append_step(&json, &gradient->steps.items[i]);
    }
    text_printf(&json, "], \"rules\": %s}", shape_rules(scope, dag, &gradient->tiled));
    return text_string(&json);
}

typedef struct Creation {
    const evt_program *program;
    const evt_tensor *tensors;
    size_t count;
    const evt_options *options;
    const char *const *names;
    size_t name_count;
    evt_gradient *result;
} Creation;

/* The stored output X whose earlier contents are called "X.in", or -1. */
static int find_contents(Scope *scope, const Dag *dag, const char *name) {
    for (int i = 0; i < dag->arguments.count; i++) {
        const Argument *output = &dag->arguments.items[i];
        if (argument_is_stored(output) && strcmp(name, scope_printf(scope, "%s.in", output->name)) == 0)
            return i;
    }
    return -1;
}

static Gradient derive(Scope *scope, Dag *dag, const Problem *problem, const Creation *creation) {
    bool *involved = NEW(scope, bool, dag->arguments.count), *wants_contents = NEW(scope, bool, dag->arguments.count);
    for (size_t i = 0; i < creation->name_count; i++) {
        const char *name = creation->names[i] ? creation->names[i] : "";
        int number = dag_find_argument(dag, name), stored = find_contents(scope, dag, name);
        if (stored >= 0)
            wants_contents[stored] = true;
        else if (number >= 0)
            involved[number] = true;
        else
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' is neither an input nor an output, so it has no gradient", name);
    }
    return dag_gradient(dag, problem, involved, wants_contents);
}

static void create(Scope *scope, void *context) {
    Creation *creation = context;
    if (creation->program->program->is_in_steps)
        fail(scope, EVT_ERROR_ARGUMENT, "only a program that was parsed from text has gradients");
    Scope *scratch = scope_child(scope);
    evt_options options = options_copy(scratch, creation->options);
    evt_program with_rules = {scratch, frontend_with_rules(scratch, creation->program->program)};
    Dag *dag = program_bind(scratch, &with_rules, &options, creation->tensors, creation->count).dag;
    Problem problem = {creation->tensors, (int)creation->count, options};
    Gradient gradient = derive(scratch, dag, &problem, creation);
    evt_gradient handle = {scope, gradient_json(scope, dag, &gradient)};
    scope_destroy(scratch);
    creation->result = scope_copy(scope, &handle, 1, sizeof handle);
}

evt_status evt_gradient_create(const evt_program *program, const evt_tensor *tensors, size_t count,
                               const evt_options *options, const char *const *names, size_t name_count,
                               evt_gradient **gradient, evt_error *error) {
    if (gradient)
        *gradient = NULL;
    if (!program || !gradient || (name_count && !names))
        return error_set(error, EVT_ERROR_ARGUMENT,
                         "evt_gradient_create needs a program, the names and a place for the gradient");
    Creation creation = {program, tensors, count, options, names, name_count};
    evt_status status = scope_run_to_keep(error, create, &creation);
    *gradient = creation.result;
    return status;
}

void evt_gradient_free(evt_gradient *gradient) { scope_destroy(gradient ? gradient->scope : NULL); }

const char *evt_gradient_text(const evt_gradient *gradient) { return gradient ? gradient->text : NULL; }
