#include "fuzz/quantised.h"

#include "ir/matmul.h"
#include "support/text.h"

#include <stdarg.h>

static PRINTF_LIKE(2) const char *write_value(Author *author, const char *format, ...) {
    Text text = {author->scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    return author_named(author, text_string(&text));
}

static const char *declare(Author *author, bool is_b, evt_type type, const Wanted *wanted) {
    const char *name = is_b ? "B" : scope_printf(author->scope, "X%d", author->fuzz_case->statement_count);
    author_append(author, is_b ? ROLE_OPERAND : ROLE_INPUT, name, type,
                  joined_texts(author->scope, wanted->texts, wanted->shape.rank));
    return name;
}

/* With one element for every `count` along the axis, and one for any that are left. */
static Wanted divided(Scope *scope, const Wanted *wanted, int axis, int count) {
    Wanted fewer = *wanted;
    if (count > 1)
        wanted_set(scope, &fewer, axis, (wanted->shape.along[axis] + count - 1) / count,
                   scope_printf(scope, "(%s + %d) // %d", wanted->texts[axis], count - 1, count));
    return fewer;
}

/* Drops what `divided` rounded up to. */
static const char *trimmed(Author *author, const char *value, const Wanted *wanted, int axis, int count) {
    int excess = (int)((count - wanted->shape.along[axis] % count) % count);
    const char *index = subscript_text(author->scope, axis, scope_printf(author->scope, ":-%d", excess));
    return excess ? write_value(author, "%s[%s]", value, index) : value;
}

/* The fields of each word, as a matrix of that many rows, are read down its columns. */
static const char *reordered(Author *author, const char *value, int rank, int axis, int count, int rows) {
    Text split = {author->scope}, order = {author->scope}, whole = {author->scope};
    for (int i = 0; i < rank; i++) {
        text_printf(&split, i == axis ? "size(%d, %s) // %d, %d, %d, " : "size(%d, %s), ", i, value, count, rows,
                    count / rows);
        text_printf(&order, i == axis ? "%d, %d, %d, " : "%d, ", i > axis ? i + 2 : i, i + 2, i + 1);
        text_printf(&whole, "size(%d, %s), ", i, value);
    }
    const char *moved =
        write_value(author, "permute(reshape(%s, (%s)), (%s))", value, text_string(&split), text_string(&order));
    return write_value(author, "reshape(%s, (%s))", moved, text_string(&whole));
}

static const char *unpacked(Author *author, bool is_b, evt_type word, evt_type field, const Wanted *wanted, int axis) {
    int count = type_bits(word) / type_bits(field);
    Wanted words = divided(author->scope, wanted, axis, count);
    const char *value =
        write_value(author, "unpack(%s, %s, dim=%d)", declare(author, is_b, word, &words), type_name(field), axis);
    if (count > 1 && dice_percent(author->dice, 20))
        value = count > 2
                    ? reordered(author, value, wanted->shape.rank, axis, count, ONE_NUMBER(author->dice, 2, count / 2))
                    : write_value(author, "%s[%s]", value, subscript_text(author->scope, axis, "::-1"));
    return trimmed(author, value, wanted, axis, count);
}

/* How the elements of an operand share scales and zero points. */
typedef struct Grouping {
    const Wanted *wanted;
    int k_axis, other_axis; // the latter is -1 for a vector
    int size;               // along k; 0 for all of it
    int span;               // along the other axis
    const char *places;     // each k's group, if a tensor says so
} Grouping;

static Grouping pick_grouping(Author *author, const Wanted *wanted, int k_axis) {
    Dice *dice = author->dice;
    int rank = wanted->shape.rank;
    Grouping grouping = {wanted, k_axis, rank > 1 ? 2 * rank - 3 - k_axis : -1};
    grouping.size = dice_percent(dice, 15) ? ONE_NUMBER(dice, 1, 2, 4, 7, 24, 48, 96, 100, 192)
                                           : ONE_NUMBER(dice, 0, 8, 16, 16, 32, 32, 32, 64, 64, 128, 128, 128, 256);
    grouping.span = rank > 1 && dice_percent(dice, 10) ? ONE_NUMBER(dice, 2, 16, 128) : 1;
    if (grouping.size && dice_percent(dice, 12))
        grouping.places = declare(author, false, EVT_I32, &(Wanted){{1}, {wanted->texts[k_axis]}});
    return grouping;
}

static Wanted shape_of_groups(Scope *scope, const Grouping *grouping) {
    Wanted groups = divided(scope, grouping->wanted, grouping->k_axis, grouping->size);
    if (!grouping->size)
        wanted_set(scope, &groups, grouping->k_axis, 1, NULL);
    return divided(scope, &groups, grouping->other_axis, grouping->span);
}

static const char *repeated(Author *author, const char *value, const Wanted *wanted, int axis, int count) {
    return count > 1
               ? trimmed(author, write_value(author, "repeat(%s, %d, dim=%d)", value, count, axis), wanted, axis, count)
               : value;
}

static const char *spread(Author *author, const Grouping *grouping, const char *value) {
    value = repeated(author, value, grouping->wanted, grouping->other_axis, grouping->span);
    return grouping->places
               ? write_value(author, "%s[%s]", value, subscript_text(author->scope, grouping->k_axis, grouping->places))
               : repeated(author, value, grouping->wanted, grouping->k_axis, grouping->size);
}

static const char *scale_tensor(Author *author, const Wanted *wanted, evt_type usual) {
    Dice *dice = author->dice;
    int last = wanted->shape.rank - 1;
    if (last > 0 && dice_percent(dice, 25)) {
        Wanted turned = wanted_transposed(wanted);
        return write_value(author, "transpose(%s)", declare(author, false, usual, &turned));
    }
    if (dice_percent(dice, 15))
        return unpacked(author, false, ONE_OF(dice, evt_type, EVT_U8, EVT_U8, EVT_U8, EVT_I32),
                        ONE_OF(dice, evt_type, EVT_E8M0, EVT_E8M0, EVT_E4M3), wanted, last);
    if (dice_percent(dice, 4))
        return write_value(author, "exp2(%s - 127)", declare(author, false, EVT_U8, wanted));
    evt_type other = ONE_OF(dice, evt_type, EVT_F32, EVT_F16, EVT_BF16, EVT_E4M3, EVT_E8M0);
    return declare(author, false, dice_percent(dice, 65) ? usual : other, wanted);
}

static const char *zero_points(Author *author, const Grouping *grouping, evt_type field) {
    Dice *dice = author->dice;
    if (dice_percent(dice, 45))
        return scope_printf(author->scope, "%d", field == EVT_U8 ? 128 : ONE_NUMBER(dice, 8, 8, 8, 7, 1));
    Wanted groups = shape_of_groups(author->scope, grouping);
    int axis = grouping->other_axis >= 0 && dice_percent(dice, 85) ? grouping->other_axis : grouping->k_axis;
    const char *zeros =
        dice_percent(dice, 60)
            ? unpacked(author, false, ONE_OF(dice, evt_type, EVT_I32, EVT_I32, EVT_U8), field, &groups, axis)
            : declare(author, false, ONE_OF(dice, evt_type, field, EVT_U8, EVT_F16, EVT_BF16), &groups);
    return spread(author, grouping, dice_percent(dice, 25) ? write_value(author, "%s + 1", zeros) : zeros);
}

static evt_type pick_field(Dice *dice, evt_type word, evt_type result) {
    evt_type field;
    do
        field = type_is_float(result) ? ONE_OF(dice, evt_type, EVT_U4, EVT_U4, EVT_U4, EVT_U4, EVT_I4, EVT_E2M1,
                                               EVT_E2M1, EVT_E2M1, EVT_I8, EVT_U8, EVT_E4M3, EVT_E5M2, result)
                                      : ONE_OF(dice, evt_type, EVT_U4, EVT_I4, result);
    while (type_bits(field) > type_bits(word));
    return field;
}

static const char *decoded(Author *author, const Wanted *wanted, int k_axis) {
    Dice *dice = author->dice;
    evt_type result = author->fuzz_case->types[ARGUMENT_A], word = author->fuzz_case->types[ARGUMENT_B];
    evt_type field = pick_field(dice, word, result), usual = type_bits(result) == 16 ? result : EVT_F32;
    Grouping grouping = pick_grouping(author, wanted, k_axis);
    int axis = grouping.other_axis >= 0 && dice_percent(dice, 25) ? grouping.other_axis : k_axis;
    const char *value = unpacked(author, true, word, field, wanted, axis);
    if (field == EVT_U4 && dice_percent(dice, 20))
        value =
            write_value(author, "%s[%s]",
                        author_input(author, dice_percent(dice, 60) ? result : EVT_F32, &(Extents){1, {16}}), value);
    else if (type_is_integer(field) && dice_percent(dice, type_table[field].lowest < 0 ? 15 : 85))
        value = write_value(author, "%s - %s", value, zero_points(author, &grouping, field));
    if (type_is_float(result) && dice_percent(dice, author->fuzz_case->is_scaled ? 15 : 85)) {
        Wanted groups = shape_of_groups(author->scope, &grouping);
        value = write_value(author, "%s * %s", value, spread(author, &grouping, scale_tensor(author, &groups, usual)));
    }
    if (dice_percent(dice, 8))
        value = write_value(author, "%s %s %s", value, ONE_TEXT(dice, "*", "/", "+"),
                            author_input(author, EVT_F32, &(Extents){0}));
    return write_value(author, "cast(%s, %s)", value, type_name(result));
}

const char *author_packed(Author *author, const Wanted *wanted, int k_axis) {
    int rank = wanted->shape.rank;
    if (rank < 2 || dice_percent(author->dice, 55))
        return decoded(author, wanted, k_axis);
    Wanted turned = wanted_transposed(wanted);
    return write_value(author, "transpose(%s)", decoded(author, &turned, 2 * rank - 3 - k_axis));
}

static const char *scale_of(Author *author, const Wanted *operand, int which, int block) {
    Dice *dice = author->dice;
    int rank = operand->shape.rank, k_axis = matmul_k_axis(&(Shape){rank}, which), other_axis = 2 * rank - 3 - k_axis;
    Wanted wanted = divided(author->scope, operand, k_axis, block);
    if (rank > 1 && dice_percent(dice, which == ARGUMENT_A ? 20 : 55))
        wanted = divided(author->scope, &wanted, other_axis, 128);
    if (rank > 2 && !author->fuzz_case->ragged && dice_percent(dice, 20))
        wanted_set(author->scope, &wanted, dice_below(dice, rank - 2), 1, NULL);
    if (rank > 1 && dice_percent(dice, 12)) {
        const char *places = declare(author, false, EVT_I32, &(Wanted){{1}, {wanted.texts[other_axis]}});
        wanted_set(author->scope, &wanted, other_axis, 37, NULL);
        return write_value(author, "%s[%s]", scale_tensor(author, &wanted, EVT_F32),
                           subscript_text(author->scope, other_axis, places));
    }
    const char *scale = scale_tensor(author, &wanted, EVT_F32);
    return dice_percent(dice, 8) ? write_value(author, "%s %s %s", scale, ONE_TEXT(dice, "*", "/"),
                                               author_input(author, EVT_F32, &(Extents){0}))
                                 : scale;
}

const char *author_scales(Author *author, const Wanted *operands) {
    int block = ONE_NUMBER(author->dice, 16, 32, 64, 128, 128, 128);
    unsigned scaled = ONE_OF(author->dice, unsigned, 1, 2, 2, 3, 3, 3, 3); // a bit for each operand
    Text text = {author->scope};
    for (int which = ARGUMENT_A; which <= ARGUMENT_B; which++)
        if (scaled >> which & 1)
            text_printf(&text, ", scale_%c=%s", 'a' + which, scale_of(author, &operands[which], which, block));
    text_printf(&text, ", block=%d", block);
    return text_string(&text);
}
