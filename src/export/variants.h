/* Which plans an export holds, and how they are written. */
#pragma once

#include "export/export.h"
#include "support/text.h"

typedef struct ExportVariant {
    const Plan *plan;
    const evt_tensor *arguments; // as planned
    bool is_tuned;
    int cubin;               // its number, or -1 if there is no kernel
    const char **conditions; // by guard
} ExportVariant;
typedef LIST(ExportVariant) ExportVariants;

/* Appends the plan for the problem itself, some that are tuned for other sizes, and then enough general ones that
 * every problem of a broad sample has one. */
void variants_add(Scope *scope, const ExportRequest *request, int arch, ExportVariants *variants);

/* A name as it may stand in a C string or comment. */
const char *c_escaped(Scope *scope, const char *name);

/* Each of the plan's sizes as an expression of the tensors, such as "A.shape[1] % 8", by step. */
const char **size_texts(Scope *scope, const Plan *plan);
const char **condition_texts(Scope *scope, const Plan *plan);

void write_cubin(Text *out, int number, const void *cubin, size_t size);

/* The initialiser of an ExportedVariant. */
void write_variant(Text *out, const ExportVariant *variant);
