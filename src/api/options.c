/* Options by name, for bindings. */
#include "plan/options.h"

const evt_option *evt_option_at(size_t index) {
    return index < KERNEL_OPTION_COUNT ? &kernel_options[index].listed : NULL;
}

typedef struct Setting {
    evt_options *options;
    const char *name, *value;
} Setting;

static void set(Scope *scope, void *context) {
    const Setting *setting = context;
    const KernelOption *option = option_find(setting->name);
    if (!option || option->offset + option->bytes > setting->options->size)
        fail(scope, EVT_ERROR_ARGUMENT, "an evt_options of this size has no option '%s'", setting->name);
    option_parse(scope, option, setting->value, setting->options);
}

evt_status evt_options_set(evt_options *options, const char *name, const char *value, evt_error *error) {
    if (!options || !name || !value)
        return error_set(error, EVT_ERROR_ARGUMENT, "evt_options_set needs options, a name and a value");
    return scope_run_once(error, set, &(Setting){options, name, value});
}
