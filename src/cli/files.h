/* The tensors that --in and --against name: FILE, or FILE:TENSOR. */
#pragma once

#include "archive/archive.h"
#include "cli/report.h"
#include "cli/settings.h"

/* Each is opened once, so that a pipe may give several tensors. */
typedef struct InputFiles {
    Scope *scope;
    LIST(const Archive *) opened;
} InputFiles;

/* A tensor in a file, not yet read. */
typedef struct Filed {
    const char *name; // that it is bound to
    const Archive *archive;
    const Member *member;
} Filed;
typedef LIST(Filed) FiledList;

/* Without TENSOR, it is the one with the binding's name, or else the only one. */
Filed filed_locate(InputFiles *files, Binding binding);

/* For each binding of a WHOLE_FILE, the file's tensors that have one of `names` and no binding of their own. Fails if a
 * file has none of the names, or if two files have the same. */
FiledList filed_in_whole_files(InputFiles *files, const char *option, const Bindings *bindings,
                               const char *const *names, int count);

/* `asked` is the type that the tensor is to have, if that is known. Notes a type that the file does not record. */
StoredArray filed_read(Scope *scope, Report *report, Filed filed, evt_type asked);
