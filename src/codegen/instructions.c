#include "codegen/instructions.h"

#include <stdlib.h>

static void mark_all(bool *is_read, const int *steps, int count) {
    for (int i = 0; i < count; i++)
        is_read[steps[i]] = true;
}

static void mark_map(bool *is_read, const TensorMapRecipe *map) {
    is_read[map->address.offset_step] = true;
    mark_all(is_read, map->extent_steps, map->rank);
    mark_all(is_read, map->stride_steps + 1, map->rank - 1);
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

/* A guard follows the later of its steps at once, so that a problem which it turns away costs little. */
static int64_t place_of(const Instruction *instruction) {
    if (instruction->op < INSTRUCTION_GUARD)
        return (int64_t)instruction->result << 32;
    int later = instruction->left > instruction->right ? instruction->left : instruction->right;
    return ((int64_t)later << 32) + 1 + instruction->result;
}

static int by_place(const void *left, const void *right) {
    return (place_of(left) > place_of(right)) - (place_of(left) < place_of(right));
}

void instructions_record(Scope *scope, const Sizes *sizes, const Size *wanted, int wanted_count, LaunchData *launch) {
    const bool *is_constant = find_constant(scope, sizes);
    bool *is_read = NEW(scope, bool, sizes->steps.count);
    is_read[launch->workspace_step] = true;
    for (int i = 0; i < wanted_count; i++)
        is_read[wanted[i]->step] = true;
    for (int i = 0; i < launch->kernel_count; i++)
        mark_kernel(is_read, &launch->kernels[i]);

    LIST(Instruction) instructions = {0};
    for (int i = 0; i < sizes->guards.count; i++) {
        Guard guard = sizes->guards.items[i];
        if (is_constant[guard.left] && is_constant[guard.right])
            continue;
        is_read[guard.left] = is_read[guard.right] = true;
        PUSH(scope, instructions, (Instruction){INSTRUCTION_GUARD + (int)guard.relation, i, guard.left, guard.right});
    }
    int64_t *constants = NEW(scope, int64_t, sizes->steps.count);
    for (int i = sizes->steps.count - 1; i >= 0; i--) {
        SizeStep step = sizes->steps.items[i];
        if (is_read[i] && is_constant[i]) {
            constants[i] = sizes->recipes.items[i]->value;
        } else if (is_read[i]) {
            PUSH(scope, instructions, instruction_for(sizes, is_constant, i));
            if (step.op >= SIZE_ADD)
                is_read[step.left] = is_read[step.right] = true;
        }
    }
    if (instructions.count)
        qsort(instructions.items, (size_t)instructions.count, sizeof(Instruction), by_place);
    launch->constants = constants;
    launch->step_count = sizes->steps.count;
    launch->instructions = instructions.items;
    launch->instruction_count = instructions.count;
}
