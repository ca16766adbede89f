/* Steps that reduce. */
#include "fuzz/author.h"

#include "support/text.h"

#include <math.h>

static const Known *reduce(Author *author, const Known *value, unsigned axes, bool keeps_rank) {
    Text dim = {author->scope};
    double count = 1;
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (axes >> axis & 1) {
            text_printf(&dim, "%s%d", dim.length ? ", " : "", axis - value->shape.rank);
            count *= (double)value->shape.along[axis];
        }
    const char *options = scope_printf(author->scope, axes & (axes - 1) ? ", dim=(%s)%s" : ", dim=%s%s",
                                       text_string(&dim), keeps_rank ? ", keepdim=True" : "");
    switch (dice_below(author->dice, 10)) {
    case 0:
        return author_assign(author, value->magnitude, "mean(%s%s)", value->name, options);
    case 1:
        return author_assign(author, 8, "logsumexp(%s%s)", author_tamed(author, value), options);
    case 2:
        return author_assign(author, sqrt(count), "sumexp(%s%s)", author_tamed(author, value), options);
    case 3:
    case 4:
        return author_assign(author, count, "%s(%s%s)", ONE_TEXT(author->dice, "argmax", "argmin"), value->name,
                             options);
    case 5:
    case 6:
        return author_assign(author, 2 * value->magnitude, "%s(%s%s)", ONE_TEXT(author->dice, "max", "min"),
                             value->name, options);
    default:
        return author_assign(author, value->magnitude * pow(count, 0.75), "sum(%s%s)", value->name, options);
    }
}

/* Sometimes the result meets the value again. */
static const Known *reduce_and_use(Author *author, const Known *value, unsigned axes, int feedback_percent) {
    bool feeds_back = dice_percent(author->dice, feedback_percent);
    const Known *reduced = reduce(author, value, axes, feeds_back || dice_percent(author->dice, 25));
    return reduced && feeds_back ? step_combine(author, value, reduced) : reduced;
}

const Known *step_reduce(Author *author, const Known *value) {
    if (value->shape.rank == 0)
        return NULL;
    unsigned all = (1U << value->shape.rank) - 1, last = all - (all >> 1), rows = last > 1 ? last >> 1 : last;
    unsigned some = 1 + (unsigned)dice_below(author->dice, all);
    return reduce_and_use(
        author, value, ONE_OF(author->dice, unsigned, last, last, last, rows, rows, last | rows, all, some, some), 35);
}

const Known *step_softmax(Author *author, const Known *value) {
    int axis = dice_percent(author->dice, 75) ? -1 : dice_below(author->dice, value->shape.rank);
    return author_assign(author, 2, "%s(%s, dim=%d)", ONE_TEXT(author->dice, "softmax", "log_softmax"),
                         author_tamed(author, value), axis);
}

/* A row is reduced, and the result meets it again. */
const Known *step_norm(Author *author, const Known *value) {
    Dice *dice = author->dice;
    if (value->shape.rank == 0)
        return NULL;
    if (dice_percent(dice, 20)) { // as a residual stream is rounded and kept
        const char *residual = author_input(author, author_any_type(author), &value->shape);
        value = author_assign(author, 4, "cast(%s + %s, %s)", author_tamed(author, value), residual,
                              ONE_TEXT(dice, "f16", "bf16"));
        if (!value)
            return NULL;
        PUSH(author->scope, author->outputs, value);
    }
    Extents row = {1, {value->shape.along[value->shape.rank - 1]}};
    const char *x = author_tamed(author, value);
    const char *weight = dice_percent(dice, 70) ? author_input(author, author_any_type(author), &row) : "None";
    switch (dice_below(dice, 9)) {
    case 0:
    case 1:
        return author_assign(author, 2, "rms_norm(%s, %s)", x, weight);
    case 2:
        return author_assign(author, 2, "layer_norm(%s, %s, eps=0.01)", x, weight);
    case 3:
        return author_assign(author, 2, "layer_norm(%s, %s, %s)", x, weight,
                             author_input(author, author_any_type(author), &row));
    case 4:
        return author_assign(author, 2, "%1$s * rsqrt(var(%1$s, dim=-1, keepdim=True) + 1)", x);
    case 5: { // quantised by rows
        const Known *scale = author_assign(author, 1, "max(abs(%s), dim=-1, keepdim=True) / 64 + 0.001", x);
        if (!scale)
            return NULL;
        PUSH(author->scope, author->outputs, scale);
        return author_assign(author, 32, "cast(%s / %s, %s)", x, scale->name, ONE_TEXT(dice, "i8", "e4m3"));
    }
    case 6:
        return reduce_and_use(author, value, 1U << (value->shape.rank - 1), 100);
    default:
        return step_softmax(author, value);
    }
}

/* As in a norm for each head, or quantisation in blocks. */
const Known *step_groups(Author *author, const Known *value) {
    Dice *dice = author->dice;
    int rank = value->shape.rank, group = 0;
    for (int tries = 0; rank > 0 && !group && tries < 6; tries++) {
        group = ONE_NUMBER(dice, 2, 3, 4, 8, 8, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256);
        group = value->shape.along[rank - 1] % group ? 0 : group;
    }
    const Known *split = group ? step_split_axis(author, value, rank - 1, group) : NULL;
    if (!split)
        return NULL;
    const Known *used = dice_percent(dice, 25)
                            ? step_norm(author, split)
                            : reduce_and_use(author, split, 1U << (rank - dice_percent(dice, 12)), 60);
    return used && used->shape.rank > rank && dice_percent(dice, 75) ? step_merge_axes(author, used, rank - 1) : used;
}
