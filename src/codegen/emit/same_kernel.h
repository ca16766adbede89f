/* A program that repeats a step repeats its kernels, each on other buffers. One compiled kernel then serves them all.
 */
#pragma once

#include "support/text.h"

/* A kernel's text with its own name, its parameters and its values numbered in order of appearance. Two kernels with
 * the same result do the same with the same parameter bytes. `fields` declares the parameters, which `code` reads as
 * p.NAME; values are named v, a number, and anything. */
const char *kernel_without_names(Scope *scope, const char *name, const char *fields, const char *code);
