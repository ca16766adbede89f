#include "codegen/size_program.h"

static void mark_all(bool *is_read, const int *steps, int count) {
    for (int i = 0; i < count; i++)
        is_read[steps[i]] = true;
}

static void mark_map(bool *is_read, const TensorMapRecipe *map) {
    is_read[map->address.offset_step] = true;
    mark_all(is_read, map->extent_steps, map->rank);
    mark_all(is_read, map->stride_steps + 1, map->rank - 1);
    mark_all(is_read, &map->edge_step, map->edge_axis != 0);
    if (map->is_im2col) {
        mark_all(is_read, map->lower_steps, map->rank - 2);
        mark_all(is_read, map->upper_steps, map->rank - 2);
        mark_all(is_read, map->pixel_step_steps, map->rank - 2);
    }
}

static void mark_kernel(bool *is_read, const KernelRecipe *kernel) {
    is_read[kernel->blocks_step] = true;
    for (int i = 0; i < kernel->parameter_count; i++) {
        const ParameterRecipe *field = &kernel->parameters[i];
        if (field->kind == PARAMETER_TENSOR_MAP)
            mark_map(is_read, field->tensor_map);
        else
            is_read[field->kind == PARAMETER_ADDRESS ? field->address.offset_step : field->step] = true;
    }
}

static bool *find_constant(Scope *scope, const Sizes *sizes) {
    bool *is_constant = NEW(scope, bool, sizes->steps.count);
    for (int i = 0; i < sizes->steps.count; i++) {
        SizeStep step = sizes->steps.items[i];
        is_constant[i] =
            step.op <= SIZE_SETTING || (step.op >= SIZE_ADD && is_constant[step.left] && is_constant[step.right]);
    }
    return is_constant;
}

/* Most divisors are powers of two, and a division takes many times as long as a shift. */
static Instruction instruction_for(const Sizes *sizes, const bool *is_constant, int number) {
    SizeStep step = sizes->steps.items[number];
    Instruction instruction = {(int)step.op, number, (int)step.left, (int)step.right};
    if ((step.op != SIZE_DIVIDE && step.op != SIZE_MODULO) || !is_constant[step.right])
        return instruction;
    int64_t divisor = sizes->recipes.items[step.right]->value;
    if (divisor > 0 && divisor <= INT32_MAX && !(divisor & (divisor - 1))) {
        instruction.op = step.op == SIZE_DIVIDE ? INSTRUCTION_SHIFT : INSTRUCTION_MASK;
        instruction.right = step.op == SIZE_DIVIDE ? __builtin_ctzll((uint64_t)divisor) : (int)divisor - 1;
    }
    return instruction;
}

static Reading reading_for(SizeStep step, int number) {
    _Static_assert(sizeof(void *) == sizeof(int64_t), "an address is read as a size");
    size_t field = step.op == SIZE_EXTENT   ? offsetof(evt_tensor, shape)
                   : step.op == SIZE_STRIDE ? offsetof(evt_tensor, strides)
                                            : offsetof(evt_tensor, data);
    return (Reading){number,
                     (int)((size_t)step.left * sizeof(evt_tensor) + field + (size_t)step.right * sizeof(int64_t))};
}

static void record_guards(Scope *scope, const Sizes *sizes, const bool *is_constant, bool *is_read,
                          LaunchData *launch) {
    Guard *guards = NEW(scope, Guard, sizes->guards.count);
    for (int i = 0; i < sizes->guards.count; i++) {
        Guard guard = sizes->guards.items[i];
        if (is_constant[guard.left] && is_constant[guard.right])
            continue;
        is_read[guard.left] = is_read[guard.right] = true;
        guards[launch->guard_count++] = guard;
    }
    launch->guards = guards;
}

static void record_steps(Scope *scope, const Sizes *sizes, const bool *is_constant, const bool *is_read,
                         LaunchData *launch) {
    int64_t *constants = NEW(scope, int64_t, sizes->steps.count);
    Reading *readings = NEW(scope, Reading, sizes->steps.count);
    Instruction *instructions = NEW(scope, Instruction, sizes->steps.count);
    for (int i = 0; i < sizes->steps.count; i++) {
        if (!is_read[i])
            continue;
        if (is_constant[i])
            constants[i] = sizes->recipes.items[i]->value;
        else if (sizes->steps.items[i].op < SIZE_PROCESSORS)
            readings[launch->reading_count++] = reading_for(sizes->steps.items[i], i);
        else
            instructions[launch->instruction_count++] = instruction_for(sizes, is_constant, i);
    }
    launch->step_count = sizes->steps.count;
    launch->constants = constants;
    launch->readings = readings;
    launch->instructions = instructions;
}

void size_program_record(Scope *scope, const Sizes *sizes, const Size *wanted, int wanted_count, LaunchData *launch) {
    const bool *is_constant = find_constant(scope, sizes);
    bool *is_read = NEW(scope, bool, sizes->steps.count);
    is_read[launch->workspace_step] = is_read[launch->kept_step] = true;
    for (int i = 0; i < wanted_count; i++)
        is_read[wanted[i]->step] = true;
    for (int i = 0; i < launch->kernel_count; i++)
        mark_kernel(is_read, &launch->kernels[i]);
    record_guards(scope, sizes, is_constant, is_read, launch);
    for (int i = sizes->steps.count - 1; i >= 0; i--) {
        SizeStep step = sizes->steps.items[i];
        if (is_read[i] && !is_constant[i] && step.op >= SIZE_ADD)
            is_read[step.left] = is_read[step.right] = true;
    }
    record_steps(scope, sizes, is_constant, is_read, launch);
}
