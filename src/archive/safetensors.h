/* The .safetensors format: the length of a JSON header, the header, and every tensor's bytes with no gaps. */
#pragma once

#include "archive/archive.h"

#define SAFETENSORS_EXTENSION ".safetensors"

bool safetensors_is_named(const char *path);

/* Each lists the members of an archive that has only its file. An index says which file beside it has each tensor. */
void safetensors_open(Scope *scope, Archive *archive);
void safetensors_open_index(Scope *scope, Archive *archive);

/* Fails unless the format lets a tensor have that name. */
void safetensors_require_name(Scope *scope, const char *name);

/* Sends a file's bytes to `append`, piece by piece. The tensors are on the host, with any strides and distinct names.
 * Those of i4 and u4, and of e2m1 with rows of odd length, are widened. */
void safetensors_encode(Scope *scope, const evt_tensor *tensors, int count,
                        void (*append)(void *file, const void *data, size_t size), void *file);
