/* Files of tensors as users have them: .npy, .npz, .safetensors, and the index of a checkpoint in shards. Opening reads
 * only the table of contents, and a tensor is read without the rest. Failures name the file and the cause. */
#pragma once

#include "support/file.h"
#include "support/stored.h"

/* Where one tensor lies. */
typedef struct Member {
    const char *name;
    uint64_t offset, size; // in the file
    const void *details;   // the format's own
} Member;

typedef struct Archive {
    OpenFile file;
    bool has_names; // a .npy file has one member, without a name
    LIST(Member) members;
    StoredArray (*read)(Scope *scope, const struct Archive *archive, const Member *member, const char *label);
} Archive;

/* Tells the format by the contents. */
Archive archive_open(Scope *scope, OpenFile file);

/* NULL if there is none. */
const Member *archive_find(const Archive *archive, const char *name);

/* Fails with the names that come nearest. */
const Member *archive_require(Scope *scope, const Archive *archive, const char *name);

StoredArray archive_read(Scope *scope, const Archive *archive, const Member *member);

/* For the formats. */
_Noreturn void archive_refuse(Scope *scope, const char *label, const char *format, ...) PRINTF_LIKE(3);
uint64_t little_endian(const void *bytes, int count);

/* Text from a file, made fit for a message: short, and without control characters. */
const char *printable(Scope *scope, const char *text);
