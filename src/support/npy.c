#include "support/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, VERSION_BYTES = 2, HEADER_ALIGNMENT = 64, DATA_ALIGNMENT = 16 };

// The types that both we and NumPy have.
static const struct {
    evt_type type;
    NpyKind kind;
} shared_types[] = {{EVT_F32, NPY_FLOAT},   {EVT_F16, NPY_FLOAT}, {EVT_I32, NPY_SIGNED}, {EVT_I8, NPY_SIGNED},
                    {EVT_U8, NPY_UNSIGNED}, {EVT_BOOL, NPY_BOOL}, {EVT_I64, NPY_SIGNED}};

/* Reads the header, a Python dictionary such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 5), }. */
typedef struct Reader {
    Scope *scope;
    const char *next, *end;
    NpyArray array;
} Reader;

static _Noreturn void refuse(const Reader *reader, const char *cause) {
    fail(reader->scope, EVT_ERROR_ARGUMENT, "'%s' %s", reader->array.label, cause);
}

static _Noreturn void refuse_header(const Reader *reader, const char *expected) {
    refuse(reader, scope_printf(reader->scope, "has a damaged .npy header: expected %s", expected));
}

static void skip_spaces(Reader *reader) {
    while (reader->next < reader->end && isspace((unsigned char)*reader->next))
        reader->next++;
}

static bool accept(Reader *reader, const char *word) {
    skip_spaces(reader);
    size_t length = strlen(word);
    bool found = (size_t)(reader->end - reader->next) >= length && memcmp(reader->next, word, length) == 0;
    reader->next += found ? length : 0;
    return found;
}

static void expect(Reader *reader, const char *word) {
    if (!accept(reader, word))
        refuse_header(reader, scope_printf(reader->scope, "'%s'", word));
}

/* After an item of a list that `closer` ends: whether another item follows. */
static bool list_continues(Reader *reader, const char *closer) {
    if (accept(reader, ","))
        return !accept(reader, closer);
    expect(reader, closer);
    return false;
}

static const char *read_string(Reader *reader) {
    if (!accept(reader, "'") && !accept(reader, "\""))
        refuse_header(reader, "a string");
    const char *begin = reader->next;
    while (reader->next < reader->end && *reader->next != begin[-1] && isprint((unsigned char)*reader->next))
        reader->next++;
    if (reader->next == reader->end || *reader->next != begin[-1])
        refuse_header(reader, "the end of a string");
    Text text = {reader->scope};
    text_append_bytes(&text, begin, (size_t)(reader->next++ - begin));
    return text_string(&text);
}

static int64_t read_extent(Reader *reader) {
    skip_spaces(reader);
    const char *begin = reader->next;
    int64_t extent = 0;
    while (reader->next < reader->end && isdigit((unsigned char)*reader->next)) {
        extent = 10 * extent + (*reader->next++ - '0');
        if (extent > TENSOR_MAX_ELEMENTS)
            refuse(reader, "is too large: it has an extent over 2^48");
    }
    if (reader->next == begin)
        refuse_header(reader, "an extent");
    accept(reader, "L"); // as Python 2 wrote long integers
    return extent;
}

static void read_shape(Reader *reader) {
    NpyArray *array = &reader->array;
    array->rank = 0;
    expect(reader, "(");
    for (bool more = !accept(reader, ")"); more; more = list_continues(reader, ")")) {
        if (array->rank == EVT_MAX_RANK)
            refuse(reader, scope_printf(reader->scope, "has more than %d dimensions, the limit", EVT_MAX_RANK));
        array->shape[array->rank++] = read_extent(reader);
    }
}

static void read_order(Reader *reader) {
    reader->array.fortran_order = accept(reader, "True");
    if (!reader->array.fortran_order && !accept(reader, "False"))
        refuse_header(reader, "True or False");
}

static const char *unreadable_contents(const char *code) {
    switch (*code) {
    case 'O':
        return "pickled Python objects";
    case 'c':
        return "complex numbers";
    case 'S':
    case 'U':
        return "strings";
    case 'M':
    case 'm':
        return "dates or times";
    default:
        return "a type that NumPy does not name, such as bf16 or fp8, which astype(numpy.float32) widens exactly";
    }
}

static void read_type(Reader *reader) {
    static const struct {
        const char *code;
        int bytes;
    } codes[] = {{"b1", 1}, {"i1", 1}, {"i2", 2}, {"i4", 4}, {"i8", 8}, {"u1", 1},  {"u2", 2},
                 {"u4", 4}, {"u8", 8}, {"f2", 2}, {"f4", 4}, {"f8", 8}, {"f16", 16}};
    if (accept(reader, "["))
        refuse(reader, "holds a structured array: save one of its fields");
    const char *descr = read_string(reader);
    const char *code = descr + (strspn(descr, "<>|=") == 1);
    for (int i = 0; i < COUNT_OF(codes); i++) {
        if (strcmp(code, codes[i].code) == 0) {
            reader->array.kind = (NpyKind)*code;
            reader->array.item_bytes = codes[i].bytes;
            reader->array.swapped = *descr == '>';
            return;
        }
    }
    refuse(reader, scope_printf(reader->scope, "holds '%.20s' (%s); only bools, integers and floats can be read", descr,
                                unreadable_contents(code)));
}

static void read_header(Reader *reader) {
    static const struct {
        const char *key;
        void (*read)(Reader *reader);
    } fields[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};
    unsigned seen = 0;
    expect(reader, "{");
    do {
        const char *key = read_string(reader);
        int field = 0;
        while (field < COUNT_OF(fields) && strcmp(key, fields[field].key) != 0)
            field++;
        if (field == COUNT_OF(fields))
            refuse_header(reader, "only the keys descr, fortran_order and shape");
        expect(reader, ":");
        fields[field].read(reader);
        seen |= 1U << field;
    } while (list_continues(reader, "}"));
    if (seen != (1U << COUNT_OF(fields)) - 1)
        refuse_header(reader, "the keys descr, fortran_order and shape");
    skip_spaces(reader);
    if (reader->next != reader->end)
        refuse_header(reader, "only spaces after '}'");
}

static void require_magic(const Reader *reader, const unsigned char *bytes, size_t size) {
    if (size == 0)
        refuse(reader, "is empty, not a .npy file");
    if (size >= 2 && memcmp(bytes, "PK", 2) == 0)
        refuse(reader, "is a zip archive (.npz or .pt), not a .npy file: write each array with numpy.save");
    if (bytes[0] == 0x80)
        refuse(reader, "is a Python pickle, not a .npy file: write the array with numpy.save");
    if (memcmp(bytes, magic, size < MAGIC_BYTES ? size : MAGIC_BYTES) != 0)
        refuse(reader, "is not a .npy file: write the array with numpy.save");
}

/* Points the reader at the header, which follows the magic, the version and its own little-endian length. */
static void find_header(Reader *reader, const unsigned char *bytes, size_t size) {
    const char *truncated = "is truncated: it ends inside its header";
    require_magic(reader, bytes, size);
    size_t length_begin = MAGIC_BYTES + VERSION_BYTES;
    if (size < length_begin)
        refuse(reader, truncated);
    int major = bytes[MAGIC_BYTES], minor = bytes[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        refuse(reader, scope_printf(reader->scope, "has .npy version %d.%d; 1.0 to 3.0 can be read", major, minor));
    size_t begin = length_begin + (major == 1 ? 2 : 4), length = 0;
    if (size < begin)
        refuse(reader, truncated);
    for (size_t at = begin; at > length_begin; at--)
        length = length << 8 | bytes[at - 1];
    if (size - begin < length)
        refuse(reader, truncated);
    reader->next = (const char *)bytes + begin;
    reader->end = reader->next + length;
}

static int64_t element_count(const NpyArray *array) {
    evt_tensor tensor = npy_describe(array, array->label);
    return tensor_count(&tensor);
}

static void require_data(const Reader *reader, size_t available) {
    const NpyArray *array = &reader->array;
    evt_tensor tensor = npy_describe(array, array->label);
    evt_error error;
    if (tensor_validate(&tensor, &error))
        fail_with(reader->scope, &error);
    size_t needed = (size_t)tensor_count(&tensor) * (size_t)array->item_bytes;
    if (available < needed)
        refuse(reader,
               scope_printf(reader->scope, "is truncated: %s of shape %s takes %zu bytes, and only %zu are there",
                            npy_type_name(reader->scope, array), extents_text(reader->scope, array->rank, array->shape),
                            needed, available));
}

NpyArray npy_parse(Scope *scope, const char *label, const void *bytes, size_t size) {
    Reader reader = {scope, .array.label = label};
    find_header(&reader, bytes, size);
    read_header(&reader);
    reader.array.data = (const unsigned char *)reader.end;
    require_data(&reader, size - (size_t)(reader.end - (const char *)bytes));
    return reader.array;
}

const char *npy_type_name(Scope *scope, const NpyArray *array) {
    return array->kind == NPY_BOOL ? "bool" : scope_printf(scope, "%c%d", array->kind, 8 * array->item_bytes);
}

/* EVT_TYPE_UNSET if we lack the array's type. */
static evt_type exact_type(const NpyArray *array) {
    for (int i = 0; i < COUNT_OF(shared_types); i++)
        if (shared_types[i].kind == array->kind && type_bits(shared_types[i].type) == 8 * array->item_bytes)
            return shared_types[i].type;
    return EVT_TYPE_UNSET;
}

evt_type npy_nearest_type(const NpyArray *array) {
    evt_type type = exact_type(array);
    if (type)
        return type;
    return array->kind == NPY_FLOAT ? EVT_F32 : array->item_bytes < 4 ? EVT_I32 : EVT_I64;
}

evt_tensor npy_describe(const NpyArray *array, const char *name) {
    evt_tensor tensor = {name, NULL, EVT_HOST, npy_nearest_type(array), array->rank};
    uint64_t stride = 1; // unsigned: an oversized shape wraps here, and npy_parse refuses it
    for (int step = 0; step < array->rank; step++) {
        int axis = array->fortran_order ? step : array->rank - 1 - step;
        tensor.shape[axis] = array->shape[axis];
        tensor.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)array->shape[axis];
    }
    return tensor;
}

/* An integer comes as an i64, unless that cannot hold it. *type says which. */
static Number load_element(const NpyArray *array, int64_t index, evt_type *type) {
    union {
        unsigned char bytes[16];
        uint64_t bits;
        float f32;
        double f64;
        long double extended;
    } item = {{0}};
    int size = array->item_bytes;
    for (int i = 0; i < size; i++)
        item.bytes[i] = array->data[index * size + (array->swapped ? size - 1 - i : i)];
    uint64_t sign = array->kind == NPY_SIGNED ? (uint64_t)1 << (8 * size - 1) : 0;
    *type = array->kind == NPY_SIGNED || (array->kind == NPY_UNSIGNED && item.bits <= INT64_MAX) ? EVT_I64 : EVT_F32;
    if (*type == EVT_I64)
        return (Number){.whole = (int64_t)((item.bits ^ sign) - sign)};
    if (array->kind != NPY_FLOAT)
        return (Number){array->kind == NPY_BOOL ? item.bits != 0 : (double)item.bits};
    if (size == 2)
        return number_read(EVT_F16, &(uint16_t){(uint16_t)item.bits}, 0);
    return (Number){size == 4 ? item.f32 : size == 8 ? item.f64 : (double)item.extended};
}

void *npy_convert(Scope *scope, const NpyArray *array, evt_type type) {
    // Bools are always converted, so that each byte is 0 or 1.
    if (type == exact_type(array) && type != EVT_BOOL && !array->swapped &&
        (uintptr_t)array->data % DATA_ALIGNMENT == 0)
        return (void *)array->data;
    if (type == EVT_E8M0 && exact_type(array) == EVT_U8)
        fail(scope, EVT_ERROR_ARGUMENT,
             "'%s' holds bytes, but a file of e8m0 holds the values, as floats; bind exponents as u8, and read them "
             "with unpack(x, e8m0)",
             array->label);
    int64_t count = element_count(array);
    void *converted = scope_allocate(scope, (size_t)(count * type_bits(type) + 7) / 8, 1);
    for (int64_t index = 0; index < count; index++) {
        evt_type from;
        Number value = load_element(array, index, &from);
        if (type != EVT_BOOL && !number_converts(type, from, value))
            fail(scope, EVT_ERROR_ARGUMENT, "'%s' holds the %s value %.*Lg, which does not fit %s", array->label,
                 npy_type_name(scope, array), array->kind == NPY_FLOAT ? 9 : 20,
                 from == EVT_I64 ? (long double)value.whole : value.real, type_name(type));
        number_write(type, converted, index, number_convert(type, from, value));
    }
    return converted;
}

/* 0 if NumPy lacks the type. */
static NpyKind kind_of(evt_type type) {
    for (int i = 0; i < COUNT_OF(shared_types); i++)
        if (shared_types[i].type == type)
            return shared_types[i].kind;
    return 0;
}

evt_type npy_widened_type(evt_type type) {
    if (kind_of(type))
        return type;
    return type_is_float(type) ? EVT_F32 : type_in_bytes(type);
}

static Text encode_header(Scope *scope, const evt_tensor *tensor, evt_type type) {
    int item_bytes = type_bits(type) / 8;
    const char *dictionary =
        scope_printf(scope, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': %s, }", item_bytes == 1 ? '|' : '<',
                     kind_of(type), item_bytes, extents_text(scope, tensor->rank, tensor->shape));
    int begin = MAGIC_BYTES + VERSION_BYTES + 2;
    int length = ((begin + (int)strlen(dictionary)) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - begin;
    Text header = {scope};
    text_append(&header, magic);
    text_append_bytes(&header, (unsigned char[]){1, 0, (unsigned char)length, (unsigned char)(length >> 8)}, 4);
    text_printf(&header, "%-*s\n", length - 1, dictionary);
    return header;
}

/* Writes a tensor that is not empty to `dense`, in C order. */
static void encode_elements(const evt_tensor *tensor, evt_type type, char *dense) {
    int64_t count = tensor_count(tensor), item_bytes = type_bits(type) / 8;
    int64_t width = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    int64_t stride = tensor->rank ? tensor->strides[tensor->rank - 1] : 1;
    for (int64_t row = 0; row < count; row += width) {
        int64_t offset = tensor_offset(tensor, row);
        if (type == tensor->type && stride == 1) {
            memcpy(dense + row * item_bytes, (const char *)tensor->data + offset * item_bytes,
                   (size_t)(width * item_bytes));
            continue;
        }
        for (int64_t column = 0; column < width; column++)
            number_write(type, dense, row + column, number_read(tensor->type, tensor->data, offset + column * stride));
    }
}

Text npy_encode(Scope *scope, const evt_tensor *tensor) {
    evt_type type = npy_widened_type(tensor->type);
    Text header = encode_header(scope, tensor, type);
    size_t length = header.length + (size_t)(tensor_count(tensor) * (type_bits(type) / 8));
    Text file = {scope, scope_allocate(scope, length + 1, 1), length, length + 1};
    memcpy(file.bytes, header.bytes, header.length);
    if (length > header.length)
        encode_elements(tensor, type, file.bytes + header.length);
    return file;
}
