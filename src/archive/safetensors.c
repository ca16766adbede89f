#include "archive/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

// The limits have room for some 200,000 tensors.
enum { LENGTH_BYTES = 8, MAX_JSON_BYTES = 32 << 20, MAX_JSON_VALUES = 1 << 21 };

static const char metadata_key[] = "__metadata__";

static const struct {
    const char *name;
    StoredType type;
} dtypes[] = {
    {"F64", {STORED_FLOAT, 64}},
    {"F32", {STORED_FLOAT, 32, EVT_F32}},
    {"F16", {STORED_FLOAT, 16, EVT_F16}},
    {"BF16", {STORED_FLOAT, 16, EVT_BF16}},
    {"F8_E4M3", {STORED_FLOAT, 8, EVT_E4M3}},
    {"F8_E5M2", {STORED_FLOAT, 8, EVT_E5M2}},
    {"F8_E8M0", {STORED_FLOAT, 8, EVT_E8M0}},
    {"F4", {STORED_FLOAT, 4, EVT_E2M1}},
    {"I64", {STORED_SIGNED, 64, EVT_I64}},
    {"I32", {STORED_SIGNED, 32, EVT_I32}},
    {"I16", {STORED_SIGNED, 16}},
    {"I8", {STORED_SIGNED, 8, EVT_I8}},
    {"U64", {STORED_UNSIGNED, 64}},
    {"U32", {STORED_UNSIGNED, 32}},
    {"U16", {STORED_UNSIGNED, 16}},
    {"U8", {STORED_UNSIGNED, 8, EVT_U8}},
    {"BOOL", {STORED_BOOL, 8, EVT_BOOL}},
};

bool safetensors_is_named(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && strcmp(extension, SAFETENSORS_EXTENSION) == 0;
}

static void release_json(void *value) { json_decref(value); }

/* Has the scope release it. */
static json_t *kept(Scope *scope, json_t *value) {
    scope_defer(scope, release_json, value);
    return value;
}

/* No fewer than there are. Values are what parsing spends time and memory on, and a byte or two can make one. */
static size_t count_values(Bytes json) {
    size_t count = 0;
    for (size_t i = 0; i < json.size; i++)
        count += json.data[i] == ',' || json.data[i] == '[' || json.data[i] == '{';
    return count;
}

/* `part` is what messages call it. */
static json_t *read_object(Scope *scope, const OpenFile *file, uint64_t offset, uint64_t size, const char *part) {
    if (size > MAX_JSON_BYTES)
        archive_refuse(scope, file->path, "has an oversized %s: %" PRIu64 " bytes, and the limit is %d", part, size,
                       MAX_JSON_BYTES);
    Bytes text = file_read_part(scope, file, offset, size);
    if (text.size < size)
        archive_refuse(scope, file->path, "is truncated: it ends inside its %s", part);
    if (count_values(text) > MAX_JSON_VALUES)
        archive_refuse(scope, file->path, "has an oversized %s: it holds over %d values", part, MAX_JSON_VALUES);
    json_error_t error;
    json_t *object = kept(scope, json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error));
    if (!object)
        archive_refuse(scope, file->path, "has a damaged %s: %s, at byte %" PRIu64, part, printable(scope, error.text),
                       offset + (uint64_t)error.position);
    if (!json_is_object(object))
        archive_refuse(scope, file->path, "has a damaged %s: it is no JSON object", part);
    return object;
}

static StoredType read_type(Scope *scope, const json_t *entry, const char *label) {
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        if (strcmp(dtype, dtypes[i].name) == 0)
            return dtypes[i].type;
    archive_refuse(scope, label, "holds %s, a type that cannot be read", printable(scope, dtype));
}

static StoredArray read_member(Scope *scope, const Archive *archive, const Member *member, const char *label) {
    StoredArray array = {label, read_type(scope, member->details, label)};
    const json_t *shape = json_object_get(member->details, "shape");
    if (json_array_size(shape) > EVT_MAX_RANK)
        archive_refuse(scope, label, "has more than %d dimensions, the limit", EVT_MAX_RANK);
    for (; array.rank < (int)json_array_size(shape); array.rank++) {
        const json_t *extent = json_array_get(shape, (size_t)array.rank);
        if (!json_is_integer(extent))
            archive_refuse(scope, label, "has a shape that is not all whole numbers");
        array.shape[array.rank] = json_integer_value(extent);
    }
    uint64_t size = stored_bytes(scope, &array);
    if (size != member->size)
        archive_refuse(scope, label, "is damaged: %s of shape %s takes %" PRIu64 " bytes, but it has %" PRIu64,
                       stored_type_name(scope, &array), extents_text(scope, array.rank, array.shape), size,
                       member->size);
    array.data = (unsigned char *)file_read_part(scope, &archive->file, member->offset, size).data;
    return array;
}

static Member list_member(Scope *scope, const char *path, const char *name, json_t *entry, uint64_t data_begin) {
    const char *dtype;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(entry, "{ss so s[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets", &begin, &end) != 0 ||
        !json_is_array(shape) || begin < 0 || end < begin)
        archive_refuse(scope, path, "has a damaged header: '%s' needs a dtype, a shape and two rising data_offsets",
                       printable(scope, name));
    return (Member){name, data_begin + (uint64_t)begin, (uint64_t)(end - begin), entry};
}

static int compare_places(const void *left, const void *right) {
    const Member *first = left, *second = right;
    if (first->offset != second->offset)
        return first->offset < second->offset ? -1 : 1;
    return (first->size > second->size) - (first->size < second->size);
}

/* The format has no checksum. This rule of it is what shows a wrong length or offset, which would shift the data. */
static void require_no_gaps(Scope *scope, const Archive *archive, uint64_t data_begin) {
    const OpenFile *file = &archive->file;
    Member *members = archive->members.items;
    uint64_t end = data_begin;
    if (archive->members.count)
        qsort(members, (size_t)archive->members.count, sizeof *members, compare_places);
    for (int i = 0; i < archive->members.count; end += members[i++].size)
        if (members[i].offset != end)
            archive_refuse(scope, file->path, "has a damaged header: '%s' %s", printable(scope, members[i].name),
                           members[i].offset < end ? "overlaps another tensor" : "follows a gap");
    if (end != file->size)
        archive_refuse(scope, file->path, "is %s: its header describes %" PRIu64 " bytes, and it has %" PRIu64,
                       end > file->size ? "truncated" : "damaged", end, file->size);
}

void safetensors_open(Scope *scope, Archive *archive) {
    const OpenFile *file = &archive->file;
    Bytes length = file_read_part(scope, file, 0, LENGTH_BYTES);
    if (length.size < LENGTH_BYTES)
        archive_refuse(scope, file->path, "is truncated: it ends inside its header");
    uint64_t size = little_endian(length.data, LENGTH_BYTES);
    json_t *header = read_object(scope, file, LENGTH_BYTES, size, "header"), *entry;
    const char *name;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, metadata_key) != 0)
            PUSH(scope, archive->members, list_member(scope, file->path, name, entry, LENGTH_BYTES + size));
    }
    require_no_gaps(scope, archive, LENGTH_BYTES + size);
    archive->read = read_member;
}

static StoredArray read_from_shard(Scope *scope, const Archive *index, const Member *member, const char *label) {
    const char *shard = member->details, *path = index->file.path, *slash = strrchr(path, '/');
    if (!safetensors_is_named(shard) || strchr(shard, '/'))
        archive_refuse(scope, label, "is said to be in '%s', which is not a .safetensors file beside the index",
                       printable(scope, shard));
    path = scope_printf(scope, "%.*s%s", slash ? (int)(slash - path) + 1 : 0, path, shard);
    Archive archive = archive_open(scope, file_open(scope, path));
    if (archive.read != read_member)
        archive_refuse(scope, path, "is not a .safetensors file");
    return archive_read(scope, &archive, archive_require(scope, &archive, member->name));
}

void safetensors_open_index(Scope *scope, Archive *archive) {
    const OpenFile *file = &archive->file;
    json_t *shards = json_object_get(read_object(scope, file, 0, file->size, "index"), "weight_map"), *shard;
    if (!json_is_object(shards))
        archive_refuse(scope, file->path, "is JSON, but not a checkpoint's index: it has no weight_map");
    const char *name;
    json_object_foreach(shards, name, shard) {
        if (!json_is_string(shard))
            archive_refuse(scope, file->path, "has a damaged index: it names no file for '%s'", printable(scope, name));
        PUSH(scope, archive->members, (Member){name, .details = json_string_value(shard)});
    }
    archive->read = read_from_shard;
}

void safetensors_require_name(Scope *scope, const char *name) {
    if (strcmp(name, metadata_key) == 0 || !kept(scope, json_string(name)))
        fail(scope, EVT_ERROR_ARGUMENT, "a tensor of a .safetensors file cannot be named '%s': that is %s", name,
             strcmp(name, metadata_key) == 0 ? "reserved" : "not UTF-8");
}

static evt_type written_type(const evt_tensor *tensor) {
    bool fills_bytes = tensor->rank && tensor->shape[tensor->rank - 1] % 2 == 0;
    return tensor->type == EVT_E2M1 && fills_bytes ? EVT_E2M1 : type_in_bytes(type_stored(tensor->type));
}

static size_t written_size(const evt_tensor *tensor) {
    return (size_t)(tensor_count(tensor) * type_bits(written_type(tensor)) / 8);
}

/* The widest types come first, so that every element is aligned. */
static int compare_for_writing(const void *left, const void *right) {
    int wider = type_bits(written_type(right)) - type_bits(written_type(left));
    return wider ? wider : strcmp(((const evt_tensor *)left)->name, ((const evt_tensor *)right)->name);
}

static json_t *entry_json(const evt_tensor *tensor, json_int_t begin) {
    int row = 0;
    while (dtypes[row].type.own != written_type(tensor))
        row++;
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->rank; axis++)
        json_array_append_new(shape, json_integer(tensor->shape[axis]));
    return json_pack("{ss so s[II]}", "dtype", dtypes[row].name, "shape", shape, "data_offsets", begin,
                     begin + (json_int_t)written_size(tensor));
}

/* With its length, and padded with spaces to a multiple of that length's size. */
static Bytes encode_header(Scope *scope, const evt_tensor *tensors, int count) {
    json_t *entries = kept(scope, json_object());
    json_int_t begin = 0;
    for (int i = 0; i < count; begin += (json_int_t)written_size(&tensors[i++]))
        json_object_set_new(entries, tensors[i].name, entry_json(&tensors[i], begin));
    size_t length = json_dumpb(entries, NULL, 0, JSON_COMPACT);
    size_t padded = (length + LENGTH_BYTES - 1) / LENGTH_BYTES * LENGTH_BYTES;
    Bytes header = {scope_allocate(scope, LENGTH_BYTES + padded + 1, 1), LENGTH_BYTES + padded};
    for (int i = 0; i < LENGTH_BYTES; i++)
        header.data[i] = (char)(padded >> 8 * i);
    memset(header.data + LENGTH_BYTES, ' ', padded);
    json_dumpb(entries, header.data + LENGTH_BYTES, length, JSON_COMPACT);
    return header;
}

void safetensors_encode(Scope *scope, const evt_tensor *tensors, int count,
                        void (*append)(void *file, const void *data, size_t size), void *file) {
    evt_tensor *ordered = scope_copy(scope, tensors, (size_t)count, sizeof *tensors);
    qsort(ordered, (size_t)count, sizeof *ordered, compare_for_writing);
    Bytes header = encode_header(scope, ordered, count);
    append(file, header.data, header.size);
    for (const evt_tensor *tensor = ordered; tensor < ordered + count; tensor++) {
        Scope *encoding = scope_child(scope);
        void *dense = scope_allocate(encoding, written_size(tensor), 1);
        stored_encode(tensor, written_type(tensor), dense);
        append(file, dense, written_size(tensor));
        scope_destroy(encoding);
    }
}
