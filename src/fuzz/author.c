#include "fuzz/author.h"

#include "ir/interleave.h"
#include "support/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { HIGHEST_RANK = 5, MOST_GROWTH = 4, FEW_ELEMENTS = 4096 };

int64_t extents_count(const Extents *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= shape->along[axis];
    return count;
}

const char *subscript_text(Scope *scope, int axis, const char *index) {
    Text text = {scope};
    while (axis-- > 0)
        text_append(&text, ":, ");
    text_append(&text, index);
    return text_string(&text);
}

Extents author_shape(const Author *author, int place) {
    evt_tensor tensor = case_shape(author->fuzz_case, place);
    Extents shape = {tensor.rank};
    memcpy(shape.along, tensor.shape, sizeof shape.along);
    Raggedness ragged = author->fuzz_case->ragged;
    if (ragged && place == (ragged == RAGGED_ROWS ? ARGUMENT_B : CONV_ACCUM))
        return (Extents){3, {author->fuzz_case->groups, shape.along[0], shape.along[1]}};
    return shape;
}

Author author_create(Scope *scope, Dice *dice, FuzzCase *fuzz_case) {
    Author author = {scope, dice, fuzz_case};
    Known *accum = NEW(scope, Known, 1);
    *accum = (Known){"accum", fuzz_case->is_scaled ? EVT_F32 : type_widened(fuzz_case->types[ARGUMENT_A])};
    int64_t depth = fuzz_case->conv.kind ? conv_case_depth(&fuzz_case->conv) : fuzz_case->gemm.k;
    accum->magnitude = !type_is_float(fuzz_case->types[ARGUMENT_A]) ? 8 * sqrt((double)depth + 1)
                       : fuzz_case->is_packed                       ? 16
                                                                    : 2;
    accum->shape = author_shape(&author, CONV_ACCUM);
    PUSH(scope, author.values, accum);
    return author;
}

typedef struct Build {
    const FuzzCase *fuzz_case;
    const Dag *dag;
} Build;

static void build(Scope *scope, void *context) {
    Build *building = context;
    building->dag = case_request(scope, building->fuzz_case).dag;
}

bool author_accepts(const Author *author, const Dag **dag) {
    Build building = {author->fuzz_case};
    evt_error error;
    evt_status status = scope_run(author->scope, &error, build, &building);
    if (status != EVT_OK && status != EVT_ERROR_SOURCE && status != EVT_ERROR_ARGUMENT)
        fail_with(author->scope, &error);
    if (dag)
        *dag = building.dag;
    return status == EVT_OK;
}

Statement *author_append(Author *author, Role role, const char *name, evt_type type, const char *text) {
    FuzzCase *fuzz_case = author->fuzz_case;
    if (fuzz_case->statement_count == MOST_STATEMENTS || strlen(text) >= STATEMENT_BYTES)
        return NULL;
    Statement *statement = &fuzz_case->statements[fuzz_case->statement_count++];
    memset(statement, 0, sizeof *statement);
    statement->role = role;
    statement->type = type;
    snprintf(statement->name, sizeof statement->name, "%s", name);
    statement_set_text(statement, text);
    statement->is_output = role == ROLE_CONTENTS;
    return statement;
}

static const Known *describe(Author *author, const Dag *dag, double magnitude) {
    const Argument *output = &dag->arguments.items[dag->arguments.count - 1]; // stores come after all steps
    const Node *node = output->node;
    Known *value = NEW(author->scope, Known, 1);
    Shape shape = output->packing ? argument_plain_shape(dag, dag->arguments.count - 1) : node->shape;
    *value = (Known){output->name, node->type == EVT_BOOL ? EVT_BOOL : type_widened(node->type), {shape.rank}};
    value->magnitude = node->type == EVT_BOOL ? 1 : magnitude;
    for (int axis = 0; axis < shape.rank; axis++)
        value->shape.along[axis] = shape.extents[axis]->value;
    return value;
}

const Known *author_assign(Author *author, double magnitude, const char *format, ...) {
    Text text = {author->scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    const char *name = scope_printf(author->scope, "t%d", author->fuzz_case->statement_count);
    Statement *statement = author_append(author, ROLE_VALUE, name, EVT_TYPE_UNSET, text_string(&text));
    if (!statement)
        return NULL;
    const Dag *dag;
    statement->is_output = true;
    const Known *value = author_accepts(author, &dag) ? describe(author, dag, magnitude) : NULL;
    statement->is_output = false;
    int64_t limit = MOST_GROWTH * extents_count(&author->values.items[0]->shape) + FEW_ELEMENTS;
    if (!value || value->shape.rank > HIGHEST_RANK || extents_count(&value->shape) > limit) {
        author->fuzz_case->statement_count--;
        return NULL;
    }
    PUSH(author->scope, author->values, value);
    return value;
}

evt_type author_any_type(Author *author) {
    return dice_percent(author->dice, 50) ? ONE_OF(author->dice, evt_type, EVT_F32, EVT_F16, EVT_BF16)
                                          : (evt_type)dice_between(author->dice, EVT_F32, TYPE_COUNT - 1);
}

int author_pick_axis(Author *author, const Known *value) {
    return dice_percent(author->dice, 55) ? value->shape.rank - 1 : dice_below(author->dice, value->shape.rank);
}

/* In terms of the problem's sizes where it can be, so that the program stays valid as they shrink. */
static const char *extent_text(const Author *author, int64_t extent, bool is_last) {
    const FuzzCase *fuzz_case = author->fuzz_case;
    const GemmSizes *gemm = &fuzz_case->gemm;
    const char *letters = is_last ? "nmkl" : "mnkl";
    const int64_t sizes[] = {is_last ? gemm->n : gemm->m, is_last ? gemm->m : gemm->n, gemm->k, gemm->leading[0]};
    char letter = fuzz_case->conv.kind && extent != 1 ? conv_case_letter(&fuzz_case->conv, extent, is_last) : '\0';
    if (letter)
        return scope_printf(author->scope, "%c", letter);
    for (int divisor = 1; !fuzz_case->conv.kind && extent != 1 && divisor <= 4; divisor++)
        for (int i = 0; i < (divisor > 1 ? 2 : 3 + (gemm->leading_count == 1)); i++)
            if (extent * divisor == sizes[i])
                return divisor == 1 ? scope_printf(author->scope, "%c", letters[i])
                                    : scope_printf(author->scope, "%c // %d", letters[i], divisor);
    return scope_printf(author->scope, "%lld", (long long)extent);
}

const char *author_declare(Author *author, Role role, char letter, evt_type type, const Extents *shape) {
    Text extents = {author->scope};
    for (int axis = 0; axis < shape->rank; axis++)
        text_printf(&extents, "%s%s", axis ? ", " : "",
                    extent_text(author, shape->along[axis], axis + 1 == shape->rank));
    const char *name = scope_printf(author->scope, "%c%d", letter, author->fuzz_case->statement_count);
    return author_append(author, role, name, type, text_string(&extents)) ? name : "1";
}

const char *author_input(Author *author, evt_type type, const Extents *shape) {
    return author_declare(author, ROLE_INPUT, shape->rank ? 'X' : 's', type, shape);
}

/* The whole shape, its last axis, its rows, a scalar, or any axes. */
static Extents broadcast_shape(Dice *dice, const Extents *whole) {
    unsigned last = whole->rank ? 1U << (whole->rank - 1) : 0, some = (unsigned)dice_roll(dice);
    unsigned kept = ONE_OF(dice, unsigned, ~0U, ~0U, ~0U, last, last, ~last, last >> 1, 0, 0, 1, some);
    bool keeps_rank = dice_percent(dice, 15);
    Extents shape = {0};
    for (int axis = 0; axis < whole->rank; axis++)
        if (kept >> axis & 1 || shape.rank || keeps_rank)
            shape.along[shape.rank++] = kept >> axis & 1 ? whole->along[axis] : 1;
    return shape;
}

/* An expression of that shape, made of inputs of other shapes. */
static const char *derived_input(Author *author, evt_type type, const Extents *shape) {
    Scope *scope = author->scope;
    Extents source = *shape;
    int64_t *last = &source.along[source.rank - 1], length = *last;
    int offset = ONE_NUMBER(author->dice, 1, 3, 8, 64);
    switch (dice_below(author->dice, 10)) {
    case 0:
        if (source.rank < 2)
            break;
        *last = last[-1];
        last[-1] = length;
        return scope_printf(scope, "transpose(%s)", author_input(author, type, &source));
    case 1:
        *last *= 2;
        return scope_printf(scope, "%s[..., %d::2]", author_input(author, type, &source), offset % 2);
    case 2:
        *last += offset;
        return scope_printf(scope, "%s[..., %d:]", author_input(author, type, &source), offset);
    case 3:
        return scope_printf(scope, "%s[::-1]", author_input(author, type, &source));
    case 4: {
        *last = length / 2;
        const char *left = author_input(author, type, &source);
        *last = length - *last;
        const char *right = author_input(author, type, &source);
        return scope_printf(scope, length % 2 || offset % 2 ? "concat((%s, %s), dim=-1)" : "interleave(%s, %s)", left,
                            right);
    }
    case 5:
        source.along[source.rank++] = 3;
        return scope_printf(scope, "%s(%s, dim=-1)", offset % 2 ? "sum" : "max", author_input(author, type, &source));
    case 7: {
        evt_type word = type_bits(type) > 32 ? EVT_I64 : ONE_OF(author->dice, evt_type, EVT_I32, EVT_I32, EVT_I64);
        int count = type_bits(word) / type_bits(type);
        if (type == EVT_BOOL || length % count)
            break;
        *last /= count;
        return scope_printf(scope, "unpack(%s, %s)", author_input(author, word, &source), type_name(type));
    }
    case 6:
        if (source.rank < 2)
            break;
        source.along[--source.rank - 1] *= length;
        return scope_printf(scope, "reshape(%s, (%s-1, %lld))", author_input(author, type, &source),
                            source.rank == 2 ? scope_printf(scope, "%lld, ", (long long)source.along[0]) : "",
                            (long long)length);
    }
    return scope_printf(scope, offset % 2 || !type_is_float(type) ? "abs(%s)" : "tanh(%s)",
                        author_input(author, type, &source));
}

static bool broadcasts_to(const Extents *shape, const Extents *whole) {
    bool fits = shape->rank <= whole->rank;
    for (int back = 1; fits && back <= shape->rank; back++)
        fits = shape->along[shape->rank - back] == 1 ||
               shape->along[shape->rank - back] == whole->along[whole->rank - back];
    return fits;
}

static const char *position_or_draw(Author *author, const Known *value, bool is_integer) {
    Scope *scope = author->scope;
    Dice *dice = author->dice;
    int axis = -1 - dice_below(dice, value->shape.rank);
    if (!is_integer && broadcasts_to(&author->values.items[0]->shape, &value->shape) && dice_percent(dice, 50))
        return scope_printf(scope, "random(%s)",
                            dice_percent(dice, 80)
                                ? author_input(author, ONE_OF(dice, evt_type, EVT_I32, EVT_I64), &(Extents){0})
                                : "7");
    const char *function = dice_percent(dice, 80) ? "index" : "size";
    return scope_printf(scope, is_integer || dice_percent(dice, 40) ? "(%s(%d, %s) %% 7)" : "(%s(%d, %s) / 64)",
                        function, axis, value->name);
}

const char *author_partner(Author *author, const Known *value, bool is_integer) {
    Dice *dice = author->dice;
    const Known *earlier = author->values.items[dice_below(dice, author->values.count)];
    bool fits = broadcasts_to(&earlier->shape, &value->shape) && !(is_integer && earlier->kind == EVT_F32);
    if (fits && dice_percent(dice, earlier == value ? 10 : 50))
        return is_integer ? earlier->name : author_tamed(author, earlier);
    if (dice_percent(dice, 12))
        return is_integer ? ONE_TEXT(dice, "1", "2", "3", "7", "(-5)", "255", "True")
                          : ONE_TEXT(dice, "2", "0.5", "1.5", "(-0.75)", "0.1", "3.0", "pi");
    if (value->shape.rank && dice_percent(dice, 15))
        return position_or_draw(author, value, is_integer);
    evt_type type = is_integer ? (evt_type)dice_between(dice, EVT_I32, EVT_U4) : author_any_type(author);
    Extents shape = broadcast_shape(dice, &value->shape);
    return shape.rank && dice_percent(dice, 18) ? derived_input(author, type, &shape)
                                                : author_input(author, type, &shape);
}

const char *author_tamed(Author *author, const Known *value) {
    return value->magnitude <= 4 ? value->name
                                 : scope_printf(author->scope, "(%s / %.0f)", value->name,
                                                exp2(round(log2(fmin(value->magnitude, 0x1p30)))));
}
