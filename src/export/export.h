/* A program as a .c and a .h file that need only the CUDA driver. */
#pragma once

#include "frontend/frontend.h"
#include "plan/plan.h"

typedef struct ExportRequest {
    const char *name; // any text; what is an identifier in it begins the names of the functions
    const Program *program;
    Problem problem; // to be fastest for. Its types, ranks and layouts are those of every call
    const int *archs;
    int arch_count;
} ExportRequest;

typedef struct ExportFiles {
    const char *header, *source, *prefix;
    int variant_count, cubin_count;
} ExportFiles;

ExportFiles export_c(Scope *scope, const ExportRequest *request);

/* Whether the text is either file of an export, of any version. */
bool export_wrote(const char *text);
