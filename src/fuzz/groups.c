/* What only a ragged product has: its offsets, and steps that follow its groups. */
#include "fuzz/author.h"

#include <math.h>

const char *author_offsets(Author *author) {
    Scope *scope = author->scope;
    Dice *dice = author->dice;
    int groups = author->fuzz_case->groups, form = dice_below(dice, 24);
    evt_type type = dice_percent(dice, 4)    ? ONE_OF(dice, evt_type, EVT_I8, EVT_U8)
                    : dice_percent(dice, 25) ? EVT_I64
                                             : EVT_I32;
    author_append(author, ROLE_INPUT, OFFSETS_NAME, type, scope_printf(scope, form < 2 ? "%d + 1" : "%d", groups));
    switch (form) {
    case 0:
    case 1:
        return OFFSETS_NAME "[1:]";
    case 2:
        return scope_printf(scope, OFFSETS_NAME " - %s", author_input(author, EVT_I32, &(Extents){0}));
    case 3:
        return scope_printf(scope, OFFSETS_NAME " * %d", ONE_NUMBER(dice, 2, 16, 64));
    case 4:
        return OFFSETS_NAME "[::-1]";
    case 5: // from the groups' lengths
        return "sum(where(index(0, " OFFSETS_NAME ") <= index(0, " OFFSETS_NAME ")[:, None], " OFFSETS_NAME
               "[None], 0), dim=1)";
    default:
        return OFFSETS_NAME;
    }
}

/* As in a bias or a scale for each expert. */
static const Known *look_up_by_group(Author *author, const Known *value) {
    bool is_vector = dice_percent(author->dice, 35);
    Extents table = {is_vector ? 1 : 2, {author->fuzz_case->groups, value->shape.along[1]}};
    const char *input = author_input(author, author_any_type(author), &table);
    return step_combine_with(author, value,
                             scope_printf(author->scope, "%s[group_index()]%s", input, is_vector ? "[:, None]" : ""));
}

const Known *step_by_group(Author *author, const Known *value) {
    const FuzzCase *fuzz_case = author->fuzz_case;
    if (value->shape.rank != 2 || value->shape.along[0] != fuzz_case->gemm.m)
        return NULL;
    switch (dice_below(author->dice, 8)) {
    case 0:
        return author_assign(author, value->magnitude * sqrt(1 + (double)fuzz_case->gemm.m / fuzz_case->groups),
                             "add_along_axis(%s, group_index()[:, None], %d, dim=0)", value->name, fuzz_case->groups);
    case 1:
        return author_assign(author, value->magnitude + 4, "%s + group_index()[:, None] %% 7", value->name);
    default:
        return look_up_by_group(author, value);
    }
}
