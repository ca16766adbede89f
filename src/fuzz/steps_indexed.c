/* Steps that read, add and rank by places. */
#include "fuzz/author.h"

#include "support/text.h"

#include <math.h>

enum { LARGEST_TABLE = 200000 };

const char *author_places(Author *author, const Extents *shape, int64_t extent) {
    Scope *scope = author->scope;
    Dice *dice = author->dice;
    evt_type type =
        ONE_OF(dice, evt_type, EVT_I32, EVT_I32, EVT_I32, EVT_I64, EVT_I64, EVT_I64, EVT_I8, EVT_U8, EVT_I4, EVT_U4);
    const char *input = author_input(author, type, shape);
    switch (dice_below(dice, shape->rank ? 16 : 2)) {
    case 2:
        return scope_printf(scope, "(%s %s)", input, ONE_TEXT(dice, "+ 1", "- 1", "// 2", "^ 1"));
    case 3:
        return scope_printf(scope, "%s[::-1]", input);
    case 4:
        return scope_printf(scope, "((index(-1, %s) * 7 + 3) %% %lld)", input, (long long)(extent ? extent : 1));
    case 5:
        return scope_printf(scope, "where(index(0, %1$s) %% 9 == 4, -1, %1$s)", input);
    default:
        return input;
    }
}

/* Places that follow from the value, and have its shape. Some are not certain, and a few are outside the extent. */
static const char *places_from_value(Author *author, const Known *value, int64_t extent) {
    const char *whole = value->kind == EVT_I32 || value->kind == EVT_I64
                            ? value->name
                            : scope_printf(author->scope, "cast(%s * 2 + 8, %s)", author_tamed(author, value),
                                           ONE_TEXT(author->dice, "i32", "i32", "i64", "u8"));
    return dice_percent(author->dice, 25) || !extent
               ? whole
               : scope_printf(author->scope, "%s %% %lld", whole, (long long)extent);
}

static Extents some_axes(const Extents *shape, int first, int end) {
    Extents part = {0};
    for (int axis = first; axis < end; axis++)
        part.along[part.rank++] = shape->along[axis];
    return part;
}

/* The shape with one new axis in the place of those from `first` up to `end`, as long as the table stays small. */
static Extents table_shape(Dice *dice, const Extents *shape, int first, int end) {
    Extents table = some_axes(shape, 0, first);
    table.along[table.rank++] = 1;
    for (int axis = end; axis < shape->rank; axis++)
        table.along[table.rank++] = shape->along[axis];
    int64_t entry = extents_count(&table);
    table.along[first] = dice_percent(dice, 2) ? 0 : ONE_NUMBER(dice, 1, 2, 8, 16, 16, 37, 100, 256, 300, 1000);
    while (table.along[first] > 1 && table.along[first] * entry > LARGEST_TABLE)
        table.along[first] /= 2;
    return table;
}

/* As in a lookup by position, or a bias for each row's expert. */
static const Known *look_up_in_input(Author *author, const Known *value) {
    Dice *dice = author->dice;
    int rank = value->shape.rank, first = dice_percent(dice, 65) ? 0 : dice_below(dice, rank);
    int end = first == 0 && rank > 1 && dice_percent(dice, 60) ? rank - 1 : dice_between(dice, first, rank);
    Extents table = table_shape(dice, &value->shape, first, end), shape = some_axes(&value->shape, first, end);
    const char *input = author_input(author, author_any_type(author), &table);
    const char *places = author_places(author, &shape, table.along[first]);
    const char *function = ONE_TEXT(dice, "", "", "", "", "abs");
    const char *index = subscript_text(author->scope, first, places);
    return step_combine_with(author, value, scope_printf(author->scope, "%s(%s)[%s]", function, input, index));
}

/* As in a code book, or a table of a function. */
static const Known *look_up_by_value(Author *author, const Known *value) {
    int rank = value->shape.rank;
    if (rank > 0 && dice_percent(author->dice, 35)) {
        Extents table = {2, {value->shape.along[rank - 1], ONE_NUMBER(author->dice, 1, 3, 16)}};
        return author_assign(author, 2, "%s[argmax(%s, dim=-1)]", author_input(author, author_any_type(author), &table),
                             value->name);
    }
    Extents table = table_shape(author->dice, &(Extents){0}, 0, 0);
    const char *input = author_input(author, author_any_type(author), &table);
    return author_assign(author, 2, "%s[%s]", input, places_from_value(author, value, table.along[0]));
}

/* Of any rank, with about as many elements as `extent` or fewer. */
static Extents pick_places_shape(Dice *dice, int64_t extent) {
    Extents shape = {ONE_NUMBER(dice, 0, 1, 1, 1, 1, 1, 2, 2, 3)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.along[axis] = axis + 1 < shape.rank    ? dice_between(dice, 1, 3)
                            : dice_percent(dice, 3)  ? 0
                            : dice_percent(dice, 35) ? extent
                                                     : 1 + dice_below(dice, extent);
    return shape;
}

static const Known *look_up_in_value(Author *author, const Known *value) {
    Dice *dice = author->dice;
    int axis = dice_below(dice, value->shape.rank);
    Extents shape = pick_places_shape(dice, value->shape.along[axis]);
    const char *places = author_places(author, &shape, value->shape.along[axis]);
    Text index = {author->scope};
    for (int i = 0; i < value->shape.rank; i++)
        text_printf(&index, "%s%s", i ? ", " : "",
                    i == axis ? places : ONE_TEXT(dice, ":", ":", ":", ":", ":", ":", "0", "-1", "1:", "::2"));
    return author_assign(author, value->magnitude, "%s[%s]", value->name, text_string(&index));
}

/* Places for a function that works along an axis: `count` there, and elsewhere the value's extents or 1. */
static const char *places_along(Author *author, const Known *value, int axis, int64_t count, int64_t extent) {
    Extents shape = value->shape;
    for (int i = 0; i < shape.rank; i++)
        shape.along[i] = i == axis ? count : dice_percent(author->dice, 25) ? 1 : shape.along[i];
    return author_places(author, &shape, extent);
}

static const Known *take_along(Author *author, const Known *value) {
    Dice *dice = author->dice;
    int axis = author_pick_axis(author, value);
    int64_t extent = value->shape.along[axis];
    const char *source = value->name, *places;
    switch (dice_below(dice, 6)) {
    case 0:
        source = author_input(author, author_any_type(author), &value->shape);
        places = scope_printf(author->scope, "argmax(%s, dim=%d, keepdim=True)", value->name, axis);
        break;
    case 1:
        places = places_from_value(author, value, extent);
        break;
    default:
        places = places_along(author, value, axis, ONE_OF(dice, int64_t, 1, 1, 1, 2, 8, extent), extent);
    }
    return author_assign(author, value->magnitude, "take_along_axis(%s, %s, %d)", source, places, axis);
}

const Known *step_look_up(Author *author, const Known *value) {
    static Step *const ways[] = {look_up_in_input, look_up_in_input, look_up_by_value, look_up_in_value,
                                 look_up_in_value, take_along,       take_along};
    return (value->shape.rank ? PICK(author->dice, ways) : look_up_by_value)(author, value);
}

const Known *step_add_along(Author *author, const Known *value) {
    Dice *dice = author->dice;
    if (value->shape.rank == 0)
        return NULL;
    int axis = dice_below(dice, value->shape.rank);
    if (dice_percent(dice, 30)) { // few terms take another kernel than many
        const char *range = scope_printf(author->scope, ":%d", ONE_NUMBER(dice, 1, 2, 4, 8, 16));
        value =
            author_assign(author, value->magnitude, "%s[%s]", value->name, subscript_text(author->scope, axis, range));
        if (!value)
            return NULL;
    }
    int64_t terms = value->shape.along[axis],
            size = ONE_OF(dice, int64_t, 0, 1, 2, 8, 8, 20, 20, 64, terms, terms, 300);
    const char *places = dice_percent(dice, 12) ? places_from_value(author, value, size)
                                                : places_along(author, value, axis, terms, size);
    return author_assign(author, value->magnitude * sqrt(1 + (double)terms / (double)(size + 1)),
                         "add_along_axis(%s, %s, %lld, dim=%d)", value->name, places, (long long)size, axis);
}

const Known *step_top(Author *author, const Known *value) {
    Dice *dice = author->dice;
    if (value->shape.rank == 0)
        return NULL;
    int axis = author_pick_axis(author, value);
    int64_t extent = value->shape.along[axis];
    int64_t count = ONE_OF(dice, int64_t, 0, 1, 1, 2, 2, 3, 4, 5, 8, 8, 8, 16, 17, 17, 32, 50, extent);
    const char *call = scope_printf(author->scope, "topk(%s, %lld, dim=%d)", value->name,
                                    (long long)(count < extent ? count : extent), axis);
    const Known *places = author_assign(author, (double)extent, "%s[1]", call);
    const Known *values = author_assign(author, 2 * value->magnitude, "%s[0]", call);
    if (!places || !values)
        return NULL;
    if (dice_percent(dice, 50))
        PUSH(author->scope, author->outputs, places);
    switch (dice_below(dice, 8)) {
    case 0:
        return places;
    case 1: // as a router's weights are
        return author_assign(author, 1, "%1$s / sum(abs(%1$s), dim=%2$d, keepdim=True)", values->name, axis);
    case 2: {
        const Known *other = step_map(author, value);
        return other ? author_assign(author, other->magnitude, "take_along_axis(%s, %s, %d)", other->name, places->name,
                                     axis)
                     : NULL;
    }
    case 3:
        return author_assign(author, values->magnitude, "%s * %s[%s]", values->name,
                             author_input(author, author_any_type(author), &(Extents){1, {extent}}), places->name);
    case 4:
        return author_assign(author, values->magnitude, "add_along_axis(%1$s, %2$s, size(%3$d, %4$s), dim=%3$d)",
                             values->name, places->name, axis, value->name);
    default:
        return values;
    }
}
