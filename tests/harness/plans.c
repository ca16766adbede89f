#include "harness/plans.h"

#include "support/tensor.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

/* Reads up to and including `closing`. */
static int parse_numbers(char **cursor, char closing, int64_t *numbers) {
    int count = 0;
    while (**cursor != closing) {
        numbers[count++] = strtoll(*cursor, cursor, 10);
        *cursor += **cursor == ',';
    }
    ++*cursor;
    return count;
}

static evt_tensor parse_tensor(char *cursor, uintptr_t address) {
    evt_tensor tensor = {.type = type_from_name(strsep(&cursor, "["))};
    tensor.rank = parse_numbers(&cursor, ']', tensor.shape);
    tensor.memory = tensor.rank ? EVT_DEVICE : EVT_HOST;
    tensor_make_dense(&tensor);
    while (*cursor) {
        char mark = *cursor++;
        if (mark == '^') {
            tensor.strides[tensor.rank - 2] = 1;
            tensor.strides[tensor.rank - 1] = tensor.shape[tensor.rank - 2];
        } else if (mark == '(') {
            parse_numbers(&cursor, ')', tensor.strides);
        } else if (mark == '+') {
            address += strtoul(cursor, &cursor, 10) * type_bits(tensor.type) / 8;
        } else if (mark == '*') {
            tensor.memory = EVT_DEVICE;
        }
    }
    tensor.data = (void *)address; // NOLINT(performance-no-int-to-ptr)
    return tensor;
}

Tensors tensors_parse(Scope *scope, const char *format, ...) {
    Text text = {scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    LIST(evt_tensor) list = {0};
    char *rest = scope_printf(scope, "%s", text_string(&text));
    for (char *entry = strsep(&rest, " "); entry; entry = strsep(&rest, " ")) {
        const char *name = strsep(&entry, "=");
        if (!entry)
            continue;
        evt_tensor tensor = strchr(entry, '[') ? parse_tensor(entry, (uintptr_t)(list.count + 1) << 40)
                                               : *tensors_find(scope, (Tensors){list.items, list.count}, entry);
        tensor.name = name;
        PUSH(scope, list, tensor);
    }
    return (Tensors){list.items, list.count};
}

evt_tensor *tensors_find(Scope *scope, Tensors tensors, const char *name) {
    const evt_tensor *tensor = problem_tensor(&(Problem){tensors.items, tensors.count}, name);
    if (!tensor)
        fail(scope, EVT_ERROR_INTERNAL, "the test has no tensor named '%s'", name);
    return (evt_tensor *)tensor;
}

static void free_plan(void *plan) { evt_plan_free(plan); }

evt_plan *plan_for(Scope *scope, const char *text, Tensors tensors, evt_options options) {
    options.size = sizeof options;
    evt_program *program = NULL;
    evt_plan *plan = NULL;
    evt_error error;
    bool failed = evt_program_parse("test", text, strlen(text), &program, &error) ||
                  evt_plan_create(program, tensors.items, (size_t)tensors.count, &options, &plan, &error);
    evt_program_free(program);
    if (failed)
        fail_with(scope, &error);
    scope_defer(scope, free_plan, plan);
    return plan;
}

int plan_variant_count(const evt_plan *plan) {
    int count = 0;
    for (const Variant *variant = plan->first; variant; variant = variant->next)
        count++;
    return count;
}

evt_options options_with_config(evt_options options, const Config *config) {
    memcpy(options.tile, config->tile, sizeof options.tile);
    options.stages = config->stages;
    options.schedule = config->schedule;
    options.cluster = config->cluster;
    options.cluster_n = config->cluster_n;
    options.mainloop = config->mainloop;
    return options;
}

const char *config_text(Scope *scope, const Config *config) {
    return scope_printf(scope, "%dx%dx%d %s, %d stages, cluster %d", config->tile[0], config->tile[1], config->tile[2],
                        config->schedule == EVT_SCHEDULE_PINGPONG ? "pingpong" : "cooperative", config->stages,
                        config->cluster);
}
