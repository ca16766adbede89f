/* A product that is written out. Each operand is made backwards, from the shape that the problem needs of it. */
#include "fuzz/quantised.h"

#include <string.h>

enum { MOST_PARTS = 4, MOST_DEPTH = 2 };

/* The lengths of the parts of an axis. */
typedef struct Parts {
    int count;
    int64_t lengths[MOST_PARTS]; // but for the last, which takes the rest; all 0 if the parts are equal
} Parts;

typedef struct Operand {
    Author *author;
    int source;      // ARGUMENT_A or ARGUMENT_B: the first tensor that it reads, whose type the others have too
    bool has_source; // that one has been read
    int k_axis;
    const Parts *along_k; // NULL, or how both operands are joined along k
} Operand;

typedef const char *Form(Operand *operand, const Wanted *wanted, int depth);
static Form any_form;

static const char *tensor(Operand *operand, const Wanted *wanted, __attribute__((unused)) int depth) {
    Author *author = operand->author;
    const char *extents = joined_texts(author->scope, wanted->texts, wanted->shape.rank);
    const char *name = operand->has_source ? scope_printf(author->scope, "%c%d", OPERAND_PART_LETTER,
                                                          author->fuzz_case->statement_count)
                                           : operand_names[operand->source];
    author_append(author, operand->has_source ? ROLE_INPUT : ROLE_OPERAND, name,
                  author->fuzz_case->types[operand->source], extents);
    operand->has_source = true;
    return name;
}

/* The axis that is not summed, more often than k; seldom a batch. */
static int pick_axis(const Operand *operand, const Wanted *wanted, int k_percent) {
    Dice *dice = operand->author->dice;
    int rank = wanted->shape.rank;
    if (rank == 1 || dice_percent(dice, 10))
        return dice_below(dice, rank);
    return dice_percent(dice, k_percent) ? operand->k_axis : 2 * rank - 3 - operand->k_axis;
}

static const char *gathered(Operand *operand, const Wanted *wanted, int depth) {
    Author *author = operand->author;
    int axis = pick_axis(operand, wanted, author->fuzz_case->ragged == RAGGED_DEPTH ? 80 : 15);
    int64_t extent = wanted->shape.along[axis];
    Wanted source = *wanted;
    wanted_set(operand->author->scope, &source, axis,
               ONE_OF(author->dice, int64_t, 1, 8, extent / 4 + 1, extent, extent + 37), NULL);
    const char *from = any_form(operand, &source, depth + 1);
    int first = author->fuzz_case->statement_count;
    // One place that is missing along k would make every sum NaN.
    const char *places = axis == operand->k_axis && dice_percent(author->dice, 90)
                             ? author_input(author, EVT_I32, &(Extents){1, {extent}})
                             : author_places(author, &(Extents){1, {extent}}, source.shape.along[axis]);
    if (author->fuzz_case->statement_count > first)
        statement_set_text(&author->fuzz_case->statements[first], wanted->texts[axis]);
    return scope_printf(author->scope, "%s[%s]", from, subscript_text(author->scope, axis, places));
}

static const char *transposed(Operand *operand, const Wanted *wanted, int depth) {
    int last = wanted->shape.rank - 1;
    Wanted source = wanted_transposed(wanted);
    return scope_printf(operand->author->scope, last ? "transpose(%s)" : "%s", any_form(operand, &source, depth + 1));
}

static const char *sliced(Operand *operand, const Wanted *wanted, int depth) {
    Scope *scope = operand->author->scope;
    int axis = pick_axis(operand, wanted, 40), offset = ONE_NUMBER(operand->author->dice, 1, 3, 8, 16, 64);
    int64_t extent = wanted->shape.along[axis];
    Wanted source = *wanted;
    const char *index = "::-1";
    if (dice_percent(operand->author->dice, 70)) {
        wanted_set(operand->author->scope, &source, axis, extent + offset,
                   scope_printf(scope, "%s + %d", wanted->texts[axis], offset));
        index = scope_printf(scope, dice_percent(operand->author->dice, 50) ? "%d:" : ":-%d", offset);
    } else if (offset > 1) {
        wanted_set(operand->author->scope, &source, axis, 2 * extent,
                   scope_printf(scope, "2 * %s", as_factor(scope, wanted->texts[axis])));
        index = offset % 2 ? "1::2" : "::2";
    }
    const char *from = any_form(operand, &source, depth + 1);
    return scope_printf(scope, "%s[%s]", from, subscript_text(scope, axis, index));
}

/* From heads or blocks, which may also have been moved apart. */
static const char *reshaped(Operand *operand, const Wanted *wanted, __attribute__((unused)) int depth) {
    Scope *scope = operand->author->scope;
    int axis = pick_axis(operand, wanted, 50), rank = wanted->shape.rank;
    int inner = dice_divisor(operand->author->dice, wanted->shape.along[axis]);
    bool is_moved = axis > 0 && dice_percent(operand->author->dice, 40);
    Wanted source = {{rank + 1}};
    const char *order[EVT_MAX_RANK], *extents[EVT_MAX_RANK];
    int from[EVT_MAX_RANK];
    for (int i = 0; i <= rank; i++) {
        int own = i > axis ? i - 1 : i;
        from[i] = is_moved && i == axis ? i - 1 : is_moved && i == axis - 1 ? axis : i;
        order[i] = scope_printf(scope, "%d", from[i]);
        if (i == axis + 1)
            wanted_set(operand->author->scope, &source, from[i], inner, NULL);
        else if (i == axis)
            wanted_set(operand->author->scope, &source, from[i], wanted->shape.along[own] / inner,
                       scope_printf(scope, "%s // %d", as_factor(scope, wanted->texts[own]), inner));
        else
            wanted_set(operand->author->scope, &source, from[i], wanted->shape.along[own], wanted->texts[own]);
    }
    const char *name = tensor(operand, &source, MOST_DEPTH);
    for (int i = 0; i < rank; i++)
        extents[i] =
            scope_printf(scope, i == axis ? "size(%d, %s) * %d" : "size(%d, %s)", from[i + (i > axis)], name, inner);
    return scope_printf(scope, "reshape(%s, (%s,))",
                        is_moved ? scope_printf(scope, "permute(%s, (%s))", name, joined_texts(scope, order, rank + 1))
                                 : name,
                        joined_texts(scope, extents, rank));
}

static Parts pick_parts(Dice *dice, int64_t extent) {
    Parts parts = {ONE_NUMBER(dice, 2, 2, 2, 3, MOST_PARTS)};
    if (extent % parts.count == 0 && dice_percent(dice, 50))
        return parts;
    int unit = ONE_NUMBER(dice, 1, 8, 16, 64, 64, 64);
    while (unit > 1 && extent < unit * (parts.count - 1) + 1)
        unit /= 2;
    for (int i = 0; i + 1 < parts.count; i++) {
        int64_t units = (extent - 1) / unit - (parts.count - 2 - i);
        parts.lengths[i] = units > 0 ? unit * (1 + dice_below(dice, units)) : 0;
        extent -= parts.lengths[i];
    }
    return parts;
}

static const char *joined_along(Operand *operand, const Wanted *wanted, int depth, int axis, const Parts *parts) {
    Scope *scope = operand->author->scope;
    int64_t whole = wanted->shape.along[axis], taken = 0, fixed = 0;
    for (int i = 0; i + 1 < parts->count; i++)
        fixed += parts->lengths[i];
    const char *names[MOST_PARTS], *text = wanted->texts[axis];
    for (int i = 0; i < parts->count; i++) {
        Wanted part = *wanted;
        if (!fixed && whole % parts->count == 0)
            wanted_set(operand->author->scope, &part, axis, whole / parts->count,
                       scope_printf(scope, "%s // %d", as_factor(scope, text), parts->count));
        else if (i + 1 < parts->count)
            wanted_set(operand->author->scope, &part, axis, parts->lengths[i], NULL);
        else
            wanted_set(operand->author->scope, &part, axis, whole - taken,
                       scope_printf(scope, "%s - %lld", text, (long long)taken));
        taken += part.shape.along[axis];
        names[i] = any_form(operand, &part, depth + 1);
    }
    return scope_printf(scope, "concat((%s), dim=%d)", joined_texts(scope, names, parts->count),
                        axis - wanted->shape.rank);
}

static const char *joined(Operand *operand, const Wanted *wanted, int depth) {
    int axis = pick_axis(operand, wanted, 20);
    Parts parts = pick_parts(operand->author->dice, wanted->shape.along[axis]);
    return joined_along(operand, wanted, depth, axis, &parts);
}

/* As in scales for each block, or an activation of A. */
static const char *computed(Operand *operand, const Wanted *wanted, int depth) {
    Author *author = operand->author;
    Dice *dice = author->dice;
    const char *value = any_form(operand, wanted, depth + 1);
    int axis = pick_axis(operand, wanted, 70), block = dice_divisor(dice, wanted->shape.along[axis]);
    Extents scales = wanted->shape;
    scales.along[axis] /= block;
    if (dice_percent(dice, 50))
        value = scope_printf(author->scope, "%s(%s)", ONE_TEXT(dice, "relu", "-", "silu", "rms_norm"), value);
    else
        value = scope_printf(author->scope, "%s * repeat(%s, %d, dim=%d)", value,
                             author_input(author, author_any_type(author), &scales), block, axis);
    return scope_printf(author->scope, "cast(%s, %s)", value, type_name(author->fuzz_case->types[operand->source]));
}

static const char *any_form(Operand *operand, const Wanted *wanted, int depth) {
    static Form *const forms[] = {gathered, gathered,   gathered, joined,   joined,
                                  joined,   transposed, sliced,   reshaped, computed};
    Dice *dice = operand->author->dice;
    bool is_plain = depth >= MOST_DEPTH || (depth > 0 && dice_percent(dice, 82));
    return author_named(operand->author, (is_plain ? tensor : PICK(dice, forms))(operand, wanted, depth));
}

static Wanted wanted_of(const Operand *operand, int which) {
    const GemmSizes *gemm = &operand->author->fuzz_case->gemm;
    Wanted wanted = {author_shape(operand->author, which)};
    int rank = wanted.shape.rank;
    for (int axis = 0; axis < rank; axis++) {
        bool is_batch = gemm->leading_count == 1 && wanted.shape.along[axis] == gemm->leading[0];
        wanted_set(operand->author->scope, &wanted, axis, wanted.shape.along[axis],
                   axis == operand->k_axis ? "k"
                   : axis >= rank - 2      ? (which == ARGUMENT_A ? "m" : "n")
                   : is_batch              ? "l"
                                           : NULL);
    }
    return wanted;
}

static const char *write_operand(Operand *operand, int which, bool is_plain, Wanted *shape) {
    Author *author = operand->author;
    int rank = author_shape(author, which).rank;
    operand->k_axis = rank - 1 - (which == ARGUMENT_B && rank > 1);
    Wanted wanted = *shape = wanted_of(operand, which);
    if (author->fuzz_case->is_packed && operand->source == ARGUMENT_B)
        return author_packed(author, &wanted, operand->k_axis);
    if (operand->along_k)
        return author_named(author, joined_along(operand, &wanted, 0, operand->k_axis, operand->along_k));
    bool has_groups = which == ARGUMENT_B && author->fuzz_case->ragged == RAGGED_ROWS;
    if (is_plain && operand->source == which && !has_groups && dice_percent(author->dice, 80))
        return operand_names[which]; // whose shape the problem gives
    return any_form(operand, &wanted, is_plain ? MOST_DEPTH : 0);
}

static void write_product(Author *author, bool converts_b) {
    Dice *dice = author->dice;
    const evt_type *types = author->fuzz_case->types;
    Parts along_k = pick_parts(dice, author->fuzz_case->gemm.k);
    bool is_ragged = author->fuzz_case->ragged, is_packed = author->fuzz_case->is_packed;
    bool is_scaled = author->fuzz_case->is_scaled, is_special = is_ragged || is_packed || is_scaled;
    bool joins_k = dice_percent(dice, is_special ? 5 : 20);
    bool swaps = (types[0] == types[1] || is_packed) && dice_percent(dice, 5);
    unsigned plain = ONE_OF(dice, unsigned, 0, 0, 1, 1, 1, 2, 2, 2, 2, 3); // a bit for each operand
    plain |= is_special && dice_percent(dice, 60) ? ONE_OF(dice, unsigned, 2, 3) : 0;
    const char *names[2];
    Wanted shapes[2];
    for (int which = ARGUMENT_A; which <= ARGUMENT_B; which++)
        names[which] = write_operand(&(Operand){author, which ^ swaps, .along_k = joins_k ? &along_k : NULL}, which,
                                     plain >> which & 1, &shapes[which]);
    if (converts_b && !is_packed)
        names[1] =
            author_named(author, scope_printf(author->scope, "cast(%s, %s)", names[1], type_name(types[ARGUMENT_A])));
    const char *keywords = is_scaled ? author_scales(author, shapes) : "";
    if (is_ragged)
        keywords = scope_printf(author->scope, "%s, offsets=%s", keywords, author_offsets(author));
    const char *form = !*keywords && dice_percent(dice, 85) ? "%s @ %s" : "matmul(%s, %s%s)";
    author_append(author, ROLE_PRODUCT, "accum", EVT_TYPE_UNSET,
                  scope_printf(author->scope, form, names[0], names[1], keywords));
}

bool author_write_product(Author *author, bool converts_b) {
    write_product(author, converts_b);
    Statement *probe = author_append(author, ROLE_VALUE, "D", EVT_TYPE_UNSET, "accum");
    if (probe)
        probe->is_output = true;
    bool is_valid = probe && author_accepts(author, NULL);
    author->fuzz_case->statement_count = is_valid ? author->fuzz_case->statement_count - 1 : 0;
    return is_valid;
}
