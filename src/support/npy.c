#include "support/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const char magic[] = NPY_MAGIC;
enum { MAGIC_BYTES = sizeof magic - 1, VERSION_BYTES = 2, HEADER_ALIGNMENT = 64 };

// NumPy's own types, and then how it saves those of the package ml_dtypes. Only e5m2 claims to be a float, and only
// bf16 has two bytes.
static const StoredType types[] = {
    {STORED_BOOL, 8, EVT_BOOL},   {STORED_SIGNED, 8, EVT_I8},   {STORED_SIGNED, 16},
    {STORED_SIGNED, 32, EVT_I32}, {STORED_SIGNED, 64, EVT_I64}, {STORED_UNSIGNED, 8, EVT_U8},
    {STORED_UNSIGNED, 16},        {STORED_UNSIGNED, 32},        {STORED_UNSIGNED, 64},
    {STORED_FLOAT, 16, EVT_F16},  {STORED_FLOAT, 32, EVT_F32},  {STORED_FLOAT, 64},
    {STORED_FLOAT, 128},          {STORED_FLOAT, 8, EVT_E5M2},  {STORED_OPAQUE, 16, EVT_BF16},
    {STORED_OPAQUE, 8},
};

/* Reads the header, a Python dictionary such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 5), }. */
typedef struct Reader {
    Scope *scope;
    const char *next, *end;
    StoredArray array;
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
    StoredArray *array = &reader->array;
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
        return "a type that NumPy does not name";
    }
}

static const char *type_code(Scope *scope, StoredType type) {
    return scope_printf(scope, "%c%d", type.kind, type.bits / 8);
}

static void read_type(Reader *reader) {
    if (accept(reader, "["))
        refuse(reader, "holds a structured array: save one of its fields");
    const char *descr = read_string(reader);
    const char *code = descr + (strspn(descr, "<>|=") == 1);
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(code, type_code(reader->scope, types[i])) == 0) {
            reader->array.type = types[i];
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

/* Points the reader at the header, which follows the magic, the version and its own little-endian length. */
static void find_header(Reader *reader, const unsigned char *bytes, uint64_t size) {
    const char *truncated = "is truncated: it ends inside its header";
    if (memcmp(bytes, magic, size < MAGIC_BYTES ? size : MAGIC_BYTES) != 0)
        refuse(reader, "is not a .npy file");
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
    if (begin + length > NPY_MAX_HEADER_BYTES)
        refuse(reader, scope_printf(reader->scope, "has an oversized header: %zu bytes, and the limit is %d",
                                    begin + length, NPY_MAX_HEADER_BYTES));
    if (size - begin < length)
        refuse(reader, truncated);
    reader->next = (const char *)bytes + begin;
    reader->end = reader->next + length;
}

NpyHeader npy_parse_header(Scope *scope, const char *label, const void *head, uint64_t file_size) {
    Reader reader = {scope, .array.label = label};
    find_header(&reader, head, file_size);
    read_header(&reader);
    const StoredArray *array = &reader.array;
    NpyHeader header = {*array, (uint64_t)(reader.end - (const char *)head), stored_bytes(scope, array)};
    if (file_size - header.begin < header.size)
        refuse(&reader,
               scope_printf(scope,
                            "is truncated: %s of shape %s takes %" PRIu64 " bytes, and only %" PRIu64 " are there",
                            stored_type_name(scope, array), extents_text(scope, array->rank, array->shape), header.size,
                            file_size - header.begin));
    return header;
}

/* One that NumPy reads by itself, and that has all the values of `type`. */
static StoredType written_type(evt_type type) {
    evt_type wide = !type_is_float(type) ? type_in_bytes(type) : type == EVT_F16 ? EVT_F16 : EVT_F32;
    const StoredType *found = types;
    while (found->own != wide)
        found++;
    return *found;
}

static Text encode_header(Scope *scope, const evt_tensor *tensor, StoredType type) {
    const char *dictionary =
        scope_printf(scope, "{'descr': '%c%s', 'fortran_order': False, 'shape': %s, }", type.bits == 8 ? '|' : '<',
                     type_code(scope, type), extents_text(scope, tensor->rank, tensor->shape));
    int begin = MAGIC_BYTES + VERSION_BYTES + 2;
    int length = ((begin + (int)strlen(dictionary)) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - begin;
    Text header = {scope};
    text_append(&header, magic);
    text_append_bytes(&header, (unsigned char[]){1, 0, (unsigned char)length, (unsigned char)(length >> 8)}, 4);
    text_printf(&header, "%-*s\n", length - 1, dictionary);
    return header;
}

Text npy_encode(Scope *scope, const evt_tensor *tensor) {
    StoredType type = written_type(tensor->type);
    Text header = encode_header(scope, tensor, type);
    size_t length = header.length + (size_t)(tensor_count(tensor) * (type.bits / 8));
    Text file = {scope, scope_allocate(scope, length + 1, 1), length, length + 1};
    memcpy(file.bytes, header.bytes, header.length);
    stored_encode(tensor, type.own, file.bytes + header.length);
    return file;
}
