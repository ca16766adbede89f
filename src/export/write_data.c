/* A plan's plain data as C initialisers. Arrays are compound literals, and an empty one is NULL. */
#include "export/variants.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(sizeof(TensorMapRecipe) == 132 && sizeof(ParameterRecipe) == 32 && sizeof(KernelRecipe) == 48 &&
                   sizeof(ArgumentRecipe) == 24 && sizeof(LaunchData) == 112,
               "this file must write every field");

/* In words, which compile eight times as fast as bytes. Every host of CUDA is little-endian. */
void write_cubin(Text *out, int number, const void *cubin, size_t size) {
    text_printf(out, "static const uint64_t cubin_%d[] = {", number);
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)cubin + at, size - at < sizeof word ? size - at : sizeof word);
        text_printf(out, "%s%#" PRIx64 ",", at % 64 ? "" : "\n", word);
    }
    text_append(out, "\n};\n\n");
}

static void open_array(Text *out, const char *type, int count) {
    if (count)
        text_printf(out, "\n    (%s const[]){", type);
}

static void close_array(Text *out, int count) { text_append(out, count ? "}," : " NULL,"); }

static void write_integers(Text *out, const int *values, int count) {
    for (int i = 0; i < count; i++)
        text_printf(out, "%s%d", i ? "," : "{", values[i]);
    text_append(out, "},");
}

static void write_map(Text *out, const TensorMapRecipe *map) {
    text_printf(out, "&(const TensorMapRecipe){{%d,%d},%d,%d,%d,", map->address.argument, map->address.offset_step,
                map->element_bytes, map->rounds_to_tf32, map->rank);
    write_integers(out, map->extent_steps, COUNT_OF(map->extent_steps));
    write_integers(out, map->stride_steps, COUNT_OF(map->stride_steps));
    write_integers(out, map->box, COUNT_OF(map->box));
    text_printf(out, "%d,%d,", map->swizzle_bytes, map->is_im2col);
    write_integers(out, map->lower_steps, COUNT_OF(map->lower_steps));
    write_integers(out, map->upper_steps, COUNT_OF(map->upper_steps));
    write_integers(out, map->pixel_step_steps, COUNT_OF(map->pixel_step_steps));
    text_printf(out, "%d,%d}", map->edge_axis, map->edge_step);
}

static void write_kernel(Text *out, const KernelRecipe *kernel) {
    text_printf(out, "\n    {\"%s\",%d,%d,%d,%d,%d,", kernel->name, kernel->blocks_step, kernel->threads,
                kernel->cluster, kernel->shared_bytes, kernel->starts_early);
    open_array(out, "ParameterRecipe", kernel->parameter_count);
    for (int i = 0; i < kernel->parameter_count; i++) {
        const ParameterRecipe *field = &kernel->parameters[i];
        text_printf(out, "{%d,%d,%d,{%d,%d},", (int)field->kind, field->offset, field->step, field->address.argument,
                    field->address.offset_step);
        if (field->tensor_map)
            write_map(out, field->tensor_map);
        text_append(out, field->tensor_map ? "}," : "NULL},");
    }
    close_array(out, kernel->parameter_count);
    text_printf(out, "%d,%d},", kernel->parameter_count, kernel->parameter_bytes);
}

static void write_sizes(Text *out, const LaunchData *data) {
    text_printf(out, "\n    (const int64_t[%d]){", data->step_count);
    for (int i = 0; i < data->step_count; i++)
        if (data->constants[i] == INT64_MIN)
            text_printf(out, "[%d]=INT64_MIN,", i);
        else if (data->constants[i] || !i)
            text_printf(out, "[%d]=%" PRId64 ",", i, data->constants[i]);
    close_array(out, data->step_count);

    open_array(out, "Reading", data->reading_count);
    for (int i = 0; i < data->reading_count; i++)
        text_printf(out, "{%d,%d},", data->readings[i].result, data->readings[i].offset);
    close_array(out, data->reading_count);

    open_array(out, "Instruction", data->instruction_count);
    for (int i = 0; i < data->instruction_count; i++) {
        Instruction instruction = data->instructions[i];
        text_printf(out, "{%d,%d,%d,%d},", instruction.op, instruction.result, instruction.left, instruction.right);
    }
    close_array(out, data->instruction_count);

    open_array(out, "Guard", data->guard_count);
    for (const Guard *guard = data->guards; guard < data->guards + data->guard_count; guard++)
        text_printf(out, "{%d,%d,%d},", (int)guard->relation, guard->left, guard->right);
    close_array(out, data->guard_count);
}

static void write_launch_data(Text *out, const LaunchData *data) {
    text_append(out, "{");
    open_array(out, "ArgumentRecipe", data->argument_count);
    for (const ArgumentRecipe *argument = data->arguments; argument < data->arguments + data->argument_count;
         argument++)
        text_printf(out, "{\"%s\",%d,%d,%d,%d,%d},", c_escaped(out->scope, argument->name), (int)argument->type,
                    argument->rank, argument->is_output, argument->by_value, argument->is_prepared);
    close_array(out, data->argument_count);

    write_sizes(out, data);

    open_array(out, "KernelRecipe", data->kernel_count);
    for (int i = 0; i < data->kernel_count; i++)
        write_kernel(out, &data->kernels[i]);
    close_array(out, data->kernel_count);

    open_array(out, "InPlacePair", data->in_place_count);
    for (int i = 0; i < data->in_place_count; i++)
        text_printf(out, "{%d,%d},", data->in_place[i].output, data->in_place[i].input);
    close_array(out, data->in_place_count);
    text_printf(out, "\n    %d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%#" PRIx64 "},", data->argument_count, data->step_count,
                data->reading_count, data->instruction_count, data->guard_count, data->kernel_count,
                data->in_place_count, data->output_count, data->workspace_step, data->kept_kernels, data->kept_step,
                data->kept_code);
}

void write_variant(Text *out, const ExportVariant *variant) {
    const Plan *plan = variant->plan;
    text_printf(out, "{%d, %d, ", plan->target.arch, plan->target.shared_bytes);
    text_append(out, variant->cubin < 0 ? "NULL, " : scope_printf(out->scope, "cubin_%d, ", variant->cubin));
    write_launch_data(out, &plan->launch);
    int guard_count = plan->launch.guard_count;
    open_array(out, "const char *", guard_count);
    for (int i = 0; i < guard_count; i++)
        text_printf(out, "\"%s\",", variant->conditions[i]);
    close_array(out, guard_count);
    text_printf(out, "\n    %d, {", variant->is_tuned);
    for (int operand = ARGUMENT_A; operand <= ARGUMENT_B; operand++) {
        for (int axis = 0; axis < variant->arguments[operand].rank; axis++)
            text_printf(out, "%s%" PRId64, axis ? "," : "{", variant->arguments[operand].shape[axis]);
        text_append(out, "},");
    }
    text_append(out, "}},\n");
}
