/* The problem of a case that is a convolution. */
#pragma once

#include "fuzz/dice.h"
#include "ir/convolution.h"

typedef struct ConvCase {
    evt_conv_kind kind; // EVT_CONV_NONE for a GEMM
    evt_conv_mode mode;
    int interleave;
    ConvNumbers numbers;
} ConvCase;

/* `operand_type` is unset if A and B differ. It decides whether they may be interleaved. */
ConvCase conv_case_pick(Dice *dice, evt_conv_kind kind, evt_type operand_type, int64_t most_elements,
                        int64_t most_products);

/* The shape of A, B or CONV_ACCUM in the program, as that of a tensor with nothing else set. */
evt_tensor conv_case_tensor(const ConvCase *conv, int place);

/* How many products an element of accum sums, padding too. */
int64_t conv_case_depth(const ConvCase *conv);

evt_convolution conv_case_options(const ConvCase *conv);

/* The options of the command line. */
const char *conv_case_text(Scope *scope, const ConvCase *conv);

/* A letter of the language whose size is `extent`, or 0. */
char conv_case_letter(const ConvCase *conv, int64_t extent, bool prefers_channels);

/* Makes it simpler in one numbered way, or leaves it as it is. False if there is no such way. */
bool conv_case_simplify(ConvCase *conv, int choice);
