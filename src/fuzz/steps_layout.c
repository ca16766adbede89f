/* Steps that move elements. */
#include "fuzz/author.h"

#include "support/text.h"

enum { MOST_PARTS_TAKEN = 4 };

/* Puts `middle` in the place of `count` axes. */
static const Known *reshape_axes(Author *author, const Known *value, int first, int count, const char *middle) {
    Text shape = {author->scope};
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (axis == first)
            text_printf(&shape, "%s%s", axis ? ", " : "", middle);
        else if (axis < first || axis >= first + count)
            text_printf(&shape, "%ssize(%d, %s)", axis ? ", " : "", axis - value->shape.rank, value->name);
    return author_assign(author, value->magnitude, "reshape(%s, (%s))", value->name, text_string(&shape));
}

const Known *step_split_axis(Author *author, const Known *value, int axis, int inner) {
    return reshape_axes(author, value, axis, 1, scope_printf(author->scope, "-1, %d", inner));
}

const Known *step_merge_axes(Author *author, const Known *value, int axis) {
    return reshape_axes(author, value, axis, 2, "-1");
}

const Known *step_reshape(Author *author, const Known *value) {
    Dice *dice = author->dice;
    int rank = value->shape.rank, axis = author_pick_axis(author, value);
    if (rank == 0)
        return author_assign(author, value->magnitude, "%s[None]", value->name);
    int64_t extent = value->shape.along[axis];
    switch (dice_below(dice, rank > 1 ? 7 : 4)) {
    case 0:
        return reshape_axes(author, value, axis, 1, scope_printf(author->scope, "%d, -1", dice_divisor(dice, extent)));
    case 4:
    case 5:
        return step_merge_axes(author, value, dice_below(dice, rank - 1));
    case 6: { // the new rows need not line up with the old
        int divisor = dice_divisor(dice, value->shape.along[rank - 2] * value->shape.along[rank - 1]);
        return reshape_axes(author, value, rank - 2, 2,
                            scope_printf(author->scope, dice_percent(dice, 50) ? "-1, %d" : "%d, -1", divisor));
    }
    default:
        return step_split_axis(author, value, axis, dice_divisor(dice, extent));
    }
}

const Known *step_permute(Author *author, const Known *value) {
    int rank = value->shape.rank, order[EVT_MAX_RANK] = {0};
    if (rank <= 2 || dice_percent(author->dice, 20))
        return author_assign(author, value->magnitude, "transpose(%s)", value->name);
    for (int axis = 1; axis < rank; axis++) {
        int other = dice_below(author->dice, axis + 1);
        order[axis] = order[other];
        order[other] = axis;
    }
    Text indices = {author->scope};
    for (int axis = 0; axis < rank; axis++)
        text_printf(&indices, "%s%d", axis ? ", " : "", order[axis]);
    return author_assign(author, value->magnitude, "permute(%s, (%s))", value->name, text_string(&indices));
}

static const Known *subscript(Author *author, const Known *value, int axis, const char *index) {
    Text later = {author->scope};
    while (++axis < value->shape.rank)
        text_append(&later, ", :");
    return author_assign(author, value->magnitude, "%s[..., %s%s]", value->name, index, text_string(&later));
}

static const char *pick_range(Author *author, int64_t extent) {
    Dice *dice = author->dice;
    int unit = ONE_NUMBER(dice, 1, 1, 8, 8, 16, 64, 64);
    unit = extent >= 2 * unit ? unit : 1;
    int begin = unit * dice_below(dice, extent / unit);
    int end = begin + unit * (1 + dice_below(dice, (extent - begin) / unit));
    int step = ONE_NUMBER(dice, 2, 2, 2, 3, 4, 8);
    switch (dice_below(dice, 12)) {
    case 0:
        return scope_printf(author->scope, "%d", dice_percent(dice, 70) ? begin : -1);
    case 1:
        return ONE_TEXT(dice, "::-1", "::-1", "::-2", "-2::-3", "None, :", "None");
    case 2:
    case 3:
        return scope_printf(author->scope, "%d::%d", begin % step, step);
    case 4:
        return scope_printf(author->scope, "%d:%d:%d", begin, end, step);
    case 5:
    case 6:
        return scope_printf(author->scope, "%d:", begin);
    case 7:
    case 8:
        return scope_printf(author->scope, ":%d", end);
    default:
        return scope_printf(author->scope, "%d:%d", begin, end);
    }
}

const Known *step_slice(Author *author, const Known *value) {
    if (value->shape.rank == 0)
        return NULL;
    int axis = author_pick_axis(author, value);
    return subscript(author, value, axis, pick_range(author, value->shape.along[axis]));
}

/* Of the value, or of an input that then meets it, as scales for each block do. */
const Known *step_repeat(Author *author, const Known *value) {
    Dice *dice = author->dice;
    if (value->shape.rank == 0 || dice_percent(dice, 5))
        return author_assign(author, value->magnitude, "repeat(%s, 2)", value->name);
    int axis = author_pick_axis(author, value), times = dice_divisor(dice, value->shape.along[axis]);
    if (dice_percent(dice, 45))
        return author_assign(author, value->magnitude, "repeat(%s, %d, dim=%d)", value->name,
                             ONE_NUMBER(dice, 0, 1, 2, 2, 2, 3, 4, 4), axis);
    Extents shape = value->shape;
    shape.along[axis] /= times;
    return author_assign(author, value->magnitude, "%s * repeat(%s, %d, dim=%d)", value->name,
                         author_input(author, author_any_type(author), &shape), times, axis);
}

/* Of two values of one shape. */
static const Known *join(Author *author, const Known *left, const char *right, int axis) {
    switch (dice_below(author->dice, 4)) {
    case 0:
        return author_assign(author, left->magnitude, "stack((%s, %s), dim=%d)", left->name, right,
                             dice_below(author->dice, left->shape.rank + 1));
    case 1:
        return author_assign(author, left->magnitude, "interleave(%s, %s)", left->name, right);
    default:
        return author_assign(author, left->magnitude, "concat((%s, %s), dim=%d)", left->name, right, axis);
    }
}

/* Two ranges of an axis, one of them changed, in either order. */
static const Known *rejoin_ranges(Author *author, const Known *value, int axis) {
    Dice *dice = author->dice;
    int unit = ONE_NUMBER(dice, 1, 8, 64), cut = unit * (1 + dice_below(dice, (value->shape.along[axis] - 1) / unit));
    const Known *front = subscript(author, value, axis, scope_printf(author->scope, ":%d", cut));
    const Known *back = subscript(author, value, axis, scope_printf(author->scope, "%d:", cut));
    front = front ? step_map(author, front) : NULL;
    if (!front || !back)
        return NULL;
    bool swaps = dice_percent(dice, 30);
    return author_assign(author, value->magnitude, "concat((%s, %s), dim=%d)", (swaps ? back : front)->name,
                         (swaps ? front : back)->name, axis);
}

/* One end of each head is changed, as by a partial rotary embedding. */
static const Known *rejoin_heads(Author *author, const Known *value, int head) {
    Dice *dice = author->dice;
    int last = value->shape.rank, width = ONE_NUMBER(dice, 16, 16, 32, 64);
    bool is_front = dice_percent(dice, 60);
    int cut = width >= head ? head / 2 : is_front ? width : head - width;
    if (!(value = step_split_axis(author, value, last - 1, head)))
        return NULL;
    const Known *ends[] = {subscript(author, value, last, scope_printf(author->scope, ":%d", cut)),
                           subscript(author, value, last, scope_printf(author->scope, "%d:", cut))};
    const Known **changed = &ends[!is_front];
    const char *name = *changed ? (*changed)->name : NULL;
    if (name && dice_percent(dice, 40))
        *changed = author_assign(author, 2 * value->magnitude,
                                 "%s + concat((chunk(%s, 2)[1], chunk(%s, 2)[0]), dim=-1)", name, name, name);
    else if (name && dice_percent(dice, 40))
        *changed = author_assign(author, 2 * value->magnitude,
                                 "%s - interleave(deinterleave(%s)[1], deinterleave(%s)[0])", name, name, name);
    *changed = *changed ? step_map(author, *changed) : NULL;
    if (dice_percent(dice, 25))
        return *changed;
    return ends[0] && ends[1]
               ? author_assign(author, value->magnitude, "concat((%s, %s), dim=-1)", ends[0]->name, ends[1]->name)
               : NULL;
}

const Known *step_join(Author *author, const Known *value) {
    if (value->shape.rank == 0)
        return NULL;
    int head = ONE_NUMBER(author->dice, 32, 32, 48, 64, 128, 192);
    if (value->shape.along[value->shape.rank - 1] % head == 0 && dice_percent(author->dice, 60))
        return rejoin_heads(author, value, head);
    int axis = author_pick_axis(author, value);
    switch (dice_below(author->dice, 7)) {
    case 0:
        return join(author, value, author_input(author, author_any_type(author), &value->shape), axis);
    case 1:
        return author_assign(author, value->magnitude, "%s[..., None] * %s", value->name,
                             author_input(author, EVT_F32, &(Extents){1, {2}}));
    case 2:
    case 3:
        return rejoin_ranges(author, value, axis);
    default: {
        const Known *other = step_map(author, value);
        return other ? join(author, value, other->name, axis) : NULL;
    }
    }
}

static const Known *take_part(Author *author, const Known *value, int count, int part, bool alternate) {
    if (!alternate)
        return author_assign(author, value->magnitude, "chunk(%s, %d)[%d]", value->name, count, part);
    if (count == 2)
        return author_assign(author, value->magnitude, "deinterleave(%s)[%d]", value->name, part);
    return author_assign(author, value->magnitude, "%s[..., %d::%d]", value->name, part, count);
}

/* As in a gated unit or a rotary embedding, over whole rows or within heads. */
const Known *step_combine_parts(Author *author, const Known *value) {
    Dice *dice = author->dice;
    int rank = value->shape.rank, count = ONE_NUMBER(dice, 2, 2, 2, 2, 2, 3, 4),
        head = ONE_NUMBER(dice, 16, 32, 64, 128);
    if (rank == 0 || value->shape.along[rank - 1] % count)
        return NULL;
    bool alternate = dice_percent(dice, 45);
    if (value->shape.along[rank - 1] % head == 0 && dice_percent(dice, 35))
        value = step_split_axis(author, value, rank - 1, head);
    const Known *parts[MOST_PARTS_TAKEN] = {0};
    for (int part = 0; part < count; part++)
        if (!value || !(parts[part] = take_part(author, value, count, part, alternate)))
            return NULL;
    const Known *result = parts[0];
    for (int part = 1; result && part < count; part++)
        result = step_combine(author, result, parts[part]);
    const Known *second = result && dice_percent(dice, 40) ? step_combine(author, parts[1], parts[0]) : NULL;
    if (second)
        result = join(author, result, second->name, -1);
    return result && result->shape.rank > rank && dice_percent(dice, 60) ? step_merge_axes(author, result, rank - 1)
                                                                         : result;
}
