#include "archive/npz.h"

#include "support/npy.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

enum {
    // The fixed parts of zip's records.
    LOCAL_BYTES = 30,
    ENTRY_BYTES = 46,
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    WIDE_END_BYTES = 56,

    WIDE_FIELDS_TAG = 1,
    FLAG_ENCRYPTED = 1,
    METHOD_STORED = 0,
    MOST_DEFLATION = 1032, // two bits for each 258 bytes
    MAX_DIRECTORY_BYTES = 32 << 20,
    CHUNK_BYTES = 1 << 20,
};

typedef struct Entry {
    int flags, method;
    uint32_t checksum;
    uint64_t full_size;
} Entry;

typedef struct Directory {
    uint64_t offset, size, count;
} Directory;

static _Noreturn void refuse_damage(Scope *scope, const char *label, const char *cause) {
    archive_refuse(scope, label, "is damaged: %s", cause);
}

static bool lies_within(uint64_t offset, uint64_t size, uint64_t end) { return offset <= end && size <= end - offset; }

static const char *read_record(Scope *scope, const OpenFile *file, uint64_t offset, size_t size, const char *magic) {
    Bytes record = file_read_part(scope, file, offset, size);
    if (record.size < size || memcmp(record.data, magic, 4) != 0)
        refuse_damage(scope, file->path, scope_printf(scope, "a zip header is missing at byte %" PRIu64, offset));
    return record.data;
}

/* The last record ends the file, but for a comment, and says where the directory is. */
static Directory find_directory(Scope *scope, const OpenFile *file) {
    uint64_t longest = LOCATOR_BYTES + END_BYTES + UINT16_MAX;
    Bytes tail = file_read_part(scope, file, file->size > longest ? file->size - longest : 0, longest);
    for (int64_t at = (int64_t)tail.size - END_BYTES; at >= 0; at--) {
        const char *end = tail.data + at;
        if (memcmp(end, "PK\5\6", 4) != 0 || at + END_BYTES + little_endian(end + 20, 2) > tail.size)
            continue;
        if (at < LOCATOR_BYTES || memcmp(end - LOCATOR_BYTES, "PK\6\7", 4) != 0)
            return (Directory){little_endian(end + 16, 4), little_endian(end + 12, 4), little_endian(end + 10, 2)};
        end = read_record(scope, file, little_endian(end - LOCATOR_BYTES + 8, 8), WIDE_END_BYTES, "PK\6\6");
        return (Directory){little_endian(end + 48, 8), little_endian(end + 40, 8), little_endian(end + 32, 8)};
    }
    archive_refuse(scope, file->path, "is truncated: it lacks the directory that ends a zip archive");
}

/* Each of the fields that is full has its true value in zip64's extra block, in this order. */
static void widen_fields(Scope *scope, const char *path, const char *extra, size_t size, uint64_t *const fields[3]) {
    const char *next = NULL, *end = NULL;
    for (size_t at = 0, length; at + 4 <= size && !next; at += 4 + length) {
        length = little_endian(extra + at + 2, 2);
        if (little_endian(extra + at, 2) == WIDE_FIELDS_TAG && at + 4 + length <= size) {
            next = extra + at + 4;
            end = next + length;
        }
    }
    for (int i = 0; i < 3; i++) {
        if (*fields[i] != UINT32_MAX)
            continue;
        if (!next || end - next < 8)
            refuse_damage(scope, path, "an entry of its directory lacks its zip64 sizes");
        *fields[i] = little_endian(next, 8);
        next += 8;
    }
}

/* Returns the bytes that the entry takes. Members that are no arrays are left out. */
static size_t add_member(Scope *scope, Archive *archive, const char *record, size_t available) {
    const char *path = archive->file.path;
    if (available < ENTRY_BYTES || memcmp(record, "PK\1\2", 4) != 0)
        refuse_damage(scope, path, "its directory lacks an entry");
    size_t name_size = little_endian(record + 28, 2), extra_size = little_endian(record + 30, 2);
    size_t size = ENTRY_BYTES + name_size + extra_size + little_endian(record + 32, 2);
    if (available < size)
        refuse_damage(scope, path, "its directory ends inside an entry");
    Entry entry = {(int)little_endian(record + 8, 2), (int)little_endian(record + 10, 2),
                   (uint32_t)little_endian(record + 16, 4), little_endian(record + 24, 4)};
    char *name = scope_printf(scope, "%.*s", (int)name_size, record + ENTRY_BYTES), *extension = strrchr(name, '.');
    Member member = {name, little_endian(record + 42, 4), little_endian(record + 20, 4)};
    widen_fields(scope, path, record + ENTRY_BYTES + name_size, extra_size,
                 (uint64_t *[]){&entry.full_size, &member.size, &member.offset});
    if (strstr(name, "/data.pkl"))
        archive_refuse(scope, path, "is a pickle from torch.save: save the tensors with safetensors.torch.save_file");
    if (extension && strcmp(extension, ".npy") == 0) {
        *extension = '\0';
        member.details = scope_copy(scope, &entry, 1, sizeof entry);
        PUSH(scope, archive->members, member);
    }
    return size;
}

static void end_inflating(void *stream) { inflateEnd(stream); }

/* The first `size` bytes of a deflated member, whose data starts at its offset. */
static Bytes inflate_start(Scope *scope, const OpenFile *file, Member member, uint64_t size, const char *label) {
    Bytes full = {scope_allocate(scope, size + 1, 1), size};
    Scope *inflating = scope_child(scope), *chunk_scope = NULL;
    z_stream *stream = NEW(inflating, z_stream, 1);
    int status = inflateInit2(stream, -MAX_WBITS);
    scope_defer(inflating, end_inflating, stream);
    while (status == Z_OK && stream->total_out < size) {
        if (stream->avail_in == 0) {
            uint64_t unread = member.size - stream->total_in;
            scope_destroy(chunk_scope);
            chunk_scope = scope_child(inflating);
            Bytes chunk = file_read_part(chunk_scope, file, member.offset + stream->total_in,
                                         unread < CHUNK_BYTES ? unread : CHUNK_BYTES);
            stream->next_in = (Bytef *)chunk.data;
            stream->avail_in = (uInt)chunk.size;
        }
        uint64_t wanted = size - stream->total_out;
        stream->next_out = (Bytef *)full.data + stream->total_out;
        stream->avail_out = wanted < CHUNK_BYTES ? (uInt)wanted : CHUNK_BYTES;
        status = inflate(stream, Z_NO_FLUSH);
    }
    if (status == Z_MEM_ERROR)
        fail(scope, EVT_ERROR_MEMORY, "out of memory");
    if (stream->total_out < size)
        refuse_damage(scope, label, stream->msg ? stream->msg : "its compressed data ends early");
    scope_destroy(inflating);
    return full;
}

static Bytes read_start(Scope *scope, const OpenFile *file, Member member, uint64_t size, const char *label) {
    const Entry *entry = member.details;
    size = size < entry->full_size ? size : entry->full_size;
    return entry->method == METHOD_STORED ? file_read_part(scope, file, member.offset, size)
                                          : inflate_start(scope, file, member, size, label);
}

/* The member, with the offset of its data for that of its header. */
static Member locate_data(Scope *scope, const OpenFile *file, Member member, const char *label) {
    const Entry *entry = member.details;
    if (entry->flags & FLAG_ENCRYPTED)
        archive_refuse(scope, label, "is encrypted");
    if (entry->method != METHOD_STORED && entry->method != Z_DEFLATED)
        archive_refuse(scope, label, "is compressed by zip's method %d; only deflate, which NumPy uses, can be read",
                       entry->method);
    const char *local = read_record(scope, file, member.offset, LOCAL_BYTES, "PK\3\4");
    member.offset += LOCAL_BYTES + little_endian(local + 26, 2) + little_endian(local + 28, 2);
    if (!lies_within(member.offset, member.size, file->size))
        refuse_damage(scope, label, "it reaches past the end of the file");
    if (entry->method == METHOD_STORED ? entry->full_size != member.size
                                       : entry->full_size / MOST_DEFLATION > member.size)
        archive_refuse(scope, label, "is damaged: its %" PRIu64 " bytes cannot hold the %" PRIu64 " that it claims",
                       member.size, entry->full_size);
    return member;
}

/* The array's header is judged first, so that no memory goes to a size that only the directory claims. */
static StoredArray read_member(Scope *scope, const Archive *archive, const Member *listed, const char *label) {
    const Entry *entry = listed->details;
    Member member = locate_data(scope, &archive->file, *listed, label);
    Bytes head = read_start(scope, &archive->file, member, NPY_MAX_HEADER_BYTES, label);
    NpyHeader header = npy_parse_header(scope, label, head.data, entry->full_size);
    if (header.begin + header.size != entry->full_size)
        refuse_damage(scope, label, "it is longer than its array");
    Bytes whole = read_start(scope, &archive->file, member, entry->full_size, label);
    if (crc32_z(0, (Bytef *)whole.data, whole.size) != entry->checksum)
        refuse_damage(scope, label, "its checksum is wrong");
    header.array.data = (unsigned char *)whole.data + header.begin;
    return header.array;
}

void npz_open(Scope *scope, Archive *archive) {
    const OpenFile *file = &archive->file;
    Directory directory = find_directory(scope, file);
    if (!lies_within(directory.offset, directory.size, file->size))
        refuse_damage(scope, file->path, "its directory reaches past the end of the file");
    if (directory.size > MAX_DIRECTORY_BYTES)
        archive_refuse(scope, file->path, "has a directory of %" PRIu64 " bytes; the limit is %d", directory.size,
                       MAX_DIRECTORY_BYTES);
    Bytes entries = file_read_part(scope, file, directory.offset, directory.size);
    size_t at = 0;
    for (uint64_t i = 0; i < directory.count; i++)
        at += add_member(scope, archive, entries.data + at, entries.size - at);
    archive->read = read_member;
}
