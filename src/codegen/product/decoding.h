/* How a mainloop computes a packed operand's elements. It works on pairs of the multiplied type as far as that gives
 * the program's own values, and from there on one element at a time. */
#pragma once

#include "codegen/product/packing.h"

typedef enum PairRule {
    PAIR_NONE,
    PAIR_CODES,
    PAIR_SAME,       // a cast that changes nothing
    PAIR_SHIFTED,    // it adds a whole number to a pair, which can wait until the pair is used
    PAIR_ARITHMETIC, // `arithmetic`, which is exact, or is rounded to that type at once
} PairRule;

enum { FROM_RUNS = 1, FROM_CODES = 2 };

typedef struct WholeRange {
    double least, most;
} WholeRange;

typedef struct Decoded {
    unsigned from;
    WholeRange range; // infinite unless all its values are whole numbers
    bool fits;        // the multiplied type has all its values
    PairRule rule;
    const Expr *arithmetic;
    WholeRange shift; // that is still to be added to its pair
    bool is_table;    // each lane computes it once, for one of the 16 codes
} Decoded;

typedef struct Decoding {
    const OperandPacking *packing;
    evt_type type;
    ExprList all;
    Decoded *by_id;
    int cost; // about how many instructions it takes for eight elements
} Decoding;

Decoding decoding_plan(Lowering *lowering, const OperandPacking *packing, evt_type type);

/* Defines `struct Decoder`. */
void emit_decoder(Writer *writer, const Decoding *decoding);
