/* The numbers and files that a command line gives as tensors. */
#pragma once

#include "cli/files.h"

typedef struct Input {
    const char *name, *text; // NAME=TEXT
    bool is_number;
    evt_type written_as; // i64 for an integer that fits it, else f32
    Number number;
    const char *path; // of the file, if it is not a number
    StoredArray array;
} Input;

/* `asked` is the type that the input is to have, if that is known. */
Input input_read(InputFiles *files, Report *report, Binding binding, evt_type asked);
Input input_from_file(Scope *scope, Report *report, Filed filed, evt_type asked);

/* As the input is, before any conversion, and without data. Only what has rank 0 goes by value. */
evt_tensor input_describe(const Input *input);

/* Gives `tensor`, whose type is settled and whose strides may differ from the file's, the input's values in host
 * memory. */
void input_load(Scope *scope, const Input *input, evt_tensor *tensor);

/* The same for a tensor that is interleaved, while the file is plain. */
void input_load_packed(Scope *scope, const Input *input, evt_tensor *tensor, Packing packing);

Extents tensor_extents(const evt_tensor *tensor);

/* Stores A or B densely, batch after batch, in that layout. */
void operand_set_layout(evt_tensor *operand, Layout layout);

/* Gives a tensor that has no negative stride zeroed host memory. */
void tensor_allocate_host(Scope *scope, evt_tensor *tensor);
