#include "cli/place.h"

#include "interp/strides.h"
#include "ir/matmul.h"
#include "support/tensor.h"

#include <string.h>

static Order usual_order(const Job *job, int argument) {
    int operand = job->dag->convolution ? -1 : dag_operand_sources(job->scope, job->dag)[argument];
    return operand >= 0 && job_layout(job, operand) == LAYOUT_COLUMN ? ORDER_COLUMN : ORDER_ROW;
}

static int argument_to_place(const Job *job, const char *name) {
    for (int i = 0; i < job->argument_count; i++)
        if (strcmp(job->arguments[i].name, name) == 0)
            return i;
    fail(job->scope, EVT_ERROR_ARGUMENT, "--place: the program has no tensor '%s'", name);
}

/* Moves any data that the tensor has. */
static void restride(const Job *job, int argument, const Placement *placement) {
    evt_tensor *tensor = &job->arguments[argument], before = *tensor;
    if (placement->zeroed && before.data)
        fail(job->scope, EVT_ERROR_ARGUMENT, "--place: a stride of 0 would lose values that --in gives '%s'",
             before.name);
    placement_apply(job->scope, placement, usual_order(job, argument), tensor);
    if (!before.data)
        return;
    ByteRange range = tensor_bytes(tensor);
    tensor->data = NEW(job->scope, char, range.end - range.begin) - range.begin;
    copy_elements(tensor, &before);
}

const CheckPlacement *job_place_arguments(const Job *job) {
    const Settings *settings = job->settings;
    if (settings->against.count && settings->placements.count + settings->in_place.count)
        fail(job->scope, EVT_ERROR_ARGUMENT, "--against runs no kernel, so there is nothing to place");
    CheckPlacement *placements = NEW(job->scope, CheckPlacement, job->argument_count);
    for (int i = 0; i < settings->placements.count; i++) {
        const char *name = settings->placements.items[i].name;
        int argument = argument_to_place(job, name);
        Placement placement = job_placement(job, name);
        restride(job, argument, &placement);
        placements[argument].offset = placement.offset;
    }
    for (int i = 0; i < settings->in_place.count; i++) {
        Binding pair = settings->in_place.items[i];
        job_require_name(job, "--in-place", pair.name, true);
        job_require_name(job, "--in-place", pair.value, false);
        if (binding_find(&settings->placements, pair.name))
            fail(job->scope, EVT_ERROR_ARGUMENT, "--place: '%s' lies where '%s' does, so place that", pair.name,
                 pair.value);
        placements[argument_to_place(job, pair.name)].in_place = pair.value;
    }
    return placements;
}
