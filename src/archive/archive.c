#include "archive/archive.h"

#include "archive/npz.h"
#include "archive/safetensors.h"
#include "support/npy.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { SNIFFED_BYTES = 64, LONGEST_SHOWN = 160, NAMES_SHOWN = 6 };

_Noreturn void archive_refuse(Scope *scope, const char *label, const char *format, ...) {
    Text cause = {scope};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&cause, format, arguments);
    va_end(arguments);
    fail(scope, EVT_ERROR_ARGUMENT, "'%s' %s", label, text_string(&cause));
}

uint64_t little_endian(const void *bytes, int count) {
    uint64_t value = 0;
    while (count--)
        value = value << 8 | ((const unsigned char *)bytes)[count];
    return value;
}

const char *printable(Scope *scope, const char *text) {
    char *shown = scope_printf(scope, "%.*s%s", LONGEST_SHOWN, text, strlen(text) > LONGEST_SHOWN ? "..." : "");
    for (char *letter = shown; *letter; letter++)
        if (iscntrl((unsigned char)*letter))
            *letter = '?';
    return shown;
}

static StoredArray read_npy(Scope *scope, const Archive *archive, const Member *member, const char *label) {
    Bytes head = file_read_part(scope, &archive->file, 0, NPY_MAX_HEADER_BYTES);
    NpyHeader header = npy_parse_header(scope, label, head.data, member->size);
    header.array.data = (unsigned char *)file_read_part(scope, &archive->file, header.begin, header.size).data;
    return header.array;
}

static bool begins_with(Bytes head, const char *magic) { return strncmp(head.data, magic, strlen(magic)) == 0; }

static _Noreturn void refuse_other_format(Scope *scope, const char *path, Bytes head) {
    static const struct {
        const char *magic, *is;
    } formats[] = {
        {"version https://git-lfs", "is a Git LFS pointer, not the file itself: fetch that with git lfs pull"},
        {"GGUF", "is a GGUF file, which cannot be read: convert it to .safetensors"},
        {"\x80", "is a Python pickle: save the tensors with NumPy or safetensors"},
    };
    if (head.size == 0)
        archive_refuse(scope, path, "is empty");
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (begins_with(head, formats[i].magic))
            archive_refuse(scope, path, "%s", formats[i].is);
    archive_refuse(scope, path, "is not a .npy, .npz or .safetensors file");
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const Member *)left)->name, ((const Member *)right)->name);
}

static void sort_members(Scope *scope, const Archive *archive) {
    Member *members = archive->members.items;
    if (archive->members.count == 0)
        archive_refuse(scope, archive->file.path, "holds no tensors");
    qsort(members, (size_t)archive->members.count, sizeof *members, compare_names);
    for (int i = 1; i < archive->members.count; i++)
        if (strcmp(members[i - 1].name, members[i].name) == 0)
            archive_refuse(scope, archive->file.path, "has two tensors named '%s'", printable(scope, members[i].name));
}

/* Safetensors has no magic, so its length may begin like any text; but it has zero bytes, as no text does. */
static bool is_text(Bytes head) { return strlen(head.data) == head.size; }

Archive archive_open(Scope *scope, OpenFile file) {
    Archive archive = {file, .has_names = true};
    Bytes head = file_read_part(scope, &file, 0, SNIFFED_BYTES);
    if (head.size && strncmp(head.data, NPY_MAGIC, head.size < 6 ? head.size : 6) == 0) {
        archive = (Archive){file, .read = read_npy};
        PUSH(scope, archive.members, (Member){"", .size = file.size});
    } else if (begins_with(head, "PK\3\4") || begins_with(head, "PK\5\6")) {
        npz_open(scope, &archive);
    } else if (is_text(head) && head.data[strspn(head.data, " \t\r\n")] == '{') {
        safetensors_open_index(scope, &archive);
    } else if (!is_text(head) && (safetensors_is_named(file.path) || (head.size > 8 && head.data[8] == '{'))) {
        safetensors_open(scope, &archive);
    } else {
        refuse_other_format(scope, file.path, head);
    }
    sort_members(scope, &archive);
    return archive;
}

const Member *archive_find(const Archive *archive, const char *name) {
    return bsearch(&(Member){name}, archive->members.items, (size_t)archive->members.count, sizeof(Member),
                   compare_names);
}

/* The letters that two names share at their starts and at their ends. A checkpoint's names are long paths, which
 * people get wrong by a whole part. */
static size_t likeness(const char *left, const char *right) {
    size_t left_length = strlen(left), right_length = strlen(right), start = 0, end = 0;
    size_t shorter = left_length < right_length ? left_length : right_length;
    while (start < shorter && left[start] == right[start])
        start++;
    while (start + end < shorter && left[left_length - 1 - end] == right[right_length - 1 - end])
        end++;
    return start + end;
}

const Member *archive_require(Scope *scope, const Archive *archive, const char *name) {
    const Member *found = archive_find(archive, name), *members = archive->members.items;
    if (!archive->has_names)
        archive_refuse(scope, archive->file.path, "is a .npy file, whose one array has no name: leave out ':%s'", name);
    if (found)
        return found;
    int count = archive->members.count;
    bool *is_shown = NEW(scope, bool, count);
    Text names = {scope};
    for (int shown = 0; shown < count && shown < NAMES_SHOWN; shown++) {
        int best = -1;
        for (int i = 0; i < count; i++)
            if (!is_shown[i] && (best < 0 || likeness(name, members[i].name) > likeness(name, members[best].name)))
                best = i;
        is_shown[best] = true;
        text_printf(&names, "%s'%s'", shown ? ", " : "", printable(scope, members[best].name));
    }
    archive_refuse(scope, archive->file.path, "has no tensor '%s'; %s %s", printable(scope, name),
                   count > NAMES_SHOWN ? scope_printf(scope, "the nearest of its %d are", count) : "it has",
                   text_string(&names));
}

StoredArray archive_read(Scope *scope, const Archive *archive, const Member *member) {
    const char *path = archive->file.path;
    return archive->read(scope, archive, member,
                         archive->has_names ? scope_printf(scope, "%s:%s", path, printable(scope, member->name))
                                            : path);
}
