/* Files in, whole or in part, and files out that appear complete or not at all. The path "-" is standard input or
 * output. Failures are EVT_ERROR_ARGUMENT, and name the path and the cause. */
#pragma once

#include "support/text.h"

typedef struct Bytes {
    char *data; // aligned to 16 bytes, and followed by a zero byte
    size_t size;
} Bytes;

/* Refuses a file of more than `limit` bytes, without reading on. */
Bytes file_read(Scope *scope, const char *path, size_t limit);

/* A file to read parts of, while its scope lasts. */
typedef struct OpenFile {
    const char *path;
    uint64_t size;
    const char *contents; // of what cannot be read in part, such as a pipe; else NULL
    int descriptor;
} OpenFile;

OpenFile file_open(Scope *scope, const char *path);

/* Gives fewer bytes only where file->size ends them. */
Bytes file_read_part(Scope *scope, const OpenFile *file, uint64_t offset, uint64_t size);

typedef struct StagedFile StagedFile;

/* Files that are to appear together. Start from `StagedFiles files = {scope};`. If the scope is destroyed before the
 * commit, every path is left as it was. */
typedef struct StagedFiles {
    Scope *scope;
    LIST(StagedFile *) list;
} StagedFiles;

/* Starts the new contents of `path`. A symbolic link is followed, and a file that is replaced keeps its permissions.
 * What is meant for a pipe or a device waits in memory. Refuses a file that is staged already. */
StagedFile *files_stage(StagedFiles *files, const char *path);
void file_append(StagedFile *file, const void *data, size_t size);
void files_commit(StagedFiles *files);

/* Stages, fills and commits one file. */
void file_write(Scope *scope, const char *path, const void *data, size_t size);

/* Whether writing `path` would change the file that reading `source` reads, by any of its names. */
bool file_would_replace(const char *path, const char *source);

/* Makes the folders that `path` lies in, for this user alone. Trouble shows when the file is written. */
void folders_create_above(Scope *scope, const char *path);

/* Fails as files_stage would, so that a long computation need not run first. Leaves nothing behind. */
void file_require_writable(Scope *scope, const char *path);
