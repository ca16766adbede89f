#include "harness/example.h"

#include "interp/strides.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

static evt_tensor parse_tensor(Scope *scope, const char *name, char *description) {
    evt_tensor tensor = {name, .type = type_from_name(strsep(&description, "["))};
    while (*description != ']') {
        tensor.shape[tensor.rank++] = strtoll(description, &description, 10);
        description += *description == ',';
    }
    return dense_tensor_like(scope, &tensor);
}

Problem example_problem(Scope *scope, const char *bindings) {
    LIST(evt_tensor) tensors = {0};
    LIST(evt_named_type) types = {0};
    Problem problem = {.options.size = sizeof problem.options};
    char *rest = scope_printf(scope, "%s A=f16[4,3] B=f16[3,8]", bindings ? bindings : "");
    for (char *entry = strsep(&rest, " "); entry; entry = strsep(&rest, " ")) {
        bool is_tensor = strchr(entry, '=');
        const char *name = strsep(&entry, "=:");
        if (is_tensor && !problem_tensor(&problem, name))
            PUSH(scope, tensors, parse_tensor(scope, name, entry));
        else if (strcmp(name, "dtype") == 0)
            problem.options.dtype = type_from_name(entry);
        else if (entry && !is_tensor)
            PUSH(scope, types, (evt_named_type){name, type_from_name(entry)});
        problem.tensors = tensors.items;
        problem.tensor_count = tensors.count;
    }
    problem.options.types = types.items;
    problem.options.type_count = (size_t)types.count;
    return problem;
}

Dag *example_build(Scope *scope, const char *text, const char *bindings) {
    Problem problem = example_problem(scope, bindings);
    return frontend_build(scope, frontend_parse(scope, "test.evt", text, strlen(text)), &problem);
}

static void build_pair(Scope *scope, void *context) {
    const char **strings = context;
    example_build(scope, strings[0], strings[1]);
}

evt_error example_error(const char *text, const char *bindings) {
    Scope *scope = scope_create();
    evt_error error = {EVT_OK};
    scope_run(scope, &error, build_pair, (const char *[]){text, bindings});
    scope_destroy(scope);
    return error;
}

const char *example_signature(Scope *scope, const Dag *dag) {
    Text text = {scope};
    for (int i = ARGUMENT_B + 1; i < dag->arguments.count; i++) {
        const Argument *argument = &dag->arguments.items[i];
        text_printf(&text, "%s%s%s=%s%s", text.length ? " " : "",
                    argument->is_output && !argument[-1].is_output ? "-> " : "", argument->name,
                    type_name(argument->node->type),
                    argument->by_value ? "" : shape_text(scope, &argument->node->shape));
    }
    return text_string(&text);
}

evt_tensor *example_arguments(Scope *scope, const Dag *dag) {
    evt_tensor *tensors = problem_arguments(scope, &(Problem){0}, dag);
    for (int i = 0; i < dag->arguments.count; i++)
        tensors[i] = dense_tensor_like(scope, &tensors[i]);
    return tensors;
}
