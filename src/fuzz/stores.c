/* Outputs that are written in part. */
#include "fuzz/author.h"

#include "support/text.h"

enum { MOST_STORES = 3, LARGEST_CONTENTS = 1500000 };

/* Where a value goes in a tensor. */
typedef struct Destination {
    Extents shape;
    Extents slots;                     // the axes of the value that the slots stand for
    int slot_axis;                     // of the tensor; -1 if it has only slices
    bool has_layers;                   // its first axis takes an integer
    const char *indices[EVT_MAX_RANK]; // of its other axes
} Destination;

/* An axis of the tensor that has room for one of the value's. */
static void add_sliced_axis(Author *author, Destination *to, int64_t extent) {
    int offset = ONE_NUMBER(author->dice, 1, 8, 64), axis = to->shape.rank++;
    const struct {
        int64_t extent;
        const char *index;
    } ways[] = {
        {extent + offset, scope_printf(author->scope, "%d:", offset)},
        {extent + offset, scope_printf(author->scope, ":-%d", offset)},
        {2 * extent, offset == 1 ? "1::2" : "::2"},
        {extent, "::-1"},
        {extent, ":"},
    };
    int way = dice_percent(author->dice, 70) ? COUNT_OF(ways) - 1 : dice_below(author->dice, COUNT_OF(ways));
    to->shape.along[axis] = ways[way].extent;
    to->indices[axis] = ways[way].index;
}

static Destination pick_destination(Author *author, const Extents *shape, bool has_layers) {
    Dice *dice = author->dice;
    Destination to = {{has_layers, {MOST_STORES}}, .slot_axis = -1, .has_layers = has_layers};
    int first = dice_percent(dice, 15) ? -1 : dice_percent(dice, 65) ? 0 : dice_below(dice, shape->rank);
    int end = first + ONE_NUMBER(dice, 0, 1, 1, 1, 1, 1, 2, shape->rank - 1);
    for (int axis = 0; axis <= shape->rank; axis++) {
        if (axis == first)
            to.slot_axis = to.shape.rank++;
        if (axis < shape->rank && first >= 0 && axis >= first && axis < end)
            to.slots.along[to.slots.rank++] = shape->along[axis];
        else if (axis < shape->rank)
            add_sliced_axis(author, &to, shape->along[axis]);
    }
    if (to.slot_axis < 0)
        return to;
    int64_t count = extents_count(&to.slots);
    to.shape.along[to.slot_axis] =
        ONE_OF(dice, int64_t, count, count + 1, count + 30, count + 30, 2 * count, count / 2);
    return to;
}

/* Slots that a slice parts from an integer come first in the value, wherever they are in the tensor. */
static void move_slots_back(Destination *to) {
    int64_t extent = to->shape.along[to->slot_axis];
    to->shape.along[to->slot_axis] = to->shape.along[to->slot_axis + 1];
    to->indices[to->slot_axis] = to->indices[to->slot_axis + 1];
    to->shape.along[++to->slot_axis] = extent;
}

static const char *index_text(Author *author, const Destination *to, int layer, const char *slots) {
    Text text = {author->scope};
    if (to->has_layers)
        text_printf(&text, "%d", layer);
    for (int axis = to->has_layers; axis < to->shape.rank; axis++)
        text_printf(&text, "%s%s", axis ? ", " : "", axis == to->slot_axis ? slots : to->indices[axis]);
    return to->shape.rank ? text_string(&text) : "...";
}

static void append_store(Author *author, const char *name, const char *index, const char *value) {
    author_append(author, ROLE_STORE, name, EVT_TYPE_UNSET, scope_printf(author->scope, "[%s] = %s", index, value));
}

static void write_stores(Author *author, const Known *value) {
    Dice *dice = author->dice;
    int count = ONE_NUMBER(dice, 1, 1, 1, 2, 2, MOST_STORES);
    Destination to = pick_destination(author, &value->shape, dice_percent(dice, count > 1 ? 65 : 15));
    if (to.has_layers && to.slot_axis == 1 && to.shape.rank > 2 && dice_percent(dice, 20))
        move_slots_back(&to);
    if (extents_count(&to.shape) > LARGEST_CONTENTS)
        return;
    const char *name = author_declare(author, ROLE_CONTENTS, 'K', author_any_type(author), &to.shape), *slots = NULL;
    if (dice_percent(dice, 12))
        append_store(author, name, "...", ONE_TEXT(dice, "0", "1"));
    for (int i = 0; i < count; i++) {
        if (to.slot_axis >= 0 && (!slots || dice_percent(dice, 40)))
            slots = author_places(author, &to.slots, to.shape.along[to.slot_axis]);
        const char *stored = i == 0                   ? value->name
                             : dice_percent(dice, 25) ? author_partner(author, value, false)
                                                      : scope_printf(author->scope, "%s * %d", value->name, i + 1);
        append_store(author, name, index_text(author, &to, dice_percent(dice, 85) ? i : 0, slots), stored);
    }
}

bool author_store(Author *author, const Known *value) {
    FuzzCase *fuzz_case = author->fuzz_case;
    int before = fuzz_case->statement_count;
    write_stores(author, value);
    if (fuzz_case->statement_count > before && fuzz_case->statement_count < MOST_STATEMENTS &&
        author_accepts(author, NULL))
        return true;
    fuzz_case->statement_count = before;
    return false;
}
