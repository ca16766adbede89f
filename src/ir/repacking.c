/* What a repacking says, and its text. */
#include "ir/repacking.h"

#include "support/tensor.h"
#include "support/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_UNITS (INT64_C(1) << 48)

/* It follows the digits from the lowest, so it falls short if they leave a gap or meet. */
int64_t arrangement_extent(const Arrangement *arrangement, int axis) {
    int64_t extent = 1;
    for (int round = 0; round < arrangement->count; round++)
        for (const MatrixDigit *digit = arrangement->digits; digit < arrangement->digits + arrangement->count; digit++)
            extent *= digit->axis == axis && digit->stride == extent ? digit->radix : 1;
    return extent;
}

/* 0 unless the digits make up whole matrices. */
static int64_t count_units(const Arrangement *arrangement) {
    int64_t units = 1, reached = 1;
    for (const MatrixDigit *digit = arrangement->digits; digit < arrangement->digits + arrangement->count; digit++) {
        if (digit->radix < 2 || digit->radix > MOST_UNITS / units)
            return 0;
        units *= digit->radix;
    }
    for (int axis = 0; axis < MATRIX_RANK; axis++)
        reached *= arrangement_extent(arrangement, axis);
    return reached == units ? units : 0;
}

static int units_in(const Repacking *repacking, evt_type type) { return type_bits(type) / type_bits(repacking->unit); }

bool repacking_is_sound(const Repacking *repacking) {
    const evt_tensor *original = &repacking->original;
    int64_t before = count_units(&repacking->before), after = count_units(&repacking->after);
    int fields = units_in(repacking, original->type), joined = units_in(repacking, repacking->type);
    bool is_sound = before && after && fields && joined && before % fields == 0 &&
                    before / fields == tensor_count(original) && type_bits(original->type) <= 32 &&
                    (!repacking->is_joined || after % joined == 0);
    for (int axis = 0; is_sound && axis < MATRIX_RANK; axis++)
        is_sound = arrangement_extent(&repacking->before, axis) <= arrangement_extent(&repacking->after, axis);
    return is_sound;
}

evt_tensor repacked_tensor(const Repacking *repacking) {
    int64_t count = count_units(&repacking->after) / (repacking->is_joined ? units_in(repacking, repacking->type) : 1);
    return (evt_tensor){repacking->original.name, NULL, EVT_DEVICE, repacking->type, 1, {count}, {1}};
}

static void append_arrangement(Text *text, const Arrangement *arrangement) {
    text_printf(text, ",%" PRId64, arrangement->count);
    for (const MatrixDigit *digit = arrangement->digits; digit < arrangement->digits + arrangement->count; digit++)
        text_printf(text, ",%" PRId64 ",%" PRId64 ",%" PRId64, digit->axis, digit->stride, digit->radix);
}

const char *repacking_text(Scope *scope, const Repacking *repacking) {
    const evt_tensor *original = &repacking->original;
    Text text = {scope};
    text_printf(&text, "%s,%d,%d,%d,%d,%d", original->name, original->type, repacking->unit, repacking->type,
                repacking->is_joined, original->rank);
    for (int axis = 0; axis < original->rank; axis++)
        text_printf(&text, ",%" PRId64 ",%" PRId64, original->shape[axis], original->strides[axis]);
    append_arrangement(&text, &repacking->before);
    append_arrangement(&text, &repacking->after);
    return text_string(&text);
}

typedef struct Reader {
    Scope *scope;
    const char *next, *name;
} Reader;

static void require_intact(const Reader *reader, bool is_intact) {
    if (!is_intact)
        fail(reader->scope, EVT_ERROR_ARGUMENT, "the layout in which '%s' is repacked is damaged", reader->name);
}

static int64_t read_number(Reader *reader, int64_t least, int64_t most) {
    require_intact(reader, *reader->next == ',');
    char *end;
    int64_t number = strtoll(reader->next + 1, &end, 10);
    require_intact(reader, end > reader->next + 1 && number >= least && number <= most);
    reader->next = end;
    return number;
}

static evt_type read_type(Reader *reader) { return (evt_type)read_number(reader, EVT_F32, TYPE_COUNT - 1); }

static Arrangement read_arrangement(Reader *reader) {
    Arrangement arrangement = {read_number(reader, 0, EVT_MAX_RANK)};
    for (MatrixDigit *digit = arrangement.digits; digit < arrangement.digits + arrangement.count; digit++) {
        digit->axis = read_number(reader, 0, MATRIX_RANK - 1);
        digit->stride = read_number(reader, 1, MOST_UNITS);
        digit->radix = read_number(reader, 1, MOST_UNITS);
    }
    return arrangement;
}

static Repacking read_repacking(Reader *reader) {
    int length = (int)strcspn(reader->next, ", ");
    reader->name = scope_printf(reader->scope, "%.*s", length, reader->next);
    reader->next += length;
    Repacking repacking = {{reader->name, NULL, EVT_DEVICE}};
    evt_tensor *original = &repacking.original;
    original->type = read_type(reader);
    repacking.unit = read_type(reader);
    repacking.type = read_type(reader);
    repacking.is_joined = read_number(reader, 0, 1);
    original->rank = (int32_t)read_number(reader, 1, EVT_MAX_RANK);
    for (int axis = 0; axis < original->rank; axis++) {
        original->shape[axis] = read_number(reader, 1, MOST_UNITS);
        original->strides[axis] = read_number(reader, INT64_MIN, INT64_MAX);
    }
    repacking.before = read_arrangement(reader);
    repacking.after = read_arrangement(reader);
    evt_error error;
    require_intact(reader, !tensor_validate(original, &error) && repacking_is_sound(&repacking));
    return repacking;
}

Repackings repackings_parse(Scope *scope, const char *text) {
    Repackings repackings = {0};
    for (Reader reader = {scope, text ? text : ""}; *(reader.next += strspn(reader.next, " "));) {
        Repacking repacking = read_repacking(&reader);
        PUSH(scope, repackings, repacking);
    }
    return repackings;
}

const Repacking *repacking_of(const Repackings *repackings, const char *name) {
    for (int i = 0; i < repackings->count; i++)
        if (strcmp(repackings->items[i].original.name, name) == 0)
            return &repackings->items[i];
    return NULL;
}
