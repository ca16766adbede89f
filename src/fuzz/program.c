/* The outline of a random program: transforms of the operands, a chain of steps with branches, and the outputs. */
#include "fuzz/author.h"

#include <string.h>

static const struct {
    Step *step;
    int weight;
} steps[] = {
    {step_map, 38},  {step_cast, 5},    {step_reduce, 13}, {step_softmax, 3}, {step_groups, 8},
    {step_slice, 8}, {step_permute, 5}, {step_reshape, 6}, {step_join, 6},    {step_combine_parts, 8},
};

static Step *pick_step(Dice *dice) {
    int roll = dice_below(dice, 100), i = 0;
    while (i + 1 < COUNT_OF(steps) && (roll -= steps[i].weight) >= 0)
        i++;
    return steps[i].step;
}

static bool multiply_together(const evt_type *types) {
    return types[0] == types[1] || (type_is_fp8(types[0]) && type_is_fp8(types[1])) ||
           (!type_is_float(types[0]) && !type_is_float(types[1]));
}

static void write_transform(Author *author, int which, evt_type annotation) {
    Dice *dice = author->dice;
    const int *sizes = author->fuzz_case->sizes;
    const char *name = which == ARGUMENT_A ? "A" : "B", *text;
    int rows = sizes[which == ARGUMENT_A ? SIZE_M : SIZE_K], columns = sizes[which == ARGUMENT_A ? SIZE_K : SIZE_N];
    const Extents shapes[] = {{0}, {1, {columns}}, {2, {rows, 1}}, {2, {rows, columns}}};
    if (dice_percent(dice, 35)) {
        text = scope_printf(author->scope, "%s(%s)", ONE_TEXT(dice, "relu", "abs", "-", "gelu", "tanh"), name);
    } else if (dice_percent(dice, 15)) {
        text = scope_printf(author->scope, "where(index(-1, %s) %% 3 == 1, 1, %s)", name, name);
    } else {
        evt_type type = author_any_type(author);
        const char *input = author_input(author, type, &PICK(dice, shapes));
        text = scope_printf(author->scope, "%s %s %s", name, ONE_TEXT(dice, "*", "*", "+", "-"), input);
    }
    author_append(author, ROLE_TRANSFORM, name, annotation, text);
}

static void write_transforms(Author *author) {
    const evt_type *types = author->fuzz_case->types;
    if (dice_percent(author->dice, 4))
        write_transform(author, ARGUMENT_A, EVT_TYPE_UNSET);
    if (!multiply_together(types))
        write_transform(author, ARGUMENT_B, types[ARGUMENT_A]);
    else if (dice_percent(author->dice, 3))
        write_transform(author, ARGUMENT_B, EVT_TYPE_UNSET);
}

/* Tries steps until one applies. */
static const Known *advance(Author *author, const Known *value, Step *only) {
    for (int tries = 0; tries < 8; tries++) {
        int statements = author->fuzz_case->statement_count, values = author->values.count;
        const Known *next = (only ? only : pick_step(author->dice))(author, value);
        if (next)
            return next;
        author->fuzz_case->statement_count = statements;
        author->values.count = values;
    }
    return value;
}

/* An output's type comes from an annotation, from an option or by default. */
static void make_output(Author *author, const Known *value) {
    FuzzCase *fuzz_case = author->fuzz_case;
    Statement *statement = fuzz_case->statements, *end = statement + fuzz_case->statement_count;
    while (statement < end && strcmp(statement->name, value->name) != 0)
        statement++;
    if (statement == end)
        statement = author_append(author, ROLE_VALUE, "D", EVT_TYPE_UNSET, value->name);
    if (!statement || statement->is_output)
        return;
    statement->is_output = true;
    evt_type type = author_any_type(author);
    bool would_say_little = type_table[type].highest < 2 * value->magnitude;
    if (dice_percent(author->dice, would_say_little ? 10 : 60))
        *(dice_percent(author->dice, 50) ? &statement->type : &statement->stored_type) = type;
    if (!author_accepts(author, NULL))
        statement->type = statement->stored_type = EVT_TYPE_UNSET;
}

static void add_output_without_accum(Author *author) {
    const char *input = author_input(author, author_any_type(author), &author->values.items[0]->shape);
    const char *text = scope_printf(author->scope, "%s(%s)", ONE_TEXT(author->dice, "abs", "transpose", "sum"), input);
    Statement *statement = author_append(author, ROLE_VALUE, "E", EVT_TYPE_UNSET, text);
    if (statement)
        statement->is_output = true;
}

static const Known *add_input(Author *author, const Known *value) {
    return author_assign(author, value->magnitude, "%s + %s", value->name, author_partner(author, value, false));
}

void author_write_program(Author *author) {
    Dice *dice = author->dice;
    write_transforms(author);
    // A few go past what an epilogue may hold, in instructions, loads or stores.
    Step *only = dice_percent(dice, 3) ? (dice_percent(dice, 70) ? step_map : add_input) : NULL;
    int length = only ? dice_between(dice, 10, 24) : ONE_NUMBER(dice, 0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6);
    int output_percent = only ? ONE_NUMBER(dice, 0, 10, 60) : 12;
    LIST(const Known *) outputs = {0};
    const Known *value = author->values.items[0];
    for (int i = 0; i < length; i++) {
        bool branches = !only && i > 0 && dice_percent(dice, 18);
        if (branches || dice_percent(dice, output_percent))
            PUSH(author->scope, outputs, value);
        if (branches)
            value = author->values.items[dice_below(dice, author->values.count)];
        value = advance(author, value, only);
    }
    PUSH(author->scope, outputs, value);
    while (outputs.count > 0)
        make_output(author, outputs.items[--outputs.count]);
    if (dice_percent(dice, 2))
        add_output_without_accum(author);
    case_prune(author->fuzz_case);
}
