/* The value that each fill gives each element. */
#pragma once

#include "check/fill.h"
#include "check/lines.h"

typedef struct FillRecipe {
    Fill fill;
    uint64_t seed;
    int argument;
    int operand;           // of the product, that it supplies; or -1
    evt_type type;         // of its fields, if it is unpacked
    evt_type word_type;    // the tensor's
    evt_type product_type; // of A, after any transform
    Product product;
    int64_t count, columns;
    LineLayout lines; // of an operand

    bool is_tame; // see fill_argument_tamely

    // What the program does with the argument.
    bool program_reduces;
    bool is_seed;
    int64_t positions; // it is compared with an index that has this many values, or 0
    int64_t places;    // it indexes an axis of this extent, or 0
    bool names_slots;  // it does so in a store
    bool is_code;      // it is packed into words, or taken apart on its way to the product, and any bits make a number
    double exponent_bias; // if that is subtracted from it to make a power of two; else 0

    // Set by fill_recipe_complete.
    uint64_t stream;
    int64_t k;             // the longest sum
    double density, scale; // of an operand
    int64_t most;          // of the integer fill's multiples of `scale`
    WindowAxis window[MAX_SPATIAL_RANK];
} FillRecipe;

void fill_recipe_complete(FillRecipe *recipe);

/* Whether the argument is an operand that selects: it gives each sum at most one factor that is not zero. */
bool fill_selects(const FillRecipe *recipe);

/* The position of that factor in a line of such an operand, or -1 if the line is all zeros. */
int64_t fill_selected(const FillRecipe *recipe, int64_t line);

/* Not yet rounded to the type. Of an operand that selects, ask only for what is selected. */
Number fill_value(const FillRecipe *recipe, int64_t position);

/* Scrambles the bits, one to one. */
uint64_t mix_bits(uint64_t bits);
