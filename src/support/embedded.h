/* Source files that the build copies into the library; see evtc_embed in cmake/Embed.cmake. */
#pragma once

#include <stddef.h>

/* A table of these ends with a NULL path. */
typedef struct EmbeddedFile {
    const char *path; // relative to the embedded folder
    const char *text;
    size_t length;
} EmbeddedFile;

/* `source`, with each file that it includes written out in place: once, or for a .def table every time. A quoted
 * include of any other file is dropped. */
struct Scope;
const char *embedded_expand(struct Scope *scope, const EmbeddedFile *files, const char *source);
