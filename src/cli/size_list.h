/* A CSV file with one convolution in each row. */
#pragma once

#include "ir/convolution.h"

typedef struct SizeRow {
    int line;
    const char *set;     // "" if it has none
    const char *options; // its sizes as a command line gives them, without --conv and --mode
    evt_conv_mode mode;
} SizeRow;

typedef struct SizeList {
    LIST(SizeRow) rows;  // at least one
    const char *ignored; // the names of columns that mean nothing here, or NULL
} SizeList;

/* Refuses a malformed file, and names the line. Whether a row's sizes agree is left to its check. */
SizeList size_list_read(Scope *scope, const char *path);
