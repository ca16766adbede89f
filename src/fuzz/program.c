/* The outline of a random program: the product or transforms of its operands, a chain of steps with branches, and the
 * outputs. */
#include "fuzz/author.h"

static const Known *step_add_partner(Author *author, const Known *value) {
    return author_assign(author, value->magnitude, "%s + %s", value->name, author_partner(author, value, false));
}

static const Known *step_add_input(Author *author, const Known *value) {
    Extents shape = value->shape;
    if (shape.rank > 0 && dice_percent(author->dice, 75))
        shape.along[dice_below(author->dice, shape.rank)] = 1;
    const char *input = author_input(author, author_any_type(author), &shape);
    return author_assign(author, value->magnitude, "%s + %s", value->name, input);
}

/* Views alone keep results exact and compile quickly, so long chains of them are cheap. The last two styles go past
 * what an epilogue may hold, in instructions, loads or stores. */
typedef enum Style { STYLE_MIXED, STYLE_VIEWS, STYLE_INDEXED, STYLE_LONG, STYLE_MANY_INPUTS, STYLE_COUNT } Style;

// clang-format off
static const struct {
    Step *step;
    int percent[STYLE_COUNT];
} steps[] = {
    {step_map,           {36,  0, 20, 90,   0}},
    {step_add_partner,   { 3, 14,  3,  0,   0}},
    {step_add_input,     { 0,  0,  0,  0, 100}},
    {step_cast,          { 5,  0,  2, 10,   0}},
    {step_reduce,        {12, 12,  6,  0,   0}},
    {step_softmax,       { 2,  0,  2,  0,   0}},
    {step_norm,          { 3,  0, 12,  0,   0}},
    {step_groups,        { 7,  8,  3,  0,   0}},
    {step_slice,         { 6, 18,  3,  0,   0}},
    {step_permute,       { 4, 10,  2,  0,   0}},
    {step_reshape,       { 5, 17,  2,  0,   0}},
    {step_join,          { 5, 10,  2,  0,   0}},
    {step_repeat,        { 1,  3,  3,  0,   0}},
    {step_combine_parts, { 7,  8,  2,  0,   0}},
    {step_look_up,       { 3,  0, 20,  0,   0}},
    {step_add_along,     { 0,  0,  6,  0,   0}},
    {step_top,           { 1,  0, 12,  0,   0}},
};
// clang-format on

static Step *pick_step(Dice *dice, Style style) {
    int roll = dice_below(dice, 100), i = 0;
    while (i + 1 < COUNT_OF(steps) && (roll -= steps[i].percent[style]) >= 0)
        i++;
    return steps[i].step;
}

static Style pick_style(Dice *dice) {
    int roll = dice_below(dice, 100);
    return roll < 47   ? STYLE_MIXED
           : roll < 67 ? STYLE_VIEWS
           : roll < 97 ? STYLE_INDEXED
           : roll < 99 ? STYLE_LONG
                       : STYLE_MANY_INPUTS;
}

static int pick_length(Dice *dice, Style style) {
    if (style == STYLE_MIXED)
        return ONE_NUMBER(dice, 0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6);
    if (style == STYLE_INDEXED)
        return ONE_NUMBER(dice, 1, 1, 1, 2, 2, 2, 3, 3, 4);
    return style == STYLE_VIEWS ? dice_between(dice, 2, 6) : dice_between(dice, 10, 34);
}

static bool multiply_together(const evt_type *types) {
    return types[0] == types[1] || (type_is_fp8(types[0]) && type_is_fp8(types[1])) ||
           (type_is_integer(types[0]) && type_is_integer(types[1]));
}

static void write_transform(Author *author, int which, evt_type annotation) {
    Dice *dice = author->dice;
    Extents whole = author_shape(author, which);
    const char *name = which == ARGUMENT_A ? "A" : "B", *text;
    int64_t rows = whole.rank > 1 ? whole.along[whole.rank - 2] : 1, columns = whole.along[whole.rank - 1];
    const Extents shapes[] = {{0}, {1, {columns}}, {2, {rows, 1}}, {2, {rows, columns}}};
    int shape_count = whole.rank > 1 ? COUNT_OF(shapes) : 2;
    if (dice_percent(dice, 35)) {
        text = scope_printf(author->scope, "%s(%s)", ONE_TEXT(dice, "relu", "abs", "-", "gelu", "tanh"), name);
    } else if (dice_percent(dice, 15)) {
        text = scope_printf(author->scope, "where(index(-1, %s) %% 3 == 1, 1, %s)", name, name);
    } else {
        evt_type type = author_any_type(author);
        const char *input = author_input(author, type, &shapes[dice_below(dice, shape_count)]);
        text = scope_printf(author->scope, "%s %s %s[...]", name, ONE_TEXT(dice, "*", "*", "+", "-"), input);
    }
    evt_type own = author->fuzz_case->types[which];
    author_append(author, ROLE_TRANSFORM, name, !annotation && type_bits(own) <= 8 ? own : annotation, text);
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
static const Known *advance(Author *author, const Known *value, Style style) {
    bool is_wide = value == author->values.items[0] && author->fuzz_case->gemm.n >= WIDE_ROW;
    for (int tries = 0; tries < 8; tries++) {
        int statements = author->fuzz_case->statement_count, values = author->values.count,
            outputs = author->outputs.count;
        Step *step = is_wide && dice_percent(author->dice, 60) ? step_norm : pick_step(author->dice, style);
        if (author->fuzz_case->ragged == RAGGED_ROWS && dice_percent(author->dice, 25))
            step = step_by_group;
        const Known *next = step(author, value);
        if (next)
            return next;
        author->fuzz_case->statement_count = statements;
        author->values.count = values;
        author->outputs.count = outputs;
    }
    return value;
}

/* An output's type comes from an annotation, from an option or by default. */
static void make_output(Author *author, const Known *value) {
    Statement *statement =
        case_find(author->fuzz_case, ROLE_VALUE, value == author->values.items[0] ? "D" : value->name);
    if (!statement)
        statement = author_append(author, ROLE_VALUE, "D", EVT_TYPE_UNSET, value->name);
    if (!statement || statement->is_output)
        return;
    statement->is_output = true;
    evt_type type = author_any_type(author);
    bool would_say_little =
        type_table[type].highest < 2 * value->magnitude || (!type_is_float(type) && value->magnitude < 4);
    if (dice_percent(author->dice, would_say_little ? 10 : 60))
        *(dice_percent(author->dice, 50) ? &statement->type : &statement->stored_type) = type;
    if (!author_accepts(author, NULL))
        statement->type = statement->stored_type = EVT_TYPE_UNSET;
}

static void add_output_without_accum(Author *author) {
    const char *input = author_input(author, author_any_type(author), &author->values.items[0]->shape);
    const char *turn = author->values.items[0]->shape.rank > 1 ? "transpose" : "negative";
    const char *text = scope_printf(author->scope, "%s(%s)", ONE_TEXT(author->dice, "abs", turn, "sum"), input);
    Statement *statement = author_append(author, ROLE_VALUE, "E", EVT_TYPE_UNSET, text);
    if (statement)
        statement->is_output = true;
}

static void begin_program(Author *author) {
    enum { MOST_TRIES = 100 };
    const FuzzCase *fuzz_case = author->fuzz_case;
    bool must_write = fuzz_case->ragged || fuzz_case->is_packed || fuzz_case->is_scaled;
    int tries = must_write ? MOST_TRIES : !fuzz_case->conv.kind && dice_percent(author->dice, 28);
    while (tries-- > 0)
        if (author_write_product(author, !multiply_together(fuzz_case->types)))
            return;
    if (must_write)
        fail(author->scope, EVT_ERROR_INTERNAL, "the front end accepted none of %d products", MOST_TRIES);
    write_transforms(author);
}

void author_write_program(Author *author) {
    Dice *dice = author->dice;
    begin_program(author);
    Style style = pick_style(dice);
    int length = pick_length(dice, style), output_percent = style >= STYLE_LONG ? ONE_NUMBER(dice, 0, 10, 60) : 12;
    const Known *value = author->values.items[0];
    for (int i = 0; i < length; i++) {
        bool branches = style < STYLE_LONG && i > 0 && dice_percent(dice, 18);
        if (branches || dice_percent(dice, output_percent))
            PUSH(author->scope, author->outputs, value);
        if (branches)
            value = author->values.items[dice_below(dice, author->values.count)];
        value = advance(author, value, style);
    }
    PUSH(author->scope, author->outputs, value);
    while (author->outputs.count > 0) {
        const Known *output = author->outputs.items[--author->outputs.count];
        if (!dice_percent(dice, style == STYLE_INDEXED ? 22 : 9) || !author_store(author, output))
            make_output(author, output);
    }
    if (dice_percent(dice, 2))
        add_output_without_accum(author);
    case_prune(author->fuzz_case);
}
